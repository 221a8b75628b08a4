"""Which column of a score file is which. docs/matchers.md lists the layouts."""

import re
from dataclasses import dataclass, field, replace
from itertools import chain

from polyfuse.core.errors import InputError, listing
from polyfuse.core.names import ABSENT_WORDS, spelling
from polyfuse.storage.formats.roles import ROW_NUMBERS
from polyfuse.storage.formats.tables import Source, Table, named_tables, open_table
from polyfuse.storage.formats.text import is_number
from polyfuse.storage.reading import Reading

_MATED = ("true", "mated", "genuine", "gen", "target", "client", "positive", "positives", "pos", "gms")
_NON_MATED = ("false", "nonmated", "impostor", "imposter", "imp", "nontarget", "negative", "negatives", "neg")
IS_MATED = {
    **dict.fromkeys((*_MATED, "genuines", "1", "yes", "match", "same"), True),
    **dict.fromkeys((*_NON_MATED, "impostors", "ims", "0", "-1", "no", "nonmatch", "different"), False),
}
_FILE_WORDS = {word: IS_MATED[word] for word in (*_MATED, *_NON_MATED, "genuines", "impostors", "ims")}

# Column names, without letter case or punctuation. The first of each that a file has is taken.
_NAMES = {
    "probe": ("probetemplateid", "probe", "probeid", "query", "queryid", "probekey", "test", "id"),
    "reference": (
        *("bioreftemplateid", "bioreferenceid", "reference", "referenceid", "gallery", "galleryid"),
        *("template", "templateid", "model", "modelid", "candidate", "enroll", "enrol"),
    ),
    "probe_subject": ("probesubjectid", "probesubject", "realid", "group", "subject"),
    "reference_subject": ("biorefsubjectid", "referencesubjectid", "referencesubject", "claimedid"),
    "label": ("label", "mated", "ismated", "genuine", "isgenuine", "target", "match", "ismatch", "truth"),
    "member": ("member", "matcher"),
    "rank": ("rank",),
}
_SCORE = ("score", "similarity", "distance")
_WITHOUT_HEADER = {
    3: {"probe": 0, "reference": 1},
    4: {"reference_subject": 0, "probe_subject": 1, "probe": 2},
    5: {"reference_subject": 0, "reference": 1, "probe_subject": 2, "probe": 3},
}


@dataclass(frozen=True)
class Layout:
    table: Table
    name: str  # The member's, if the file holds one.
    scores: list[int]  # A matrix's identities, or a long table's members. A file of mates has none.
    roles: dict[str, int] = field(default_factory=dict)  # Columns, by the keys of `_NAMES`.
    is_matrix: bool = False
    mated: bool | None = None  # In a file that holds only one kind of comparison.


def word(cell: str) -> str:
    """Return a name or a label without letter case and punctuation.

    >>> word("Non-Mated"), word("-1.0")
    ('nonmated', '-1')
    """
    return spelling(cell) if is_number(cell) else re.sub(r"[\W_]", "", cell).casefold()


def lay_out(paths: list[Source], reading: Reading) -> list[Layout]:
    tables = list(named_tables(paths, reading))
    halves = [_half(name) for name, _ in tables]
    return [
        _lay_out(
            table,
            reading,
            *((bare, mated) if mated is not None and (bare, not mated) in halves else (name, None)),
        )
        for (name, table), (bare, mated) in zip(tables, halves, strict=True)
    ]


def lay_out_truth(table: Table, reading: Reading) -> Layout:
    """A truth file names each probe's mate or subject, or else labels each pair."""
    roles = _roles(table, reading)
    if not roles:
        table = _without_header(table, reading)
    if "label" in roles and "reference" in roles:
        return Layout(table, "The truth", [], roles)
    others = [at for at in range(len(table.names)) if at != roles.get("probe") and table.names[at]]
    probe = roles.get("probe", others[0] if len(others) == 2 else None)
    named = [roles[role] for role in ("label", "probe_subject", "reference") if role in roles]
    if not named and len(others) + ("probe" in roles) > 2:
        raise InputError(f"{table} needs the columns 'id' and 'label'; it has {listing(table.names)}.")
    found = {"probe_subject": (named or others[-1:] or [0])[0]} | ({} if probe is None else {"probe": probe})
    return Layout(table, "The truth", [], found)


def _half(name: str) -> tuple[str, bool | None]:
    """Return a file's name without the word that says mated or non-mated, and what that word says.

    >>> _half("exp1_false"), _half("Non-Mated")
    (('exp1', False), ('scores', False))
    """
    parts = re.split(r"[-_. ]+", re.sub(r"(?i)\bnon[-_ ]|(?<=_)non[-_ ]", "non", name))
    for at in reversed(range(len(parts))):
        if parts[at].casefold() in _FILE_WORDS:
            return "_".join(parts[:at] + parts[at + 1 :]) or "scores", _FILE_WORDS[parts[at].casefold()]
    return name, None


def _lay_out(table: Table, reading: Reading, name: str, mated: bool | None) -> Layout:
    roles, width = _roles(table, reading), len(table.names)
    named = any(
        word(table.names[at]) not in IS_MATED and not is_number(table.names[at]) for at in roles.values()
    )
    data_on_top = table.is_text and not named and table.names[0] != "" and any(map(is_number, table.names))
    if not table.has_header or (data_on_top and (width <= 5 or mated is not None) and not _counts_up(table)):
        return _by_position(_without_header(table, reading), name, mated, reading)

    ignored = {table.lookup(column) for column in reading.ignore}
    if roles.keys() & {"probe", "reference"}:  # Else the row index holds the ids.
        ignored |= {at for at in (0, width - 1) if ROW_NUMBERS.fullmatch(table.names[at])}
    free = [at for at in range(width) if at not in {*roles.values(), *ignored}]
    score = [at for at in free if word(table.names[at]) in _SCORE]
    if free and {word(table.names[at]) for at in free} <= set(map(word, reading.matcher)):
        return Layout(table, name if free[1:] or score else table.names[free[0]], free, roles, mated=mated)
    if width == 2 and not score and not any(_holds_numbers(table, at) for at in free):
        return lay_out_truth(table, reading)
    labels = {word(cell) for cell in table.first_cells(roles["label"])} if "label" in roles else set()
    labels_pairs = (
        labels and labels <= {*IS_MATED, ""} and not labels & {word(table.names[at]) for at in free}
    )
    if roles.keys() == {"reference"} and not score and mated is None:
        if reading.probes != "columns":
            raise InputError(
                f"The rows of {table} are references. If its columns are probes, pass --probes columns."
            )
        return _matrix(table, name, {"probe": roles["reference"]}, free, reading)
    if score or labels_pairs or mated is not None or roles.keys() & {"reference", "reference_subject"}:
        never_scores = {"", *chain(*_NAMES.values())}
        numeric = [
            at for at in free if word(table.names[at]) not in never_scores and _holds_numbers(table, at)
        ]
        unknown = [at for at in free if at not in score and table.names[at]]
        if score and len(unknown) == 2 and not roles.keys() & {"probe", "reference", "probe_subject"}:
            roles |= {"probe": unknown[0], "reference": unknown[1]}
        if not (score or numeric):
            raise InputError(f"{table} has no column of scores. Its columns are {listing(table.names, 8)}.")
        return Layout(table, name, score or numeric, roles, mated=mated)
    if width == 3 and not roles and not _holds_numbers(table, 1):
        return Layout(table, name, [2], _WITHOUT_HEADER[3])
    return _matrix(table, name, roles, free, reading)


def _matrix(table: Table, name: str, roles: dict[str, int], free: list[int], reading: Reading) -> Layout:
    if len(free) < 2:
        raise InputError(
            f"{table} has scores, but nothing says which are mated. Add a 'label' column, or give two files "
            "whose names differ in one word: mated and non-mated, genuine and impostor, or true and false."
        )
    if "probe" not in roles and not _counts_up(table):
        if table.has_header and table.is_text and all(map(is_number, table.names)):
            if all(map(_is_whole, table.names)):
                raise InputError(
                    f"{table}: the first row holds only whole numbers. Pass --no-header if they are scores, "
                    "or leave the top left cell empty if the first row and column are ids."
                )
            return _by_position(_without_header(table, reading), name, None, reading)
        first = table.first_cells(free[0])
        whole = table.has_header and (not table.names[free[0]] or all(map(_is_whole, first)))
        if whole or not _holds_numbers(table, free[0]):
            roles["probe"] = free.pop(0)
    if "label" in roles:
        roles["probe_subject"] = roles.pop("label")
    return Layout(table, name, free, roles, is_matrix=True)


def _by_position(table: Table, name: str, mated: bool | None, reading: Reading) -> Layout:
    width = len(table.names)
    layout = Layout(table, name, [width - 1], mated=mated)
    if mated is not None:
        return layout
    labels = [{word(cell) for cell in table.first_cells(at)} <= IS_MATED.keys() for at in range(width)]
    if width == 2 and any(labels):
        return replace(layout, scores=[int(labels[0])], roles={"label": labels.index(True)})
    if width == 2 and not any(_holds_numbers(table, at) for at in range(2)):
        return lay_out_truth(table, reading)
    roles = _roles(table, reading)
    # Four columns are bob's, unless one labels the pairs: last as in Kaldi, or first as in VoxCeleb.
    last = width == 4 and labels[3] and (_holds_fractions(table, 2) or not _holds_numbers(table, 3))
    label = roles.get("label", 3 if last else 0)
    if width == 4 and labels[label] and (label or "label" in roles or not _holds_numbers(table, 1)):
        probe, reference, score = (at for at in range(4) if at != label)
        return replace(layout, scores=[score], roles={"probe": probe, "reference": reference, "label": label})
    if width in _WITHOUT_HEADER and not any(_holds_fractions(table, at) for at in range(width - 1)):
        return replace(layout, roles=_WITHOUT_HEADER[width])
    return _matrix(table, name, roles, [at for at in range(width) if at not in roles.values()], reading)


def _roles(table: Table, reading: Reading) -> dict[str, int]:
    options = {"probe": reading.id, "probe_subject": reading.group, "label": reading.label}
    roles = {role: at for role, name in options.items() if name and (at := table.lookup(name)) is not None}
    if not reading.truth:  # Else the option may be meant for the other file.
        roles |= {role: table.column(name) for role, name in options.items() if name}
    words = [word(name) for name in table.names] if table.has_header else []
    for role, names in _NAMES.items():
        found = [words.index(name) for name in names if name in words]
        if found := [at for at in found if at not in roles.values()]:
            roles.setdefault(role, found[0])
    return roles


def _without_header(table: Table, reading: Reading) -> Table:
    if not (table.has_header and table.is_text):
        return table
    return open_table(table.path, reading.model_copy(update={"header": False}))


def _counts_up(table: Table) -> bool:
    """Tell whether the header is 0, 1, 2..., as pandas names columns that have no names."""
    return table.has_header and len(table.names) > 2 and table.names == [*map(str, range(len(table.names)))]


def _holds_numbers(table: Table, column: int) -> bool:
    cells = [cell for cell in table.first_cells(column) if cell.lower() not in ABSENT_WORDS]
    return 2 * sum(map(is_number, cells)) >= len(cells)  # The reader names a stray word and its line.


def _holds_fractions(table: Table, column: int) -> bool:
    return _holds_numbers(table, column) and not all(map(_is_whole, table.first_cells(column)))


def _is_whole(cell: str) -> bool:
    return spelling(cell).lstrip("-").isdigit()

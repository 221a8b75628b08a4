"""Tells matrices, lists of comparisons and files of truth apart. docs/matchers.md lists the layouts."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import chain

from polyfuse.core.errors import InputError, listing
from polyfuse.core.names import spelling
from polyfuse.storage.formats.roles import (
    ROW_NUMBERS,
    Roles,
    has_fractions,
    holds_numbers,
    roles_by_option,
    word,
)
from polyfuse.storage.formats.score_columns import settle_list
from polyfuse.storage.formats.score_words import FILE_KINDS, KINDS, NAMES, SCORE_NAMES, are_kinds
from polyfuse.storage.formats.tables import Source, Table, named_tables, open_table
from polyfuse.storage.formats.text import is_number
from polyfuse.storage.reading import Reading

_WIDEST_LIST = 5  # Of those that hold only numbers and have no header: bob's.
_MOST_SAID = 20
_HEADINGS = {*chain(*NAMES.values()), *SCORE_NAMES} - KINDS.keys()
_SPOKEN = {"id": "probe", "group": "probe subject", "reference_subject": "reference subject"}


@dataclass(frozen=True)
class ScoreLayout:
    table: Table
    roles: Roles  # By the keys of `NAMES`.
    scores: list[int] = field(default_factory=list)  # A matrix's identities, or a list's members.
    name: str = ""  # The member's, if the file holds one.
    is_matrix: bool = False
    kind: int | None = None  # In a file that holds only one kind of comparison.
    is_guessed: bool = False  # Only the columns' order says which ids are the probes.
    qualities: list[int] = field(default_factory=list)

    def __str__(self) -> str:
        """Say what each column was read as, in their order."""
        names = self.table.names if self.table.has_header else [""] * len(self.table.names)
        read = {at: _SPOKEN.get(role, role) for role, at in self.roles.columns.items()}
        read |= dict.fromkeys(self.scores, "score") | dict.fromkeys(self.qualities, "quality")
        roles = ((read.get(at, "unused"), name) for at, name in enumerate(names[:_MOST_SAID]))
        said = [f"{role} ({name!r})" if name and word(name) != word(role) else role for role, name in roles]
        return ", ".join(said + ["..."] * (len(names) > _MOST_SAID))


def lay_out(files: list[Source], reading: Reading, trial_words: Collection[str]) -> list[ScoreLayout]:
    """`trial_words` are the labels in a truth file, if it could be a key of trials."""
    tables = list(named_tables(files, reading))
    halves = [_half(name) for name, _ in tables]
    layouts = []
    for (name, table), (bare, kind) in zip(tables, halves, strict=True):
        is_half = kind is not None and (bare, 1 - kind) in halves
        opened = with_roles(table, reading, is_list=is_half)
        named = replace(opened, name=bare, kind=kind) if is_half else replace(opened, name=name)
        layouts.append(_lay_out(named, reading, trial_words, alone=len(tables) == 1))
    return layouts


def with_roles(
    table: Table, reading: Reading, *, is_truth: bool = False, is_list: bool = False
) -> ScoreLayout:
    """Find out whether a table has a header, and place the columns that options and known names settle."""
    if table.is_text and table.has_header and _starts_with_data(table, reading, is_truth or is_list):
        table = open_table(table.path, reading.model_copy(update={"header": False}))
    roles = roles_by_option(table, reading, is_truth=is_truth)
    roles.give_by_name(table, NAMES)
    wanted = set(map(word, reading.quality)) if table.has_header and not is_truth else set()
    qualities = [at for at in roles.data if word(table.names[at]) in wanted] if wanted else []
    # A file with no other numbers is read as a matcher's would be.
    others = (at for at in roles.data if at not in qualities and not ROW_NUMBERS.fullmatch(table.names[at]))
    if not qualities or not any(holds_numbers(table, at) for at in others):
        return ScoreLayout(table, roles)
    roles.data = [at for at in roles.data if at not in qualities]
    return ScoreLayout(table, roles, qualities=qualities)


def _half(name: str) -> tuple[str, int | None]:
    """Return a file's name without the word that says mated or non-mated, and what that word says.

    >>> _half("exp1_false"), _half("Non-Mated")
    (('exp1', 0), ('scores', 0))
    """
    parts = re.split(r"[-_. ]+", re.sub(r"(?i)\bnon[-_ ]|(?<=_)non[-_ ]", "non", name))
    for at in reversed(range(len(parts))):
        if parts[at].casefold() in FILE_KINDS:
            return "_".join(parts[:at] + parts[at + 1 :]) or "scores", FILE_KINDS[parts[at].casefold()]
    return name, None


def _starts_with_data(table: Table, reading: Reading, is_list: bool) -> bool:
    """A header has a known name, or a name over a column of numbers or labels, or ids over scores."""
    names, columns = table.names, range(len(table.names))
    options = (
        reading.id,
        reading.label,
        reading.group,
        reading.member,
        reading.by,
        *reading.quality,
        *reading.ignore,
        *reading.roles,
    )
    known = _HEADINGS | {word(name) for name in options if name and not is_number(name)}
    if not names[0] or _counts_up(table) or not known.isdisjoint(map(word, names)):
        return False
    if not any(map(is_number, names)):
        if any(word(names[at]) not in {*KINDS, ""} and names[at] in table.first_cells(at) for at in columns):
            return True  # An id that comes again below.
        return not any(
            holds_numbers(table, at) or (_holds_kinds(table, at) and word(names[at]) not in KINDS)
            for at in columns
        )
    if is_list or sum(not holds_numbers(table, at) for at in columns) > 1:
        return True
    if (
        not is_number(names[0])
        and sum(_is_whole(names[at]) for at in columns if has_fractions(table, [at])) > 1
    ):
        return False
    if len(names) > _WIDEST_LIST and all(map(_is_whole, names)):
        raise InputError(
            f"{table}: the first row holds only whole numbers. Pass --no-header if they are scores, "
            "or leave the top left cell empty if the first row and column are ids."
        )
    return len(names) <= _WIDEST_LIST or all(map(is_number, names))


def _lay_out(
    layout: ScoreLayout, reading: Reading, trial_words: Collection[str], *, alone: bool
) -> ScoreLayout:
    table, roles = layout.table, layout.roles
    if table.has_header and roles.columns.keys() & {"id", "reference"}:  # Else the row index holds the ids.
        ends = [at for at in (0, len(table.names) - 1) if ROW_NUMBERS.fullmatch(table.names[at])]
        unused = [at for at in ends if roles.id is not None or holds_numbers(table, at)]
        roles.data = [at for at in roles.data if at not in unused]
    if not _is_list(layout, reading, trial_words):
        return _matrix(layout, reading)
    scores, is_guessed = settle_list(table, roles, reading, is_half=layout.kind is not None, alone=alone)
    heading = table.names[scores[0]] if len(scores) == 1 and table.has_header else ""
    is_named = word(heading) in set(map(word, reading.matcher + reading.quality)) - set(SCORE_NAMES)
    return replace(layout, scores=scores, is_guessed=is_guessed, name=heading if is_named else layout.name)


def _is_list(layout: ScoreLayout, reading: Reading, trial_words: Collection[str]) -> bool:
    table, roles = layout.table, layout.roles
    headings = {word(table.names[at]) for at in roles.data} if table.has_header else set()
    numeric = [at for at in roles.data if holds_numbers(table, at)]
    text = sorted(set(roles.data) - set(numeric))
    labels = set() if roles.label is None else set(map(word, table.first_cells(roles.label)))
    if layout.kind is not None or not numeric or headings & {*SCORE_NAMES, *map(word, reading.matcher)}:
        return True
    if roles.columns.keys() == {"reference"} and not text and numeric[1:]:
        return False
    if roles.columns.keys() & {"reference", "reference_subject", "member", "rank"}:
        return True
    ids = text if roles.id is None else [roles.id, *text]
    is_headed_by_ids = any(word(cell) in headings - {""} for at in ids for cell in table.first_cells(at))
    if (len(ids) > 1 and not is_headed_by_ids) or any(_holds_kinds(table, at) for at in text):
        return True
    if any(are_kinds(words) and headings.isdisjoint(words) for words in (labels, trial_words)):
        return True
    if len(numeric) == 1:
        return len(table.names) > 1
    if table.has_header or len(roles.data) > _WIDEST_LIST:
        return False
    return sum(has_fractions(table, [at]) for at in numeric) <= 1


def _matrix(layout: ScoreLayout, reading: Reading) -> ScoreLayout:
    table, roles = layout.table, layout.roles
    if len(roles.data) < 2:
        raise InputError(
            f"{table} has scores, but nothing says which are mated. Add a 'label' column, or give two files "
            "whose names differ in one word: mated and non-mated, genuine and impostor, or true and false."
        )
    if "reference" in roles.columns:
        if reading.probes != "columns":
            raise InputError(
                f"The rows of {table} are references. If its columns are probes, pass --probes columns."
            )
        roles.columns["id"] = roles.columns.pop("reference")
    if roles.id is None and not _counts_up(table):
        for column in _row_ids(table, roles.data)[:1]:
            roles.give("id", column)
    if roles.label is not None:
        roles.columns["group"] = roles.columns.pop("label")
    for at in [at for at in roles.data if not holds_numbers(table, at)]:
        if not any(map(is_number, table.first_cells(at))) and len(roles.data) > 2:
            roles.data.remove(at)
            roles.notes.append(f"Column {table.names[at]!r} holds no scores, and was left out.")
    return replace(layout, scores=roles.data, is_matrix=True)


def _row_ids(table: Table, columns: list[int]) -> list[int]:
    """Return the columns of a matrix that may name its rows, the likeliest first."""
    text = [at for at in columns if not holds_numbers(table, at)]
    if text or not table.has_header:
        return text
    whole = [at for at in columns if not (table.names[at] and has_fractions(table, [at]))]
    is_alone = len(whole) == 1 and len(set(table.first_cells(whole[0]))) == len(table.head) > 2
    return whole if is_alone or columns[0] in whole else []


def _counts_up(table: Table) -> bool:
    """Tell whether the header is 0, 1, 2..., as pandas names columns that have no names."""
    return table.has_header and len(table.names) > 2 and table.names == [*map(str, range(len(table.names)))]


def _holds_kinds(table: Table, column: int) -> bool:
    return are_kinds(map(word, table.first_cells(column)))


def _is_whole(cell: str) -> bool:
    return spelling(cell).lstrip("-").isdigit()


def check_probes(layouts: list[ScoreLayout], reading: Reading) -> None:
    """Refuse a --probes that applies to no file."""
    if reading.probes is None or "probes" in reading.remembered:
        return
    for_matrices = reading.probes in ("rows", "columns")
    pairs = [one for one in layouts if one.roles.columns.keys() >= {"id", "reference"}]
    if not (any(one.is_matrix for one in layouts) if for_matrices else pairs):
        remedy = "For a list of pairs, pass --probes first or second"
        remedy = remedy if for_matrices else "For a matrix, pass --probes rows or columns"
        raise InputError(
            f"--probes {reading.probes} applies to none of {listing(one.table for one in layouts)}. {remedy}."
        )

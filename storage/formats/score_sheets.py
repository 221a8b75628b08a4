"""Reads score files into one sheet a matcher, with every id replaced by a code that all files share."""

import zlib
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.names import recode
from polyfuse.storage import limits
from polyfuse.storage.formats.labels import Vocabulary
from polyfuse.storage.formats.roles import word
from polyfuse.storage.formats.score_cells import NONE, Cells, check_filled, read_columns
from polyfuse.storage.formats.score_layouts import ScoreLayout
from polyfuse.storage.formats.score_words import MATED, NO_ATTACK, NON_MATED
from polyfuse.storage.reading import Reading

_COLUMNS = ("scores", "probes", "references", "mated", "spoof", "by", "witness")
_SAMPLE = 2**11
_PADDING = "-1"  # What FAISS puts in a candidate list that it cannot fill.


@dataclass(frozen=True)
class Sheet:
    """scores[probe, reference] with a code for each row and column, or scores[trial] with two a trial."""

    member: str
    source: str
    scores: Array
    probes: Array = field(default_factory=NONE.copy)  # Each of these is empty if the file does not have it.
    references: Array = field(default_factory=NONE.copy)
    mated: Array = field(default_factory=NONE.copy)  # 1, 0 or MISSING for each trial.
    spoof: Array = field(default_factory=NONE.copy)
    by: Array = field(default_factory=NONE.copy)  # Codes into `Names.by`.
    witness: Array = field(default_factory=NONE.copy)  # A hash of each row's other text, if it has no ids.
    repeats: bool = False  # The ids are subjects, so a pair may come more than once.
    quality: str = ""  # The heading, if these are no scores but a quality beside the member's.
    listed: bool = False  # These are the candidate lists of searches, however few of all pairs they hold.

    @property
    def is_matrix(self) -> bool:
        return self.scores.ndim == 2

    @property
    def has_pairs(self) -> bool:
        return bool(len(self.probes) and len(self.references))

    def take(self, trials: Array) -> "Sheet":
        columns = {name: getattr(self, name) for name in _COLUMNS}
        return replace(self, **{name: part[trials] for name, part in columns.items() if len(part)})


@dataclass
class Names:
    """The ids of all files, and what the files say of whom they belong to: (ids, subjects) as codes."""

    probe: Vocabulary = field(default_factory=Vocabulary)
    reference: Vocabulary = field(default_factory=Vocabulary)
    subject: Vocabulary = field(default_factory=Vocabulary)
    probe_subjects: list[tuple[Array, Array]] = field(default_factory=list)
    reference_subjects: list[tuple[Array, Array]] = field(default_factory=list)
    by: Vocabulary = field(default_factory=Vocabulary)
    probe_by: list[tuple[Array, Array]] = field(default_factory=list)  # Where a row is a probe.
    by_position: bool = False  # Some matrix had no ids.
    equal_ids_mate: bool = True  # Unless the files say otherwise.

    def pairs(self, probes: Array, references: Array) -> Array:
        """Return a number for each trial's ids."""
        pairs = probes.astype(np.int64) * max(len(self.reference.names), 1)
        return pairs + references if len(references) else pairs

    def listing(self, pairs: Array) -> str:
        probes, references = np.divmod(pairs[:6], max(len(self.reference.names), 1))
        against = [
            f" against {self.reference.names[at]}" if self.reference.names else "" for at in references
        ]
        return listing(self.probe.names[probe] + rest for probe, rest in zip(probes, against, strict=True))


def read_sheets(layouts: list[ScoreLayout], reading: Reading, names: Names, notes: list[str]) -> list[Sheet]:
    """Files whose header says which ids are the probes come first, and the others are turned to suit.

    The sheets of qualities follow those of the matchers.
    """
    qualities: dict[tuple[str, str], Sheet] = {}
    sheets: dict[str, Sheet] = {}
    halves: dict[str, Sheet] = {}
    probe_headings, wanted = set[str](), set(map(word, reading.quality))
    for layout in sorted(layouts, key=lambda layout: (layout.kind == NON_MATED, layout.is_guessed)):
        if layout.is_matrix:
            found = _matrix(layout, reading, names)
        else:
            columns, scores = read_columns(layout)
            first = next(iter(sheets.values()), None)
            if layout.is_guessed and first and layout.kind is None:
                turn_to_suit(layout, columns, first, names, probe_headings)
            if layout.table.has_header and layout.roles.id is not None:
                probe_headings.add(layout.table.names[layout.roles.id])
            found = _trials(layout, columns, scores, names, notes)
        found = [
            replace(one, quality=one.member) if word(one.member) in wanted and not one.quality else one
            for one in found
        ]
        for sheet in (sheet for sheet in found if sheet.quality):
            half = qualities.get((sheet.member, sheet.quality))
            qualities[sheet.member, sheet.quality] = (
                _stack(half, sheet) if half and layout.kind == NON_MATED else sheet
            )
        found = [sheet for sheet in found if not sheet.quality]
        for sheet in found:
            if len(found) > 1 and len({layout.name for layout in layouts}) > 1:
                sheet = replace(sheet, member=f"{layout.name}:{sheet.member}")
            if layout.kind == NON_MATED and sheet.member in halves:
                sheet = _stack(halves.pop(sheet.member), sheet)
            elif sheet.member in sheets:
                raise InputError(
                    f"{sheets[sheet.member].source} and {sheet.source} would both be the matcher "
                    f"{sheet.member!r}. A file's name is its matcher's name: rename one."
                )
            elif layout.kind == MATED:
                halves[sheet.member] = sheet
            sheets[sheet.member] = sheet
            limits.MEMBERS.check(len(sheets), layout.table)
    return [sheets[member] for member in sorted(sheets)] + _named(qualities, reading)


def _named(qualities: dict[tuple[str, str], Sheet], reading: Reading) -> list[Sheet]:
    """A quality is named by its heading. If several files have that, then after the matcher too."""
    counts = Counter(word(heading) for _, heading in qualities)
    if "quality" not in reading.remembered and (
        lacking := [q for q in reading.quality if not counts[word(q)]]
    ):
        raise InputError(f"`quality` names {listing(lacking)}, which is no column or file of the scores.")
    return [
        replace(sheet, member=f"{member}:{heading}" if counts[word(heading)] > 1 else heading)
        for (member, heading), sheet in sorted(qualities.items())
    ]


def turn_to_suit(
    layout: ScoreLayout,
    columns: dict[str, Cells],
    model: Sheet,
    names: Names,
    probe_headings: Collection[str],
) -> None:
    """Swap the two columns of ids if more of the pairs are then the model's. In a tie, headings decide."""
    rows = slice(None, None, len(columns["id"].codes) // _SAMPLE | 1)
    found = []
    for left, right in (("id", "reference"), ("reference", "id")):
        probes = columns[left].found_in(names.probe, rows)
        references = columns[right].found_in(names.reference, rows)
        found.append(names.pairs(probes, references)[(probes >= 0) & (references >= 0)])
    if not len(found[1]):
        return
    if model.has_pairs and not model.is_matrix:
        known = names.pairs(model.probes, model.references)
        found = [pairs[np.isin(pairs, known)] for pairs in found]
    places = layout.roles.columns
    by_heading = layout.table.has_header and layout.table.names[places["reference"]] in probe_headings
    if len(found[1]) + by_heading > len(found[0]):
        columns["id"], columns["reference"] = columns["reference"], columns["id"]
        places["id"], places["reference"] = places["reference"], places["id"]


def _trials(
    layout: ScoreLayout, columns: dict[str, Cells], scores: Array, names: Names, notes: list[str]
) -> list[Sheet]:
    listed = "rank" in layout.roles.columns
    if "id" in columns:
        names.probe.codes(columns["id"].names)  # Also those whose lists are all padding.
    if "reference" in columns and (padded := _padding(columns["reference"], scores, listed)).any():
        notes.append(f"{layout.table.path.name}: {padded.sum():,} rows pad short lists, and were left out.")
        columns, scores = {role: cells.without(padded) for role, cells in columns.items()}, scores[~padded]
    check_filled(layout, columns)
    if "reference" in layout.roles.columns:  # As `identify` lists candidates: these ids are no users' names.
        names.equal_ids_mate &= word(layout.table.names[layout.roles.columns["reference"]]) != "label"
    whole = Sheet(layout.name, str(layout.table), scores, listed=listed, repeats=layout.kind is not None)
    sides = (
        ("probes", "id", "group", names.probe),
        ("references", "reference", "reference_subject", names.reference),
    )
    for (side, role, owner, ids), owners in zip(
        sides, (names.probe_subjects, names.reference_subjects), strict=True
    ):
        if cells := columns.get(role, columns.get(owner)):
            codes: Any = cells.coded_in(ids)
            whole = replace(whole, **{side: codes}, repeats=whole.repeats or role not in columns)
            owners += [(codes, columns[owner].coded_in(names.subject))] if owner in columns else []
    whole = _with_kinds(whole, layout, columns, names)
    whole = replace(whole, by=columns["by"].coded_in(names.by)) if "by" in columns else whole
    qualities = [
        replace(whole, scores=scores[:, at], quality=layout.table.names[column])
        for at, column in enumerate(layout.qualities, len(layout.scores))
    ]
    for cells in (cells for role, cells in columns.items() if role.startswith("witness")):
        hashes = np.array([zlib.crc32(name.encode()) for name in cells.names], np.int64)
        whole = replace(
            whole, witness=recode(cells.codes, hashes) + (whole.witness if len(whole.witness) else 0)
        )
    if len(layout.scores) > 1:
        if "member" in columns:
            raise InputError(
                f"{layout.table} has a column of matchers and several of scores. Pass --matcher."
            )
        headings = layout.table.names_of(layout.scores)
        return [
            replace(whole, member=name, scores=scores[:, at]) for at, name in enumerate(headings)
        ] + qualities
    whole = replace(whole, scores=scores[:, 0])
    if (members := columns.get("member")) is None:
        return [whole, *qualities]
    limits.MEMBERS.check(len(members.names), layout.table)
    return [
        replace(sheet.take(members.codes == code), member=name)
        for code, name in enumerate(members.names)
        for sheet in (whole, *qualities)
    ]


def _with_kinds(sheet: Sheet, layout: ScoreLayout, columns: dict[str, Cells], names: Names) -> Sheet:
    mated = NONE if layout.kind is None else np.full(len(sheet.scores), layout.kind, np.int8)
    spoof = NONE
    if (labels := columns.get("label")) and not labels.strange():
        mated, spoof = labels.kinds()
    elif labels and sheet.has_pairs and len(labels.strange()) * 2 > len(labels.names):  # Each probe's mate.
        names.probe_subjects.append((sheet.probes, labels.coded_in(names.subject)))
    elif labels:
        raise InputError(
            f"{layout.table}: a label is 1 for a mated comparison, and 0 or -1 for another; "
            f"it has {listing(labels.strange())}. If another column holds the labels, name it with --label."
        )
    if attacks := columns.get("attack"):
        is_attack = [name.lower() not in NO_ATTACK and bool(word(name)) for name in attacks.names]
        if any(is_attack):
            spoof = (recode(attacks.codes, np.array(is_attack, np.int8)) == 1) | (
                spoof if len(spoof) else False
            )
    return replace(sheet, mated=mated, spoof=spoof)


def _padding(references: Cells, scores: Array, listed: bool) -> Array:
    is_void = ~(np.abs(scores[:, 0]) < np.finfo(np.float32).max / 2)
    padded: Array = (references.codes == MISSING) & is_void & listed
    if _PADDING in references.names:
        padded |= (references.codes == references.names.index(_PADDING)) & (is_void | listed)
    return padded


def _matrix(layout: ScoreLayout, reading: Reading, names: Names) -> list[Sheet]:
    table, turned = layout.table, reading.probes == "columns"
    down, across = (names.reference, names.probe) if turned else (names.probe, names.reference)
    cells, numbers = read_columns(layout)
    scores = numbers[:, : len(layout.scores)]
    check_filled(layout, cells)
    vocabularies = {"id": down, "group": names.subject}
    codes = {role: cells[role].coded_in(ids) for role, ids in vocabularies.items() if role in cells}
    names.by_position |= "id" not in codes
    header = table.names_of(layout.scores)
    # A square matrix with ids on one axis, and no other truth, has the same ids on both.
    alike = len(scores) == len(header) and not (reading.truth or "group" in codes)
    rows = codes["id"] if "id" in codes else down.codes(header if alike else map(str, range(len(scores))))
    columns = across.codes(header)
    for lines, what in ((scores, "row"), (scores.T, "column")):
        if _ends_in_total(lines):
            raise InputError(f"{table}: the last {what} is the sum or the mean of the others. Remove it.")
    if (columns == MISSING).any():
        raise InputError(f"{table}: a column of scores has no id above it.")
    for found, vocabulary, what in ((rows, down, "rows"), (columns, across, "columns")):
        if len(twice := np.flatnonzero(np.bincount(found) > 1)):
            raise InputError(
                f"{table} is read as a matrix, and has several {what} named "
                f"{listing(vocabulary.names[code] for code in twice)}. If it is a list of comparisons, "
                "name its columns probe, reference and score, or pass --matcher for its column of scores."
            )
    if "group" in codes:
        (names.reference_subjects if turned else names.probe_subjects).append((rows, codes["group"]))
    if "by" in cells:
        if turned:
            raise InputError(f"The rows of {table} are references. Give `by` in a table of `subjects`.")
        names.probe_by.append((rows, cells["by"].coded_in(names.by)))
    matrices = {"": scores} | {
        table.names[column]: np.repeat(numbers[:, at, None], len(columns), 1)
        for at, column in enumerate(layout.qualities, len(layout.scores))
    }
    sides = (columns, rows) if turned else (rows, columns)
    return [
        Sheet(layout.name, str(table), own.T if turned else own, sides[0], sides[1], quality=heading)
        for heading, own in matrices.items()
    ]


def _ends_in_total(lines: Array) -> bool:
    sample = lines[:, :20][:, np.isfinite(lines[:, :20]).all(0)]
    if min(sample.shape) < 4:
        return False
    last, others = sample[-1], sample[:-1]
    return any(np.abs(last - total).max() < 1e-3 * np.ptp(last) for total in (others.sum(0), others.mean(0)))


def _is_histogram(counts: Array, mated: Array) -> bool:
    """Tell whether numbers are counts by score: whole, and smooth from line to line, yet not sorted."""
    steps = np.diff(counts)
    if len(counts) < 20 or counts.min() < 0 or (counts % 1).any() or (mated % 1).any() or (steps >= 0).all():
        return False
    if (steps <= 0).all():  # Sorted scores fall too, but not from beyond the mated ones to nothing.
        return bool(counts[-1] <= 1 and counts[0] > mated.max())
    heights = np.log1p(counts)
    return bool(np.mean(np.diff(heights) ** 2) < 0.5 * heights.var())


def _stack(first: Sheet, second: Sheet) -> Sheet:
    if not len(second.probes) and _is_histogram(second.scores, first.scores):
        raise InputError(
            f"{second.source} looks like a histogram, in which each line counts how often a score occurs. "
            "Give the scores themselves, one a line. If these are scores, shuffle the lines."
        )
    pairs = {name: (getattr(first, name), getattr(second, name)) for name in _COLUMNS}
    joined: dict[str, Any] = {
        name: np.concatenate(two) if all(map(len, two)) else NONE for name, two in pairs.items()
    }
    return replace(first, **joined)

"""Reads score files into one sheet a matcher, with every id replaced by a code that all files share."""

import math
import tempfile
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.names import recode
from polyfuse.storage import limits
from polyfuse.storage.formats.labels import Vocabulary
from polyfuse.storage.formats.score_layouts import IS_MATED, Layout, word
from polyfuse.storage.reading import Reading

NONE = np.empty(0, np.int8)
_COLUMNS = ("scores", "probes", "references", "mated")
_SPILL_BYTES = 2**27


@dataclass(frozen=True)
class Sheet:
    """scores[probe, reference] with a code for each row and column, or scores[trial] with two a trial."""

    member: str
    source: str
    scores: Array
    probes: Array  # Each of these three is empty if the file does not have it.
    references: Array
    mated: Array  # 1, 0 or MISSING for each trial.
    repeats: bool = False  # The ids are subjects, so a pair may come more than once.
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
    by_position: bool = False  # Some matrix had no ids.


def read_sheets(layouts: list[Layout], reading: Reading, names: Names) -> list[Sheet]:
    sheets: dict[str, Sheet] = {}
    halves: dict[str, Sheet] = {}
    for layout in sorted(layouts, key=lambda layout: layout.mated is False):
        found = [_matrix(layout, reading, names)] if layout.is_matrix else read_trials(layout, names)
        for sheet in found:
            if len(found) > 1 and len({layout.name for layout in layouts}) > 1:
                sheet = replace(sheet, member=f"{layout.name}:{sheet.member}")
            if layout.mated is False and sheet.member in halves:
                sheet = _stack(halves.pop(sheet.member), sheet)
            elif sheet.member in sheets:
                raise InputError(
                    f"{sheets[sheet.member].source} and {sheet.source} would both be the matcher "
                    f"{sheet.member!r}. A file's name is its matcher's name: rename one."
                )
            elif layout.mated:
                halves[sheet.member] = sheet
            sheets[sheet.member] = sheet
            limits.MEMBERS.check(len(sheets), layout.table)
    return [sheets[member] for member in sorted(sheets)]


def read_trials(layout: Layout, names: Names) -> list[Sheet]:
    labels, members = Vocabulary(where=layout.table), Vocabulary(limits.MEMBERS, layout.table)
    vocabularies = {
        "probe": names.probe,
        "reference": names.reference,
        "label": labels,
        "member": members,
        "probe_subject": names.subject,
        "reference_subject": names.subject,
    }
    roles = {role: at for role, at in layout.roles.items() if role in vocabularies}
    repeats = "reference" not in roles and "reference_subject" in roles
    for side in ("probe", "reference"):
        if side not in roles and f"{side}_subject" in roles:
            roles[side], repeats = roles[f"{side}_subject"], True
    codes, scores = read_columns(layout, {role: (at, vocabularies[role]) for role, at in roles.items()})
    for side, owners in (("probe", names.probe_subjects), ("reference", names.reference_subjects)):
        if f"{side}_subject" in codes:
            owners.append((codes[side], codes[f"{side}_subject"]))

    mated = NONE if layout.mated is None else np.full(len(scores), layout.mated, np.int8)
    if "label" in codes:
        if strange := [name for name in labels.names if word(name) not in IS_MATED]:
            if "probe" not in codes or "reference" not in codes:
                raise InputError(
                    f"{layout.table}: a label is 1 for a mated comparison, and 0 or -1 for another; "
                    f"it has {listing(strange)}."
                )
            names.probe_subjects.append(
                (codes["probe"], recode(codes["label"], names.subject.codes(labels.names)))
            )
        else:
            mated = recode(codes["label"], np.array([IS_MATED[word(name)] for name in labels.names], np.int8))
    sides = codes.get("probe", NONE), codes.get("reference", NONE)
    whole = Sheet(layout.name, str(layout.table), scores, *sides, mated, repeats, "rank" in layout.roles)
    if len(layout.scores) != 1:
        columns = [layout.table.names[at] for at in layout.scores]
        found = [replace(whole, member=name, scores=scores[:, at]) for at, name in enumerate(columns)]
        return found or [replace(whole, scores=np.empty(len(scores)))]
    whole = replace(whole, scores=scores[:, 0])
    by_member = [
        replace(whole.take(codes["member"] == code), member=name) for code, name in enumerate(members.names)
    ]
    return by_member or [whole]


def read_columns(layout: Layout, wanted: dict[str, tuple[int, Vocabulary]]) -> tuple[dict[str, Array], Array]:
    """Return the codes of the wanted columns, and scores[row, column]."""
    positions = sorted({at for at, _ in wanted.values()})
    codes: dict[str, list[Array]] = {role: [] for role in wanted}
    scores = []
    for block in layout.table.blocks(labels=positions, numbers=layout.scores):
        scores.append(block.numbers)
        for role, (at, vocabulary) in wanted.items():
            codes[role].append(vocabulary.encode(block.labels[positions.index(at)]))
    if not scores:
        raise InputError(f"{layout.table} has no rows of data.")
    whole = {role: _concatenate(blocks, np.int32) for role, blocks in codes.items()}
    for role in whole.keys() & {"probe", "reference", "member"}:
        if (blank := whole[role] == MISSING).any():
            raise InputError(f"{layout.table}: row {blank.argmax() + 1:,} of the data names no {role}.")
    return whole, _concatenate(scores, np.float64)


def _matrix(layout: Layout, reading: Reading, names: Names) -> Sheet:
    table, turned = layout.table, reading.probes == "columns"
    down, across = (names.reference, names.probe) if turned else (names.probe, names.reference)
    vocabularies = {"probe": down, "probe_subject": names.subject}
    codes, scores = read_columns(
        layout, {role: (at, vocabularies[role]) for role, at in layout.roles.items() if role in vocabularies}
    )
    names.by_position |= "probe" not in codes
    header = table.names_of(layout.scores)
    # A square matrix with ids on one axis, and no other truth, has the same ids on both.
    alike = len(scores) == len(header) and not (reading.truth or "probe_subject" in codes)
    rows = (
        codes["probe"] if "probe" in codes else down.codes(header if alike else map(str, range(len(scores))))
    )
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
                "name its columns probe, reference and score."
            )
    if "probe_subject" in codes:
        (names.reference_subjects if turned else names.probe_subjects).append((rows, codes["probe_subject"]))
    if turned:
        scores, rows, columns = scores.T, columns, rows
    return Sheet(layout.name, str(table), scores, rows, columns, NONE)


def _ends_in_total(lines: Array) -> bool:
    sample = lines[:, :20][:, np.isfinite(lines[:, :20]).all(0)]
    if min(sample.shape) < 4:
        return False
    last, others = sample[-1], sample[:-1]
    return any(np.abs(last - total).max() < 1e-3 * np.ptp(last) for total in (others.sum(0), others.mean(0)))


def _stack(first: Sheet, second: Sheet) -> Sheet:
    pairs = {name: (getattr(first, name), getattr(second, name)) for name in _COLUMNS}
    joined: dict[str, Any] = {
        name: np.concatenate(two) if all(map(len, two)) else NONE for name, two in pairs.items()
    }
    return replace(first, **joined)


def blank(shape: tuple[int, ...], dtype: type) -> Array:
    """Return an array to fill. A large one lives in a temporary file, so many matchers fit."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= _SPILL_BYTES:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


def _concatenate(blocks: list[Array], dtype: type) -> Array:
    whole = blank((sum(map(len, blocks)), *blocks[0].shape[1:]), dtype)
    np.concatenate(blocks, out=whole)
    blocks.clear()
    return whole

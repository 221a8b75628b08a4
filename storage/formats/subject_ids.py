"""Subjects that the ids of probes and references spell out, and groups that only pass for subjects."""

import re
from collections.abc import Iterable

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.errors import InputError, listing
from polyfuse.storage.formats.labels import Vocabulary
from polyfuse.storage.formats.roles import word
from polyfuse.storage.formats.score_layouts import ScoreLayout
from polyfuse.storage.formats.score_sheets import Names, Sheet
from polyfuse.storage.formats.score_subjects import Subjects, find_subjects
from polyfuse.storage.formats.score_truth import Links
from polyfuse.storage.reading import Reading

# A folder of a path; an id without its last part; its first part.
_USUAL = (r"^[^/]*", *(rf"^(?:[^/]*/){{{depth}}}([^/]*)/" for depth in range(1, 8)))
_USUAL += (r"^(.*?)(?:[-_][^-_]*)?$", r"^[^-_]*")
_TRIED = 200  # Trials on which a pattern is tried before all ids are.
_HANDFUL, _CONTRADICTED = 30, 0.01


def stated_subjects(
    layouts: list[ScoreLayout],
    sheets: list[Sheet],
    names: Names,
    mates: Links,
    reading: Reading,
    notes: list[str],
) -> Subjects | None:
    if reading.subject_pattern:
        _take(reading.subject_pattern, names)
    subjects = find_subjects(names, sheets, mates, notes)
    if (
        not subjects
        or reading.group
        or reading.subject_pattern
        or not _are_no_subjects(layouts, sheets, subjects)
    ):
        return subjects
    notes.append(
        "Column 'group' does not hold subjects: it has few values, which non-mated pairs share. "
        "To hold its groups out whole all the same, pass --group group."
    )
    if not names.by.names:
        names.by, names.probe_by = names.subject, names.probe_subjects
    names.subject, names.probe_subjects = Vocabulary(), []
    return find_subjects(names, sheets, mates, notes)


def take_usual_subjects(names: Names, sheets: list[Sheet], notes: list[str]) -> bool:
    """Take the subjects from the ids if every label bears that out. Return whether it did."""
    if pattern := _pattern_in_ids(names, sheets):
        _take(pattern, names)
        notes.append(
            f"The ids name subjects such as {listing(names.subject.names, 2)}, as all labels confirm."
        )
    return bool(pattern)


def _take(pattern: str, names: Names) -> None:
    """Make the pattern's first group, or all that it matches, each id's subject."""
    if not names.probe.names:
        raise InputError("`subject_pattern` takes subjects from ids, and the files have none.")
    names.subject = Vocabulary()
    for ids, stated in ((names.probe, names.probe_subjects), (names.reference, names.reference_subjects)):
        found = _parts(pattern, ids.names)
        if not all(found):
            lacking = listing(name for name, part in zip(ids.names, found, strict=True) if not part)
            raise InputError(f"`subject_pattern` {pattern!r} finds no subject in the ids {lacking}.")
        stated[:] = [(np.arange(len(found)), _coded(found, names.subject))]


def _pattern_in_ids(names: Names, sheets: list[Sheet]) -> str | None:
    """Return a usual pattern by which two ids have the same subject just where the labels say mated."""
    probes, references, mated = _labelled(sheets)
    if not 0 < mated.sum() < len(mated):
        return None
    sides = names.probe.names, names.reference.names
    some = slice(None, None, len(mated) // _TRIED | 1)
    tried = [[ids[at] for at in codes[some]] for ids, codes in zip(sides, (probes, references), strict=True)]
    for pattern in _USUAL:
        if np.array_equal(np.equal(_parts(pattern, tried[0]), _parts(pattern, tried[1])), mated[some]):
            subjects = Vocabulary()
            left, right = (_coded(_parts(pattern, ids), subjects) for ids in sides)
            if min(left.min(), right.min()) >= 0 and np.array_equal(left[probes] == right[references], mated):
                return pattern
    return None


def _are_no_subjects(layouts: list[ScoreLayout], sheets: list[Sheet], subjects: Subjects) -> bool:
    """Tell whether a column that is merely called group holds a few values that non-mated pairs share."""
    places = [(one.table, one.roles.columns["group"]) for one in layouts if "group" in one.roles.columns]
    if not places or any(word(table.names[at]) != "group" for table, at in places):
        return False
    probes, references, mated = _labelled([sheet for sheet in sheets if not sheet.repeats])
    left, right = subjects.of_probe[probes], subjects.of_reference[references]
    within = np.count_nonzero((left == right) & ~mated)
    return bool(len(np.unique(left)) < _HANDFUL and within > _CONTRADICTED * np.count_nonzero(~mated))


def _labelled(sheets: list[Sheet]) -> tuple[Array, Array, Array]:
    """Return the probe, the reference and the label of the pairs that have one. Spoofs are left out."""
    found = [np.empty((3, 0), np.int32)]
    for sheet in (sheet for sheet in sheets if sheet.has_pairs and len(sheet.mated)):
        known = (sheet.mated != MISSING) & np.logical_not(sheet.spoof if len(sheet.spoof) else False)
        found.append(np.stack([sheet.probes, sheet.references, sheet.mated])[:, known])
    probes, references, mated = np.hstack(found)
    return probes, references, mated == 1


def _parts(pattern: str, ids: Iterable[str]) -> list[str]:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(f"`subject_pattern` {pattern!r} is no regular expression: {error}.") from None
    group = min(compiled.groups, 1)
    return [(found and found[group]) or "" for found in map(compiled.search, ids)]


def _coded(cells: list[str], vocabulary: Vocabulary) -> Array:
    vocabulary.codes(dict.fromkeys(cells))
    return vocabulary.codes(cells)

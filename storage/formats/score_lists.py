"""Turns lists of comparisons into matrices of searches, also where each holds only the best candidates."""

from dataclasses import replace

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import listing
from polyfuse.storage import limits
from polyfuse.storage.formats.score_cells import room_for
from polyfuse.storage.formats.score_sheets import Names, Sheet
from polyfuse.storage.formats.score_subjects import Subjects

_BELOW = 1e-4  # Of the scores' range: enough to survive any scaling, and too little to change a sum.


def as_matrix(sheet: Sheet, names: Names, unlisted: Array | None = None) -> Sheet:
    """Pairs that a list lacks are missing, or else get their probe's `unlisted` score."""
    if sheet.is_matrix:
        return sheet
    shape = len(names.probe.names), len(names.reference.names)
    limits.SAMPLES.check(shape[0] * shape[1], f"As a matrix of probes and references, {sheet.source}")
    scores = room_for(shape, np.float64)
    scores[:] = np.nan if unlisted is None else unlisted[:, None]
    scores[sheet.probes, sheet.references] = sheet.scores
    rows, columns = (np.flatnonzero(np.bincount(codes)) for codes in (sheet.probes, sheet.references))
    columns = columns if unlisted is None else np.arange(shape[1])
    scores = scores if (len(rows), len(columns)) == shape else scores[np.ix_(rows, columns)]
    return replace(sheet, scores=scores, probes=rows, references=columns)


def complete_lists(sheet: Sheet, names: Names, polarity: int, failure_code: float, notes: list[str]) -> Sheet:
    """A reference that a list leaves out did not fail: it scored below the list's last candidate."""
    oriented = np.where(sheet.scores == failure_code, np.nan, polarity * sheet.scores)
    last = np.full(len(names.probe.names), np.nan)
    np.fmin.at(last, sheet.probes, oriented)
    margin = _BELOW * (np.nanmax(oriented) - np.nanmin(oriented)) or _BELOW
    matrix = as_matrix(sheet, names, polarity * (last - margin))
    if matrix.scores.size > sheet.scores.size:
        notes.append(
            "Unlisted references were given a score just worse than their list's last. They may have scored "
            "far worse, so false match rates are upper bounds."
        )
    return matrix


def with_unlisted_mates(subjects: Subjects, sheets: list[Sheet], names: Names, notes: list[str]) -> Subjects:
    """Add the mates that no list has to the gallery, where chance can explain their absence.

    About as many references are in no list as are in just one (Good and Turing). More are not enrolled.
    """
    absent = np.setdiff1d(subjects.of_probe[subjects.of_probe >= 0], subjects.of_reference)
    times_listed = np.bincount(np.concatenate([sheet.references for sheet in sheets]))
    if not 0 < len(absent) <= np.count_nonzero(times_listed == 1):
        return subjects
    who = [subjects.names[subject] for subject in absent]
    taken = names.reference.find(who) >= 0
    names.reference.codes(
        f"{name} (unlisted)" if twin else name for name, twin in zip(who, taken, strict=True)
    )
    notes.append(f"{len(who):,} mates are in no list. They count as enrolled and missed: {listing(who)}.")
    return replace(subjects, of_reference=np.append(subjects.of_reference, absent))

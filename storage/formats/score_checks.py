"""What a matcher's numbers mean: which are failures, and which way is better."""

import glob
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.names import UNKNOWN, match_names
from polyfuse.storage.formats.score_sheets import Sheet
from polyfuse.storage.formats.tables import stem
from polyfuse.storage.reading import Reading

_LARGEST = 1e150  # Squares of scores must stay finite.
_SAMPLE = 2**12


def polarities(members: list[str], reading: Reading) -> Array:
    """A distance is declared by its name, its file, or a pattern. Only a pattern may match nothing."""
    polarity = np.ones(len(members), np.int8)
    for given in reading.distance:
        name = given if given in members else stem(Path(given))
        if (place := match_names([name], members)[0]) != UNKNOWN:
            polarity[place] = -1
        elif glob.escape(given) != given:
            polarity[[fnmatchcase(member, given) for member in members]] = -1
        else:
            raise InputError(f"--distance names {given!r}, and the matchers are {listing(members, 20)}.")
    return polarity


def clean(sheet: Sheet, reading: Reading, notes: list[str]) -> float:
    """Blank the declared failures and make infinite scores finite, in place.

    Return the value that looks like an undeclared failure code, or NaN.
    """
    scores = sheet.scores
    for code in reading.failure_code:
        scores[scores == code] = np.nan
    low, high = np.fmin.reduce(scores, None), np.fmax.reduce(scores, None)
    if np.isnan(low):
        raise InputError(f"{sheet.source} holds no score for {sheet.member!r}: every one is missing.")
    if max(-low, high) > _LARGEST:
        finite = np.abs(scores) <= _LARGEST
        low, high = (scores[finite].min(), scores[finite].max()) if finite.any() else (0.0, 0.0)
        margin = (high - low) / 100 or 1.0
        np.clip(scores, low - margin, high + margin, out=scores)
        notes.append(f"{sheet.member} has infinite scores. They now lie just beyond its other scores.")
        return np.nan
    for code in (low, high):
        if _is_negative_code(scores, code) or (sheet.is_matrix and _fills_searches(scores, code)):
            notes.append(
                f"{sheet.member} gives {code:g} to {np.count_nonzero(scores == code):,} comparisons, which "
                "looks like a failure code. In that matcher's own figures they are non-matches, and fusion "
                f"takes them as missing. With --failure-code={code:g}, FMR and FNMR leave them out."
            )
            if sheet.is_matrix and (scores == code).all(0).any() and not (scores == code).all(1).any():
                other = "rows" if reading.probes == "columns" else "columns"
                notes.append(
                    f"In {sheet.member} a whole reference failed, which is more usual of a probe. "
                    f"If the probes are the {other}, pass --probes {other}."
                )
            return float(code)
    return np.nan


def check_polarity(member: str, polarity: int, mated: Array, non_mated: Array) -> bool:
    """Refuse a matcher whose mated scores are clearly the worse ones. Return whether it looks like chance."""
    mated, non_mated = (np.sort(polarity * part[~np.isnan(part)]) for part in (mated, non_mated))
    if not (len(mated) and len(non_mated)):
        return False
    beaten = np.searchsorted(non_mated, mated) + np.searchsorted(non_mated, mated, "right")
    area = beaten.mean() / (2 * len(non_mated))
    error = np.sqrt((len(mated) + len(non_mated) + 1) / (12 * len(mated) * len(non_mated)))
    if area < min(0.5 - 3 * error, 0.45) or (area < 0.1 and len(mated) > 2):
        found, remedy = (
            ("lower", f"If they are distances, pass --distance {member}")
            if polarity > 0
            else ("higher", "It is declared with --distance; if they are similarities, leave that out")
        )
        raise InputError(
            f"The polarity of {member!r} is reversed: its mated scores are {found} than its non-mated ones "
            f"in {1 - area:.0%} of pairs. {remedy}."
        )
    return bool(area < 0.5 + 2 * error < 0.8)


def _is_negative_code(scores: Array, code: float) -> bool:
    """Tell whether a whole number is the one negative value on a scale that starts at zero or above."""
    if code >= 0 or code % 1 or np.count_nonzero(scores < 0) > np.count_nonzero(scores == code):
        return False
    return len(np.unique(scores.flat[:: scores.size // _SAMPLE + 1])) >= 10


def _fills_searches(scores: Array, code: float) -> bool:
    """Tell whether a value fills whole rows or whole columns, and occurs nowhere else."""
    found = scores == code
    count = np.count_nonzero(found)
    whole = (np.count_nonzero(found.all(axis)) * scores.shape[axis] for axis in range(2))
    return bool(min(scores.shape) >= 5 and count < scores.size / 2 and count in whole)

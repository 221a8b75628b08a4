"""Each probe's or trial's value in the column named by `by`, from whichever score files have it."""

from collections.abc import Sequence

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.errors import InputError
from polyfuse.storage.formats.score_sheets import Names, Sheet


def by_probe(names: Names, sheets: Sequence[Sheet] = ()) -> Array | None:
    """Return each probe's value of `by`, or None if one has several."""
    given = names.probe_by + [(sheet.probes, sheet.by) for sheet in sheets if len(sheet.by)]
    found = np.full(len(names.probe.names), MISSING, np.int32)
    for probes, codes in given:
        np.maximum.at(found, probes, codes)
    return found if all(((found[probes] == codes) | (codes < 0)).all() for probes, codes in given) else None


def one_by_probe(names: Names) -> Array:
    if (found := by_probe(names)) is None:
        raise InputError("The files give a probe several values in the column named by `by`.")
    return found


def by_trial(names: Names, sheets: list[Sheet], probes: Array, places: list[Array]) -> Array:
    """`places` are each trial's row in each sheet, or -1."""
    by = one_by_probe(names)[probes] if names.probe_by else np.full(len(places[0]), MISSING, np.int32)
    for sheet, at in zip(sheets, places, strict=True):
        own = np.append(sheet.by, MISSING)[at] if len(sheet.by) else by
        if ((own != by) & (own >= 0) & (by >= 0)).any():
            raise InputError(f"{sheet.source} and an earlier file disagree on the column named by `by`.")
        by = np.maximum(by, own)
    return by

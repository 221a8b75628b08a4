"""Holds a new batch against what a fuser of classifiers remembers of its data."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.errors import listing
from polyfuse.core.interfaces.model import Reader
from polyfuse.core.interfaces.runner import Pending, Runner
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.reduction import State, add_states

if TYPE_CHECKING:
    from polyfuse.core.classifiers.fuser import ClassifierFuser

_MOST_BLOCKS, _MOSTLY = 4, 0.8
_FEWEST_ROWS, _GROSS_LACK = 30, 0.15  # Of the evidence that the evaluated samples had.
_FAULTS = {
    "values": "the values of the column {} fit no mix of the evaluated classes",
    "labels": "the labels of {} fit no mix of the evaluated classes",
    "scores": "the scores of {} fit no mix of the evaluated classes",
    "constant": "the scores of {} no longer vary",
    "agreement": "the answers of {} no longer agree with the other members'",
}


def how_unlike(fuser: "ClassifierFuser", reader: Reader, runner: Runner, shared: Pending) -> str | None:
    """Say which members or columns are grossly unlike the evaluated ones, going by a few blocks."""
    if fuser.profile is None:
        return None
    blocks = reader.blocks[:: -(-len(reader.blocks) // _MOST_BLOCKS)]
    counts = runner.result(
        runner.reduce(partial(_count, reader), add_states, [[rows] for rows in blocks], shared)
    )
    if fuser.ensemble:
        names = [
            name
            for own, width in zip(fuser.columns, fuser.profile.widths, strict=True)
            if width
            for name in own
        ]
    else:
        names = fuser.members[fuser.used].tolist()
    found = [
        one
        for one in fuser.profile.unlike(counts["profile"])
        if fuser.ensemble or fuser.used[one.column] in fuser.kept
    ]
    if found:
        return _FAULTS[found[0].what].format(
            listing(names[one.column] for one in found if one.what == found[0].what)
        )
    n_rows, answered = counts["covered"], counts["answered"]
    if n_rows >= _FEWEST_ROWS and answered @ fuser.gaps.worth < n_rows * fuser.gaps.usual * (1 - _GROSS_LACK):
        lacking = np.argsort((answered / n_rows - 1) * fuser.gaps.worth)[:1]
        return (
            "more answers are missing than the promise allows for, above all of "
            f"{listing(fuser.members[fuser.kept[lacking]])}"
        )
    return None


def off_scale(fuser: "ClassifierFuser", reader: Reader, runner: Runner, shared: Pending) -> str | None:
    """Say whose confidences have another unit, as when 0.9 has become 90, or the other way round."""
    if "scales" not in fuser.state or fuser.profile is None:
        return None
    given, strange = runner.run(partial(_count_off_scale, reader), shared)[:, fuser.kept_places]
    changed = fuser.kept[(given >= _FEWEST_ROWS) & (strange > _MOSTLY * given)]
    return (
        f"the confidences of {listing(fuser.members[changed])} are on another scale" if len(changed) else None
    )


def _count_off_scale(reader: Reader, fuser: "ClassifierFuser") -> Array:
    outputs, known = reader.read(fuser, reader.blocks[0]), fuser.state["scales"][:, 0]
    named = (outputs.labels >= 0) & (outputs.labels < fuser.setting.n_classes)
    given, low, high = np.where(named, outputs.known_confidences, np.nan), known[:, 0], known[:, -1]
    usual = np.abs(known[:, known.shape[1] // 8])  # Only 3% were lower.
    strange = (given > high + (high - low)) | ((low >= 0) & (given < usual / 10))
    return np.array([(given == given).sum(0), strange.sum(0)])


def _count(reader: Reader, fuser: "ClassifierFuser", rows: slice) -> State:
    """The gaps count only under a promise. Without one, confidence allows for them."""
    assert fuser.profile is not None
    block, answered = reader.read(fuser, rows), np.empty((0, fuser.n_kept), bool)
    if fuser.abstains and isinstance(block, Outputs):
        answered = block.labels[:, fuser.kept_places] != MISSING
        answered = answered[fuser.gaps.cover(answered)]
    return {
        "profile": fuser.profile.count(block),
        "covered": np.array(len(answered)),
        "answered": answered.sum(0),
    }

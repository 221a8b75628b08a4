"""A small description of the evaluated data, to tell when new data is unlike it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from polyfuse.core.blockwise import over_blocks
from polyfuse.core.checks.class_shapes import ClassShapes
from polyfuse.core.checks.histograms import BINS, Histograms, edges_of
from polyfuse.core.codes import MISSING, Array
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.runner import Runner
from polyfuse.core.member_outputs import Block, Outputs
from polyfuse.core.reduction import State, join_states, slices
from polyfuse.core.sampling import class_quota, scramble

_SAMPLE_ROWS, _SAMPLE_VALUES, _FEWEST_A_CLASS = 4096, 2**22, 4
_COUNTED_ROWS = 2048  # Of each block.
_PARTNERS = 3
# What is watched of each member, and the least share of a batch that matters. Agreement is with each partner.
_GROSS = {"labels": 0.4, "scores": 0.75, "constant": 0.97, "agreement": 0.2}
_STRANGER_RATE = 3e-3


class Unlike(NamedTuple):
    """A member, or a feature, that no mix of the evaluated classes explains."""

    column: int  # Among the profile's members; or among the features that are no codes, view after view.
    what: str  # A feature's "values"; a member's "labels", "scores", "constant" score, or "agreement".
    share: float  # Of the batch, that lies where no mix would put it.


@dataclass(frozen=True)
class Profile:
    histograms: Histograms
    partners: Array | None = None  # [member, partner]: the accurate members whom each is compared with.
    widths: list[int] = field(default_factory=list)  # Of each view. 0 for codes, which have no profile.
    shapes: list[ClassShapes | None] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        data: Dataset,
        runner: Runner,
        blocks: Sequence[slice],
        members: Array | None = None,
        groups: Array | None = None,
        scores: bool = True,
    ) -> "Profile | None":
        """Describe the features, or these members' outputs. Return None if all features are codes.

        Without `scores`, a member's labels alone are watched: a rule over labels minds nothing else.
        """
        widths = [view.width * (view.distance == "euclidean") for view in data.views]
        if widths and not any(widths):
            return None
        if not widths and members is None:
            members = np.arange(data.shape("labels")[1])
        truth = data.read("truth")
        rows = sample_by_class(truth, min(_SAMPLE_ROWS, _SAMPLE_VALUES // max(sum(widths), 1)))
        sample = over_blocks(runner, _read_rows, join_states, blocks, data, widths, members, scores, rows)
        groups = None if groups is None else groups[rows]
        if widths:
            return runner.run(_of_features, sample, truth[rows], groups, widths)
        return runner.run(_of_outputs, sample, truth[rows], groups)

    def count(self, block: Block) -> Array:
        """Count a block of new rows. The counts of several blocks add up."""
        if isinstance(block, Outputs):
            assert self.partners is not None
            some = _spread_over(len(block))
            tops = None if block.scores is None else _tops(block.scores[some])
            return self.histograms.count(_output_columns(block.labels[some], tops, self.partners))
        n_rows = max(len(view) for view in block if view is not None)
        some = _spread_over(n_rows)
        views = [
            np.full((len(range(n_rows)[some]), width), np.nan, np.float32) if view is None else view[some]
            for view, width in zip(block, self.widths, strict=True)
            if width
        ]
        return self.histograms.count(np.hstack(views))

    def unlike(self, counts: Array) -> list[Unlike]:
        """Return what is grossly unlike the evaluated data in a counted batch, the worst first."""
        gaps = self.histograms.gaps(counts)
        if self.partners is None:
            found = [Unlike(int(column), "values", float(gaps[column])) for column in np.flatnonzero(gaps)]
            return sorted(found, key=lambda one: -one.share)
        own, pairs = np.split(gaps.reshape(-1, len(self.partners)), [len(_GROSS) - 1])
        # A broken member falls out with most of its partners. A sound one falls out with that member alone.
        answers = counts.sum(1).reshape(-1, len(self.partners))[len(own) :]
        heard = (answers > 0) & (answers >= answers.max(0, initial=0) / 2)
        agreement = pairs.max(0, initial=0) * (2 * (heard & (pairs > 0)).sum(0) > heard.sum(0))
        kinds, shares = list(_GROSS), np.vstack([own, agreement])
        worst = np.argsort(-shares.max(0), kind="stable")[: np.count_nonzero(shares.any(0))]
        return [Unlike(int(at), kinds[shares[:, at].argmax()], float(shares[:, at].max())) for at in worst]

    def strangers(self, features: Sequence[Array | None]) -> Array:
        """Tell which rows are unlike every class in some view."""
        found = np.zeros(max(len(view) for view in features if view is not None), bool)
        for view, shapes in zip(features, self.shapes, strict=True):
            if view is not None and shapes:
                found |= shapes.strangers(view)
        return found


def sample_by_class(truth: Array, n_rows: int = _SAMPLE_ROWS) -> Array:
    """Return about so many labelled rows, in order, with as many of a rare class as of a common one."""
    sizes = np.bincount(truth[truth >= 0])
    quota = max(int(class_quota(sizes, n_rows)), _FEWEST_A_CLASS)
    chances = (2 * quota + 16) / np.maximum(sizes, 1)  # Thinning first keeps the sort below small.
    chosen = []
    for part in slices(len(truth), 2**20):
        own, draws = truth[part], scramble(np.arange(part.start, part.stop)) / 2.0**64
        chosen.append(part.start + np.flatnonzero((own >= 0) & (draws < chances[np.maximum(own, 0)])))
    rows = np.concatenate(chosen)
    rows = rows[np.lexsort((scramble(rows), truth[rows]))]
    places = np.arange(len(rows)) - np.searchsorted(truth[rows], truth[rows])
    return np.sort(rows[places < quota])


def _read_rows(
    data: Dataset, widths: list[int], members: Array, scores: bool, chosen: Array, rows: slice
) -> State:
    own = chosen[slice(*np.searchsorted(chosen, [rows.start, rows.stop]))] - rows.start
    if widths:
        views = [data.read(f"features_{number}", rows)[own] for number, width in enumerate(widths) if width]
        return {"features": np.hstack(views)}
    sample = {"labels": data.read("labels", rows)[own][:, members]}
    if scores and "scores" in data:
        given = data.read("scores", rows)[own][:, members] * data.read("polarity")[members, None]
        sample["tops"] = _tops(given)
    return sample


def _of_features(sample: State, truth: Array, groups: Array | None, widths: list[int]) -> Profile:
    features, units = sample["features"], np.arange(len(truth)) if groups is None else groups
    held_out, rate = scramble(scramble(units)) >= 2**63, _STRANGER_RATE / np.count_nonzero(widths)
    views = np.split(features, np.cumsum(widths)[:-1], axis=1)
    shapes = [ClassShapes.fit(view, truth, held_out, rate) if view.size else None for view in views]
    return Profile(Histograms.fit(features, truth, groups), None, widths, shapes)


def _of_outputs(sample: State, truth: Array, groups: Array | None) -> Profile:
    order = np.argsort(truth, kind="stable")  # So that a score is compared with one of its own class.
    sample, truth = {name: values[order] for name, values in sample.items()}, truth[order]
    groups = None if groups is None else groups[order]
    labels, n_members = sample["labels"], sample["labels"].shape[1]
    best = np.argsort(-(labels == truth[:, None]).sum(0), kind="stable")[: _PARTNERS + 1]
    partners = np.array([best[best != member][: len(best) - 1] for member in range(n_members)])
    columns = _output_columns(labels, sample.get("tops"), partners)
    edges = np.repeat(np.arange(BINS - 1, dtype=np.float32)[:, None] + 0.5, columns.shape[1], axis=1)
    edges[:, n_members : 2 * n_members] = edges_of(columns[:, n_members : 2 * n_members], truth)
    gross = np.repeat(list(_GROSS.values()), n_members * np.array([1, 1, 1, partners.shape[1]]))
    return Profile(Histograms.fit(columns, truth, groups, edges, gross), partners)


def _output_columns(labels: Array, tops: Array | None, partners: Array) -> Array:
    """Return each member's label, top score, whether that differs from the last, and each disagreement."""
    said = np.where(labels == MISSING, np.float32(np.nan), labels.astype(np.float32))
    tops = np.full_like(said, np.nan) if tops is None else tops
    with np.errstate(invalid="ignore"):  # Between infinite scores.
        changes = 1 + np.sign(np.abs(np.diff(tops, axis=0, prepend=np.nan)))
    pairs = [1 + np.sign(np.abs(said - said[:, others])) for others in partners.T]
    bins = 1 + np.where(said < 0, BINS - 3, said % (BINS - 3))  # Rejection has the last inner bin.
    return np.hstack([bins, tops, changes, *pairs], dtype=np.float32)


def _tops(scores: Array) -> Array:
    return np.asarray(np.fmax.reduce(scores, axis=2))


def _spread_over(n_rows: int) -> slice:
    return slice(None, None, max(-(-n_rows // _COUNTED_ROWS), 1))

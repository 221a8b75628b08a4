"""Tells when new scores are unlike the evaluated ones: in other units, say, or from another matcher."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from polyfuse.core.checks.histograms import BINS, Histograms
from polyfuse.core.codes import Array
from polyfuse.core.errors import listing
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.model import Reader
from polyfuse.core.interfaces.runner import Pending, Runner
from polyfuse.core.matchers.method import Examples
from polyfuse.core.sampling import scramble

if TYPE_CHECKING:
    from polyfuse.core.matchers.matcher_fuser import MatcherFuser

_SAMPLE = 2048  # Comparisons of each evaluated kind, and of each new block.
_MANY_OUTLIERS = 10
_A_SAMPLE_IS_WORTH = 30  # Comparisons. Those of one probe or reference all share its habits.
_MORE_GAPS = 0.25


def profile_of(examples: Examples, rows: Array) -> Histograms:
    """Describe these rows. Spoofs are a kind of their own, since a batch may have many or none."""
    spoof = np.zeros(examples.non_mated.shape[1], bool) if examples.spoof is None else examples.spoof
    kinds = examples.mated, examples.non_mated[:, ~spoof], examples.non_mated[:, spoof]
    parts = [kind[:, _some(kind.shape[1])][rows].T for kind in kinds]
    return Histograms.fit(np.vstack(parts), np.repeat(range(len(parts)), list(map(len, parts))))


def unlike_scores(fuser: "MatcherFuser", data: Dataset, runner: Runner, shared: Pending) -> str | None:
    reader, rows, names = fuser.reader(data), fuser.fusion.inputs, np.array(fuser.row_names)
    found = runner.map(partial(_look, reader), reader.blocks, shared)
    far, counts, size = (np.sum(parts, axis=0) for parts in zip(*found, strict=True))
    for row in rows[far > 0][:1]:
        ends = np.sort(np.append(fuser.polarity, np.ones(len(names)))[row] * fuser.fusion.extremes[:, row])
        return (
            f"the scores of {listing(names[[row]])} are on another scale, since they then ran from "
            f"{ends[0]:.3g} to {ends[1]:.3g}"
        )
    if (profile := fuser.profile) is None:
        return None
    sides = [data.shape(name)[0] for name in ("probe_name", "reference_name") if name in data]
    sides += [data.n_rows, data.shape("scores")[2]] if data.kind == "scores" else []
    worth = min([size, *(_A_SAMPLE_IS_WORTH * side for side in sides)])
    if (gaps := profile.gaps(counts * (worth / size))).any():
        which = listing(names[rows[gaps > 0]])
        return f"no mix of mated and non-mated comparisons explains the scores of {which}"
    if fuser.promised and fuser.may_lack is not None:
        # The promise was made for the evaluated share of gaps, since each kind of gap has its own rate.
        usual = (profile.counts.sum(2) / profile.sizes[:, None]).min(0)
        rarer = (usual - counts.sum(1) / size)[: fuser.n_kept] > _MORE_GAPS + 2 / np.sqrt(worth)
        if (rarer := rarer & fuser.may_lack).any():
            return f"the scores of {listing(np.array(fuser.kept_names)[rarer])} are missing far more often"
    return None


def _look(reader: Reader, block: slice, fuser: "MatcherFuser") -> tuple[Array, Array, int]:
    """Return which rows lie mostly further outside their range than that is wide, and a sample's counts."""
    scores, rows = reader.read(fuser, block).scores, fuser.fusion.inputs
    far = np.zeros(len(rows), bool)
    for at, (row, (low, high)) in enumerate(zip(rows, fuser.fusion.extremes.T[rows], strict=True)):
        own = scores[:, row]
        outside = np.count_nonzero((own < 2 * low - high) | (own > 2 * high - low))
        far[at] = high > low and outside >= max(np.count_nonzero(own == own) / 2, _MANY_OUTLIERS)
    searches, columns = np.divmod(_some(scores[:, 0].size), scores.shape[2])
    sample = scores[searches, :, columns][:, rows]
    return far, fuser.profile.count(sample) if fuser.profile else np.zeros((len(rows), BINS)), len(sample)


def _some(count: int) -> Array:
    """Return a sample of places that follows no pattern in the rows."""
    if count <= _SAMPLE:
        return np.arange(count)
    return (scramble(np.arange(_SAMPLE)) % np.uint64(count)).astype(np.intp)

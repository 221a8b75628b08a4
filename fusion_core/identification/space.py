"""How one Euclidean view is transformed before matching, and how that is chosen on the gallery."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.compiled import reordering_kernel
from polyfuse.core.identification.covariance import Covariance
from polyfuse.core.identification.damage import DamageModel
from polyfuse.core.identification.enrolment import Rehearsal, Templates, window_edges
from polyfuse.core.reduction import slices

_CHUNK_VALUES, _FEWEST_ROWS = 2**17, 256  # A chunk stays in the cache through all steps.
_NARROWEST_WINDOW, _MOST_WINDOWS = 4, 48
_KNEE = 4.0  # Times the usual mated distance.


@dataclass(frozen=True)
class Transform:
    """The defaults leave plain Euclidean distance."""

    root: bool = False  # Take square roots, which evens out the noise of energies and counts.
    ridge: float | None = None  # Whiten by how a user's templates vary; the larger, the milder.
    cosine: bool = False
    pull: float = 1.0  # From 0 to 1: how far templates move to their user's mean.


_PREFERRED = Transform(root=True, ridge=0.5, cosine=True, pull=0.4)
_ALTERNATIVES: list[tuple[str, Any]] = [
    ("root", False),
    ("pull", 1.0),
    ("pull", 0.0),
    ("ridge", 5.0),
    ("ridge", None),
    ("cosine", False),
]


@dataclass(frozen=True)
class Space:
    """Templates of unrelated users end up at a squared distance of about 1."""

    settings: Transform
    edges: Array
    centre: Array
    within: Covariance | None
    gain: float = 1.0
    knee: float | None = None  # Beyond it, a window's squared distance counts as its logarithm.
    damage: DamageModel | None = None

    @classmethod
    def choose(cls, sample: Templates, n_windows: int) -> Self:
        """Fit to a sample of one view."""
        width = sample.views[0].shape[1]
        edges = window_edges(width, max(min(n_windows, width // _NARROWEST_WINDOW, _MOST_WINDOWS), 1))
        rehearsal = Rehearsal.of(sample)
        settings, knee = _choose(rehearsal, edges) if len(rehearsal.mates) else (_guess(sample), None)
        return cls(settings, edges, np.empty(0), None, knee=knee).refit(sample)

    def refit(self, sample: Templates) -> Self:
        space = _estimate(replace(self, damage=None), sample)
        damage = DamageModel.of(space._centred(sample.views[0]), self.edges)
        return replace(self, centre=space.centre, within=space.within, gain=space.gain, damage=damage)

    def enrol(self, templates: Templates, out: Array, merge: bool = False) -> None:
        """Write a view's transformed templates to `out`, or one mean a user if they are to `merge`."""
        values, starts, pull = templates.views[0], templates.starts, self.settings.pull
        step = max(_CHUNK_VALUES // values.shape[1], _FEWEST_ROWS) * templates.n_users // len(values)
        for users in slices(templates.n_users, max(step, 1)):
            rows = slice(starts[users.start], starts[users.stop])
            own = Templates([], starts[users.start : users.stop + 1] - rows.start)
            rooted = _rooted(values[rows], self.settings)
            centred = (own.means(rooted) if merge else rooted) - self.centre
            if pull and len(centred) > own.n_users:
                centred += pull * (own.means(centred)[own.owners] - centred)
            self._place(centred, out[users if merge else rows])

    def probe(self, values: Array) -> tuple[Array, Array]:
        """Return transformed probes, and intact[probe, window]."""
        centred, intact = self._centred(values), np.ones((len(values), len(self.edges) - 1), bool)
        if self.damage:
            centred, intact = self.damage.repair(centred)
        placed = np.empty(values.shape, np.float32)
        self._place(centred, placed)
        return placed, intact

    def _centred(self, values: Array) -> Array:
        return np.asarray(_rooted(values, self.settings) - self.centre)

    def _whitened(self, centred: Array) -> Array:
        if not self.within or self.settings.ridge is None:
            return centred
        # In float64, so that equal templates stay equal in float32 whatever path BLAS takes for each.
        return self.within.damp(centred * (1 / self.within.scales), self.settings.ridge)

    def _place(self, centred: Array, out: Array) -> None:
        _scale_rows(np.ascontiguousarray(self._whitened(centred)), self.gain, self.settings.cosine, out)


def _rooted(values: Array, settings: Transform) -> Array:
    return np.copysign(np.sqrt(np.abs(values), dtype=np.float64), values) if settings.root else values


def _estimate(space: Space, sample: Templates, known: dict[bool, Covariance] | None = None) -> Space:
    """Estimate the centre, covariance and gain. `known` keeps covariances between calls on one sample."""
    settings, known = space.settings, {} if known is None else known
    rooted = _rooted(sample.views[0], settings)
    centre = rooted.mean(0, dtype=np.float64)
    centred, within = rooted - centre, None
    if settings.ridge is not None:
        if settings.root not in known:
            own = sample.means(centred)[sample.owners] if len(centred) > sample.n_users else 0
            known[settings.root] = Covariance.of(centred - own)
        within = known[settings.root]
    space = replace(space, centre=centre, within=within)
    variance = 1.0 if settings.cosine else np.square(space._whitened(centred)).sum(1).mean()
    return replace(space, gain=float(2 * variance or 1) ** -0.5)


def _guess(sample: Templates) -> Transform:
    """With no mated templates to learn from, keep Euclidean distance, unless features are like an image's.

    Among many magnitudes that rise and fall together, the strongest axes are mostly lighting and contrast.
    """
    values = sample.views[0]
    if min(values.shape) < 16 or values.min() < 0:
        return Transform()
    by_chance = (1 + (values.shape[1] / len(values)) ** 0.5) ** 2  # Marchenko and Pastur's largest variance.
    together = Covariance.of(values - values.mean(0, dtype=np.float64)).variances.max() > 2 * by_chance
    return Transform(root=True, ridge=values.shape[1] / 8, cosine=True) if together else Transform()


def _choose(rehearsal: Rehearsal, edges: Array) -> tuple[Transform, float]:
    """Start from the preferred settings, and change one at a time where held-out templates clearly gain."""
    gallery, known = rehearsal.gallery, dict[bool, Covariance]()
    values = gallery.views[0]

    def rehearse(settings: Transform) -> tuple[float, float]:
        space = _estimate(Space(settings, edges, np.empty(0), None), gallery, known)
        templates = np.empty(values.shape, np.float32)
        space.enrol(gallery, templates)
        return _margin(space.probe(rehearsal.probes[0])[0], templates, gallery.owners, rehearsal.mates)

    best = replace(_PREFERRED, root=bool(values.min() >= 0))
    merit, mated = rehearse(best)
    for change in [*({name: value} for name, value in _ALTERNATIVES), {"ridge": None, "cosine": False}]:
        trial = replace(best, **change)
        if trial != best:
            trial_merit, trial_mated = rehearse(trial)
            # When held-out templates are easy, their margins say little about harder probes.
            if trial_merit > merit + 0.02 * merit**2:
                best, merit, mated = trial, trial_merit, trial_mated
    return best, max(_KNEE * mated, 0.25) / (len(edges) - 1)


def _margin(probes: Array, templates: Array, owners: Array, mates: Array) -> tuple[float, float]:
    """Return the mate's lead over its best rival in standard deviations, and its usual squared distance."""
    squares = probes @ (-2 * templates.T)
    squares += np.square(templates).sum(1)
    is_mate, lengths = owners == mates[:, None], np.square(probes).sum(1)
    mated = np.maximum(squares.min(1, where=is_mate, initial=np.inf) + lengths, 0)
    squares[is_mate] = np.inf
    rival = np.maximum(squares.min(1) + lengths, 0)
    lead = (rival - mated) / (rival + mated + 1e-6)
    return float(lead.mean() / (lead.std() + 1e-3)), float(np.median(mated))


@reordering_kernel
def _scale_rows(rows: Array, gain: float, to_unit: bool, out: Array) -> None:
    for row in range(len(rows)):
        total = 0.0
        for feature in range(rows.shape[1] if to_unit else 0):
            total += rows[row, feature] * rows[row, feature]
        factor = gain / np.sqrt(total) if total > 0 else gain
        for feature in range(rows.shape[1]):
            out[row, feature] = rows[row, feature] * factor

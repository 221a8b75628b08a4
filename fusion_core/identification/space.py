"""How one Euclidean view is transformed before matching, and how that is chosen on the gallery."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.compiled import reordering_kernel
from polyfuse.core.identification.covariance import Covariance
from polyfuse.core.identification.damage import DamageModel
from polyfuse.core.identification.enrolment import HeldOutTemplates, Templates, spread, window_edges
from polyfuse.core.identification.matcher import GalleryOptions, has_view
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
    unit: bool = False  # Scale to unit length before centring too, which takes out a sample's loudness.
    centred: bool = True
    overall: bool = False  # Whiten by how all templates vary instead.


_PLAIN = {"cosine": Transform(cosine=True, pull=0, centred=False), "euclidean": Transform(pull=0)}
_PREFERRED = Transform(root=True, ridge=0.5, cosine=True, pull=0.4)
_CHANGES: list[dict[str, Any]] = [
    {"root": False},
    {"pull": 1.0},
    {"pull": 0.0},
    {"ridge": 5.0},
    {"ridge": None},
    {"cosine": False},
    {"ridge": None, "cosine": False},
]
_GUESSING_ROWS = 512
_ENOUGH_MATES = 24  # Fewer held-out templates say too little about how a user's templates vary.
_MANY_DIMENSIONS = 24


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
    repairs: bool = True

    @classmethod
    def choose(cls, sample: Templates, options: GalleryOptions, n_users: int) -> Self:
        """Fit to a sample of one view of a gallery of `n_users`. A `metric` leaves a plain distance."""
        width = sample.views[0].shape[1]
        edges = window_edges(width, max(min(options.windows, width // _NARROWEST_WINDOW, _MOST_WINDOWS), 1))
        if options.metric:
            return cls(_PLAIN[options.metric], edges, np.empty(0), None, repairs=False).refit(sample)
        rehearsal, guess = HeldOutTemplates.of(sample), _guess(sample, n_users)
        settings, knee = _choose(rehearsal, edges, guess) if len(rehearsal.mates) else (guess, None)
        space = cls(settings, edges, np.empty(0), None, knee=knee).refit(sample)
        if space.damage and not space.damage.suits(space._centred(sample.views[0]), sample.owners % 4 == 0):
            return replace(space, damage=None, repairs=False)
        return space

    def refit(self, sample: Templates) -> Self:
        space = _estimate(replace(self, damage=None), sample)
        damage = DamageModel.of(space._centred(sample.views[0]), self.edges) if self.repairs else None
        return replace(self, centre=space.centre, within=space.within, gain=space.gain, damage=damage)

    def enrol(self, templates: Templates, out: Array, merge: bool = False) -> Array:
        """Write a view's transformed templates to `out`, or one mean a user if they are to `merge`.

        Return lengths[row, step]: what each row was divided by, before and after centring.
        """
        values, starts, pull = templates.views[0], templates.starts, self.settings.pull
        step = max(_CHUNK_VALUES // values.shape[1], _FEWEST_ROWS) * templates.n_users // len(values)
        lengths = np.empty((len(out), 2))
        for users in slices(templates.n_users, max(step, 1)):
            rows = slice(starts[users.start], starts[users.stop])
            own = Templates([], starts[users.start : users.stop + 1] - rows.start)
            evened, loudness = _evened(values[rows], self.settings)
            if merge:
                evened, loudness, rows = own.means(evened), own.means(loudness), users
            centred = evened - self.centre
            if pull and len(centred) > own.n_users:
                centred += pull * (own.means(centred)[own.owners] - centred)
            lengths[rows, 0], lengths[rows, 1] = loudness[:, 0], self._place(centred, out[rows])
        return lengths

    def restore(self, placed: Templates, lengths: Array | None) -> Array:
        """Undo `enrol`, as far as it lost nothing. Without `lengths`, templates get the usual one."""
        centred, pull = placed.views[0].astype(np.float64), self.settings.pull
        if self.within and self.settings.ridge is not None:
            centred = self.within.damp(centred, self.settings.ridge, -0.5) * self.within.scales
        usual = self.damage.population if self.damage else self.within
        if lengths is not None:
            centred *= lengths[:, 1:]
        elif self.settings.cosine and usual:
            centred /= np.sqrt(np.square(centred / usual.scales).mean(1, keepdims=True)) + 1e-30
        else:
            centred /= self.gain
        if 0 < pull < 1:
            centred -= pull / (1 - pull) * (placed.means(centred)[placed.owners] - centred)
        evened = centred + self.centre
        evened[np.abs(evened) < 1e-5 * np.abs(centred).mean()] = 0  # Rounding must not make a count negative.
        evened *= 1 if lengths is None else lengths[:, :1]
        return np.asarray(evened * np.abs(evened) if self.settings.root else evened)

    def probe(self, values: Array) -> tuple[Array, Array]:
        """Return transformed probes, and intact[probe, window]."""
        centred, intact = self._centred(values), np.ones((len(values), len(self.edges) - 1), bool)
        centred[lacking := ~has_view(values)] = 0
        if self.damage:
            centred, intact = self.damage.repair(centred)
        placed = np.empty(values.shape, np.float32)
        self._place(centred, placed)
        intact[lacking] = False
        return placed, intact

    def _centred(self, values: Array) -> Array:
        return np.asarray(_evened(values, self.settings)[0] - self.centre)

    def _whitened(self, centred: Array) -> Array:
        if not self.within or self.settings.ridge is None:
            return centred
        # In float64, so that equal templates stay equal in float32 whatever path BLAS takes for each.
        return self.within.damp(centred * (1 / self.within.scales), self.settings.ridge)

    def _place(self, centred: Array, out: Array) -> Array:
        return _scale_rows(
            np.ascontiguousarray(self._whitened(centred)), self.gain, self.settings.cosine, out
        )


def _evened(values: Array, settings: Transform) -> tuple[Array, Array]:
    """Return the values after the steps that come before centring, and loudness[row, 1]."""
    if settings.root:
        values = np.copysign(np.sqrt(np.abs(values), dtype=np.float64), values)
    if not settings.unit:
        return values, np.ones((len(values), 1))
    loudness = np.sqrt(np.square(values, dtype=np.float64).sum(1, keepdims=True)) + 1e-300
    return values / loudness, loudness


def _estimate(space: Space, sample: Templates, known: dict[object, Covariance] | None = None) -> Space:
    """Estimate the centre, covariance and gain. `known` keeps covariances between calls on one sample."""
    settings, known = space.settings, {} if known is None else known
    evened = _evened(sample.views[0], settings)[0]
    centre = evened.mean(0, dtype=np.float64) * settings.centred
    centred, within = evened - centre, None
    if settings.ridge is not None:
        if (key := (settings.root, settings.unit, settings.overall)) not in known:
            own = (
                sample.means(centred)[sample.owners]
                if len(centred) > sample.n_users and not settings.overall
                else 0
            )
            known[key] = Covariance.of(centred - own)
        within = known[key]
    space = replace(space, centre=centre, within=within)
    variance = 1.0 if settings.cosine else np.square(space._whitened(centred)).sum(1).mean()
    return replace(space, gain=float(2 * variance or 1) ** -0.5)


def _guess(sample: Templates, n_users: int) -> Transform:
    """Choose from the shape of the cloud of templates alone, for want of mated ones to learn from."""
    values = sample.views[0][spread(sample.starts[-1], _GUESSING_ROWS)].astype(np.float64)
    (n_rows, width), centre = values.shape, values.mean(0)
    wide, magnitudes = width > _MANY_DIMENSIONS, bool(values.min() >= 0)
    if sample.n_users < 2 or not (squares := np.square(values - centre).sum(1)).any():
        return Transform(cosine=wide, centred=False)  # The centre would be one user's own template.
    some = values[spread(n_rows, _GUESSING_ROWS // 2)]
    dimensions, directions = _dimensions(some), _dimensions(_evened(some, Transform(unit=True))[0])
    unit = directions > max(2 * dimensions, _MANY_DIMENSIONS)  # Loudness hides many directions.
    uneven = squares.var() * dimensions > 6 * squares.mean() ** 2  # Three times a Gaussian cloud's spread.
    if magnitudes and wide and n_rows >= 16:
        # Among many magnitudes that rise and fall together, the strongest axes are lighting and contrast.
        by_chance = (1 + (width / n_rows) ** 0.5) ** 2  # Marchenko and Pastur's largest variance.
        if Covariance.of(values - centre).variances.max() > 2 * by_chance:
            return Transform(root=True, ridge=width / 8, cosine=True, unit=unit, overall=True)
    # A vector's length is mostly noise, unless the users are so crowded that only a clean capture is found.
    crowded = dimensions <= max(2 * np.log(n_users), 8) and not (unit or (uneven and dimensions > 4))
    if width <= 4 or (crowded and not (wide and dimensions <= 4)):
        return Transform()
    off_centre = bool(centre @ centre * min(n_users, n_rows) > 4 * squares.mean())  # More so than by chance.
    return Transform(cosine=True, unit=unit or bool(magnitudes and uneven), centred=off_centre)


def _dimensions(values: Array) -> float:
    """Return how many independent, equal features would make rows as unlike each other as these are."""
    centred = values - values.mean(0)
    products = centred @ centred.T
    squares = np.diag(products)
    pairs = (np.square(products).sum() - squares @ squares) / (len(values) * (len(values) - 1))
    return float(squares.mean() ** 2 / pairs) if pairs > 0 else 0.0


def _choose(rehearsal: HeldOutTemplates, edges: Array, guess: Transform) -> tuple[Transform, float]:
    """Start from the preferred settings, and change one at a time where held-out templates clearly gain."""
    gallery, known = rehearsal.gallery, dict[object, Covariance]()
    values, n_mates = gallery.views[0], len(rehearsal.mates)

    def rehearse(settings: Transform) -> tuple[float, float]:
        space = _estimate(Space(settings, edges, np.empty(0), None), gallery, known)
        templates = np.empty(values.shape, np.float32)
        space.enrol(gallery, templates)
        return _margin(space.probe(rehearsal.probes[0])[0], templates, gallery.starts, rehearsal.mates)

    best = replace(_PREFERRED, root=bool(values.min() >= 0))
    changes, doubt = [*_CHANGES, *[{"unit": True}] * guess.unit], 0.0
    if n_mates < _ENOUGH_MATES:  # Then a change must gain a standard error.
        best, changes, doubt = (
            replace(guess, pull=best.pull),
            [vars(best)],
            n_mates**-0.5 if n_mates > 4 else np.inf,
        )
    merit, mated = rehearse(best)
    for change in [*changes, *map(vars, _PLAIN.values())]:
        trial = replace(best, **change)
        if trial != best:
            trial_merit, trial_mated = rehearse(trial)
            # When held-out templates are easy, their margins say little about harder probes.
            if trial_merit > merit + 0.02 * merit**2 + doubt * np.hypot(1, merit):
                best, merit, mated = trial, trial_merit, trial_mated
    return best, max(_KNEE * mated, 0.25) / (len(edges) - 1)


def _margin(probes: Array, templates: Array, starts: Array, mates: Array) -> tuple[float, float]:
    """Return the mate's lead over its best rival in standard deviations, and its usual squared distance."""
    squares = probes @ (-2 * templates.T)
    squares += np.square(templates).sum(1)
    own = np.minimum(starts[mates, None] + np.arange(np.diff(starts).max()), starts[mates + 1, None] - 1)
    lengths = np.square(probes).sum(1)
    mated = np.maximum(np.take_along_axis(squares, own, 1).min(1) + lengths, 0)
    np.put_along_axis(squares, own, np.inf, 1)
    rival = np.maximum(squares.min(1) + lengths, 0)
    lead = (rival - mated) / (rival + mated + 1e-6)
    return float(lead.mean() / (lead.std() + 1e-3)), float(np.median(mated))


@reordering_kernel
def _scale_rows(rows: Array, gain: float, to_unit: bool, out: Array) -> Array:
    lengths = np.empty(len(rows))
    for row in range(len(rows)):
        total = 0.0
        for feature in range(rows.shape[1] if to_unit else 0):
            total += rows[row, feature] * rows[row, feature]
        factor = gain / np.sqrt(total) if total > 0 else gain
        for feature in range(rows.shape[1]):
            out[row, feature] = rows[row, feature] * factor
        lengths[row] = 1 / factor
    return lengths

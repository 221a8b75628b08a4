"""Where the pupil, the iris and the eyelids are in a close-up of an eye.

Each is the curve along which the brightness changes most. Sizes follow from the image, the pupil or the iris.
"""

from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.compiled import kernel
from polyfuse.core.features.acquired import FailureToAcquire, rescaled
from polyfuse.core.features.filters import blurred, sampled, with_area

_AREA = 320 * 240
_LARGEST_REFLECTION = 0.01  # As a share of the image.
_SMALLEST_PUPIL = 5  # Its radius, in pixels at that area.
_IRIS_RADII = (1.3, 5.0)  # In pupil radii: from a dilated pupil to a pinpoint one.
_LEAST_PUPIL_EDGE, _LEAST_IRIS_EDGE, _LEAST_LID_EDGE = 0.2, 0.01, 0.03
_LEAST_ROUND = 0.5  # The share of the pupil's edge that must lie on an ellipse.
_ROUND = np.arange(64) * 2 * np.pi / 64  # Clockwise from the right, since y grows downwards.
_SIDES = _ROUND[(np.sin(_ROUND) > -0.4) & (np.sin(_ROUND) < 0.75)]  # Where lids seldom cover the outline.


def _waves(angles: Array) -> Array:
    return np.stack(
        [np.ones_like(angles), *(f(k * angles) for k in (1, 2) for f in (np.cos, np.sin))], axis=1
    )


@dataclass(frozen=True)
class Ring:
    """A circle, or with `stretch` about an ellipse."""

    centre: Array
    radius: float
    stretch: tuple[float, float] = (0, 0)  # The radius's second harmonics, as shares of it.

    def points(self, angles: Array) -> Array:
        waves = _waves(angles)
        return np.asarray(
            self.centre + self.radius * (1 + waves[:, 3:] @ self.stretch)[:, None] * waves[:, 1:3]
        )

    def rescaled(self, scale: float) -> "Ring":
        return Ring(rescaled(self.centre, scale), self.radius * scale, self.stretch)


@dataclass(frozen=True)
class Eye:
    pupil: Ring
    iris: Ring
    lids: tuple[Array, Array]  # The upper and the lower, as (x, y) points from left to right.


def locate_eye(image: Array) -> Eye:
    """Find the outlines in an image whose brightest value is 1."""
    small, scale = with_area(image, _AREA)
    matt = cv2.morphologyEx(small, cv2.MORPH_OPEN, np.ones((7, 7), np.uint8))  # Takes out the reflections.
    pupil = _pupil(small, matt)
    without_lashes = cv2.morphologyEx(small, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    bare = cv2.medianBlur(without_lashes, 5)
    iris = _iris(bare, pupil)
    upper, lower = (rescaled(_lid(bare, pupil, iris, upper=upper), 1 / scale) for upper in (True, False))
    return Eye(pupil.rescaled(1 / scale), iris.rescaled(1 / scale), (upper, lower))


def _pupil(image: Array, matt: Array) -> Ring:
    """Of the largest discs that fit into dark regions, take the one with the clearest edge all round."""
    smooth = blurred(image, 1)
    lit = np.log(smooth + np.float32(0.2) * smooth.mean())
    fits = [_fit_pupil(lit, disc, 0.3) for disc in _dark_discs(matt)]
    strength, rough = max(fits, key=lambda fit: fit[0], default=(0.0, None))
    if rough is None or strength < _LEAST_PUPIL_EDGE:
        raise FailureToAcquire("no pupil was found")
    return _traced(smooth, _fit_pupil(lit, rough, 0.15)[1])


def _dark_discs(matt: Array) -> list[Ring]:
    half = np.ascontiguousarray(matt[::2, ::2])
    darkest, usual = half.min(), np.median(half[::2, ::2])
    discs: list[Ring] = []
    for level in (0.05, 0.15, 0.3, 0.5):
        bright = np.pad(half >= darkest + level * (usual - darkest), 1, constant_values=True).view(np.uint8)
        _, regions, measures, _ = cv2.connectedComponentsWithStats(bright, connectivity=4)
        dark = (measures[:, cv2.CC_STAT_AREA] < _LARGEST_REFLECTION * half.size).view(np.uint8)
        dark[0] = True
        dark = dark.take(np.asarray(regions))
        room = cv2.distanceTransform(dark, cv2.DIST_L2, cv2.DIST_MASK_5)
        for _ in range(5):
            _, radius, _, place = cv2.minMaxLoc(room)
            cv2.circle(room, place, int(1.5 * radius), 0, cv2.FILLED)
            disc = Ring(2.0 * np.subtract(place, 1), 2 * radius)
            tried = any(
                np.hypot(*(disc.centre - other.centre)) + abs(disc.radius - other.radius)
                < 0.25 * other.radius
                for other in discs
            )
            if disc.radius >= _SMALLEST_PUPIL and not tried:
                discs.append(disc)
    return discs


def _rays(image: Array, centre: Array, angles: Array, radii: Array) -> Array:
    """Return brightness[angle, radius] around a centre."""
    return sampled(
        image, centre[0] + np.outer(np.cos(angles), radii), centre[1] + np.outer(np.sin(angles), radii)
    )


def _rise(profiles: Array, span: int) -> Array:
    """Return how much brighter it is `span` samples further along each row than as many before."""
    taps = np.repeat(np.array([-1, 0, 1], np.float32), [span, 1, span]) / span
    return cv2.filter2D(profiles, -1, taps[None], borderType=cv2.BORDER_REPLICATE)


def _best_circle(
    edges: Array, centre: Array, angles: Array, radii: Array, moves: Array, pull: float = 0
) -> tuple[float, Ring]:
    """Search edges[angle, radius]. Moving a circle a little adds a cosine to its radius along each ray.

    The largest move forfeits the share `pull` of its strength.
    """
    bends = np.rint(moves @ [np.cos(angles), np.sin(angles)] / (radii[1] - radii[0])).astype(np.intp)
    favour = 1 - pull * np.linalg.norm(moves, axis=1) / abs(moves).max()
    strength, move, radius = _strongest_curve(edges, bends, favour)
    return strength, Ring(centre + moves[move], radii[radius])


def _grid(across: int, down: int) -> Array:
    return np.array(list(product(np.linspace(-1, 1, across), np.linspace(-1, 1, down))))


_PUPIL_MOVES, _IRIS_MOVES = _grid(9, 9), _grid(15, 11) * (1, 0.7)


def _fit_pupil(lit: Array, disc: Ring, play: float) -> tuple[float, Ring]:
    radii = disc.radius * (1 + play * np.linspace(-1.5, 2.5, 33))
    edges = _rise(_rays(lit, disc.centre, _ROUND, radii), 2)
    # The root favours an edge that goes all the way round over a stronger one that does not.
    return _best_circle(
        np.sign(edges) * np.sqrt(abs(edges)), disc.centre, _ROUND, radii, _PUPIL_MOVES * disc.radius * play
    )


def _traced(image: Array, circle: Ring) -> Ring:
    """Fit an ellipse to the edge on each ray, trusting least the rays that disagree with it."""
    radii = circle.radius * np.linspace(0.8, 1.2, 41)
    edges = _rise(_rays(image, circle.centre, _ROUND, radii), 3)
    found, clarity = radii[edges.argmax(axis=1)] / circle.radius - 1, edges.max(axis=1)
    clarity = np.clip(clarity / max(np.median(clarity), 1e-6), 0, 1)
    waves, terms = _waves(_ROUND), np.zeros(5)
    for tolerance in (0.08, 0.04, 0.03):
        weighted = waves.T * clarity / (1 + ((found - waves @ terms) / tolerance) ** 4)
        terms = np.linalg.solve(weighted @ waves + np.eye(5), weighted @ found)
    if np.mean(abs(found - waves @ terms) < max(0.04, 1 / circle.radius)) < _LEAST_ROUND:
        raise FailureToAcquire("no round pupil was found")
    return Ring(circle.centre + circle.radius * terms[1:3], circle.radius * (1 + terms[0]), tuple(terms[3:]))


def _iris(bare: Array, pupil: Ring) -> Ring:
    largest = min(_IRIS_RADII[1] * pupil.radius, 0.6 * max(bare.shape))
    radii = np.arange(_IRIS_RADII[0] * pupil.radius, max(largest, 2 * pupil.radius))
    edges = _rise(np.log(_rays(bare, pupil.centre, _SIDES, radii) + np.float32(0.2) * bare.mean()), 6)
    edges -= np.median(edges, axis=1, keepdims=True)  # Light that fades towards the border is no edge.
    # A lid or a lash must not outvote a soft outline. What is left of a strong edge still marks its middle.
    limit = 2 * np.percentile(abs(edges), 75)
    edges = edges.clip(-limit, limit) + 0.03 * edges
    moves = _IRIS_MOVES * (0.1 * pupil.radius + 0.05 * largest)
    strength, iris = _best_circle(edges, pupil.centre, _SIDES, radii, moves, pull=0.15)
    if strength < _LEAST_IRIS_EDGE:
        raise FailureToAcquire("no iris was found around the pupil")
    return iris


_STEPS = 48  # Lids are sought with this many samples to the iris's radius.
_ACROSS = np.linspace(-1, 1, 33)
_LID_SHAPES = np.array(
    [
        bend * _ACROSS**2 + tilt * _ACROSS
        for bend in np.linspace(0, 0.4, 9)
        for tilt in np.linspace(-0.3, 0.3, 13)
    ]
)
_LID_BENDS = np.rint(-_STEPS * _LID_SHAPES).astype(np.intp)


def _lid(bare: Array, pupil: Ring, iris: Ring, *, upper: bool) -> Array:
    """Seek a lid as a parabola across the iris. If none shows, put it clear of the iris."""
    # Skin is brighter than the iris, but the upper lashes are darker. Only the upper lid comes far in.
    outwards, nearest, signs = (-1, 0.15, (1, -1)) if upper else (1, 0.5, (1,))
    across, heights = np.meshgrid(_ACROSS, np.arange(0, 1.3, 1 / _STEPS), indexing="ij")
    x, y = iris.centre[0] + iris.radius * across, iris.centre[1] + outwards * iris.radius * heights
    off_pupil = np.hypot(x - pupil.centre[0], y - pupil.centre[1]) > pupil.radius + 0.16 * iris.radius
    edges = _rise(sampled(bare, x, y), 3) * (
        off_pupil & (np.hypot(across, heights) < 0.92) & (heights > nearest)
    )
    favour = np.ones(len(_LID_BENDS))
    strength, shape, place = max(_strongest_curve(sign * edges, _LID_BENDS, favour) for sign in signs)
    curve = heights[:, place] - _LID_SHAPES[shape] - 0.05 if strength > _LEAST_LID_EDGE else heights[:, -1]
    return np.stack([x[:, 0], iris.centre[1] + outwards * iris.radius * curve], axis=1)


@kernel
def _strongest_curve(edges: Array, bends: Array, favour: Array) -> tuple[float, int, int]:
    """Return the highest favoured mean of edges[ray, place + bends[shape, ray]], its shape and its place."""
    n_rays, n_places = edges.shape
    best, sums = (-np.inf, 0, 0), np.empty(n_places, np.float32)
    for shape in range(len(bends)):
        sums.fill(0)
        for ray in range(n_rays):
            bend = min(max(bends[shape, ray], -n_places), n_places)
            target, source = sums[max(-bend, 0) :], edges[ray, max(bend, 0) :]
            for place in range(n_places - abs(bend)):
                target[place] += source[place]
        for place in range(n_places):
            if favour[shape] * sums[place] > best[0]:
                best = (favour[shape] * sums[place], shape, place)
    return best[0] / n_rays, best[1], best[2]

"""Features of a close-up of one eye, from the iris unrolled into a mesh."""

import cv2
import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.features.acquired import Extraction, FailureToAcquire, rescaled
from polyfuse.core.features.directions import WIDTH, distance_distribution, gradient_distribution
from polyfuse.core.features.filters import blurred, gradient, normalised, retinal, sampled, with_area
from polyfuse.core.features.outlines import Eye, locate_eye
from polyfuse.core.members.distances import HIDDEN, IRIS_CODE
from polyfuse.core.members.family import View

VIEWS = (View("cgd", WIDTH), View("ddd", WIDTH), View("code", IRIS_CODE.width, "iris-code"))

_ROWS, _COLUMNS = 2 * IRIS_CODE.shape[0], IRIS_CODE.shape[1]
_ANGLES = np.arange(_COLUMNS) * 2 * np.pi / _COLUMNS
_DEPTHS = np.linspace(0.04, 0.9, _ROWS)  # From the pupil (0) to the white (1), clear of both edges.
_RADIUS = 64  # The iris is brought to this radius first, so that the mesh skips no pixels.
_LEAST_VISIBLE = 0.15
_GABOR_SIGMA, _GABOR_WAVELENGTH = 6, 18  # In columns of the mesh.


def extract(image: Array) -> Extraction:
    image = normalised(image)
    eye = locate_eye(image)
    mesh, visible = unrolled(image, eye)
    if visible.mean() < _LEAST_VISIBLE:
        raise FailureToAcquire("too little of the iris shows")
    adapted = retinal(blurred(mesh, 1), 8)
    features = {
        "cgd": gradient_distribution(*gradient(adapted)),
        "ddd": distance_distribution(adapted > 0.5),
        "code": iris_code(mesh, visible),
    }
    closed = np.linspace(0, 2 * np.pi, 49)
    outlines = {"pupil": eye.pupil.points(closed), "iris": eye.iris.points(closed)}
    outlines |= {"upper lid": eye.lids[0], "lower lid": eye.lids[1]}
    return Extraction(features, outlines, eye.pupil.centre[None])


def unrolled(image: Array, eye: Eye) -> tuple[Array, Array]:
    """Return mesh[depth, angle], stretched between the two outlines, and where it shows the iris."""
    inner, outer = eye.pupil.points(_ANGLES).T, eye.iris.points(_ANGLES).T
    x, y = inner[:, None] + _DEPTHS[:, None] * (outer - inner)[:, None]
    small, scale = with_area(image, image.size * min(_RADIUS / eye.iris.radius, 1) ** 2)
    mesh = sampled(small, rescaled(x, scale), rescaled(y, scale))
    visible = (y > np.interp(x, *eye.lids[0].T)) & (y < np.interp(x, *eye.lids[1].T))
    visible &= (x >= 0) & (y >= 0) & (x <= image.shape[1] - 1) & (y <= image.shape[0] - 1)
    if visible.any():  # Lashes and reflections are far darker or brighter than the rest.
        low, usual, high = np.percentile(mesh[visible], [25, 50, 75])
        visible &= abs(mesh - usual) < 2.6 * (high - low)
    return mesh, visible


def iris_code(mesh: Array, visible: Array) -> Array:
    """Return the quadrant (from 1) of a Gabor filter's phase round the iris, or HIDDEN where it is unsure."""
    offsets = np.arange(-3 * _GABOR_SIGMA, 3 * _GABOR_SIGMA + 1)
    envelope = np.exp(-0.5 * (offsets / _GABOR_SIGMA) ** 2)
    envelope /= envelope.sum()
    turns = 2 * np.pi * offsets / _GABOR_WAVELENGTH

    def filtered(values: Array, taps: Array) -> Array:
        margin = len(taps) // 2
        wrapped = cv2.copyMakeBorder(values, 0, 0, margin, margin, cv2.BORDER_WRAP)
        return cv2.filter2D(wrapped, -1, taps[None])[:, margin:-margin]

    shows = visible.astype(np.float32)
    texture = shows * (mesh - filtered(mesh * shows, envelope) / (filtered(shows, envelope) + 1e-6))
    texture = texture[::2] + texture[1::2]
    real, imaginary = filtered(texture, envelope * np.cos(turns)), filtered(texture, envelope * np.sin(turns))
    quadrant = np.where(imaginary >= 0, 1 + (real < 0), 4 - (real < 0))
    strength, sure = np.hypot(real, imaginary), filtered(shows[::2] + shows[1::2], envelope) > 1.2
    if sure.any():  # The phase of a weak response flips from image to image.
        sure &= strength > np.percentile(strength[sure], 20)
    return np.where(sure, quadrant, HIDDEN).astype(np.uint8).ravel()

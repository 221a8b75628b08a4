"""Features of a palm region that has been cropped between the same landmarks in every image."""

import cv2
import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.features.acquired import Extraction, FailureToAcquire
from polyfuse.core.features.filters import blurred, normalised, resized, retinal
from polyfuse.core.members.distances import LINE_ORIENTATION
from polyfuse.core.members.family import View

VIEWS = (View("blocks", 144), View("lines", LINE_ORIENTATION.width, "line-orientation"))

_GRID = _BLOCK = 12
_FREQUENCIES = 6  # Finer detail within a block is mostly the sensor's noise.
_COSINES = cv2.dct(np.eye(_BLOCK, dtype=np.float32), flags=cv2.DCT_ROWS)[:, :_FREQUENCIES]
_LEAST_RELIEF = 5e-4


def _line_filter(angle: float) -> Array:
    """Return a Gabor filter for lines a twentieth of the region wide, which ignores even light."""
    wave, envelope = (cv2.getGaborKernel((15, 15), 2, angle, length, 0.8, 0) for length in (5.5, np.inf))
    return np.asarray(wave - envelope * wave.sum() / envelope.sum(), np.float32)


_LINE_FILTERS = [
    _line_filter(turn * np.pi / LINE_ORIENTATION.levels) for turn in range(LINE_ORIENTATION.levels)
]


def extract(image: Array) -> Extraction:
    image = normalised(image)
    small = retinal(resized(image, *LINE_ORIENTATION.shape), 4)
    if np.median(abs(small - blurred(small, 2))) < _LEAST_RELIEF:
        raise FailureToAcquire("it shows no lines")
    large = retinal(resized(image, _GRID * _BLOCK, _GRID * _BLOCK), _BLOCK / 2)
    return Extraction({"blocks": block_spreads(large), "lines": line_orientations(small)})


def block_spreads(region: Array) -> Array:
    """Return the standard deviation of each block's low DCT coefficients, its mean brightness left out."""
    blocks = region.reshape(_GRID, _BLOCK, _GRID, _BLOCK).swapaxes(1, 2)
    coefficients = (_COSINES.T @ blocks @ _COSINES).reshape(_GRID * _GRID, -1)
    return np.asarray(coefficients[:, 1:].std(axis=1))


def line_orientations(region: Array) -> Array:
    """Return, for each pixel, which orientation (from 1) has the darkest line through it."""
    responses = [cv2.filter2D(region, -1, line, borderType=cv2.BORDER_REFLECT) for line in _LINE_FILTERS]
    return np.asarray(np.argmin(responses, axis=0) + 1, np.uint8).ravel()

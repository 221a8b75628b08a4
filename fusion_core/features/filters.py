"""Steps that the iris, face and palm pipelines share."""

import cv2
import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.features.acquired import FailureToAcquire

SMALLEST_SIDE = 24


def normalised(image: Array) -> Array:
    """Scale image[y, x] to end at 1, so that bit depth and gain change nothing. Refuse an empty one."""
    if min(image.shape) < SMALLEST_SIDE:
        raise FailureToAcquire(f"it is less than {SMALLEST_SIDE} pixels wide or high")
    if not np.isfinite(image).all():
        raise FailureToAcquire("some pixels are not numbers")
    low, high = float(image.min()), float(image.max())
    if low == high:
        raise FailureToAcquire("it is blank")
    black = min(low, 0)
    scaled = np.asarray((image - black) / (high - black), np.float32)
    if _is_noise(scaled):
        raise FailureToAcquire("it is mostly noise")
    return scaled


def _is_noise(image: Array) -> bool:
    """In a thumbnail of a scene, neighbours are alike. In one of noise, they are unrelated."""
    step = max(min(image.shape) // 40, 1)
    height, width = image.shape[0] // step, image.shape[1] // step
    thumbnail = resized(image[: height * step, : width * step], width, height)
    correlation = 1 - np.mean(np.diff(thumbnail, axis=0) ** 2) / max(2 * thumbnail.var(), 1e-12)
    return bool(correlation < 0.3)


def resized(image: Array, width: int, height: int) -> Array:
    shrinks = width * height < image.size
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def with_area(image: Array, area: float) -> tuple[Array, float]:
    """Resize to about so many pixels. Return the image, and the factor by which its sides grew."""
    scale = (area / image.size) ** 0.5
    height, width = (max(round(side * scale), 1) for side in image.shape)
    return resized(image, width, height), scale


def blurred(image: Array, sigma: float) -> Array:
    return cv2.GaussianBlur(image, (0, 0), sigma, borderType=cv2.BORDER_REFLECT)


def retinal(image: Array, sigma: float) -> Array:
    """Adapt each pixel to the light around it, as a photoreceptor does: 0.5 is as bright as its surround."""
    lit = image + np.float32(0.02)  # Keeps the noise in black regions from being amplified.
    return lit / (lit + blurred(lit, sigma))


def gradient(image: Array) -> tuple[Array, Array]:
    """Return Sobel's derivatives along x and y."""
    along_x, along_y = (
        cv2.Sobel(image, cv2.CV_32F, order, 1 - order, borderType=cv2.BORDER_REFLECT) for order in (1, 0)
    )
    return along_x, along_y


def sampled(image: Array, x: Array, y: Array) -> Array:
    """Return the image at the given points. The border continues outwards."""
    x, y = x.astype(np.float32), y.astype(np.float32)
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

"""Features of the two eye regions of an upright, frontal face (Vigneron 2007, section 5)."""

import os
import threading
from functools import cache

import cv2
import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.compiled import kernel
from polyfuse.core.features.acquired import Extraction, FailureToAcquire, rescaled
from polyfuse.core.features.directions import WIDTH, distance_distribution, gradient_distribution
from polyfuse.core.features.filters import blurred, gradient, normalised, retinal, sampled, with_area
from polyfuse.core.members.family import View

_SIDES = ("left", "right")  # As the image shows them.
VIEWS = tuple(View(f"{side}-{name}", WIDTH) for side in _SIDES for name in ("cgd", "ddd"))

# The area in pixels, the smallest face as a share of the shorter side, and the step between sizes.
# The slower searches run only if the quicker ones leave doubt.
_SEARCHES = ((160 * 120, 0.25, 1.1), (320 * 240, 0.15, 1.1), (640 * 480, 0.05, 1.1))
_LIKELY, _SURE = 3, 10  # How many overlapping detections make a face.
_detectors = threading.local()  # A cascade keeps state while it searches.

_FACE = 128  # Pupils are sought in the face resized to this.
_USUAL_PUPILS = np.array([[0.31, 0.39], [0.69, 0.39]]) * _FACE  # In the detector's box.
_LEEWAY = 0.06 * _FACE  # How far a pupil tends to be from there.
_EYE = _FACE // 6  # Half the side of the region that is searched.
_REGION = 48
_REGION_WIDTH = 1.5  # In distances between the pupils: about a quarter of the face, as in the paper.
_SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)]) / 2


def extract(image: Array) -> Extraction:
    image = normalised(image)
    return describe_eyes(image, *find_face(image))


def describe_eyes(image: Array, left: float, top: float, size: float) -> Extraction:
    """Find the pupils in a face's box, and describe the region around each."""
    corner, shrink = np.array([left, top]), min(_FACE / size, 1)
    small, _ = with_area(image, image.size * shrink**2)

    def look(points: Array) -> Array:
        return sampled(small, *np.moveaxis(rescaled(points, shrink), -1, 0))

    face = retinal(look(corner + rescaled(_pixels(_FACE), size / _FACE)), 10)
    pupils = corner + rescaled(np.array([_pupil(face, usual) for usual in _USUAL_PUPILS]), size / _FACE)
    # The regions turn and grow with the line between the pupils, so tilt and distance drop out.
    across, down = _REGION_WIDTH * (pupils[1] - pupils[0])
    frame = np.array([[across, down], [-down, across]])
    features, outlines = {}, {"face": corner + size * (_SQUARE + 0.5)}
    for side, pupil in zip(_SIDES, pupils, strict=True):
        region = retinal(look(pupil + ((_pixels(_REGION) + 0.5) / _REGION - 0.5) @ frame), 6)
        features[f"{side}-cgd"] = gradient_distribution(*gradient(region))
        features[f"{side}-ddd"] = distance_distribution(region > 0.5)
        outlines |= {f"{side} eye": pupil + _SQUARE @ frame, f"{side} pupil": pupil[None]}
    return Extraction(features, outlines, pupils)


@cache
def _pixels(side: int) -> Array:
    """Return (x, y) of every pixel in a square."""
    return np.dstack(np.meshgrid(np.arange(side), np.arange(side)))


def find_face(image: Array) -> tuple[float, float, float]:
    """Return the left, top and size of the largest clear face, by OpenCV's Haar cascade."""
    if not hasattr(_detectors, "cascade"):
        folder = os.path.join(os.path.dirname(cv2.__file__), "data")
        _detectors.cascade = cv2.CascadeClassifier(os.path.join(folder, "haarcascade_frontalface_alt2.xml"))
    faces = []
    for area, smallest, step in _SEARCHES:
        small, scale = with_area(image, min(area, 4 * image.size))
        margin, least = min(small.shape) // 8, round(smallest * min(small.shape))  # A crop may cut the face.
        padded = np.pad(cv2.convertScaleAbs(small, alpha=255), margin, "edge")
        found = _detectors.cascade.detectMultiScale2(padded, step, _LIKELY, minSize=(least, least))
        faces += [
            (min(support, _SURE), size / scale, (left - margin) / scale, (top - margin) / scale)
            for (left, top, size, _), support in zip(*found, strict=True)
        ]
        if faces and max(faces)[0] == _SURE:
            break
    if not faces:
        raise FailureToAcquire("no face was found")
    _, size, left, top = max(faces)
    return left, top, size


def _pupil(face: Array, usual: Array) -> Array:
    """Return the dark point near `usual` from which most of the gradients around it point away."""
    left, top = np.rint(usual).astype(int) - _EYE
    pixels = _pixels(2 * _EYE + 1)
    region = blurred(face[top : top + len(pixels), left : left + len(pixels)], 1)
    along_x, along_y = gradient(region)
    strength = np.hypot(along_x, along_y)
    unit = (strength > np.percentile(strength, 60)) / np.maximum(strength, 1e-9)
    votes = _outward_votes(along_x * unit, along_y * unit, 24)
    votes *= (region.max() - region) * np.exp(-0.5 * (((pixels - _EYE) / _LEEWAY) ** 2).sum(axis=2))
    _, most, _, peak = cv2.minMaxLoc(votes)
    if most <= 0:
        raise FailureToAcquire("no pupil was found")
    summit = (votes > 0.8 * most) & (np.linalg.norm(pixels - peak, axis=2) < 4)
    return np.asarray(np.average(pixels[summit] + (left, top), axis=0, weights=votes[summit]))


@kernel
def _outward_votes(along_x: Array, along_y: Array, reach: int) -> Array:
    """Sum, over the pixels within reach of each point, the squared outward part of their gradients."""
    side = len(along_x)
    votes = np.zeros((side, side), np.float32)
    for down in range(-reach, reach + 1):
        for right in range(-reach, reach + 1):
            length = np.hypot(down, right)
            if not 0 < length <= reach:
                continue
            cosine, sine = np.float32(right / length), np.float32(down / length)
            first, stop = max(-right, 0), min(side - right, side)
            for y in range(max(-down, 0), min(side - down, side)):
                row = votes[y, first:stop]
                xs, ys = along_x[y + down, first + right :], along_y[y + down, first + right :]
                for x in range(len(row)):
                    outward = max(cosine * xs[x] + sine * ys[x], np.float32(0))
                    row[x] += outward * outward
    return votes

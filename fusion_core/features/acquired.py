"""What every image pipeline returns, or raises."""

from dataclasses import dataclass, field

from polyfuse.core.codes import Array


class FailureToAcquire(Exception):
    """This image gives no features. The message says why; the other images are not affected."""


@dataclass(frozen=True)
class Extraction:
    features: dict[str, Array]  # One vector for each view.
    outlines: dict[str, Array] = field(default_factory=dict)  # What was located: (x, y) rows, in pixels.
    pupils: Array | None = None  # [eye, (x, y)], from left to right.


def rescaled(points: Array, scale: float) -> Array:
    """Return where points fall after resizing by `scale`. Whole coordinates are the centres of pixels."""
    return (points + 0.5) * scale - 0.5

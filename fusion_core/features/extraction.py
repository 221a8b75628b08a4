"""What every image pipeline returns, or raises."""

from dataclasses import dataclass, field

from polyfuse.core.codes import Array


class FailureToAcquire(Exception):
    """This image gives no features. The message says why; the other images are not affected."""


@dataclass(frozen=True)
class Extraction:
    features: dict[str, Array]  # One vector for each view.
    outlines: dict[str, Array] = field(default_factory=dict)  # What was located: (x, y) rows, in pixels.

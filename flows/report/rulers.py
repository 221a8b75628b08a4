"""Where values and ticks fall along an axis, and how an axis is drawn."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np
import scipy
from markupsafe import Markup

from polyfuse.core.codes import Array
from polyfuse.flows.report.document import Axis
from polyfuse.flows.report.svg import FAINT, GRID, LINE, element, label, paragraph, rule, width_of

_MARGIN = 0.03
_EDGE = 30  # Pixels set aside for a value that the scale never reaches.


def straightened(axis: Axis, values: Array) -> Array:
    """Return values on the scale where the axis is linear. What lies beyond the scale is infinite."""
    values = np.asarray(values, np.float64)
    with np.errstate(all="ignore"):
        if axis.scale == "probit":  # A mean of ones can miss 1 by a rounding error.
            return np.asarray(scipy.special.ndtri(values.round(14)))
        return np.asarray(np.log10(values) if axis.scale == "log" else values)


@dataclass(frozen=True)
class Ruler:
    """Lays the straightened range low..high on the pixels start..stop."""

    axis: Axis
    low: float
    high: float
    start: float
    stop: float
    whole: bool  # Every value is a whole number, so ticks are too.
    edges: tuple[bool, bool]  # Whether values lie below the scale, and above it.

    @classmethod
    def around(cls, axis: Axis, series: Iterable[Array], start: float, stop: float) -> "Ruler":
        """Fit a ruler to values."""
        values = np.concatenate([[], *(straightened(axis, each) for each in series)])
        edges = bool((values == -np.inf).any()), bool((values == np.inf).any())
        values = values[np.isfinite(values)]
        low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
        whole = not axis.percent and bool((values % 1 == 0).all())
        margin = _MARGIN * (high - low)
        if high - low <= 1e-9 * abs(high):
            margin = 0.5 if axis.scale != "linear" else 0.05 * abs(high) or 0.05
        return cls(axis, low - margin, high + margin, start, stop, whole, edges)

    def pixels(self, values: Array) -> Array:
        edge = math.copysign(_EDGE, self.stop - self.start)
        first, last = self.start + edge * self.edges[0], self.stop - edge * self.edges[1]
        straight = straightened(self.axis, values)
        pixels = np.interp(straight, [self.low, self.high], [first, last])
        ends = [self.start + edge / 5, self.stop - edge / 5]  # Clear of the frame, which would hide a line.
        return np.select([straight == -np.inf, straight == np.inf], ends, pixels)

    @property
    def breaks(self) -> list[float]:
        """The pixels where the scale ends and an edge begins."""
        edge = math.copysign(0.7 * _EDGE, self.stop - self.start)
        return list(compress([self.start + edge, self.stop - edge], self.edges))

    def ticks(self, spacing: float) -> list[tuple[float, str]]:
        """Return round values as (pixel, label), at least `spacing` pixels apart."""
        ends = {"linear": [-np.inf, np.inf], "log": [0.0, np.inf], "probit": [0.0, 1.0]}[self.axis.scale]
        kept = {float(self.pixels(np.array(end))): end for end in compress(ends, self.edges)}
        for tier in self._candidates(spacing):
            straight = straightened(self.axis, tier)
            for value, place, pixel in zip(tier, straight, self.pixels(tier), strict=True):
                impossible = self.axis.percent and value > 1 and self.high < 1.1
                free = all(abs(pixel - other) >= spacing for other in kept)
                if self.low <= place <= self.high and free and not impossible:
                    kept[float(pixel)] = float(value)
        return [(pixel, self.label(kept[pixel])) for pixel in sorted(kept)]

    def label(self, value: float, digits: int = 10) -> str:
        if not self.axis.percent:
            return figure(value, digits)
        text = figure(value * 100, digits)
        return self.label(value, digits + 1) if text == "100" and value < 1 and digits < 10 else text + "%"

    def _candidates(self, spacing: float) -> list[Array]:
        """Return tiers of values, the roundest first."""
        if self.axis.scale == "probit":
            decades = 10.0 ** -np.arange(1, 13)
            tails = [decades[1::2], decades, np.array([0.5, 0.2]), decades * 5, decades * 2]
            tails += [decades * factor for factor in (3, 4, 7, 1.5)] if self.high - self.low < 1 else []
            return [np.concatenate([tail, 1 - tail]) for tail in tails]
        if self.axis.scale == "log":
            decades = 10.0 ** np.arange(math.floor(self.low), math.ceil(self.high) + 1)
            factors = (1, 5, 2) if self.high - self.low > 0.7 else (1, 5, 2, 3, 4, 6, 8, 1.5, 1.2)
            return [decades * factor for factor in factors]
        least = (self.high - self.low) * spacing / abs(self.stop - self.start) * 1.001
        power = 10.0 ** math.floor(math.log10(least))
        step = max(next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least), self.whole)
        return [np.arange(math.ceil(self.low / step), math.floor(self.high / step) + 1) * step]


def horizontal_axis(ruler: Ruler, top: float, bottom: float, width: float) -> tuple[list[Markup], float]:
    """Return the axis under a plot in a picture of `width`, and where it ends below."""
    widest = max((width_of(text) for _, text in ruler.ticks(spacing=40)), default=0)
    parts = [rule(ruler.start, bottom, ruler.stop, bottom, FAINT), *(_break(x, bottom) for x in ruler.breaks)]
    for x, text in ruler.ticks(spacing=max(widest + 10, 44)):
        inside = min(x, width - width_of(text) / 2)
        parts += [rule(x, top, x, bottom, GRID), label(text, inside, bottom + 13, opacity=FAINT)]
    middle = (ruler.start + ruler.stop) / 2
    title = paragraph(ruler.axis.title, middle, bottom + 33, 2 * min(middle, width - middle))
    return [*parts, *title], bottom + 28 + LINE * len(title)


def vertical_axis(ruler: Ruler, left: float, right: float) -> Iterator[Markup]:
    for y, text in ruler.ticks(spacing=24):
        yield rule(left, y, right, y, GRID)
        yield label(text, left - 6, y, "end", opacity=FAINT)
    yield rule(left, ruler.start, left, ruler.stop, FAINT)
    yield from (_break(left, y) for y in ruler.breaks)


def _break(x: float, y: float) -> Markup:
    return element("path", d=f"M{x - 5:.1f} {y + 2:.1f}l7-7m3 3l-7 7", stroke="currentColor", opacity=FAINT)


def figure(value: float, digits: int = 3) -> str:
    """Format a number briefly. A count keeps all its digits.

    >>> figure(12345.0), figure(0.012345), figure(float("nan"))
    ('12,345', '0.0123', 'n/a')
    """
    if value != value:
        return "n/a"
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value + 0.0:,.{digits}g}"

"""Where values and ticks fall along an axis."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from polyfuse.core.codes import Array
from polyfuse.flows.report.model import Axis

_MARGIN = 0.03


def straightened(axis: Axis, values: Array) -> Array:
    """Return values on the scale where the axis is linear. What the axis cannot show is not finite."""
    values = np.asarray(values, np.float64)
    with np.errstate(all="ignore"):
        return np.asarray({"linear": np.positive, "log": np.log10, "probit": ndtri}[axis.scale](values))


@dataclass(frozen=True)
class Ruler:
    """Lays the straightened range low..high on the pixels start..stop."""

    axis: Axis
    low: float
    high: float
    start: float
    stop: float
    whole: bool  # Every value is a whole number, so ticks are too.

    @classmethod
    def around(cls, axis: Axis, series: Iterable[Array], start: float, stop: float) -> "Ruler":
        """Fit a ruler to finite, straightened values."""
        series = [values for values in series if len(values)]
        low = min((float(values.min()) for values in series), default=0.0)
        high = max((float(values.max()) for values in series), default=0.0)
        whole = not axis.percent and all((values % 1 == 0).all() for values in series)
        margin = _MARGIN * (high - low)
        if high - low <= 1e-9 * abs(high):
            margin = 0.5 if axis.scale != "linear" else 0.05 * abs(high) or 0.05
        return cls(axis, low - margin, high + margin, start, stop, whole)

    def pixels(self, straight: Array) -> Array:
        return self.start + (straight - self.low) * ((self.stop - self.start) / (self.high - self.low))

    def ticks(self, spacing: float) -> list[tuple[float, str]]:
        """Return round values as (pixel, label), at least `spacing` pixels apart."""
        kept: dict[float, float] = {}
        for tier in self._candidates(spacing):
            straight = straightened(self.axis, tier)
            for value, place, pixel in zip(tier, straight, self.pixels(straight), strict=True):
                impossible = self.axis.percent and value > 1 and self.high < 1.1
                free = all(abs(pixel - other) >= spacing for other in kept)
                if self.low <= place <= self.high and free and not impossible:
                    kept[float(pixel)] = float(value)
        return [(pixel, self.label(kept[pixel])) for pixel in sorted(kept)]

    def label(self, value: float, digits: int = 10) -> str:
        return figure(value * 100, digits) + "%" if self.axis.percent else figure(value, digits)

    def _candidates(self, spacing: float) -> list[Array]:
        """Return tiers of values, the roundest first."""
        if self.axis.scale == "probit":
            decades = 10.0 ** -np.arange(1, 16)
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


def figure(value: float, digits: int = 3) -> str:
    """Format a number briefly. A count keeps all its digits.

    >>> figure(12345.0), figure(0.012345), figure(float("nan"))
    ('12,345', '0.0123', 'n/a')
    """
    if value != value:
        return "n/a"
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value + 0.0:,.{digits}g}"

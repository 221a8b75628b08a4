"""Draws how values spread, as one violin a row."""

from collections.abc import Iterator

import numpy as np
from markupsafe import Markup

from polyfuse.core.codes import Array
from polyfuse.flows.report.document import Distributions
from polyfuse.flows.report.rulers import Ruler, horizontal_axis, straightened
from polyfuse.flows.report.svg import (
    COLOURS,
    FAINT,
    LINE,
    NARROW,
    element,
    fitted,
    label,
    path_through,
    picture,
    rule,
    width_of,
)

_ROW = 28
_FIGURES = 160  # Pixels for a row's median and range in words.


def draw_distributions(chart: Distributions, width: int) -> Markup:
    samples = [np.ravel(values) for values in chart.samples.values()]
    samples = [values[np.isfinite(straightened(chart.axis, values))] for values in samples]
    above = LINE if width == NARROW else 0  # On a phone the words go above each violin, and not beside it.
    names = fitted(list(chart.samples), (width - _FIGURES - 8) / 1.08 if above else width / 3.5)
    left = 14 if above else 1.08 * max(map(width_of, names), default=0) + 14
    top, right = 24.0, width - (14 if above else _FIGURES + 14)
    bottom = top + (_ROW + above) * len(samples)
    ruler = Ruler.around(chart.axis, samples, left, right)
    parts, height = horizontal_axis(ruler, top, bottom, width)
    parts.append(label("median (middle 95%)", width - 2, 10, "end", opacity=FAINT))
    for row, (whole, name, values) in enumerate(zip(chart.samples, names, samples, strict=True)):
        middle = top + (_ROW + above) * (row + 1) - _ROW / 2
        y = middle - 1.3 * above
        weight = "bold" if whole == chart.highlight else "normal"
        parts.append(label(name, 2, y, "start", whole=str(whole), font_weight=weight))
        if len(values):
            quantiles = np.quantile(values, [0.025, 0.5, 0.975])
            low, median, high = (ruler.label(quantile, 3) for quantile in quantiles)
            parts += _violin(ruler.pixels(values), ruler.pixels(quantiles), middle)
            parts.append(label(f"{median} ({low} to {high})", width - 2, y, "end"))
    return picture(chart.axis.title, width, height, *parts)


def _violin(x: Array, quantiles: Array, middle: float) -> Iterator[Markup]:
    counts, edges = np.histogram(x, bins=min(int(np.sqrt(len(x))) + 1, 40), range=(x.min() - 1, x.max() + 1))
    half = np.convolve(counts, [1, 2, 1])
    half = np.concatenate([[0], half[1:-1], [0]]) * (0.42 * _ROW / half.max())
    x = np.concatenate([edges[:1], (edges[1:] + edges[:-1]) / 2, edges[-1:]])
    outline = path_through(np.append(x, x[::-1]), middle + np.append(half, -half[::-1])) + "z"
    yield element("path", d=outline, fill=COLOURS[0], fill_opacity=0.35, stroke=COLOURS[0], stroke_width=0.7)
    yield rule(quantiles[0], middle, quantiles[2], middle, 1)
    yield element("circle", cx=quantiles[1], cy=middle, r=2.5)

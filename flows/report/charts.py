"""Draws each chart as an SVG image that needs nothing else."""

from base64 import b64encode
from collections.abc import Iterator
from functools import singledispatch
from itertools import cycle

import numpy as np
from markupsafe import Markup

from polyfuse.core.codes import Array
from polyfuse.flows.report.heat_map import draw_heat_map
from polyfuse.flows.report.model import Chart, Curves, Distributions, HeatMap
from polyfuse.flows.report.rulers import Ruler, straightened
from polyfuse.flows.report.svg import FAINT, GRID, INK, element, label, name_label, picture, room_for

_WIDTH = 860
_COLOURS = ("#0b62c4", "#d55e00", "#009e73", "#b04a9b", "#c99700", "#3fb0e0", "#30343b")  # Colour-blind safe.
_DASHES = ("none", "7 3", "2 3")
_MOST_MARKERS = 30
_ROW = 30


@singledispatch
def chart_svg(chart: Chart) -> Markup:
    raise TypeError(f"{type(chart).__name__} is not a chart.")


chart_svg.register(HeatMap, draw_heat_map)


def chart_uri(chart: Chart) -> str:
    """Return the chart as a `data:` address, for an image in Markdown."""
    return "data:image/svg+xml;base64," + b64encode(chart_svg(chart).encode()).decode()


@chart_svg.register
def _draw_curves(chart: Curves) -> Markup:
    lines = {}
    for name, (x, y) in chart.lines.items():
        x, y = straightened(chart.x, x), straightened(chart.y, y)
        visible = np.isfinite(x) & np.isfinite(y)
        lines[str(name) if visible.any() else f"{name} (off the axes)"] = x[visible], y[visible]
    top, bottom, left, right = 12.0, 340.0, 84.0, _WIDTH - room_for(list(lines)) - 50
    across = Ruler.around(chart.x, (x for x, _ in lines.values()), left, right)
    up = Ruler.around(chart.y, (y for _, y in lines.values()), bottom, top)
    parts = [*_horizontal_axis(across, top, bottom), *_vertical_axis(up, left, right)]
    styles = cycle((colour, dash) for dash in _DASHES for colour in _COLOURS)
    drawn = []
    for row, ((name, (x, y)), (colour, dash)) in enumerate(zip(lines.items(), styles, strict=False)):
        x, y = _thinned(across.pixels(x), up.pixels(y))
        height = top + 10 + 19 * row
        key = f"M{right + 14:.0f} {height}h22"
        stroke = element(
            "path", d=_path(x, y) + key, fill="none", stroke=colour, stroke_width=2, stroke_dasharray=dash
        )
        marked = zip(x, y, strict=True) if len(x) <= _MOST_MARKERS else ()
        markers = (element("circle", cx=cx, cy=cy, r=3, fill=colour) for cx, cy in marked)
        legend = name_label(name, right + 42, height, "start")
        drawn.append(element("g", element("title", name), stroke, *markers, legend, class_="line"))
    height = max(bottom + 48, top + 19 * len(lines) + 10)
    # The first line matters most, so it goes on top.
    return picture(f"{chart.y.title} against {chart.x.title}", _WIDTH, height, *parts, *drawn[::-1])


def _thinned(x: Array, y: Array) -> tuple[Array, Array]:
    """Keep the first, lowest, highest and last point in each column of pixels: the line looks the same."""
    firsts = np.flatnonzero(np.diff(np.floor(x), prepend=np.nan))
    if len(x) <= max(4 * len(firsts), _MOST_MARKERS):
        return x, y
    lasts = np.append(firsts[1:], len(x)) - 1
    extremes = np.minimum.reduceat(y, firsts), np.maximum.reduceat(y, firsts)
    near, far = np.where(y[firsts] <= y[lasts], extremes, extremes[::-1])
    points = np.stack([x[firsts], y[firsts], x[firsts], near, x[lasts], far, x[lasts], y[lasts]], axis=1)
    points = points.reshape(-1, 2).round(1)
    points = points[np.diff(points, axis=0, prepend=np.nan).any(axis=1)]
    return points[:, 0], points[:, 1]


def _path(x: Array, y: Array) -> str:
    return "M" + " ".join(map("{:.1f},{:.1f}".format, x.tolist(), y.tolist())) if len(x) else ""


@chart_svg.register
def _draw_distributions(chart: Distributions) -> Markup:
    samples = {}
    for name, values in chart.samples.items():
        values = np.ravel(values)
        samples[str(name)] = values[np.isfinite(straightened(chart.axis, values))]
    top, left, right = 24.0, room_for(list(samples)) + 8, _WIDTH - 190.0
    bottom = top + _ROW * len(samples)
    ruler = Ruler.around(
        chart.axis, (straightened(chart.axis, each) for each in samples.values()), left, right
    )
    parts = [
        *_horizontal_axis(ruler, top, bottom),
        label("median (middle 95%)", right + 14, 12, "start", fill=FAINT),
    ]
    for row, (name, values) in enumerate(samples.items()):
        middle = top + _ROW * (row + 0.5)
        parts.append(name_label(name, left - 8, middle, "end"))
        if len(values):
            parts += _spread(ruler, values, middle)
    return picture(chart.axis.title, _WIDTH, bottom + 48, *parts)


def _spread(ruler: Ruler, values: Array, middle: float) -> Iterator[Markup]:
    """A violin, with the median and the middle 95% on it and in words beside it."""
    x = ruler.pixels(straightened(ruler.axis, values))
    counts, edges = np.histogram(x, bins=min(int(np.sqrt(len(x))) + 1, 40), range=(x.min() - 1, x.max() + 1))
    half = np.convolve(counts, [1, 2, 1])
    half = np.concatenate([[0], half[1:-1], [0]]) * (0.42 * _ROW / half.max())
    x = np.concatenate([edges[:1], (edges[1:] + edges[:-1]) / 2, edges[-1:]])
    outline = _path(np.append(x, x[::-1]), middle + np.append(half, -half[::-1]))
    yield element("path", d=outline + "z", fill="#a9cbf2", stroke=_COLOURS[0], stroke_width=0.7)
    quantiles = np.quantile(values, [0.025, 0.5, 0.975])
    low, median, high = ruler.pixels(straightened(ruler.axis, quantiles))
    yield element("line", x1=low, x2=high, y1=middle, y2=middle, stroke=INK, stroke_width=1.5)
    yield element("circle", cx=median, cy=middle, r=2.5, fill=INK)
    words = [ruler.label(quantile, 3) for quantile in quantiles]
    yield label(f"{words[1]} ({words[0]} to {words[2]})", ruler.stop + 14, middle, "start")


def _horizontal_axis(ruler: Ruler, top: float, bottom: float) -> Iterator[Markup]:
    for x, text in ruler.ticks(spacing=56):
        yield element("line", x1=x, x2=x, y1=top, y2=bottom, stroke=GRID)
        yield label(text, x, bottom + 13, fill=FAINT)
    yield element("line", x1=ruler.start, x2=ruler.stop, y1=bottom, y2=bottom, stroke=FAINT)
    yield label(ruler.axis.title, (ruler.start + ruler.stop) / 2, bottom + 35)


def _vertical_axis(ruler: Ruler, left: float, right: float) -> Iterator[Markup]:
    for y, text in ruler.ticks(spacing=28):
        yield element("line", x1=left, x2=right, y1=y, y2=y, stroke=GRID)
        yield label(text, left - 7, y, "end", fill=FAINT)
    yield element("line", x1=left, x2=left, y1=ruler.start, y2=ruler.stop, stroke=FAINT)
    yield label(ruler.axis.title, 12, (ruler.start + ruler.stop) / 2, upright=False)

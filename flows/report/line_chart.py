"""Draws lines and points that can be told apart without colour: each has its own marker and dashes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from markupsafe import Markup

from polyfuse.core.codes import Array
from polyfuse.flows.report.document import Curves
from polyfuse.flows.report.escaping import printable
from polyfuse.flows.report.rulers import Ruler, horizontal_axis, straightened, vertical_axis
from polyfuse.flows.report.svg import (
    COLOURS,
    LINE,
    NARROW,
    element,
    fitted,
    label,
    paragraph,
    path_through,
    picture,
    width_of,
)

_SHAPES = (
    "M-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0z",
    "M-3.2-3.2h6.4v6.4h-6.4z",
    "M0-4.5l4.2 7.5h-8.4z",
    "M0-4.8l4.3 4.8-4.3 4.8-4.3-4.8z",
    "M0 4.5l4.2-7.5h-8.4z",
    "M-4.5 0l7.5 4.2v-8.4z",
    "M4.5 0l-7.5 4.2v-8.4z",
    "M-4-4h8l-8 8h8z",
)
_DASHES = ("none", "8 3", "2 3", "8 3 2 3", "4 4")
_MOST_MARKERS, _FEW_MARKERS = 16, 6  # A line of few points has all of them marked, any other only some.
_KEY = 44  # Pixels before a name in the legend.

Box = tuple[float, float, float, float]  # Left, top, right and bottom.


@dataclass(frozen=True)
class _Trace:
    name: str
    x: Array
    y: Array
    number: int | None = None  # Decides its look. A guide has none, and is a thin grey line.
    joined: bool = True
    strong: bool = False

    def stroke(self, path: str) -> Markup:
        if self.number is None:
            look: dict[str, object] = {"stroke": "currentColor", "stroke_dasharray": "5 3", "opacity": 0.6}
        else:
            look = {
                "stroke": COLOURS[self.number % len(COLOURS)],
                "stroke_dasharray": "none" if self.strong else _DASHES[self.number % len(_DASHES)],
                "stroke_width": 3.2 if self.strong else 1.6,
            }
        return element("path", d=path, fill="none", stroke_linejoin="round", **look)

    def marker(self, x: float, y: float, *title: Markup) -> Markup:
        number = self.number or 0
        colour = COLOURS[number % len(COLOURS)] if self.joined else "currentColor"
        hollow = (number + number // len(_SHAPES)) % 2 and not self.strong
        return element(
            "path",
            *title,
            d=_SHAPES[number % len(_SHAPES)],
            transform=f"translate({x:.1f} {y:.1f})" + " scale(1.3)" * self.strong,
            fill="#fff" if hollow else colour,
            stroke=colour,
            stroke_width=1.3,
            class_="marker paper" if hollow else "marker",
        )


def draw_curves(chart: Curves, width: int) -> Markup:
    traces = _traces(chart)
    heading = paragraph(chart.y.title, 2, 10, width - 4, "start")
    top = 12.0 + LINE * len(heading)
    bottom, right = top + (250 if width == NARROW else 340), width - 12.0
    marks = [np.array([*each.values()]) for each in (chart.x_marks, chart.y_marks)]
    up = Ruler.around(chart.y, [marks[1], *(trace.y for trace in traces)], bottom, top)
    left = max((width_of(text) for _, text in up.ticks(24)), default=0) + 10
    across = Ruler.around(chart.x, [marks[0], *(trace.x for trace in traces)], left, right)
    axis, below = horizontal_axis(across, top, bottom, width)

    placed = [replace(trace, x=across.pixels(trace.x), y=up.pixels(trace.y)) for trace in traces]
    markers = [
        list(_markers(trace, pixels, across, up)) for trace, pixels in zip(traces, placed, strict=True)
    ]
    for name, x in zip(chart.x_marks, across.pixels(marks[0]), strict=True):
        placed += [_Trace(name, np.array([x, x]), np.array([bottom, top]))] * bool(np.isfinite(x))
    for name, y in zip(chart.y_marks, up.pixels(marks[1]), strict=True):
        placed += [_Trace(name, np.array([left, right]), np.array([y, y]))] * bool(np.isfinite(y))
    markers += [[]] * (len(placed) - len(markers))

    beside = dict(_labels_beside(placed, (left, top, right, bottom), width / 2.5))
    legend, height = _legend({at: each for at, each in enumerate(placed) if at not in beside}, below, width)
    names, drawn = beside | legend, []
    # The first lines matter most, so they go on top of the rest, and points on top of lines.
    for at in sorted(names, key=lambda at: (not placed[at].joined, placed[at].strong, -at)):
        trace = placed[at]
        line = [trace.stroke(path_through(*_thinned(trace.x, trace.y)))] * trace.joined
        title = element("title", trace.name)
        drawn.append(element("g", title, *line, *markers[at], names[at], class_="trace", data_order=at))
    frame = [*heading, *axis, *vertical_axis(up, left, right)]
    return picture(f"{chart.y.title} against {chart.x.title}", width, height, *frame, *drawn)


def _traces(chart: Curves) -> list[_Trace]:
    def trace(name: str, x: object, y: object, number: int | None, joined: bool = True) -> _Trace:
        across, up = (np.array(values, np.float64, ndmin=1) for values in (x, y))
        known = ~np.isnan(straightened(chart.x, across)) & ~np.isnan(straightened(chart.y, up))
        title = str(name) if known.any() else f"{name} (no values)"
        return _Trace(title, across[known], up[known], number, joined, name == chart.highlight)

    traces = [trace(name, x, y, at) for at, (name, (x, y)) in enumerate(chart.lines.items())]
    traces += [trace(name, x, y, at, False) for at, (name, (x, y)) in enumerate(chart.points.items())]
    if chart.diagonal:
        values = np.unique(np.concatenate([[], *(each for one in traces for each in (one.x, one.y))]))
        traces.append(trace(chart.diagonal, values, values, None))
    return traces


def _markers(trace: _Trace, placed: _Trace, across: Ruler, up: Ruler) -> Iterator[Markup]:
    """Markers sit on real points and tell their values. They are staggered from line to line."""
    if trace.number is None:
        return
    chosen = np.arange(len(trace.x))
    if len(chosen) > _MOST_MARKERS:
        along = np.append(0, np.hypot(np.diff(placed.x), np.diff(placed.y)).cumsum())
        shares = (np.arange(_FEW_MARKERS) + (0.5 + 0.382 * trace.number) % 1) / _FEW_MARKERS
        chosen = np.unique(np.searchsorted(along, shares * along[-1]))
    for at in chosen:
        values = ((across, trace.x[at]), (up, trace.y[at]))
        words = [trace.name, *(f"{ruler.axis.title}: {ruler.label(value, 3)}" for ruler, value in values)]
        yield trace.marker(
            placed.x[at], placed.y[at], element("title", Markup("\n").join(map(printable, words)))
        )


def _labels_beside(traces: list[_Trace], frame: Box, room: float) -> Iterator[tuple[int, Markup]]:
    """Name each point and guide at its end, where there is room. The legend takes the others."""
    taken = [
        (x - 5, y - 5, x + 5, y + 5)
        for each in traces
        if not each.joined
        for x, y in zip(each.x, each.y, strict=True)
    ]
    for at, (trace, name) in enumerate(
        zip(traces, fitted([each.name for each in traces], room), strict=True)
    ):
        if not len(trace.x) or (trace.joined and trace.number is not None):
            continue
        length = width_of(name)
        for down, leftwards in product((-10, 10, 0), (False, True)):
            x, y = trace.x[-1] + (-7 - length if leftwards else 7), trace.y[-1] + down
            box = (x, y - 7, x + length, y + 7)
            inside = frame[0] <= box[0] and box[2] <= frame[2] and frame[1] <= box[1] and box[3] <= frame[3]
            if inside and not any(_overlap(box, other) for other in taken):
                taken.append(box)
                backing = element(
                    "rect", x=x, y=y - 7, width=length, height=14, fill="#fff", opacity=0.7, class_="paper"
                )
                yield (
                    at,
                    backing
                    + (label(name, x + length, y, "end") if leftwards else label(name, x, y, "start")),
                )
                break


def _overlap(one: Box, other: Box) -> bool:
    return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]


def _legend(traces: dict[int, _Trace], top: float, width: int) -> tuple[dict[int, Markup], float]:
    """Return each trace's entry, in as many columns as fit, and where the legend ends below."""
    names = fitted([trace.name for trace in traces.values()], (width - _KEY) / 1.08)  # Bold is wider.
    column = min(_KEY + 1.08 * max(map(width_of, names), default=0) + 12, width)
    entries, y = {}, top
    for place, ((at, trace), name) in enumerate(zip(traces.items(), names, strict=True)):
        row, across = divmod(place, int(width // column))
        x, y = across * column + 2, top + 14 + 20 * row
        key = [trace.stroke(f"M{x:.0f} {y:.0f}h36")] * trace.joined
        key += [trace.marker(x + 18, y)] * (trace.number is not None)
        text = label(name, x + _KEY - 2, y, "start", font_weight="bold" if trace.strong else "normal")
        entries[at] = Markup().join([*key, text])
    return entries, y + 12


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

"""Draws a heat map as one pixel a cell inside an SVG frame, so a million cells still make a small file."""

import io
import math
from base64 import b64encode
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from polyfuse.core.codes import Array
from polyfuse.flows.report.document import HeatMap
from polyfuse.flows.report.escaping import printable
from polyfuse.flows.report.rulers import figure
from polyfuse.flows.report.svg import (
    FAINT,
    INK,
    LINE,
    NARROW,
    WIDE,
    element,
    fitted,
    label,
    paragraph,
    picture,
    width_of,
)

_STEPS = 100  # Colours run from level 0 to this one. The next level is undefined, and transparent.
_RAMP = [(250, 252, 255), (168, 212, 228), (62, 150, 200), (28, 78, 160), (16, 20, 70)]
_NAME_ROOM = {WIDE: 190, NARROW: 105}
# Sizes of a cell in pixels: the least that can be seen, named and numbered, and the largest.
_SEEN, _NAMED, _NUMBERED, _LARGEST = 2.5, 13, 30, 44
_MOST_CELLS = 1500  # Along one side. Past that, a cell shows the highest of several.
_MOST_EXACT = 128**2  # Past so many cells the page reads values back from the colours.


def draw_heat_map(chart: HeatMap, width: int) -> Markup:
    if not np.size(chart.values):
        return picture(chart.value_title, 1, 1)
    values, rows, columns = _grid(chart)
    row_names, column_names = (fitted(names, _NAME_ROOM[width]) for names in (rows, columns))
    heading = paragraph(chart.row_title, 2, 10, width - 4, "start")
    left, top = max(map(width_of, row_names)) + 8, 6.0 + LINE * len(heading)
    side = width - left - 8
    wide, tall = (min(side / len(names), _LARGEST) for names in (columns, rows))
    right, bottom = left + wide * len(columns), top + tall * len(rows)
    longest = max(map(width_of, column_names))
    upright = longest < wide - 2
    row_labels = (
        label(row_names[at], left - 5, top + tall * (at + 0.5), "end", whole=rows[at])
        for at in range(0, len(rows), math.ceil(_NAMED / tall))
    )
    y, anchor = (bottom + 11, "middle") if upright else (bottom + 5, "end")
    column_labels = (
        label(column_names[at], left + wide * (at + 0.5), y, anchor, upright=upright, whole=columns[at])
        for at in range(0, len(columns), math.ceil(_NAMED / wide))
    )
    below = bottom + (LINE if upright else longest) + 18
    middle = (left + right) / 2
    footing = paragraph(chart.column_title, middle, below, 2 * min(middle, width - middle))
    box = {"x": left, "y": top, "width": right - left, "height": bottom - top}
    # A browser would drop cells smaller than a pixel, so each patch shows the highest of those in it.
    down, across = (math.ceil(_SEEN / size) for size in (tall, wide))
    patches = _levels(chart, _highest(values, down, across))
    undefined = bool(np.isnan(values).any())
    parts = [
        *heading,
        *[_hatching(box)] * undefined,
        _cells(patches, box, values.shape, (down, across), class_="cells"),
        _outline(box, class_="frame"),
        element("g", *row_labels, class_="rows"),
        element("g", *column_labels, class_="columns"),
        *footing,
    ]
    if min(wide, tall) >= _NUMBERED:
        parts += _numbers(values, patches, left, top, wide, tall)
    key = paragraph(chart.value_title, 2, below + LINE * len(footing) + 6, width - 4, "start")
    bar = below + LINE * (len(footing) + len(key))
    return picture(chart.value_title, width, bar + 34, *parts, *key, *_colour_bar(chart, bar, undefined))


def readout(chart: HeatMap) -> dict[str, Any]:
    """Return what the page needs to read out any cell, and to zoom until every row has its name."""
    values, rows, columns = _grid(chart)
    found: dict[str, Any] = {
        "names": [[printable(name) for name in names] for names in (rows, columns)],
        "short": [[fitted(names, room) for names in (rows, columns)] for room in _NAME_ROOM.values()],
        "titles": [printable(title) for title in (chart.row_title, chart.column_title, chart.value_title)],
        "image": _png(_levels(chart, values)),
        "named": _NAMED,
    }
    if values.size <= _MOST_EXACT:
        return found | {"values": [" ".join(map(figure, row)) for row in values.tolist()]}
    levels = [f"about {figure(value)}" for value in np.linspace(chart.low, chart.high, _STEPS + 1)]
    levels[0] += " or less" if (values < chart.low).any() else ""
    levels[-1] += " or more" if (values > chart.high).any() else ""
    return found | {"colours": _palette().tolist(), "levels": levels}


def _grid(chart: HeatMap) -> tuple[Array, list[str], list[str]]:
    values = np.array(chart.values, np.float32 if np.size(chart.values) > _MOST_EXACT else np.float64)
    if chart.row_title == chart.column_title and list(chart.rows) == list(chart.columns):
        np.fill_diagonal(values, np.nan)  # Each is like itself, and that would hide the pairs next to it.
    down, across = (math.ceil(size / _MOST_CELLS) for size in values.shape)
    return _highest(values, down, across), _spans(chart.rows, down), _spans(chart.columns, across)


def _highest(values: Array, down: int, across: int) -> Array:
    values = np.fmax.reduceat(values, np.arange(0, values.shape[0], down), axis=0)
    return np.fmax.reduceat(values, np.arange(0, values.shape[1], across), axis=1)


def _spans(names: Sequence[str], step: int) -> list[str]:
    spans = (names[first : first + step] for first in range(0, len(names), step))
    return [f"{span[0]} to {span[-1]}" if len(span) > 1 else str(span[0]) for span in spans]


def _levels(chart: HeatMap, values: Array) -> Array:
    with np.errstate(all="ignore"):
        shares = np.clip((values - chart.low) / ((chart.high - chart.low) or 1), 0, 1)
    return np.where(np.isnan(values), _STEPS + 1, np.rint(shares * _STEPS)).astype(np.uint8)


def _palette() -> Array:
    anchors = np.linspace(0, _STEPS, len(_RAMP))
    ramp = [np.interp(np.arange(_STEPS + 1), anchors, channel) for channel in np.transpose(_RAMP)]
    return np.transpose(ramp).round().astype(np.uint8)


def _png(levels: Array) -> Markup:
    from PIL import Image

    image, file = Image.fromarray(np.ascontiguousarray(levels)), io.BytesIO()
    image.putpalette(_palette().tobytes() + b"\xff\xff\xff")
    image.save(file, "PNG", compress_level=3, transparency=_STEPS + 1)
    return Markup("data:image/png;base64," + b64encode(file.getvalue()).decode())


def _cells(
    patches: Array, box: dict[str, float], shape: tuple[int, ...], patch: tuple[int, int], **attributes: str
) -> Markup:
    """Fill a box with `shape` cells, of which each pixel of `patches` covers `patch`."""
    height, width = (int(size) for size in np.multiply(patches.shape, patch))
    stretched = {"preserveAspectRatio": "none"}
    pixels = element(
        "image",
        href=_png(patches),
        width=width,
        height=height,
        style="image-rendering:pixelated",
        **stretched,
    )
    return element("svg", pixels, **box, viewBox=f"0 0 {shape[1]} {shape[0]}", **stretched, **attributes)


def _outline(box: dict[str, float], **attributes: str) -> Markup:
    return element("rect", **box, fill="none", stroke="currentColor", stroke_opacity=0.3, **attributes)


def _hatching(box: dict[str, float]) -> Markup:
    """It shows through the undefined cells, which no shade of grey could tell from a value."""
    height = math.ceil(box["height"])
    lines = "".join(f"M{x} 0l-{height} {height}" for x in range(0, math.ceil(box["width"]) + height, 6))
    paper = element("rect", width="100%", height="100%", fill="#fff")
    return element("svg", paper, element("path", d=lines, stroke="#b8bec8"), **box)


def _numbers(
    values: Array, levels: Array, left: float, top: float, wide: float, tall: float
) -> Iterator[Markup]:
    for (row, column), value in np.ndenumerate(values):
        text = figure(round(float(value), 2))
        text = ">.99" if text == "1" and value < 1 else "<.01" if text == "0" and value > 0 else text
        if text not in ("0", "n/a") and width_of(text) <= wide:
            fill = "#fff" if levels[row, column] > 0.55 * _STEPS else INK
            yield label(text, left + wide * (column + 0.5), top + tall * (row + 0.5), fill=fill)


def _colour_bar(chart: HeatMap, top: float, undefined: bool) -> Iterator[Markup]:
    box = {"x": 2, "y": top, "width": 220, "height": 12}
    yield _cells(np.arange(_STEPS + 1, dtype=np.uint8)[None], box, (1, _STEPS + 1), (1, 1))
    yield _outline(box)
    for share, anchor in ((0, "start"), (0.5, "middle"), (1, "end")):
        text = figure(chart.low + share * (chart.high - chart.low))
        yield label(text, 2 + box["width"] * share, top + 23, anchor, opacity=FAINT)
    if undefined:
        swatch = box | {"x": 242, "width": 14}
        yield _hatching(swatch) + _outline(swatch) + label("no value", 262, top + 6, "start", opacity=FAINT)

"""Draws a heat map as one pixel a cell inside an SVG frame, so a million cells still make a small file."""

import io
import json
from base64 import b64encode
from collections.abc import Iterator, Sequence

import numpy as np
from markupsafe import Markup

from polyfuse.core.codes import Array
from polyfuse.flows.report.model import HeatMap
from polyfuse.flows.report.rulers import figure
from polyfuse.flows.report.svg import FAINT, GRID, INK, element, label, name_label, picture, room_for
from polyfuse.flows.report.text import printable

_STEPS = 100  # Colours run from level 0 to this one. The next level means undefined.
_RAMP = [(250, 252, 255), (168, 212, 228), (62, 150, 200), (28, 78, 160), (16, 20, 70)]
_UNDEFINED = (226, 208, 184)
_SIDE, _LARGEST_CELL = 640, 44
_NAMED_CELL, _NUMBERED_CELL = 11, 30  # The smallest cells, in pixels, with room for a name or a number.
_MOST_CELLS = 1500  # Along one side. Past that, a pixel shows the highest of several cells.
_MOST_EXACT = 128**2  # Past so many cells the page reads values back from the colours.


def draw_heat_map(chart: HeatMap) -> Markup:
    if not np.size(chart.values):
        return picture(chart.value_title, 1, 1)
    values, rows = _pooled(np.asarray(chart.values), chart.rows)
    values, columns = _pooled(values.T, chart.columns)
    values = values.T
    with np.errstate(all="ignore"):
        shares = np.clip((values - chart.low) / ((chart.high - chart.low) or 1), 0, 1)
    levels = np.where(np.isnan(values), _STEPS + 1, np.rint(shares * _STEPS)).astype(np.uint8)
    wide, tall = (min(_SIDE / len(names), _LARGEST_CELL) for names in (columns, rows))
    left, top = 26 + (room_for(rows) if tall >= _NAMED_CELL else 0), 10.0
    right, bottom = left + wide * len(columns), top + tall * len(rows)
    box = {"x": left, "y": top, "width": right - left, "height": bottom - top}
    parts = [_cells(levels, box), element("rect", **box, fill="none", stroke=GRID)]
    if tall >= _NAMED_CELL:
        parts += (name_label(name, left - 6, top + tall * (at + 0.5), "end") for at, name in enumerate(rows))
    below = 0.0
    if wide >= _NAMED_CELL:
        for at, name in enumerate(columns):
            upright = room_for([name]) <= wide
            room, anchor, y = (20, "middle", 12) if upright else (room_for([name]), "end", 6)
            parts.append(name_label(name, left + wide * (at + 0.5), bottom + y, anchor, upright=upright))
            below = max(below, room)
    if min(wide, tall) >= _NUMBERED_CELL:
        parts.append(
            element(
                "g", *_numbers(values, levels, left, top, wide, tall), font_size=10, pointer_events="none"
            )
        )
    parts += [
        label(chart.row_title, 10, (top + bottom) / 2, upright=False),
        label(chart.column_title, (left + right) / 2, bottom + below + 14),
        *_colour_bar(chart, right + 18, top, undefined=bool((levels > _STEPS).any())),
    ]
    readout = {
        "rows": [printable(name) for name in rows],
        "columns": [printable(name) for name in columns],
        "titles": [printable(title) for title in (chart.row_title, chart.column_title, chart.value_title)],
    }
    if values.size <= _MOST_EXACT:
        readout["values"] = [" ".join(map(figure, row)) for row in values.tolist()]
    else:
        readout["colours"] = _palette().tolist()
        readout["levels"] = _level_names(chart, values)
    height = max(bottom + below + 28, 250)
    return picture(chart.value_title, right + 130, height, *parts, data_readout=json.dumps(readout))


def _pooled(values: Array, names: Sequence[str]) -> tuple[Array, list[str]]:
    step = -(-len(names) // _MOST_CELLS)
    if step == 1:
        return values, [str(name) for name in names]
    firsts = range(0, len(names), step)
    spans = [f"{names[first]} to {names[min(first + step, len(names)) - 1]}" for first in firsts]
    return np.fmax.reduceat(values, list(firsts)), spans


def _palette() -> Array:
    anchors = np.linspace(0, _STEPS, len(_RAMP))
    ramp = [np.interp(np.arange(_STEPS + 1), anchors, channel) for channel in np.transpose(_RAMP)]
    return np.vstack([np.transpose(ramp).round(), _UNDEFINED]).astype(np.uint8)


def _level_names(chart: HeatMap, values: Array) -> list[str]:
    names = [f"about {figure(value)}" for value in np.linspace(chart.low, chart.high, _STEPS + 1)]
    names[0] += " or less" if (values < chart.low).any() else ""
    names[-1] += " or more" if (values > chart.high).any() else ""
    return [*names, "n/a"]


def _cells(levels: Array, box: dict[str, float]) -> Markup:
    from PIL import Image

    image, file = Image.fromarray(np.ascontiguousarray(levels)), io.BytesIO()
    image.putpalette(_palette().tobytes())
    image.save(file, "PNG", compress_level=3)
    height, width = levels.shape
    address = Markup("data:image/png;base64," + b64encode(file.getvalue()).decode())
    pixels = element("image", href=address, width=width, height=height, style="image-rendering:pixelated")
    return element("svg", pixels, **box, viewBox=f"0 0 {width} {height}", preserveAspectRatio="none")


def _numbers(
    values: Array, levels: Array, left: float, top: float, wide: float, tall: float
) -> Iterator[Markup]:
    for (row, column), value in np.ndenumerate(values):
        text = figure(round(float(value), 2))
        if text != "0" and len(text) * 5.5 <= wide:
            fill = "#fff" if _STEPS / 2 <= levels[row, column] <= _STEPS else INK
            yield label(text, left + wide * (column + 0.5), top + tall * (row + 0.5), fill=fill)


def _colour_bar(chart: HeatMap, left: float, top: float, *, undefined: bool) -> Iterator[Markup]:
    height = 200.0
    yield _cells(
        np.arange(_STEPS, -1, -1, dtype=np.uint8)[:, None],
        {"x": left, "y": top, "width": 14, "height": height},
    )
    yield element("rect", x=left, y=top, width=14, height=height, fill="none", stroke=GRID)
    for share in (0, 0.5, 1):
        text = figure(chart.low + share * (chart.high - chart.low))
        yield label(text, left + 20, top + height * (1 - share), "start", fill=FAINT)
    yield label(chart.value_title, left + 84, top + height / 2, upright=False)
    if undefined:
        yield element("rect", x=left, y=top + height + 16, width=14, height=14, fill=f"rgb{_UNDEFINED}")
        yield label("undefined", left + 20, top + height + 23, "start", fill=FAINT)

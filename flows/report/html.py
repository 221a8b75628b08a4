"""A report as one page that loads nothing else."""

import json
import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files

import numpy as np
from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup, escape

from polyfuse.flows.report.charts import chart_svg
from polyfuse.flows.report.document import Chart, HeatMap, Report, ReportTable
from polyfuse.flows.report.escaping import printable
from polyfuse.flows.report.heat_map import readout
from polyfuse.flows.report.svg import FONT, NARROW, WIDE, width_of

_RIGHT_TO_LEFT = "\u0590-\u060b\u060d-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"
# Words that run from right to left, with the numbers in them, up to a comma or a word that does not.
_REVERSED = re.compile(
    rf"([{_RIGHT_TO_LEFT}](?:[\d _\u200c-]*[{_RIGHT_TO_LEFT}])*(?:[ _-]?\d+\b(?![.%]\d))?)"
)
_LONG = 20  # A cell with more letters may wrap anywhere.


def render_html(report: Report) -> str:
    return _page().render(report=report)


def _prose(text: str) -> Markup:
    """Set Arabic and Hebrew names apart, or a browser would reverse a list of them."""
    pieces = enumerate(_REVERSED.split(printable(text)))
    return Markup().join(
        Markup("<bdi>{}</bdi>").format(piece) if at % 2 else escape(piece) for at, piece in pieces
    )


def _least_ems(table: ReportTable) -> int:
    """Return the table's width with every cell wrapped. Paper cannot scroll, so there the type shrinks."""
    columns = zip(table.columns, *table.rows, strict=False)
    words = ({word[:_LONG] for cell in column for word in cell.split()} for column in columns)
    return round(sum(1.2 * max(map(width_of, column), default=0) / FONT + 1 for column in words)) + 1


def _cells(chart: Chart) -> str:
    if not (isinstance(chart, HeatMap) and np.size(chart.values)):
        return ""
    return json.dumps(readout(chart), separators=(",", ":"))


@cache
def _page() -> Template:
    page, style, script = (
        files("polyfuse.flows.report").joinpath(f"page.{suffix}").read_text("utf-8")
        for suffix in ("jinja", "css", "js")
    )
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    )
    environment.tests["table"] = lambda block: isinstance(block, ReportTable)
    environment.filters.update(prose=_prose, least_ems=_least_ems, svg=chart_svg, cells=_cells)
    return environment.from_string(
        page,
        globals={
            "widths": (WIDE, NARROW),
            "long": _LONG,
            "style": Markup(style),
            "script": Markup(script),
            "script_hash": b64encode(sha256(script.encode()).digest()).decode(),
        },
    )

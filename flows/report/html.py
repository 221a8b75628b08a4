"""A report as one page that loads nothing else."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from polyfuse.flows.report.charts import chart_svg
from polyfuse.flows.report.model import Report, Table
from polyfuse.flows.report.text import printable


def render_html(report: Report) -> str:
    return _page().render(report=report)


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
    environment.tests["table"] = lambda block: isinstance(block, Table)
    return environment.from_string(
        page,
        globals={
            "chart_svg": chart_svg,
            "style": Markup(style),
            "script": Markup(script),
            "script_hash": b64encode(sha256(script.encode()).digest()).decode(),
        },
    )

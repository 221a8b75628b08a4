"""Draws each chart as an SVG image that needs nothing else."""

from base64 import b64encode

from markupsafe import Markup

from polyfuse.flows.report.distributions import draw_distributions
from polyfuse.flows.report.document import Chart, Curves, Distributions, HeatMap
from polyfuse.flows.report.heat_map import draw_heat_map
from polyfuse.flows.report.line_chart import draw_curves
from polyfuse.flows.report.svg import WIDE


def chart_svg(chart: Chart, width: int = WIDE) -> Markup:
    match chart:
        case Curves():
            return draw_curves(chart, width)
        case Distributions():
            return draw_distributions(chart, width)
        case HeatMap():
            return draw_heat_map(chart, width)


def chart_uri(chart: Chart) -> str:
    """Return the chart as a `data:` address, for an image in Markdown."""
    return "data:image/svg+xml;base64," + b64encode(chart_svg(chart).encode()).decode()

"""What the report on classifiers says of a cascade: its verdict, its frontier and its members."""

from dataclasses import replace

import numpy as np

from polyfuse.core.errors import counted
from polyfuse.core.metrics import METRICS
from polyfuse.flows.report.document import Axis, Curves, Findings, Report, ReportTable, Section, percent
from polyfuse.flows.report.pages import classifier_wording as wording
from polyfuse.flows.report.pages.classifier_charts import metric_axis

_MOST_POINTS, _SAVED = 12, "the saved cascade"
_FRONTIER_NOTE = (
    "Each point of the line is the cascade for one budget, fitted inside every split and scored on what that "
    "held out. A cost is the mean over the samples, in the unit of the prices."
)


def with_cascade(report: Report, found: Findings) -> Report:
    cascade = found["cascade"]
    spending = (
        f"The budget is {amount(cascade['budget'])} a sample; asking all "
        f"{counted(len(cascade['members']), 'member')} would cost "
        f"{amount(sum(member['cost'] for member in cascade['members']))}."
    )
    return replace(
        report,
        verdict=f"{_advice(found)} {_match(found)}",
        details=[spending, *report.details],
        sections=[_frontier_section(found), _member_section(found), *report.sections],
    )


def amount(value: float) -> str:
    """Format a cost.

    >>> amount(9.996), amount(0.00001234), amount(1234.5), amount(0)
    ('10', '0.0000123', '1,234', '0')
    """
    return (
        f"{value:,.0f}" if value >= 100 else np.format_float_positional(value, 3, fractional=False, trim="-")
    )


def _advice(found: Findings) -> str:
    cascade, n_others = found["cascade"], len(found["kept"]) - 1
    first, (low, high) = cascade["first"], map(amount, cascade["cost_interval"])
    advice = (
        f"Ask {first} first and up to {n_others:,} more where that pays" if n_others else f"Ask {first} alone"
    )
    cost = amount(cascade["cost"]) + f" ({low} to {high})" * (low != high)
    return f"{advice}, and expect {wording.expected(found)} at a mean cost of {cost}."


def _match(found: Findings) -> str:
    best, matching = found["cascade"]["best_member"], found["cascade"]["matching"]
    value = wording.figure(found["metric"], best[wording.key_of(found)])
    yardstick = f"the best member, {best['member']} ({value} at {amount(best['cost'])})"
    if matching is None or matching["cost"] >= 0.995 * best["cost"]:
        return f"No cheaper cascade matches {yardstick}."
    saving = percent(1 - matching["cost"] / best["cost"], 0)
    return (
        f"The cheapest cascade that matches {yardstick}, costs {amount(matching['cost'])}, or {saving} less."
    )


def _frontier_section(found: Findings) -> Section:
    cascade, key, metric = found["cascade"], wording.key_of(found), found["metric"]
    frontier, best, matching = cascade["frontier"], cascade["best_member"], cascade["matching"]
    leading = sorted(cascade["members"], key=lambda member: -METRICS[metric].sign * member[key])[
        :_MOST_POINTS
    ]
    points = {f"{member['member']} alone": (member["cost"], member[key]) for member in leading}
    points[_SAVED] = cascade["cost"], found["estimate"]
    if matching:
        points["the cheapest match"] = matching["cost"], matching[key]
    costs, values = np.array(sorted((point["cost"], point[key]) for point in frontier)).T
    chart = Curves(
        Axis("Mean cost a sample"),
        metric_axis(found),
        {"cascades": (costs, values)},
        _SAVED,
        points,
        x_marks={"budget": cascade["budget"]},
        y_marks={"best member": best[key]},
    )
    saved = {"budget": cascade["budget"], "cost": cascade["cost"], key: found["estimate"]}
    listed = sorted([*frontier, saved], key=lambda point: point["budget"])
    notes = [
        "saved" if point is saved else "matches the best member" * (point == matching) for point in listed
    ]
    rows = [
        [amount(point["budget"]), amount(point["cost"]), wording.figure(metric, point[key]), note]
        for point, note in zip(listed, notes, strict=True)
    ]
    shown = {*range(0, len(rows), 8), len(rows) - 1, *(row for row, note in enumerate(notes) if note)}
    table = ReportTable(
        ["Budget", "Mean cost", metric_axis(found).title, "Cascade"], rows, notes.index("saved"), shown
    )
    return Section("Quality against cost", [chart, _FRONTIER_NOTE, table], headline=True)


def _member_section(found: Findings) -> Section:
    members = sorted(found["cascade"]["members"], key=lambda member: -member["asked"])
    rows = [
        [
            member["member"],
            amount(member["price"]),
            wording.figure(found["metric"], member[wording.key_of(found)]),
            percent(member["asked"]),
        ]
        for member in members
    ]
    note = "Both are held out: each member's figure by itself, and the share of samples that it was asked on."
    table = ReportTable(["Member", "Price", "Alone", "Asked"], rows, leading=range(_MOST_POINTS))
    return Section("Whom the cascade asks", [table, note], headline=True)

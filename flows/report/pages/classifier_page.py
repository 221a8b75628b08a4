"""The report on classifiers, and its tables."""

from collections.abc import Callable
from typing import Any

import numpy as np

from polyfuse.core.classifiers.contenders import REPLICATE_VOTE
from polyfuse.core.classifiers.findings import Plots
from polyfuse.core.errors import counted
from polyfuse.core.metrics import METRICS
from polyfuse.core.verdict.recommendation import BASELINE
from polyfuse.flows.report.document import (
    Axis,
    Block,
    Curves,
    Findings,
    Report,
    ReportTable,
    Section,
    percent,
)
from polyfuse.flows.report.escaping import with_flags
from polyfuse.flows.report.pages import classifier_wording as wording
from polyfuse.flows.report.pages.cascade_page import with_cascade
from polyfuse.flows.report.pages.classifier_charts import chart_sections, metric_axis
from polyfuse.flows.report.pages.diversity_page import diversity_sections

_MOST_MEMBERS, _MOST_MISTAKES, _LEADING = 60, 20, 3
_ALWAYS_SHOWN = (BASELINE, "bins", "rank-bins", REPLICATE_VOTE)  # The yardstick, and the paper's own rules.
_RULE_NOTES = (
    "Figures are held out, and count a rejection as an error. Unlike the verdict's estimate, they do not "
    "allow for the luck of being chosen. Coverage is the share of samples not rejected. Apparent accuracy "
    "scores the training samples, as the paper's table 4 does; it is never the result. A rule with fewer "
    "splits than others is costly, or was dropped once it was clearly behind. Rules are compared on the "
    "splits that they share."
)
Cell = Callable[[str], str]


def classifier_report(found: Findings, plots: Plots) -> Report:
    sections = [
        _rule_section(found),
        *_member_sections(found),
        *_by_sections(found),
        _saved_section(found),
        _count_section(found, plots),
        _mistake_section(plots),
        _metric_section(found),
        *_view_sections(found),
        *chart_sections(found, plots, _ranked(found)),
        *diversity_sections(plots.diversity),
    ]
    report = Report(
        "Evaluation", wording.verdict(found), wording.details(found), wording.warnings(found), sections
    )
    return with_cascade(report, found) if "cascade" in found else report


def _ranked(found: Findings) -> list[str]:
    sign, key = METRICS[found["metric"]].sign, wording.key_of(found)
    return sorted(
        found["rules"],
        key=lambda name: -np.nan_to_num(sign * found["rules"][name].get(key, np.nan), nan=-np.inf),
    )


def _rule_table(found: Findings, columns: dict[str, Cell]) -> ReportTable:
    names = _ranked(found)
    rows = [[name, *(cell(name) for cell in columns.values())] for name in names]
    leading = [row for row, name in enumerate(names) if row < _LEADING or name in _ALWAYS_SHOWN]
    return ReportTable(
        ["Rule", *columns], rows, names.index(found["recommended"]), leading if len(names) > 8 else None
    )


def _cell(found: Findings, key: str, metric: str = "accuracy") -> Cell:
    return lambda name: wording.figure(metric, found["rules"][name].get(key))


def _metric_columns(found: Findings, names: list[str]) -> dict[str, Cell]:
    titles = {name: METRICS[name].title[0].upper() + METRICS[name].title[1:] for name in names}
    return {title: _cell(found, name.replace("-", "_"), name) for name, title in titles.items()}


def _rule_section(found: Findings) -> Section:
    rules, metric, chosen = found["rules"], found["metric"], found["recommended"]
    beside = [
        "log-loss" if metric == "accuracy" else "accuracy",
        *["balanced-accuracy"] * wording.is_skewed(found),
    ]
    columns = {
        **_metric_columns(found, [metric]),
        "95% interval": lambda name: wording.figures(
            metric, (found if name == chosen else rules[name])["interval"]
        ),
        "Standing": lambda name: "chosen" if name == chosen else "tied" if name in found["tied"] else "",
        **_metric_columns(found, beside),
        "Splits": lambda name: str(rules[name].get("splits", "")),
        "Coverage": _cell(found, "coverage"),
        "Apparent": _cell(found, "apparent"),
    }
    causes: dict[str, list[str]] = {}
    for name, why in found["rules_left_out"].items():
        causes.setdefault(with_flags(why), []).append(name)
    left_out = "; ".join(f"{', '.join(names)} ({why})" for why, names in causes.items())
    notes = [_RULE_NOTES, *([f"Not tried: {left_out}."] if causes else [])]
    return Section("Rules", [_rule_table(found, columns), " ".join(notes)], headline=True)


def _metric_section(found: Findings) -> Section:
    counted_for = found["rules"][found["recommended"]]
    metrics = _metric_columns(found, [name for name in METRICS if name.replace("-", "_") in counted_for])
    more = {
        "Spread over splits": _cell(found, "spread", found["metric"]),
        "On shared splits": _cell(found, "compared", found["metric"]),
        "Accuracy among accepted": _cell(found, "accepted_accuracy"),
        "In empty cells": _cell(found, "empty_cells"),
    }
    if found["protocol"] == "oob":
        more |= {".632+": _cell(found, "632_plus"), "Vote over replicates": _cell(found, "replicate_vote")}
    return Section("More on each rule", [_rule_table(found, metrics), _rule_table(found, more)])


def _by_sections(found: Findings) -> list[Section]:
    if not (by := found.get("by")):
        return []
    kinds = [kind for kind in by["worst_ratio"] if kind != "error_rate"] or ["error_rate"]
    titles = [
        title for kind in kinds for title in (kind.replace("_", " ").capitalize(), "Errors", "95% interval")
    ]
    rows = [
        [
            *(str(name), f"{group['samples']:,}", percent(group["accuracy"])),
            *(
                cell
                for own in map(group.get, kinds)
                for cell in (
                    percent(own["rate"]),
                    f"{own['errors']:,.0f} of {own['of']:,}",
                    wording.figures("accuracy", own["interval"]),
                )
            ),
        ]
        for name, group in sorted(by["groups"].items(), key=lambda pair: pair[1]["accuracy"])
    ]
    table = ReportTable([by["name"], "Samples", "Accuracy", *titles], rows, leading=range(12))
    return [
        Section(
            f"By {by['name']}", [table, "All are held out, and decided by the one saved rule."], headline=True
        )
    ]


def _saved_section(found: Findings) -> Section:
    saved, kept = found["saved"], found["kept"]
    said = [
        f"fuser.zarr holds the rule {found['recommended']}, on {counted(len(kept), 'member')}. "
        f"{saved['rule']}"
    ]
    if saved["threshold"] is not None:
        said.append(
            f"It says {found['positive']} where that class's calibrated probability is "
            f"{saved['threshold']:.6g} or more."
        )
    elif found["metric"] != "accuracy":
        said.append(
            "It names the class that its calibrated probabilities make best for the "
            f"{METRICS[found['metric']].title}."
        )
    said.append("Run it with polyfuse apply, or load it in Python with polyfuse.load.")
    blocks: list[Block] = [" ".join(said)]
    if weights := saved["weights"]:
        rows = [
            [name, f"{weight:z.3f}"] for name, weight in sorted(weights.items(), key=lambda pair: -pair[1])
        ]
        blocks.append(ReportTable(["Member", "Weight"], rows, leading=range(10)))
    elif 0 < len(kept) < found["data"]["members"]:
        blocks.append(ReportTable(["Member"], [[name] for name in kept], leading=range(10)))
    return Section("What was saved", blocks, unfolded=True)


def _count_section(found: Findings, plots: Plots) -> Section:
    confusion = plots.confusion
    sizes = confusion.sum(1)
    right = confusion.diagonal()
    rejected = confusion[:, -1]
    named = confusion[:, :-1].sum(0)
    columns = np.array([sizes, right, sizes - right - rejected, rejected, named - right]).T
    names, errors = ["All classes", *plots.class_names], np.append(np.inf, sizes - right)
    columns = np.vstack([columns.sum(0), columns])
    rows = [
        [names[at], *(f"{count:z,.0f}" for count in columns[at]), percent(columns[at, 1] / columns[at, 0])]
        for at in np.argsort(-errors, kind="stable")
        if columns[at, 0]
    ]
    note = (
        f"What {found['recommended']} made of the samples while they were held out, without a promise's "
        "threshold."
    )
    titles = ["True class", "Samples", "Right", "Wrong", "Rejected", "Others taken for it", "Share right"]
    return Section(
        "What to expect, in counts", [note, ReportTable(titles, rows, leading=range(7))], unfolded=True
    )


def _mistake_section(plots: Plots) -> Section:
    columns = [column[:_MOST_MISTAKES].tolist() for column in plots.mistakes.values()]
    rows = [
        [str(id_), str(truth), "(rejected)" if label is None else str(label), percent(confidence)]
        for id_, truth, label, confidence in zip(*columns, strict=True)
    ]
    note = (
        f"mistakes.csv lists {counted(len(plots.mistakes['id']), 'sample')} that went wrong while held out. "
        "The most confident come first: a wrong true label is likeliest among them."
    )
    table = ReportTable(["Sample", "True class", "Decision", "Confidence"], rows, leading=range(5))
    return Section("Mistakes", [note, table] if rows else ["No held-out sample went wrong."], unfolded=True)


def _view_sections(found: Findings) -> list[Section]:
    def column(rules: dict[str, Any]) -> Cell:
        def cell(name: str) -> str:
            value, spread = (rules.get(name, {}).get(key) for key in (wording.key_of(found), "spread"))
            shown = [wording.figure(found["metric"], own) for own in (value, spread) if own is not None]
            return " ± ".join(shown) or "n/a"

        return cell

    if "views" not in found:
        return []
    columns = {
        "All views": column(found["rules"]),
        **{name: column(rules) for name, rules in found["views"].items()},
    }
    note = "The held-out figure, and its standard deviation over the splits, with each view's members alone."
    return [Section("Views", [note, _rule_table(found, columns)])]


def _member_sections(found: Findings) -> list[Section]:
    sections = []
    if "selection" in found:
        n_kept = len(found["kept"])
        shown = found["selection"][: max(min(2 * n_kept, _MOST_MEMBERS), n_kept)]
        note = (
            "Members are chosen anew inside every split; Picked is the share of splits that chose one. "
            "The cost of losing a member is how much worse the figure gets when it goes missing after "
            "fitting. Substitutes are the members left out that repeat it most, with their redundancy."
        )
        rows = [_member_row(member, found["metric"]) for member in shown]
        table = ReportTable(
            ["Member", "Kept", "Picked", "Cost of losing it", "Substitutes"], rows, leading=range(n_kept + 3)
        )
        sections.append(Section("Members to keep", [table, note], headline=True))
    if curve := found.get("member_count"):
        line = {curve["rule"]: (np.array(curve["members"]), curve[wording.key_of(found)])}
        note = "Members are added one by one, the most useful first, inside each split."
        sections.append(
            Section("With fewer members", [note, Curves(Axis("Members", "log"), metric_axis(found), line)])
        )
    return sections


def _member_row(member: Findings, metric: str) -> list[str]:
    cost, unit = member["cost_of_losing"], " points" * METRICS[metric].percent
    return [
        member["member"],
        "yes" if member["kept"] else "no",
        percent(member["picked"], 0),
        "n/a" if cost is None else wording.difference(metric, cost).lstrip("+") + unit,
        ", ".join(f"{name} ({value:.2f})" for name, value in member["substitutes"].items()),
    ]

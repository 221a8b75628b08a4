"""The tables and plots of the report on classifiers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from polyfuse.core.classifiers.evaluation import Plots
from polyfuse.core.codes import Array
from polyfuse.core.verdict.confidence import at_or_above
from polyfuse.flows.report.model import (
    Axis,
    Curves,
    Distributions,
    Findings,
    HeatMap,
    Report,
    Section,
    Table,
    percent,
    span,
)
from polyfuse.flows.report.pages import classifier_wording as wording
from polyfuse.flows.report.pages.diversity_page import diversity_sections
from polyfuse.flows.report.text import with_flags

_MOST_MEMBERS = 60
_ACCURACY = Axis("Held-out accuracy", percent=True)
_RULE_NOTES = (
    "Accuracy is held out, and counts a rejection as an error. Coverage is the share of samples not "
    "rejected. Apparent accuracy scores the training samples, as the paper's table 4 does; it is never the "
    "result."
)


def classifier_report(found: Findings, plots: Plots) -> Report:
    spread = "Bootstrap distributions" if found["protocol"] == "oob" else "Accuracy by fold"
    samples = {
        name: plots.split_accuracies[name] for name in _by_accuracy(found) if name in plots.split_accuracies
    }
    sections = [
        *_rule_sections(found),
        *_view_sections(found),
        *_member_sections(found),
        Section(
            spread, ["Each rule's accuracy on what each split held out.", Distributions(_ACCURACY, samples)]
        ),
        _risk_section(found, plots.levels),
        _confusion_section(found, plots),
        *diversity_sections(plots.diversity),
    ]
    return Report(
        "Evaluation",
        wording.verdict(found),
        wording.details(found),
        wording.warnings(found),
        sections,
    )


def _by_accuracy(found: Findings) -> list[str]:
    return sorted(found["rules"], key=lambda name: -found["rules"][name]["accuracy"])


def _rule_table(found: Findings, columns: dict[str, Callable[[str], str]]) -> Table:
    names = _by_accuracy(found)
    rows = [[name, *(cell(name) for cell in columns.values())] for name in names]
    return Table(["Rule", *columns], rows, names.index(found["recommended"]))


def _rule_sections(found: Findings) -> list[Section]:
    rules, data = found["rules"], found["data"]

    def rate(figure: str) -> Callable[[str], str]:
        return lambda name: percent(rules[name].get(figure))

    def standing(name: str) -> str:
        return "chosen" if name == found["recommended"] else "tied" if name in found["tied"] else ""

    main = {
        "Accuracy": rate("accuracy"),
        "95% interval": lambda name: span(rules[name]["interval"]),
        "Standing": standing,
        **({"Balanced": rate("balanced_accuracy")} if wording.is_skewed(found) else {}),
        "Coverage": rate("coverage"),
        "Apparent": rate("apparent"),
    }
    more = {
        "Spread over splits": rate("spread"),
        "Among accepted": rate("accepted_accuracy"),
        "In empty cells": rate("empty_cells"),
    }
    if found["protocol"] == "oob":
        more |= {".632+": rate("632_plus"), "Vote over replicates": rate("replicate_vote")}
    notes = [_RULE_NOTES]
    if costly := [
        name for name, rule in rules.items() if rule.get("splits", data["splits"]) < data["splits"]
    ]:
        more["On shared splits"] = rate("compared")
        notes.append(
            f"The costly rules ({', '.join(costly)}) ran on {data['shared_splits']} of the replicates, "
            "and all rules were compared on those."
        )
    causes: dict[str, list[str]] = {}
    for name, why in found["rules_left_out"].items():
        causes.setdefault(why, []).append(name)
    notes += [f"Left out where {with_flags(why)}: {', '.join(names)}." for why, names in causes.items()]
    return [
        Section("Rules", [_rule_table(found, main), " ".join(notes)], headline=True),
        Section("More on each rule", [_rule_table(found, more)]),
    ]


def _view_sections(found: Findings) -> list[Section]:
    def column(rules: dict[str, Any]) -> Callable[[str], str]:
        def cell(name: str) -> str:
            figures = rules.get(name, {})
            spread = f" ± {100 * figures['spread']:.1f}" if figures.get("spread") is not None else ""
            return percent(figures.get("accuracy")) + spread

        return cell

    if "views" not in found:
        return []
    columns = {
        "All views": column(found["rules"]),
        **{name: column(rules) for name, rules in found["views"].items()},
    }
    note = "Held-out accuracy, and its standard deviation over the splits, with each view's members alone."
    return [Section("Views", [note, _rule_table(found, columns)])]


def _member_sections(found: Findings) -> list[Section]:
    sections = []
    if "selection" in found:
        n_kept = len(found["kept"])
        rows = list(map(_member_row, found["selection"][: max(min(2 * n_kept, _MOST_MEMBERS), n_kept)]))
        note = (
            "Members are chosen anew inside every split; Picked is the share of splits that chose one. "
            "The cost of losing a member is the accuracy lost when it goes missing after fitting. "
            "Substitutes are the members left out that repeat it most, with their redundancy."
        )
        table = Table(["Member", "Kept", "Picked", "Cost of losing it", "Substitutes"], rows)
        sections.append(Section("Members to keep", [table, note], headline=True))
    if curve := found.get("member_count"):
        line = {curve["rule"]: (np.array(curve["members"]), curve["accuracy"])}
        note = "Members are added by accuracy and redundancy, inside each split."
        sections.append(
            Section("Accuracy against member count", [note, Curves(Axis("Members", "log"), _ACCURACY, line)])
        )
    return sections


def _member_row(member: Findings) -> list[str]:
    cost = member["cost_of_losing"]
    return [
        member["member"],
        "yes" if member["kept"] else "no",
        percent(member["picked"], 0),
        "n/a" if cost is None else f"{100 * cost:z.1f} points",
        ", ".join(f"{name} ({value:.2f})" for name, value in member["substitutes"].items()),
    ]


def _risk_section(found: Findings, levels: Array) -> Section:
    accepted, errors = (values[levels.sum(1) > 0][::-1] for values in at_or_above(levels))
    total = levels.sum() / (found["rules"][found["recommended"]]["coverage"] or 1)
    curve = Curves(
        Axis("Share of samples accepted", percent=True),
        Axis("Errors among them", percent=True),
        {found["recommended"]: (accepted / total, errors / accepted)},
    )
    note = (
        "Held-out errors when only the most confident decisions are accepted. For a guarantee, use --promise."
    )
    return Section(
        "Risk and coverage", [note, curve] if len(accepted) else ["The rule rejected every sample."]
    )


def _confusion_section(found: Findings, plots: Plots) -> Section:
    with np.errstate(invalid="ignore"):
        shares = plots.confusion / plots.confusion.sum(1, keepdims=True)
    names = plots.class_names
    matrix = HeatMap(shares, names, [*names, "(rejected)"], "True class", "Decision", "Share of the class")
    return Section("Confusion matrix", [f"The held-out decisions of {found['recommended']}.", matrix])

"""The report on diversity. Evaluations show its sections too."""

from dataclasses import replace
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.diversity.groups import REDUNDANT
from polyfuse.core.diversity.study import Diversity, defined_mean
from polyfuse.core.errors import counted
from polyfuse.flows.report.document import HeatMap, Report, ReportTable, Section, percent, some_names

_EXPLANATION = (
    "Redundancy is the information that two members share once the true class is known, corrected for "
    "chance. It is 0 if they err independently and 1 for a clone. Like members stand side by side."
)


def diversity_report(diversity: Diversity) -> Report:
    findings, sections, warnings = diversity.findings, diversity_sections(diversity), list[str]()
    details = []
    if pairs := findings["closest_pairs"]:
        details.append(
            f"Mean redundancy over {findings['samples']:,} samples is {findings['mean_redundancy']:z.2f} "
            f"(0 is independent, 1 a clone). The highest is {pairs[0]['redundancy']:z.2f}, between "
            f"{' and '.join(pairs[0]['members'])}."
        )
    if findings["groups"]:
        details.append("To learn what dropping members costs in accuracy, run evaluate with --keep.")
    if duplicates := findings["duplicates"]:
        groups = [some_names(group, 4, " = ") for group in duplicates]
        warnings.append(f"Identical outputs: {some_names(groups, 5)}.")
    if findings["constant"]:
        warnings.append(f"Always the same answer, or none: {some_names(findings['constant'])}.")
    sections = [replace(section, headline=position < 2) for position, section in enumerate(sections)]
    return Report(
        f"Diversity of {len(findings['accuracy']):,} members", _verdict(findings), details, warnings, sections
    )


def _verdict(findings: dict[str, Any]) -> str:
    n_members, groups = len(findings["accuracy"]), findings["groups"]
    if groups:
        return (
            f"{sum(map(len, groups)):,} of {n_members:,} members repeat others, in "
            f"{counted(len(groups), 'group')} led by {some_names([group[0] for group in groups], 3)}."
        )
    if not findings["closest_pairs"]:
        return "Redundancy cannot be measured: it takes members whose answers vary within a class."
    return f"None of the {n_members:,} members is redundant: every pair stays below {REDUNDANT}."


def diversity_sections(diversity: Diversity | None) -> list[Section]:
    if diversity is None:
        return []
    names, likeness = diversity.names, diversity.likeness
    heat_map = _heat_map(names, diversity.order, diversity.redundancy)
    groups = _group_blocks(names, diversity.groups, diversity.accuracy, likeness)
    return [
        Section("Redundancy", [_EXPLANATION, heat_map, *groups]),
        *_pair_sections(diversity.findings["closest_pairs"]),
        _member_section(names, diversity.findings, likeness),
    ]


def _decimal(value: float) -> str:
    return "n/a" if np.isnan(value) else f"{value:z.3f}"


def _heat_map(names: list[str], order: list[int], redundancy: Array) -> HeatMap:
    """The colours span the pairs' own range, which the diagonal of ones would otherwise wash out."""
    highest = np.fmax.reduce(np.triu(redundancy, 1), axis=None, initial=0)
    ordered = [names[member] for member in order]
    high = min(max(np.ceil(highest * 10) / 10, 0.2), 1)
    return HeatMap(
        redundancy[np.ix_(order, order)], ordered, ordered, "Member", "Member", "Redundancy", high=high
    )


def _group_blocks(
    names: list[str], groups: list[list[int]], accuracy: Array, likeness: Array
) -> list[str | ReportTable]:
    if not groups:
        return [f"No two members reach a redundancy of {REDUNDANT}."]
    rows = [
        [
            names[group[0]],
            percent(accuracy[group[0]]),
            _decimal(defined_mean(likeness[np.ix_(group, group)])),
            some_names([names[member] for member in group[1:]]),
        ]
        for group in groups
    ]
    return [
        f"Each row is a group whose mean redundancy is {REDUNDANT} or more, led by its most accurate member.",
        ReportTable(["Best of group", "Accuracy", "Redundancy", "Repeated by"], rows),
    ]


def _pair_sections(pairs: list[dict[str, Any]]) -> list[Section]:
    titles = {
        "redundancy": "Redundancy",
        "cmi": "CMI, nats",
        "q": "Q",
        "double_fault": "Double fault",
        "disagreement": "Disagreement",
        "kappa": "Kappa",
    }
    rows = [
        [*pair["members"], *(_decimal(pair[name]) for name in titles), f"{pair['shared_samples']:,}"]
        for pair in pairs
    ]
    table = ReportTable(["Member", "Other member", *titles.values(), "Samples"], rows)
    note = "Q, double fault, disagreement and kappa compare right and wrong answers."
    return [Section("Most redundant pairs", [note, table, "Every pair is in results.zarr."])] if pairs else []


def _member_section(names: list[str], findings: dict[str, Any], likeness: Array) -> Section:
    rows = []
    for member in np.argsort([-findings["accuracy"][name] for name in names], kind="stable"):
        name, others = names[member], likeness[member]
        closest = int(np.nan_to_num(others, nan=-np.inf).argmax())
        rows.append(
            [
                name,
                percent(findings["accuracy"][name]),
                percent(findings["answered"][name]),
                _decimal(defined_mean(others)),
                "" if np.isnan(others[closest]) else names[closest],
                _decimal(others[closest]),
            ]
        )
    columns = ["Member", "Accuracy", "Answered", "Mean redundancy", "Closest member", "Redundancy with it"]
    note = "Accuracy is over the samples that a member answered. A rejection is an answer, and a wrong one."
    return Section("Members", [note, ReportTable(columns, rows)])

"""The report where true labels are few or absent."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from polyfuse.core.crowd.crowd_evaluation import FEWEST_LABELS, CrowdEvaluation
from polyfuse.core.errors import counted
from polyfuse.core.interfaces.model import Columns
from polyfuse.core.verdict.recommendation import BASELINE
from polyfuse.flows.report.document import Findings, Report, ReportTable, Section, percent
from polyfuse.flows.report.pages.classifier_page import classifier_report

_MOST_MEMBERS, _LEADING = 100, 10
_WHY_UNKNOWN = (
    "Without true labels, agreement is the only evidence, and members that share their errors agree on wrong "
    "answers. Language models often do, and then the fused labels can be no better than chance, with nothing "
    "here to show it. Reliability and confidence assume that members err independently."
)
_BY_RELIABILITY = (
    "The members are too many to judge each by the true labels, so the rules take a sample's answers in the "
    f"order of their members' reliability. {BASELINE} is the first of them."
)


def crowd_report(found: CrowdEvaluation) -> Report:
    findings, data = found.findings, found.findings["data"]
    report = _held_out(found) if found.held_out else _unknown(findings)
    sections = [_member_section(found.members, headline=not found.held_out)]
    sections += [_dispute_section(findings)] * bool(data["samples"])
    sections += [_next_section(findings, len(found.to_label["id"]))] * bool(data["unlabelled"])
    details = list(report.details)
    if data["unlabelled"]:
        needed = findings["labels_needed"]
        within_reach = range(data["samples"] + 1, data["samples"] + len(found.to_label["id"]) + 1)
        half = next((half for half in list(needed)[1:] if needed[half] in within_reach), None)
        details.append(
            f"labels.csv has the fused labels of all {data['samples'] + data['unlabelled']:,} samples."
        )
        if half:
            more = needed[half] - data["samples"]
            details.append(
                f"To know the accuracy within {_points(half)}, label about {more:,}"
                f"{' more' * bool(data['samples'])} samples, from the top of to-label.csv."
            )
    first = [section for section in report.sections if section.headline]
    rest = [section for section in report.sections if not section.headline]
    return replace(report, details=details, sections=[*first, *sections, *rest])


def _points(half: str) -> str:
    return counted(round(100 * float(half)), "point")


def _unknown(found: Findings) -> Report:
    data = found["data"]
    who = "too few samples have" if data["samples"] else "no sample has"
    verdict = (
        f"Accuracy is unknown: {who} a true label. "
        f"The answers of {counted(data['members'], 'member')} are fused with {found['recommended']}."
    )
    too_few = (
        f"An estimate takes {FEWEST_LABELS} true labels at least, of two classes or more. The "
        f"{data['samples']:,} given were not used to fuse."
    )
    warnings = [too_few] * bool(data["samples"])
    if data["answers"] < 3 * (data["samples"] + data["unlabelled"]) * 0.9:
        warnings.append("With fewer than three answers a sample, agreement says little about who is right.")
    hint = ["If one of the members is really the truth, name its column with --label."]
    wide = not (data["samples"] or data["sparse_crowd"])
    return Report("Evaluation", verdict, [_WHY_UNKNOWN, *hint * wide], warnings)


def _held_out(found: CrowdEvaluation) -> Report:
    assert found.held_out
    findings, plots = found.findings, found.held_out.plots
    if not findings.get("by_reliability"):
        return classifier_report(findings, plots)
    # Its members are places, which would only confuse in a table of members.
    report = classifier_report(findings, replace(plots, diversity=None))
    sections = [section for section in report.sections if section.title != "What was saved"]
    return replace(report, details=[*report.details, _BY_RELIABILITY], sections=sections)


def _member_section(members: Columns, *, headline: bool) -> Section:
    busiest = np.argsort(-members["answers"], kind="stable")[:_MOST_MEMBERS]
    shown = busiest[np.argsort(-members["reliability"][busiest], kind="stable")]
    titles = {"member": "Member", "answers": "Answers", "reliability": "Estimated reliability"}
    titles |= (
        {"labelled": "On labelled samples", "accuracy": "Right on those"} if "labelled" in members else {}
    )
    styles: dict[str, Callable[[Any], str]] = {"member": str, "reliability": percent, "accuracy": percent}
    columns = [map(styles.get(name, "{:,}".format), members[name][shown].tolist()) for name in titles]
    note = (
        "Reliability is the share of a member's answers that Dawid-Skene takes to be right, from agreement "
        "alone. It is no measured accuracy. members.csv lists every member"
        f"{'; those with the most answers stand here' * (len(shown) < len(members['member']))}."
    )
    table = ReportTable(list(titles.values()), list(zip(*columns, strict=True)), leading=range(_LEADING))
    return Section("Reliability", [table, note], headline=headline, unfolded=True)


def _dispute_section(found: Findings) -> Section:
    rows = [
        [
            str(row["id"]),
            str(row["truth"]),
            f"{row['for_truth']:,}",
            str(row["label"]),
            f"{row['for_label']:,}",
        ]
        for row in found["disputed"]
    ]
    note = (
        "These given labels lose a vote in which each member weighs by its record, the clearest loss first. "
        "They are worth a second look. If you correct only labels that the members dispute, the estimate "
        "will flatter them."
    )
    titles = ["Sample", "Given label", "Answers for it", "The members' label", "Answers for that"]
    table = ReportTable(titles, rows, leading=range(5))
    return Section("Disputed labels", [note, table] if rows else ["The members dispute none."], unfolded=True)


def _next_section(found: Findings, n_listed: int) -> Section:
    data = found["data"]
    rows = [
        [f"± {_points(half)}", f"{size:,}", f"{max(size - data['samples'], 0):,}"]
        for half, size in found["labels_needed"].items()
    ]
    note = (
        f"to-label.csv lists {counted(n_listed, 'sample')} in random order. Fill in a copy from the top, "
        "add any labels that you have, and pass it as --truth. The estimate speaks for all samples "
        "only if the labelled ones are a random sample, so skip none for being hard. Samples that come in "
        "groups take more labels than stand here."
    )
    titles = ["95% interval of the accuracy", "True labels in all", "Still to label"]
    return Section("What to label next", [note, ReportTable(titles, rows)], unfolded=True)

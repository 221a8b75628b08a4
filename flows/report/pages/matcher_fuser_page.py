"""The parts of the report on matchers that are about the saved fuser: how it decides, and how it errs."""

from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.interfaces.model import Columns
from polyfuse.flows.report.document import Block, Findings, ReportTable, Section
from polyfuse.flows.report.pages.matcher_wording import RATE_NAMES, SET_FOR, error_rate, error_span

_MOST_SHOWN = 12
_MOST_MISTAKES = 20
_WORDS = {"probe": "Probe", "reference": "Reference", "truth": "Truth", "label": "Decision", "score": "Score"}


def fuser_section(found: Findings) -> Section:
    fuser = found["fuser"]
    matchers = fuser["matchers"]
    terms = [name for name in next(iter(matchers.values())) if name not in ("distance", "failure_code")]
    codes = ["failure_code"] * any(np.isfinite(own["failure_code"]) for own in matchers.values())
    rows = [
        [name, "lower" if own["distance"] else "higher", *(_number(own[term]) for term in terms + codes)]
        for name, own in matchers.items()
    ]
    headings = [
        "Kept matcher",
        "Mated scores are",
        *(t.replace("_", " ").capitalize() for t in terms + codes),
    ]
    offset = f" The offset is {_number(fuser['offset'])}." if "offset" in fuser else ""
    blocks: list[Block] = [
        f"The fused score is {fuser['formula']}.{offset} Scores are as in your files.",
        ReportTable(headings, rows, leading=range(_MOST_SHOWN)),
    ]
    if qualities := fuser.get("qualities"):
        slopes = [f"Slope of {name}" for name in (*matchers, "the offset")]
        rows = [
            [name, *map(_number, [q["mean"], *q["range"], *q["slopes"]])] for name, q in qualities.items()
        ]
        blocks.append(ReportTable(["Quality", "Mean", "Lowest", "Highest", *slopes], rows))
    if "threshold" in fuser:
        blocks.append(
            f"A comparison matches if that is {fuser['matches']} {_number(fuser['threshold'])}. Its log "
            "likelihood ratio is {offset:.7g} + {slope:.7g} x the fused score.".format(**fuser["calibration"])
        )
    if "gallery" in found:
        blocks.append(_on_searches(found))
    if len(matchers) > 1:
        blocks.append(_on_gaps(found))
    return Section("How the saved fuser decides", blocks, headline=True)


def errors_section(found: Findings) -> Section | None:
    expected = found["fuser"]["expected"]
    rows = [
        [name, *_cells(expected, rate)] for rate, name in RATE_NAMES.items() if expected.get(rate) is not None
    ]
    if not rows:
        return None
    note = (
        "This very fit and threshold, on the half of the subjects that had no part in fitting."
        if found["fuser"]["set_for"] == "promise"
        else "Each test fitted the rule and set its threshold as was done for the saved fuser, and then "
        "decided on other subjects. Counts are for one round, which holds each subject out once."
    )
    blocks: list[Block] = [note, ReportTable(["Comparisons", "Count", "Rate", "95% interval"], rows)]
    if "spoof" in found["comparisons"]:
        blocks.append(
            "A new kind of attack may succeed far more often than those here. Elsewhere in this report, EER, "
            "FMR and the costs count spoofs and impostors together."
        )
    return Section("What to expect at the saved threshold", blocks, headline=True)


def threshold_section(found: Findings) -> Section | None:
    rule, fuser = found["rules"][found["recommended"]], found["fuser"]
    if "threshold" not in fuser:
        return None
    points = {f"Saved: {SET_FOR[fuser['set_for']]}": fuser["point"]}
    for name, point in rule["operating_points"].items():
        if point["threshold"] != fuser["threshold"]:
            points["Equal error rates" if name == "eer" else f"FMR {name}"] = point
    rows = [
        [
            *(name, _number(point["threshold"]), _of(point["false_matches"], point["non_mated"])),
            *(
                _of(point["false_non_matches"], point["mated"]),
                error_rate(point["fnmr"]),
                error_rate(point["frr"]),
            ),
        ]
        for name, point in points.items()
    ]
    blocks: list[Block] = [
        "Thresholds for the saved fuser's own score, and its errors on all the evaluated data.",
        ReportTable(
            ["Set for", "Threshold", "False matches", "False non-matches", "FNMR", "FRR"], rows, highlight=0
        ),
    ]
    if carried := [
        [
            *(f"FMR {rate}", f"{point['fmr']:.2g}", error_rate(point["fnmr"])),
            *(error_rate(rule["fnmr_at_fmr"][rate]), error_span(rule["fnmr_interval"].get(rate))),
        ]
        for rate, point in rule["training_threshold"].items()
    ]:
        blocks.append(
            "A threshold is set on some subjects and used on others. This is what it then really gave:"
        )
        columns = ["Set in training for", "FMR in test", "FNMR in test", "FNMR at that FMR exactly", "95%"]
        blocks.append(ReportTable(columns, carried))
    for rate, count in list(found["non_mated_scores_needed"].items())[:1]:
        blocks.append(f"FNMR at FMR {rate} is not reported: each test would need {count:,} non-mated scores.")
    return Section("Other thresholds", blocks, unfolded=True)


def group_sections(found: Findings) -> list[Section]:
    if not (by := found.get("by")):
        return []

    def table(groups: dict[str, Findings]) -> ReportTable:
        order = sorted(groups, key=lambda name: -(groups[name]["fmr"] or 0))
        rows = [[name, *_cells(groups[name], "fmr"), *_cells(groups[name], "fnmr")] for name in order]
        columns = [by["name"], "False matches", "FMR", "FMR, 95%", "False non-matches", "FNMR", "FNMR, 95%"]
        return ReportTable(columns, rows, leading=range(_MOST_SHOWN))

    note = (
        "These are the held-out comparisons of the table above."
        if found["protocol"] == "cv"
        else "On all the data."
    )
    others: list[Block] = []
    for rate, point in by["at_fmr"].items():
        others += [f"At the one threshold that gives an FMR of {rate} in all:", table(point["groups"])]
    return [
        Section(f"By {by['name']}, at the saved threshold", [note, table(by["groups"])], headline=True),
        *([Section(f"By {by['name']}, at other thresholds", others)] if others else []),
    ]


def ratio_section(found: Findings, curves: Array | None) -> Section | None:
    if curves is None:
        return None
    headings = [f"{name}: {what}" for name in found["kept"] for what in ("score", "ratio")]
    rows = [
        [str(knot), *map(_number, row)] for knot, row in enumerate(curves.reshape(len(headings), -1).T, 1)
    ]
    note = "Interpolate between neighbouring points. Beyond either end, a curve goes on rising or falling."
    return Section(
        "Each matcher's curve",
        [note, ReportTable(["Point", *headings], rows, leading=range(0, len(rows), 32))],
    )


def mistake_section(found: Findings, mistakes: Columns) -> Section | None:
    if not (count := found["mistakes"]):
        return None
    titles = {"id": "Probe" if "gallery" in found else "Trial"} | _WORDS
    shown = {
        title: mistakes[name][:_MOST_MISTAKES].tolist() for name, title in titles.items() if name in mistakes
    }
    reasons = mistakes["reason"][:_MOST_MISTAKES].tolist()
    shown["Decision"] = [
        f"none: {why}" if why else label for label, why in zip(shown["Decision"], reasons, strict=True)
    ]
    shown["Score"] = list(map(_number, shown["Score"]))
    listed = "them" if count == len(mistakes["id"]) else f"the worst {len(mistakes['id']):,}"
    note = (
        f"On the evaluated data itself, the saved fuser gets {count:,} wrong. mistakes.csv lists {listed}, "
        "the surest first. Look at these first: a sure mistake is often a wrong label."
    )
    rows = [list(map(str, row)) for row in zip(*shown.values(), strict=True)]
    return Section(
        "The worst mistakes", [note, ReportTable(list(shown), rows, leading=range(5))], unfolded=True
    )


def _on_searches(found: Findings) -> str:
    doubt = "."
    if found["fuser"].get("set_for") == "promise":
        doubt = ", or it does not reach the threshold."
    elif found["not_enrolled"]:
        doubt = ", or the probe is more likely not enrolled."
    use = " The threshold is for single trials." * (doubt == "." and "threshold" in found["fuser"])
    return f"A search names the subject with the best fused score, unless two subjects tie{doubt}{use}"


def _on_gaps(found: Findings) -> str:
    if found["fuser"].get("set_for") == "promise" and not found["promise"]["may_lack"]:
        return "A comparison that lacks a kept matcher's score is never accepted."
    if "offset" in found["fuser"]:
        return (
            "Where a score is missing, the other terms are stretched about their non-mated means, so that "
            "the threshold keeps about its false match rate."
        )
    return "Where a score is missing, the rule goes by the other matchers."


def _cells(errors: Findings, rate: str) -> list[str]:
    return [_of(*errors[f"{rate}_counts"]), error_rate(errors[rate]), error_span(errors[f"{rate}_interval"])]


def _of(count: float, total: int) -> str:
    return f"{count:,.{int(count < 100 and count % 1 > 0)}f} of {total:,}"


def _number(value: Any) -> str:
    return "" if value is None or value != value else f"{value:.7g}"

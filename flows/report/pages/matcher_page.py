"""The report on matchers: verdict, tables, and the CMC and DET curves."""

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import listing
from polyfuse.core.matchers.comparisons import MOST_NON_MATED
from polyfuse.core.matchers.evidence import Evidence
from polyfuse.core.matchers.matcher_evaluation import MatcherPlots
from polyfuse.core.matchers.matcher_rules import MATCHER_RULES
from polyfuse.core.matchers.performance import CURVE_RATES, Figures
from polyfuse.core.verdict.recommendation import BASELINE
from polyfuse.flows.report.model import (
    Axis,
    Block,
    Curves,
    Findings,
    Report,
    Section,
    Table,
    percent,
    points,
    some_names,
    span,
)
from polyfuse.flows.report.pages.diversity_page import diversity_sections
from polyfuse.flows.report.pages.verdict_sentence import verdict_sentence

_LINES = 8


def matcher_report(findings: Findings, plots: MatcherPlots) -> Report:
    evidence = plots.evidence
    sections = [
        _rules(findings) if len(findings["members"]) > 1 or len(findings["rules"]) > 1 else None,
        _members(findings),
        _thresholds(findings),
        _curves(findings, evidence),
        _open_set(findings) if "gallery" in findings else None,
    ]
    return Report(
        "Matcher evaluation",
        _verdict(findings),
        _details(findings, evidence),
        _warnings(findings, evidence),
        [*filter(None, sections), *diversity_sections(plots.diversity)],
    )


def _accuracy(findings: Findings) -> str:
    return "Rank-1" if "gallery" in findings else "Accuracy"


def _rates(rows: dict[str, Findings]) -> list[str]:
    """Return the false match rates that the data can speak of, strictest first."""
    return sorted({rate for row in rows.values() for rate in row["fnmr_interval"]}, key=float)


def _verdict(findings: Findings) -> str:
    rule = findings["recommended"]
    chosen = findings["rules"][rule]
    among = f" among {findings['gallery']['tested']:,} identities" if "gallery" in findings else ""
    figures = [f"{_accuracy(findings).lower()} {percent(findings['estimate'])}{among}"]
    figures += [f"EER {percent(chosen['eer'], 2)}"] * (not MATCHER_RULES[rule].needs_gallery)
    figures += [
        f"FNMR {percent(chosen['fnmr_at_fmr'][rate])} at FMR {rate}" for rate in _rates({rule: chosen})[:1]
    ]
    return verdict_sentence(findings, len(findings["members"]), "matcher", ", ".join(figures))


def _details(findings: Findings, evidence: Evidence) -> list[str]:
    counts, details = findings["comparisons"], []
    if findings["fuse"]:
        details.append(f"Keep {some_names(findings['kept'])}.")
    if promise := findings.get("promise"):
        details.append(
            f"Promise granted: at threshold {promise['threshold']:.6g}, FMR is at most {promise['fmr']:g} "
            f"with 95% confidence ({promise['false_matches']:,} false matches in {promise['non_mated']:,}), "
            f"and FNMR was {percent(promise['fnmr'])}."
            if promise["granted"]
            else f"Promise of FMR {promise['fmr']:g} refused. {promise['reason']}"
        )
    if promise and not promise["granted"]:
        details.append("Trials will be decided at the threshold that gave that FMR here, with no guarantee.")
    among = f" of {findings['subjects']:,} subjects" if findings["subjects"] else ""
    protocol = (
        f"Each figure is the mean of {findings['splits']} tests on subjects that the rule was not fitted on."
        if evidence.is_split
        else "Scores are not fitted, so the figures use them all."
    )
    details.append(
        f"{counts['mated']:,} mated, {counts['non_mated']:,} non-mated comparisons{among}. {protocol}"
    )
    if "gallery" in findings and evidence.is_split:
        apparent = percent(findings["rules"][findings["recommended"]]["apparent"])
        details.append(
            f"Among all {findings['gallery']['all']:,} identities, fitted on them too, rank-1 is {apparent}."
        )
    if "gain" in findings and findings["gain"]["rule"] != BASELINE:
        gain = findings["gain"]
        low, high = map(points, gain["interval"])
        criteria = "rank-1 and " * ("gallery" in findings) + "the operating points"
        details.append(
            f"Over the best matcher, {gain['rule']} gains {points(gain['estimate'])} "
            f"points (paired 95% interval {low} to {high})"
            + (
                "."
                if MATCHER_RULES[findings["recommended"]].needs_gallery
                else f", averaged over {criteria}."
            )
        )
    if findings["fuse"] and (
        others := [rule for rule in findings["tied"] if rule != findings["recommended"]]
    ):
        details.append(f"Tied with {findings['recommended']}, within noise: {', '.join(others)}.")
    return details


def _warnings(findings: Findings, evidence: Evidence) -> list[str]:
    warnings = []
    if findings["subjects"] is None:
        warnings.append(
            "The files do not say whose comparisons these are. Trials are split and resampled as if they "
            "were independent, so intervals are too narrow if a subject has several."
        )
    if not evidence.splits and len(findings["members"]) > 1:
        warnings.append("The subjects are too few to split, so only rules that fit nothing were tried.")
    if evidence.everyone.n_non_mated > MOST_NON_MATED:
        warnings.append(
            f"False match rates come from even samples of at most {MOST_NON_MATED:,} comparisons."
        )
    for group in findings.get("diversity", {}).get("duplicates", []):
        warnings.append(f"{listing(group)} make the same decisions on every comparison that was checked.")
    at_eer = {name: member["operating_points"]["eer"] for name, member in findings["members"].items()}
    failures = {name: point["failed_mated"] + point["failed_non_mated"] for name, point in at_eer.items()}
    if failed := [f"{name} {count:,}" for name, count in failures.items() if count]:
        warnings.append(
            f"Comparisons without a score: {some_names(failed, 10)}. "
            "FMR and FNMR leave these failures out; FAR, FRR and accuracy count them."
        )
    return warnings


def _comparison(
    findings: Findings, title: str, rows: dict[str, Findings], last: dict[str, list[str]]
) -> Table:
    rates = _rates(rows)[:3]
    columns = [
        title,
        _accuracy(findings),
        "EER",
        *(f"FNMR at {rate}" for rate in rates),
        f"{_accuracy(findings)}, 95%",
        *last,
    ]
    cells = [
        [
            *(name, percent(row["accuracy"], 2), percent(row["eer"], 2)),
            *(percent(row["fnmr_at_fmr"][rate], 2) for rate in rates),
            *(span(row["interval"]), *(column[at] for column in last.values())),
        ]
        for at, (name, row) in enumerate(rows.items())
    ]
    chosen = findings["recommended"]
    return Table(columns, cells, list(rows).index(chosen) if title == "Rule" else None)


def _rules(findings: Findings) -> Section:
    rules = findings["rules"]
    last = {
        "Cllr": [
            f"{row['cllr']:.3f}" if np.isfinite(row["cllr"] or np.nan) else "n/a" for row in rules.values()
        ],
        "Coverage": [percent(row["coverage"]) for row in rules.values()],
        "Apparent": [percent(row["apparent"], 2) for row in rules.values()],
    }
    table = _comparison(findings, "Rule", rules, last)
    note = "Apparent figures come from fitting and scoring on all the data."
    if "gallery" in findings:
        note += (
            f" Their gallery has all {findings['gallery']['all']:,} identities, and rank-1 falls as a "
            "gallery grows. Rules that rank a gallery have no threshold, and so no error rates."
        )
    glossary = " ".join(f"{rule}: {MATCHER_RULES[rule].description}." for rule in rules)
    return Section("Rules", [table, note, glossary], headline=True)


def _members(findings: Findings) -> Section:
    members = findings["members"]
    last = {"EER, 95%": [span(row["eer_interval"] or [None, None], 2) for row in members.values()]}
    if "gallery" in findings:
        last["Hits"] = [f"{row['hits']:,} of {row['probes']:,}" for row in members.values()]
    if len(findings["kept"]) < len(members) and "picked" in findings:
        last["Picked"] = [percent(findings["picked"][name], 0) for name in members]
    table = _comparison(findings, "Matcher", members, last)
    return Section("Each matcher alone, on all the data", [table], headline=True)


def _thresholds(findings: Findings) -> Section | None:
    rule = findings["rules"][findings["recommended"]]
    if "operating_points" not in rule:
        return None
    whole = [
        [
            *("EER" if name == "eer" else f"FMR {name}", f"{point['threshold']:.7g}"),
            f"{point['false_matches']:,} of {point['non_mated']:,}",
            f"{point['false_non_matches']:,} of {point['mated']:,}",
            *(percent(point["fnmr"], 2), percent(point["frr"], 2)),
        ]
        for name, point in rule["operating_points"].items()
    ]
    carried = [
        [
            *(f"FMR {rate}", f"{point['fmr']:.2g}", percent(point["fnmr"], 2)),
            *(percent(rule["fnmr_at_fmr"][rate], 2), span(rule["fnmr_interval"].get(rate, [None, None]))),
        ]
        for rate, point in rule["training_threshold"].items()
    ]
    blocks: list[Block] = [
        Table(
            ["Set on all the data for", "Threshold", "False matches", "False non-matches", "FNMR", "FRR"],
            whole,
        )
    ]
    if carried:
        blocks.append(
            "A threshold is set on some subjects and used on others. This is what it then really gave:"
        )
        columns = ["Set in training for", "FMR in test", "FNMR in test", "FNMR at that FMR exactly", "95%"]
        blocks.append(Table(columns, carried))
    if findings.get("promise", {}).get("granted") and findings["protocol"] == "cv":
        blocks.append(
            "The saved fuser is the promise's: fitted on half the subjects, with its own threshold."
        )
    for rate, count in list(findings["non_mated_scores_needed"].items())[:1]:
        blocks.append(f"FNMR at FMR {rate} is not reported: each test would need {count:,} non-mated scores.")
    return Section(f"Thresholds of {findings['recommended']}", blocks, headline=True)


def _curves(findings: Findings, evidence: Evidence) -> Section:
    def ranked(rows: dict[str, Findings], first: str = "") -> list[str]:
        order = sorted(rows, key=lambda name: (name != first, np.nan_to_num(rows[name]["eer"], nan=1)))
        return order[:_LINES]

    alone = dict(zip(findings["members"], evidence.members, strict=True))
    groups = {
        "Each matcher alone, on all the data.": {name: [alone[name]] for name in ranked(findings["members"])}
    }
    if len(alone) > 1:
        rules = [*ranked(findings["rules"], findings["recommended"])[: _LINES - 2], "borda", BASELINE]
        rules.sort(
            key=lambda rule: MATCHER_RULES[rule].needs_gallery
        )  # Then a rule has one colour in both charts.
        groups = {
            "The rules, held out.": {
                rule: evidence.held_out(rule) for rule in rules if rule in findings["rules"]
            }
        } | groups
    blocks: list[Block] = []
    for caption, lines in groups.items():
        blocks.append(caption)
        if det := {name: (CURVE_RATES, curve) for name, curve in _means(lines, "curve").items()}:
            blocks.append(
                Curves(
                    Axis("False match rate", "log", True), Axis("False non-match rate", "probit", True), det
                )
            )
        if "gallery" in findings:
            ranks = np.arange(1, findings["gallery"]["all"] + 1)
            cmc = {
                name: (ranks[: len(curve)], curve[: len(ranks)])
                for name, curve in _means(lines, "cmc").items()
            }
            blocks.append(Curves(Axis("Rank"), Axis("Identification rate", percent=True), cmc))
    return Section("DET and CMC curves" if "gallery" in findings else "DET curves", blocks)


def _means(lines: dict[str, list[Figures]], curve: str) -> dict[str, Array]:
    return {
        name: np.mean([getattr(figures, curve) for figures in splits], axis=0)
        for name, splits in lines.items()
        if len(getattr(splits[0], curve))
    }


def _open_set(findings: Findings) -> Section:
    rules = {
        name: row["fnir_at_fpir"]
        for name, row in findings["rules"].items()
        if not MATCHER_RULES[name].needs_gallery
    }
    rates = sorted({rate for row in rules.values() for rate in row}, key=float)
    strangers = (
        f"FPIR comes from the {findings['not_enrolled']:,} probes that are not enrolled."
        if findings["not_enrolled"]
        else "Every probe is enrolled, so FPIR comes from searching for each with its mate left out."
    )
    if not rates:
        return Section("Open-set search", [f"{strangers} An FPIR of 0.1 needs 30 such searches in a test."])
    rows = [[name, *(percent(row.get(rate), 2) for rate in rates)] for name, row in rules.items()]
    return Section(
        "Open-set search", [strangers, Table(["Rule", *(f"FNIR at FPIR {rate}" for rate in rates)], rows)]
    )

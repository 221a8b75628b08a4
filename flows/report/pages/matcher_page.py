"""The report on matchers: the tables that compare rules and matchers, and the DET and CMC curves."""

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.matchers.evidence import Evidence
from polyfuse.core.matchers.matcher_evaluation import MatcherPlots
from polyfuse.core.matchers.matcher_rules import MATCHER_RULES
from polyfuse.core.matchers.performance import CURVE_RATES, Figures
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
    span,
)
from polyfuse.flows.report.pages import matcher_fuser_page as saved
from polyfuse.flows.report.pages import matcher_wording as wording
from polyfuse.flows.report.pages.diversity_page import diversity_sections
from polyfuse.flows.report.pages.matcher_wording import accuracy_name, error_rate, error_span, supported_rates

_LINES = 8  # In one chart.
_LEADING = 3  # Rules that show at first, beside the best matcher and the papers' own.
_ALWAYS = (BASELINE, "bins")
_FMR, _FNMR = Axis("False match rate", "probit", True), Axis("False non-match rate", "probit", True)


def matcher_report(found: Findings, plots: MatcherPlots) -> Report:
    sections = [
        saved.fuser_section(found),
        saved.errors_section(found),
        *saved.group_sections(found),
        _rules(found) if len(found["members"]) > 1 or len(found["rules"]) > 1 else None,
        _members(found),
        _costs(found, plots.evidence),
        *_curves(found, plots.evidence),
        saved.threshold_section(found),
        saved.mistake_section(found, plots.mistakes),
        saved.ratio_section(found, plots.ratio_curves),
        _open_set(found) if "gallery" in found else None,
        *diversity_sections(plots.diversity),
    ]
    return Report(
        "Matcher evaluation",
        wording.verdict(found),
        wording.details(found),
        wording.warnings(found, plots.evidence),
        list(filter(None, sections)),
    )


def _by_eer(rows: dict[str, Findings]) -> list[str]:
    return sorted(
        rows, key=lambda name: (rows[name]["eer"] is None, rows[name]["eer"] or 0, -rows[name]["accuracy"])
    )


def _comparison(found: Findings, rows: dict[str, Findings]) -> dict[str, list[str]]:
    columns = {
        accuracy_name(found): [percent(row["accuracy"], 2) for row in rows.values()],
        f"{accuracy_name(found)}, 95%": [span(row["interval"]) for row in rows.values()],
        "EER": [error_rate(row["eer"]) for row in rows.values()],
        "EER, 95%": [error_span(row["eer_interval"]) for row in rows.values()],
    }
    for kind in ("impostor", "spoof") * ("spoof" in found["comparisons"]):
        columns[f"EER, {kind}s"] = [error_rate(row.get(f"{kind}_eer")) for row in rows.values()]
    for rate in supported_rates(rows)[:2]:
        columns[f"FNMR at {rate}"] = [error_rate(row["fnmr_at_fmr"][rate]) for row in rows.values()]
    return columns


def _table(
    title: str, names: list[str], columns: dict[str, list[str]], leading: list[str], first: str = ""
) -> ReportTable:
    rows = list(zip(names, *columns.values(), strict=True))
    shown = [at for at, name in enumerate(names) if name in leading]
    return ReportTable([title, *columns], rows, names.index(first) if first else None, shown)


def _leading_rules(found: Findings) -> list[str]:
    return [*_by_eer(found["rules"])[:_LEADING], *_ALWAYS, found.get("gain", {}).get("rule")]


def _leading_members(found: Findings) -> list[str]:
    return sorted(_by_eer(found["members"]), key=lambda name: name not in found["kept"])[:_LINES]


def _rules(found: Findings) -> Section:
    rules = {name: found["rules"][name] for name in _by_eer(found["rules"])}
    columns = _comparison(found, rules) | {
        "Apparent": [percent(row["apparent"], 2) for row in rules.values()]
    }
    if any(row["coverage"] < 1 for row in rules.values()):
        columns["Coverage"] = [percent(row["coverage"]) for row in rules.values()]
    note = (
        "The best of many rules is partly lucky. The verdict's first figure and its interval allow for that; "
        "this table's do not. Apparent figures come from fitting and scoring on all the data."
    )
    if "gallery" in found:
        note += (
            f" Their gallery has all {found['gallery']['all']:,} identities, and rank-1 falls as a "
            "gallery grows. Rules that rank a gallery have no threshold, and so no error rates."
        )
    glossary = " ".join(f"{rule}: {MATCHER_RULES[rule].description}." for rule in rules)
    table = _table("Rule", list(rules), columns, _leading_rules(found), found["recommended"])
    return Section("Rules", [table, note, glossary], headline=True)


def _members(found: Findings) -> Section:
    members = {name: found["members"][name] for name in _by_eer(found["members"])}
    columns = _comparison(found, members)
    if "gallery" in found:
        columns["Hits"] = [f"{row['hits']:,} of {row['probes']:,}" for row in members.values()]
    if len(found["kept"]) < len(members) and "picked" in found:
        columns["Picked"] = [percent(found["picked"][name], 0) for name in members]
    table = _table("Matcher", list(members), columns, _leading_members(found))
    return Section("Each matcher alone, on all the data", [table], headline=True)


def _costs(found: Findings, evidence: Evidence) -> Section:
    def cell(row: Findings, name: str, prior: str = "") -> str:
        value, ends = (row[key].get(prior) if prior else row[key] for key in (name, f"{name}_interval"))
        return "n/a" if value is None else f"{value:.4f} ({ends[0]:.3f} to {ends[1]:.3f})"

    def columns(rows: dict[str, Findings], cllr: str, title: str) -> dict[str, list[str]]:
        kinds = {"minDCF": "min_dcf", "actDCF": "act_dcf"}
        figures = {f"{kind} {p:g}": (kinds[kind], f"{p:g}") for p in evidence.aim.priors for kind in kinds}
        figures |= {title: (cllr, ""), "Minimum Cllr": ("min_cllr", "")}
        return {title: [cell(row, *figure) for row in rows.values()] for title, figure in figures.items()}

    rules = {name: row for name, row in found["rules"].items() if not MATCHER_RULES[name].needs_gallery}
    members, first = found["members"], found["recommended"] * (found["recommended"] in rules)
    note = (
        "Each detection cost is at the prior of a mated trial in its heading, where a miss costs {miss:g} "
        "and a false match {false_match:g}. Always giving the cheaper answer scores 1. minDCF is at the best "
        "threshold, and actDCF at the one that a log likelihood ratio implies. A rule is calibrated in "
        "training; a matcher's scores are taken for such ratios as they are. 95% intervals are in brackets."
    ).format(**found["costs"])
    tables = [
        _table("Rule", list(rules), columns(rules, "cllr", "Cllr"), _leading_rules(found), first)
    ] * bool(rules)
    tables += [
        _table("Matcher", list(members), columns(members, "raw_cllr", "Raw Cllr"), _leading_members(found))
    ]
    return Section("Detection costs and Cllr", [note, *tables], headline=evidence.aim.is_about_costs)


def _curves(found: Findings, evidence: Evidence) -> list[Section]:
    rule, point = found["recommended"], found["fuser"]["expected"]
    alone = {name: [figures] for name, figures in zip(found["members"], evidence.members, strict=True)}
    order = sorted(_by_eer(found["members"]), key=lambda name: name not in found["kept"])
    order = order[: max(len(found["kept"]), _LINES - 1)]
    first = f"{rule}, held out"
    lead = {first: evidence.held_out(rule)} if found["protocol"] == "cv" else {}
    marks = {"saved threshold": (point["fmr"], point["fnmr"])} if point.get("fmr") is not None else {}
    caption = "Each matcher is shown alone, on all the data."
    caption += " A held-out gallery is smaller, which helps its ranks." * bool(lead and "gallery" in found)
    main: list[Block] = [
        caption,
        *_charts(found, lead | {name: alone[name] for name in order[: _LINES - 1]}, first, marks),
    ]
    others: list[Block] = []
    for start in range(_LINES - 1, len(order), _LINES):
        others += [
            "More of the kept matchers.",
            *_charts(found, {n: alone[n] for n in order[start:][:_LINES]}),
        ]
    if len(found["rules"]) > 1:
        rules = {name: evidence.held_out(name) for name in _by_eer(found["rules"])}
        others += ["Every rule, held out.", *_charts(found, rules, rule)]
    title = "DET and CMC curves" if "gallery" in found else "DET curves"
    return [Section(title, main, unfolded=True), *([Section("More curves", others)] if others else [])]


def _charts(
    found: Findings,
    lines: dict[str, list[Figures]],
    first: str = "",
    marks: dict[str, tuple[float, float]] | None = None,
) -> list[Curves]:
    charts = []
    if det := {name: (CURVE_RATES, curve) for name, curve in _means(lines, "curve").items()}:
        charts.append(Curves(_FMR, _FNMR, det, first if first in det else None, marks or {}))
    if "gallery" in found:
        ranks = np.arange(1, found["gallery"]["all"] + 1)
        cmc = {name: (ranks[: len(own)], own[: len(ranks)]) for name, own in _means(lines, "cmc").items()}
        charts.append(
            Curves(
                Axis("Rank"), Axis("Identification rate", percent=True), cmc, first if first in cmc else None
            )
        )
    return charts


def _means(lines: dict[str, list[Figures]], curve: str) -> dict[str, Array]:
    return {
        name: np.mean([getattr(figures, curve) for figures in splits], axis=0)
        for name, splits in lines.items()
        if len(getattr(splits[0], curve))
    }


def _open_set(found: Findings) -> Section:
    rules = {
        name: row["fnir_at_fpir"]
        for name, row in found["rules"].items()
        if not MATCHER_RULES[name].needs_gallery
    }
    rates = sorted({rate for row in rules.values() for rate in row}, key=float)
    strangers = (
        f"FPIR comes from the {found['not_enrolled']:,} probes that are not enrolled."
        if found["not_enrolled"]
        else "Every probe is enrolled, so FPIR comes from searching for each with its mate left out."
    )
    if not rates:
        return Section("Open-set search", [f"{strangers} An FPIR of 0.1 needs 30 such searches in a test."])
    rows = [[name, *(percent(row.get(rate), 2) for rate in rates)] for name, row in rules.items()]
    return Section(
        "Open-set search",
        [strangers, ReportTable(["Rule", *(f"FNIR at FPIR {rate}" for rate in rates)], rows)],
    )

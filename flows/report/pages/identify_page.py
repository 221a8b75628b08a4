"""The report of `identify`, made from its summary."""

import numpy as np

from polyfuse.core.errors import counted, listing
from polyfuse.core.identification.identifying import Identification
from polyfuse.core.identification.search_rules import SEARCH_RULES, any_windowed
from polyfuse.core.interfaces.model import Columns
from polyfuse.core.matchers.det import Det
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
from polyfuse.flows.report.escaping import with_flags
from polyfuse.flows.report.pages.identify_gallery import gate_warnings, saved_section, size_of

_MOST_MISTAKES, _LEADING_MISTAKES = 100, 10
_LEADING_RULES = ("whole-template", "rank-sum", "survivors")  # The plain distance, and the paper's own.
_RANK_1 = Axis("Rank-1", percent=True)


def identify_report(found: Identification) -> Report:
    findings, probes = found.findings, found.findings["probes"]
    sections = [_answers(findings)]
    if found.mistakes and len(found.mistakes["id"]):
        sections.append(_mistakes(found.mistakes))
    if probes["unlabelled"]:
        sections.append(_leads(found))
    sections.append(saved_section(found.gallery))
    if probes["enrolled"]:
        sections += [_rules(findings), _cmc(findings), _open_set(findings, found.curves)]
    if found.claims:
        sections.append(_claims(findings["verification"], found.claims))
    if "views" in findings:
        sections.append(_views(findings))
    if probes["enrolled"] or any_windowed([findings["recommended"]]):
        sections += [_sweeps(findings)] if "sweeps" in findings else []
        sections += [_window_choice(findings["window_choice"])] if "window_choice" in findings else []
    title = f"{counted(probes['count'], 'probe')} against {size_of(found.gallery)}"
    details, warnings = (list(map(with_flags, said)) for said in (_details(found), _warnings(found)))
    return Report(title, _verdict(findings), details, warnings, sections)


def _verdict(findings: Findings) -> str:
    rule, probes = findings["recommended"], findings["probes"]
    if not probes["enrolled"]:
        named, count = findings["open_set"]["named"], probes["count"]
        return f"{rule} names {named:,} of {counted(count, 'probe')}, and rejects {count - named:,}."
    figures = findings["rules"][rule]
    return (
        f"{rule} ranks the right user first for {percent(figures['accuracy'])} of "
        f"{counted(probes['enrolled'], 'probe')} (95% interval {span(figures['interval'])})."
    )


def _details(found: Identification) -> list[str]:
    gate = found.findings["open_set"]
    enrolled, strangers = gate["counts"]["enrolled"], gate["counts"]["strangers"]
    details = []
    if named := enrolled["named"] + strangers["named"]:
        wrong = enrolled["wrong"] + strangers["wrong"]
        whose = f": {strangers['wrong']:,} for strangers, and {enrolled['wrong']:,} for enrolled users"
        how_many = f"{wrong:,} are" if wrong > 1 else ("none is", "1 is")[wrong]
        details.append(
            f"Of the {counted(named, 'name')} that it gives to labelled probes, {how_many} wrong"
            f"{whose * bool(strangers['wrong'])}."
        )
    if gate["expected_fpir"] and gate["expected_fpir"] < 1:
        details.append(f"Its threshold is set to name {percent(gate['expected_fpir'])} of strangers at most.")
    if enrolled["unnamed"] and gate["threshold"] >= 0:
        details.append(
            f"That leaves {counted(enrolled['unnamed'], 'probe')} of enrolled users unnamed. "
            "If no probe can be a stranger, an `fpir` of 1 names them all."
        )
    files = "candidates.csv holds the ranked lists, and decisions.csv the answers."
    return [*details, files + " mistakes.csv lists what went wrong." * bool(found.mistakes)]


def _answers(findings: Findings) -> Section:
    def cell(count: int | None, total: int) -> str:
        return "-" if count is None else f"{count:,} ({percent(count / total)})"

    counts, rows = findings["open_set"]["counts"], []
    for kind, title in {
        "enrolled": "Enrolled users",
        "strangers": "Strangers",
        "unlabelled": "Unlabelled",
    }.items():
        if total := findings["probes"][kind]:
            own = counts[kind] | ({"right": None} if kind == "strangers" else {})
            rows.append(
                [
                    title,
                    f"{total:,}",
                    *(cell(own.get(key), total) for key in ("named", "right", "wrong", "unnamed")),
                ]
            )
    table = ReportTable(["Probes of", "Count", "Named", "Rightly", "Wrongly", "Unnamed"], rows)
    return Section("Answers", [table], headline=True)


def _mistakes(mistakes: Columns) -> Section:
    count, names = len(mistakes["id"]), ("id", "mistake", "truth", "nearest", "lead")
    rows = [
        [*("" if cell is None else str(cell) for cell in cells), f"{lead:.3f}"]
        for *cells, lead in zip(*(mistakes[name][:_MOST_MISTAKES].tolist() for name in names), strict=True)
    ]
    note = (
        "Wrong names come first, the surest at the top. Then come enrolled users who got no name, from the "
        f"smallest lead. mistakes.csv has {'them' if count == len(rows) else f'all {count:,}'}."
    )
    table = ReportTable(
        ["Probe", "Mistake", "Truth", "Nearest user", "Lead"], rows, leading=range(_LEADING_MISTAKES)
    )
    return Section("Mistakes", [table, note], unfolded=True)


def _leads(found: Identification) -> Section:
    gate, lead = found.gallery.gate, found.decisions["lead"]
    shares = np.linspace(0, 1, 201)
    groups = {"Probes": lead, "Stand-in strangers": gate.strangers}
    lines = {name: (np.quantile(own, shares), 1 - shares) for name, own in groups.items() if len(own)}
    axes = Axis("Lead"), Axis("Share with a larger lead", percent=True)
    chart = Curves(*axes, lines, "Probes", x_marks={"threshold": max(gate.threshold, 0)})
    note = "Enrolled users lie to the right of the strangers. Probes beyond the threshold are named."
    return Section("How far ahead the best user is", [chart, note], unfolded=True)


def _warnings(found: Identification) -> list[str]:
    findings = found.findings
    warnings, counts, copies = [], findings["probes"], findings["copies"]
    if 0 < copies["found"] < copies["checked"]:
        warnings.append(
            f"Copies of enrolled templates make these figures too high: {copies['found']:,} of the "
            f"{copies['checked']:,} probes checked. On the others, rank-1 is "
            f"{percent(copies['accuracy_without'])}."
        )
    elif copies["found"]:
        warnings.append(
            "The probes are the gallery's own templates, so these figures say nothing about new ones."
        )
    if counts["strangers"] and not counts["enrolled"]:
        warnings.append(f"No probe's label is in the gallery. The probes have {listing(found.probe_labels)}.")
    elif counts["strangers"]:
        warnings.append(
            f"Rank-1 leaves out {counted(counts['strangers'], 'probe')} whose label is not enrolled."
        )
    if failed := findings["gallery"]["failures"]:
        warnings.append(
            f"{counted(len(failed), 'gallery sample')} failed to enrol "
            f"({listing(one['id'] for one in failed)})."
        )
    if counts["incomplete"]:
        warnings.append(
            f"A view is missing from {counted(counts['incomplete'], 'probe')}, which the others decided: "
            "see the column members_used."
        )
    warnings += gate_warnings(found.gallery)
    return warnings + [f"{name} did not run: {reason}." for name, reason in found.not_run.items()]


def _rules(findings: Findings) -> Section:
    rules, saved = findings["rules"], findings["recommended"]
    fpir = "0.1" if any(own["fnir_at_fpir"]["0.01"] is None for own in rules.values()) else "0.01"
    rows = [
        [
            name,
            percent(figures["accuracy"]),
            span(figures["interval"]),
            percent(figures["cmc"][-1]),
            percent(figures["fnir_at_fpir"][fpir]),
        ]
        for name, figures in rules.items()
    ]
    columns = [
        "Rule",
        "Rank-1",
        "95% interval",
        f"In first {len(rules[saved]['cmc'])}",
        f"FNIR at FPIR {float(fpir):.0%}",
    ]
    leading = [row for row, name in enumerate(rules) if name in _LEADING_RULES]
    blocks: list[Block] = [
        ReportTable(columns, rows, highlight=0, leading=leading),
        "The first rule is the saved one; nothing was chosen on the probes. A tie for first place is a miss."
        + _sampling(findings),
        *(f"{name}: {SEARCH_RULES[name].summary}" for name in rules),
    ]
    if survivors := findings.get("survivor_list"):
        figures = rules["calibrated-survivors"]
        blocks.append(
            f"calibrated-survivors skipped {percent(1 - figures['distances_computed'], 0)} of the distance "
            f"computations. It drops the true user at most {percent(survivors['loss_bound'])} of the time if "
            f"probes vary as enrolled templates do; on these probes it dropped {percent(figures['dropped'])}."
        )
    return Section("Rules", blocks, headline=True)


def _sampling(findings: Findings) -> str:
    fewest = min(figures["probes"] for figures in findings["rules"].values())
    if fewest == findings["probes"]["count"]:
        return ""
    return (
        f" Only the saved rule, on all views, ran on every probe. The rest ran on a sample of {fewest:,}, "
        "since they compare every pair of codes. Those named in --rules run on all."
    )


def _cmc(findings: Findings) -> Section:
    curves = {name: np.asarray(figures["cmc"]) for name, figures in findings["rules"].items()}
    lines = {name: (np.arange(1, len(curve) + 1), curve) for name, curve in curves.items()}
    axes = Axis("Rank"), Axis("Right user found", percent=True)
    return Section("Cumulative match", [Curves(*axes, lines, findings["recommended"])])


def _open_set(findings: Findings, curves: dict[str, Det]) -> Section:
    n_strangers, gate = findings["probes"]["strangers"], findings["open_set"]
    note = (
        f"The strangers are the {n_strangers:,} probes whose label is not in the gallery."
        if n_strangers
        else "No probe is a stranger, so each stands in for one, with its own user struck off its list."
    )
    # The first point accepts even the probes whose user is not ranked first.
    lines = {name: (curve.fmr[1:], curve.fnmr[1:]) for name, curve in curves.items()}
    axes = Axis("Strangers named (FPIR)", "log", True), Axis("Enrolled probes missed (FNIR)", percent=True)
    saved = {"saved threshold": (gate["fpir"], gate["fnir"])} if n_strangers else {}
    return Section("Open-set search", [Curves(*axes, lines, findings["recommended"], saved), note])


def _claims(figures: Findings, det: Det) -> Section:
    axes = Axis("False match rate", "probit", True), Axis("False non-match rate", "probit", True)
    shown = np.maximum(det.fmr, det.fnmr) <= max(0.5, 2 * det.eer)
    chart = Curves(*axes, {"DET": (det.fmr[shown], det.fnmr[shown])}, "DET", {"EER": (det.eer, det.eer)})
    rows = [
        [percent(float(fmr), 2), percent(fnmr, 2)]
        for fmr, fnmr in figures["fnmr_at_fmr"].items()
        if fnmr is not None
    ]
    note = (
        f"Probes claimed to be their own user ({counted(figures['mated'], 'true claim')}) and then others "
        f"({counted(figures['non_mated'], 'false claim')}). The equal error rate is {percent(det.eer, 2)}. "
        "These thresholds are read off the probes; polyfuse verify takes its own from the gallery."
    )
    table = [ReportTable(["False match rate", "False non-match rate"], rows)] if rows else []
    return Section("Verification (DET)", [note, chart, *table])


def _views(findings: Findings) -> Section:
    names, scopes = list(findings["rules"]), {"All views": findings["rules"], **findings["views"]}
    rows = [
        [name, *(percent(rules.get(name, {}).get("accuracy")) for rules in scopes.values())] for name in names
    ]
    return Section("Rank-1 by view", [ReportTable(["Rule", *scopes], rows, highlight=0)])


def _sweeps(findings: Findings) -> Section:
    sweeps = findings["sweeps"]
    blocks: list[Block] = [
        f"Algorithms A and B on {sweeps['probes']:,} {sweeps['on']}, against {sweeps['users']:,} users."
    ]
    for name, title in (
        ("threshold", f"Threshold, with {sweeps['threshold']['windows']} windows"),
        ("windows", f"Windows, at threshold {sweeps['windows']['threshold']:g}"),
    ):
        swept = sweeps[name]
        lines = {
            rule: (np.asarray(swept[name]), np.asarray(swept[rule])) for rule in ("rank-sum", "survivors")
        }
        blocks.append(Curves(Axis(title), _RANK_1, lines))
    return Section("Thresholds and window counts", blocks)


def _window_choice(choice: Findings) -> Section:
    counts = choice["windows"]
    rows = [
        [str(count), f"{log_posterior:.3f}", percent(accuracy)]
        for count, log_posterior, accuracy in zip(
            counts, choice["log_posterior"], choice["accuracy"], strict=True
        )
    ]
    table = ReportTable(
        ["Windows", "Mean log posterior", "rank-sum, rank-1"], rows, counts.index(choice["best"])
    )
    note = (
        f"On {choice['held_out']:,} held-out enrolment templates, eq. 6 picks {choice['best']} windows. "
        + ("This run uses them." if choice["used"] else "--choose-windows makes the paper's rules use them.")
    )
    return Section("Window count", [note, table])

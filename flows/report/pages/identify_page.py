"""The report of `identify`, made from its summary."""

import numpy as np

from polyfuse.core.errors import counted, listing
from polyfuse.core.identification.enrolled import EnrolledGallery
from polyfuse.core.identification.identifying import Identification
from polyfuse.core.identification.search_rules import SEARCH_RULES
from polyfuse.core.matchers.det import Det
from polyfuse.flows.report.model import Axis, Block, Curves, Findings, Report, Section, Table, percent, span

_RANK_1 = Axis("Rank-1", percent=True)


def identify_report(found: Identification) -> Report:
    findings, curves = found.findings, found.curves
    gallery, probes = findings["gallery"], findings["probes"]
    sections = []
    if probes["enrolled"]:
        sections += [_rules(findings), _cmc(findings), _open_set(findings, curves)]
    if "views" in findings:
        sections.append(_views(findings))
    if "sweeps" in findings:
        sections.append(_sweeps(findings))
    if "window_choice" in findings:
        sections.append(_window_choice(findings["window_choice"]))
    title = (
        f"{counted(probes['count'], 'probe')} against {counted(gallery['users'], 'user')} "
        f"({counted(gallery['templates'], 'template')})"
    )
    return Report(title, _verdict(findings), _details(findings), _warnings(found), sections)


def gallery_report(gallery: EnrolledGallery) -> Report:
    """For a gallery that has met no probes."""
    size = gallery.description()["gallery"]
    holds = f"{counted(size['users'], 'user')} ({counted(size['templates'], 'template')})"
    return Report("Gallery", f"The gallery holds {holds}, and is searched by {gallery.rule_name}.")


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


def _details(findings: Findings) -> list[str]:
    gate, survivors = findings["open_set"], findings.get("survivor_list")
    details = []
    if gate["stand_ins"]:
        details.append(
            f'The threshold for "not enrolled" comes from the gallery alone, where it turns away '
            f"{percent(1 - gate['expected_fpir'], 0)} of {gate['stand_ins']:,} stand-in strangers."
        )
    if gate["fpir"] is not None:
        details.append(
            f"It turned away {percent(1 - gate['fpir'])} of {findings['probes']['strangers']:,} real ones."
        )
    if gate["fnir"] is not None and gate["threshold"] >= 0:
        details.append(
            f"With the threshold, {percent(1 - gate['fnir'])} of enrolled probes are named rightly and "
            f"{percent(gate['misnamed'])} wrongly. If no probe can be a stranger, --fpir 1 names them all."
        )
    if survivors:
        figures, bound = findings["rules"]["calibrated-survivors"], survivors["loss_bound"]
        sentence = (
            f"calibrated-survivors skipped {percent(1 - figures['distances_computed'], 0)} of the distance "
            f"computations. It drops the true user at most {percent(bound)} of the time if probes vary as "
            "enrolled templates do"
        )
        if (dropped := figures.get("dropped", 0)) > bound:
            sentence += f"; on these probes it dropped {percent(dropped)}"
        details.append(f"{sentence}.")
    return [*details, "candidates.csv holds the ranked lists, and decisions.csv the answers."]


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
    if not findings["open_set"]["stand_ins"]:
        warnings.append("The gallery has too few distinct users to say how often a stranger is named.")
    return warnings + [f"{name} did not run: {reason}." for name, reason in found.not_run.items()]


def _rules(findings: Findings) -> Section:
    rules = findings["rules"]
    last = len(rules[findings["recommended"]]["cmc"])
    rows = [
        [
            name,
            percent(figures["accuracy"]),
            span(figures["interval"]),
            percent(figures["cmc"][-1]),
            percent(figures["fnir_at_fpir"]["0.1"]),
            percent(figures["coverage"]),
        ]
        for name, figures in rules.items()
    ]
    columns = ["Rule", "Rank-1", "95% interval", f"In first {last}", "FNIR at FPIR 10%", "Coverage"]
    note = (
        "The first rule is the saved one; nothing was chosen on the probes. A tie for first place is a miss."
    )
    methods = " ".join(f"{name}: {SEARCH_RULES[name].summary}" for name in rules)
    return Section("Rules", [Table(columns, rows, highlight=0), note, methods], headline=True)


def _cmc(findings: Findings) -> Section:
    curves = {name: np.asarray(figures["cmc"]) for name, figures in findings["rules"].items()}
    lines = {name: (np.arange(1, len(curve) + 1), curve) for name, curve in curves.items()}
    return Section("Cumulative match", [Curves(Axis("Rank"), Axis("Right user found", percent=True), lines)])


def _open_set(findings: Findings, curves: dict[str, Det]) -> Section:
    n_strangers = findings["probes"]["strangers"]
    note = (
        f"The strangers are the {n_strangers:,} probes whose label is not in the gallery."
        if n_strangers
        else "No probe is a stranger, so each stands in for one, with its own user struck off its list."
    )
    # The first point accepts even the probes whose user is not ranked first.
    lines = {name: (curve.fmr[1:], curve.fnmr[1:]) for name, curve in curves.items()}
    axes = Axis("Strangers named (FPIR)", "log", True), Axis("Enrolled probes missed (FNIR)", percent=True)
    return Section("Open-set search", [Curves(*axes, lines), note])


def _views(findings: Findings) -> Section:
    names, scopes = list(findings["rules"]), {"All views": findings["rules"], **findings["views"]}
    rows = [
        [name, *(percent(rules.get(name, {}).get("accuracy")) for rules in scopes.values())] for name in names
    ]
    return Section("Rank-1 by view", [Table(["Rule", *scopes], rows, highlight=0)], headline=True)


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
    table = Table(["Windows", "Mean log posterior", "rank-sum, rank-1"], rows, counts.index(choice["best"]))
    note = (
        f"On {choice['held_out']:,} held-out enrolment templates, eq. 6 picks {choice['best']} windows. "
        + ("This run uses them." if choice["used"] else "--choose-windows makes the paper's rules use them.")
    )
    return Section("Window count", [note, table])

"""What `enrol` and `verify` say when they are done."""

from polyfuse.core.errors import counted
from polyfuse.core.identification.enrolled import EnrolledGallery
from polyfuse.core.identification.search_rules import any_windowed
from polyfuse.flows.report.document import Findings, Report, ReportTable, Section, percent
from polyfuse.flows.report.escaping import with_flags
from polyfuse.flows.report.pages.identify_gallery import gate_warnings, size_of


def enrolment_report(
    before: EnrolledGallery, after: EnrolledGallery, refit: bool, notes: list[str]
) -> Report:
    details, warnings = [], list(notes)
    if refit:
        details.append("It was fitted again, so every score may have moved.")
    elif any_windowed([after.rule_name]):
        warnings.append(
            f"{after.rule_name} weighs a user against all others, so their scores may have moved."
        )
    if after.gate is not before.gate:
        details.append(f"The lead that names a user is now {after.gate.threshold:.4g}.")
        warnings += gate_warnings(after)
    if len(after.users) > 2 * after.n_fitted and after.n_fitted < 1000:
        warnings.append(
            f"It was fitted on {counted(after.n_fitted, 'user')}. With `refit` it learns from all."
        )
    verdict = f"The gallery holds {size_of(after)}. It held {size_of(before)}."
    return Report("Enrolment", verdict, details, list(map(with_flags, warnings)))


def verification_report(counts: Findings, fmr: float, notes: list[str]) -> Report:
    accepted, warnings = counts["samples"] - counts["rejected"], list(notes)
    verdict = (
        f"Accepted {accepted:,} of {counted(counts['samples'], 'claim')}, at a false match rate of {fmr:g}."
    )
    if counts["not_enrolled"]:
        warnings.append(f"The claimed user is not enrolled for {counted(counts['not_enrolled'], 'probe')}.")
    rows = [
        [
            name,
            f"{own['accepted']:,}",
            f"{own['rejected']:,}",
            percent(own[error] / max(sum(own.values()), 1)),
        ]
        for name, key, error in (("True", "true_claims", "rejected"), ("False", "false_claims", "accepted"))
        if (own := counts.get(key)) and any(own.values())
    ]
    table = ReportTable(["Claims", "Accepted", "Rejected", "Error rate"], rows)
    sections = [Section("Against the true labels", [table], headline=True)] if rows else []
    return Report("Claims", verdict, warnings=warnings, sections=sections)

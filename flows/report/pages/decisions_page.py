"""What `apply` says when it is done."""

from typing import Any

from polyfuse.core.applying import Application
from polyfuse.core.errors import counted
from polyfuse.flows.report.document import Report, ReportTable, Section
from polyfuse.flows.report.pages.reading_notes import with_notes


def decisions_report(applied: Application) -> Report:
    counts, warnings, details = applied.counts, [], []
    if applied.cost is not None:
        details.append(f"The answers that were used cost {applied.cost / counts['samples']:.4g} a sample.")
        if counts["incomplete"]:
            waiting = counted(counts["incomplete"], "sample")
            warnings.append(f"The cascade wants another answer on {waiting}: see the column next.")
    elif counts["incomplete"]:
        incomplete = counted(counts["incomplete"], "sample")
        warnings.append(f"A kept member is missing from {incomplete}: see the column members_used.")
    if applied.unlike:
        warnings.append(
            f"The data is unlike what was evaluated: {applied.unlike}. No estimate or promise holds for it."
        )
    if strange := applied.figures.get("samples_of_unknown_classes"):
        warnings.append(
            f"The true class of {counted(int(strange['value']), 'sample')} was never evaluated. "
            "Their decisions are wrong, whatever the confidence."
        )
    rows = [_figure_row(name, figure) for name, figure in applied.figures.items()]
    columns = zip(["Figure", "Here", "Here, 95%", "Expected", "Expected, 95%"], *rows, strict=True)
    filled = [column for column in columns if any(column[1:])]
    table = ReportTable([column[0] for column in filled], list(zip(*filled, strict=True))[1:])
    report = Report(
        "Decisions",
        f"Decided on {counted(counts['samples'], 'sample')}, and rejected {counts['rejected']:,} of them.",
        details=details,
        warnings=warnings,
        sections=[Section("Against the true labels", [table], headline=True)] if rows else [],
    )
    return with_notes(report, [applied.data])


def _figure_row(name: str, figure: dict[str, Any]) -> list[str]:
    def shown(value: float | None) -> str:
        return "" if value is None else f"{value:.4g}"

    here, expected = (
        " to ".join(map(shown, figure.get(key) or ())) for key in ("value_interval", "interval")
    )
    return [name.replace("_", " "), shown(figure["value"]), here, shown(figure.get("expected")), expected]

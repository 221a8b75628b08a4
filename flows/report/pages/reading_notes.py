"""What the readers had to say of the files."""

from collections.abc import Collection
from dataclasses import replace

from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.flows.report.document import Report


def with_notes(report: Report, inputs: Collection[Dataset]) -> Report:
    read_as, notes = (
        [line for data in inputs for line in data.manifest.get(name, [])] for name in ("read_as", "notes")
    )
    return replace(report, details=[*report.details, *read_as], warnings=[*report.warnings, *notes])

"""What the readers had to say of the files."""

from collections.abc import Iterable
from dataclasses import replace

from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.flows.report.document import Report


def with_notes(report: Report, inputs: Iterable[Dataset]) -> Report:
    """The line that every file gets, on what its columns were read as, is no warning."""
    notes = [note for data in inputs for note in data.manifest.get("notes", [])]
    layouts = [note for note in notes if ": read as " in note]
    others = [note for note in notes if note not in layouts]
    return replace(report, details=[*report.details, *layouts], warnings=[*report.warnings, *others])

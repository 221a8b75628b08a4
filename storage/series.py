"""A schedule's folder, which holds a run for each time that it fired."""

import datetime
import re
from uuid import UUID

from polyfuse.storage.folder import Folder
from polyfuse.storage.parts import SUMMARY

_NAME = re.compile(r"\d{4}-\d\d-\d\dT\d{6}Z-[0-9a-f]{6}")


def name_in_series(due: datetime.datetime, flow_run: UUID) -> str:
    """A retry gets the same name, and so resumes. A second schedule that fires at once gets another."""
    return f"{due.astimezone(datetime.UTC):%Y-%m-%dT%H%M%SZ}-{flow_run.hex[-6:]}"


def latest_run(series: Folder, before: str | None = None) -> Folder | None:
    """Return the last finished run in a schedule's folder, if it is one."""
    names = [name for name in series.names() if _NAME.fullmatch(name) and (before is None or name < before)]
    return next((series / name for name in reversed(names) if (series / name).get(SUMMARY)), None)


def run_at(folder: Folder) -> Folder:
    """Return the run that a user means by a folder: itself, or the latest that a schedule put in it."""
    return folder if folder.get(SUMMARY) else latest_run(folder) or folder

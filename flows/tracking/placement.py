"""Where the output of a run goes when a schedule or a work pool starts it."""

import datetime
import os
import re
from typing import TYPE_CHECKING, Any

from polyfuse.core.errors import InputError
from polyfuse.storage.folder import Folder
from polyfuse.storage.run import SUMMARY

if TYPE_CHECKING:
    from prefect.client.schemas.objects import FlowRun

_SCHEDULED = re.compile(r"\d{4}-\d\d-\d\dT\d{6}Z-[0-9a-f]{6}")


def place(job: str, values: dict[str, Any], run: "FlowRun") -> tuple[dict[str, Any], str | None]:
    """Return a job's parameters, and for a scheduled run the folder of the finished one before it."""
    output = values["output"]
    if run.work_pool_name and "://" not in output and not os.path.isabs(os.path.expanduser(output)):
        raise InputError(
            "A work pool runs in a temporary folder that is deleted afterwards, so the output must be an "
            f"absolute path or an s3:// URI, not {output!r}."
        )
    updates_one_store = job == "ingest" and (values.get("append") or values["overwrite"])
    if not (run.auto_scheduled and run.expected_start_time) or updates_one_store:
        return values, None
    # The same for a retry, which then resumes, and another for a second schedule that fires at once.
    name = f"{run.expected_start_time.astimezone(datetime.UTC):%Y-%m-%dT%H%M%SZ}-{run.id.hex[-6:]}"
    if job == "apply":
        parent, file = os.path.split(output)
        return {**values, "output": str(Folder.at(parent or ".") / name / file)}, None
    series = Folder.at(output)
    earlier = (
        series / other for other in reversed(series.names()) if _SCHEDULED.fullmatch(other) and other < name
    )
    previous = next((str(folder) for folder in earlier if folder.get(SUMMARY)), None)
    return {**values, "output": str(series / name)}, previous

"""Where the output of a run goes when a schedule or a work pool starts it."""

import os
from typing import TYPE_CHECKING, Any

from polyfuse.core.errors import InputError
from polyfuse.storage.folder import Folder
from polyfuse.storage.series import latest_run, name_in_series

if TYPE_CHECKING:
    from prefect.client.schemas.objects import FlowRun


def place(values: dict[str, Any], run: "FlowRun") -> tuple[dict[str, Any], str | None]:
    """Return a job's parameters, and for a scheduled run the folder of the finished one before it."""
    if (output := values.get("output")) is None:  # The job changes a run in place.
        return values, None
    if run.work_pool_name and "://" not in output and not os.path.isabs(os.path.expanduser(output)):
        raise InputError(
            "A work pool runs in a temporary folder that is deleted afterwards, so the output must be an "
            f"absolute path or an s3:// URI, not {output!r}."
        )
    updates_one_store = "append" in values and (values["append"] or values["overwrite"])
    if not (run.auto_scheduled and run.expected_start_time) or updates_one_store:
        return values, None
    name = name_in_series(run.expected_start_time, run.id)
    if "run" in values:  # The job uses a saved run, and writes one file of decisions.
        parent, file = os.path.split(output)
        return {**values, "output": str(Folder.at(parent or ".") / name / file)}, None
    series = Folder.at(output)
    previous = latest_run(series, before=name)
    return {**values, "output": str(series / name)}, str(previous) if previous else None

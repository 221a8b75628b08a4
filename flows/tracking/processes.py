"""Ties runs to their processes, so that a run whose process is gone does not stay Running.

A process lists its runs in a file and holds a lock beside it. The system frees the lock however it ends.
"""

import os
import threading
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import httpx
from filelock import BaseFileLock, FileLock, Timeout
from prefect.settings import get_current_settings

from polyfuse.flows import FLOWS

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient
    from prefect.client.schemas.objects import FlowRun

_SERVE, _SCHEDULER = "POLYFUSE_SERVE_LOCK", "POLYFUSE_SERVE_SCHEDULER"
_UNDER_WAY = ["PENDING", "RUNNING", "CANCELLING"]
_GONE = "The process of this run is gone. Retry the run to resume."


def hand_down(scheduler: str | None) -> None:
    """Tell the runs that `serve` starts of it. Nothing is saved, so its options end with it."""
    os.environ.update({_SERVE: _lock().lock_file, _SCHEDULER: scheduler or ""})


def served_scheduler() -> str | None:
    return os.environ.get(_SCHEDULER) or None


def sign(run: "FlowRun") -> None:
    """Note that this process runs `run`. If `serve` started it, it ends when `serve` does."""
    with suppress(OSError), Path(_lock().lock_file).with_suffix(".runs").open("a") as runs:
        print(_attempt(run), file=runs)
    if run.deployment_id and _SERVE in os.environ:
        threading.Thread(target=_end_with, args=[os.environ[_SERVE]], daemon=True).start()


def _attempt(run: "FlowRun") -> str:
    return f"{run.id}/{run.run_count}"


def _folder() -> Path:
    return get_current_settings().home / "polyfuse-processes"


@cache
def _lock() -> BaseFileLock:
    lock = FileLock(_folder() / f"{uuid.uuid4().hex}.lock", thread_local=False)
    lock.acquire()
    Path(lock.lock_file).with_suffix(".runs").touch()
    return lock


def _end_with(serves_lock: str) -> None:
    """Without `serve`, nobody could cancel this run, and often no server would hear of its end."""
    FileLock(serves_lock).acquire(poll_interval=1)
    os._exit(1)


class Undertaker:
    """Marks runs as Crashed."""

    def __init__(self) -> None:
        self._elsewhere: set[Path] = set()  # Lists with runs that another server knows.

    def look(self) -> None:
        from prefect.client.orchestration import get_client
        from prefect.exceptions import ObjectNotFound

        for path in set(_folder().glob("*.runs")) - self._elsewhere:
            lock = FileLock(path.with_suffix(".lock"), blocking=False)
            with suppress(Timeout, OSError, httpx.HTTPError), lock, get_client(sync_client=True) as client:
                for attempt in path.read_text().split():
                    try:
                        run = client.read_flow_run(uuid.UUID(attempt.partition("/")[0]))
                    except (ObjectNotFound, ValueError):
                        self._elsewhere.add(path)
                        continue
                    if _attempt(run) == attempt and run.state_type in ("RUNNING", "CANCELLING"):
                        _end(client, run)
                if path not in self._elsewhere:
                    path.unlink()
                    Path(lock.lock_file).unlink(missing_ok=True)

    def after_restart(self) -> None:
        """On a server of our own that has just started, a run that no list names has no process either."""
        from prefect.client.orchestration import get_client
        from prefect.client.schemas.filters import FlowFilter, FlowRunFilter

        self.look()
        with get_client(sync_client=True) as client:
            under_way = FlowRunFilter.model_validate({"state": {"type": {"any_": _UNDER_WAY}}})
            ours = FlowFilter.model_validate({"name": {"any_": FLOWS}})
            runs = client.read_flow_runs(flow_filter=ours, flow_run_filter=under_way)
            listed = " ".join(path.read_text() for path in _folder().glob("*.runs"))
            for run in runs:
                if run.deployment_id and not run.work_pool_name and _attempt(run) not in listed:
                    _end(client, run)


def _end(client: "SyncPrefectClient", run: "FlowRun") -> None:
    from prefect.client.schemas.filters import FlowRunFilter
    from prefect.states import Cancelled, Crashed

    state = Cancelled if run.state_type == "CANCELLING" else Crashed
    for task in client.read_task_runs(
        flow_run_filter=FlowRunFilter.model_validate({"id": {"any_": [run.id]}})
    ):
        if task.state_type in _UNDER_WAY:
            client.set_task_run_state(task.id, state(), force=True)
    client.set_flow_run_state(run.id, state(message=None if state is Cancelled else _GONE), force=True)

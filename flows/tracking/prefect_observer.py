"""Shows a job in Prefect: a task for each stage, a progress bar for each long one, and artifacts."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from uuid import UUID

import httpx
from prefect import State, Task, get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import get_client
from prefect.context import TaskRunContext
from prefect.exceptions import TerminationSignal
from prefect.states import Cancelled, Failed

from polyfuse.core.errors import InputError, RunError
from polyfuse.core.interfaces.progress import Result
from polyfuse.flows.cluster.failures import explained
from polyfuse.flows.report.document import Report
from polyfuse.flows.report.escaping import printable
from polyfuse.flows.report.observer import Observer
from polyfuse.flows.tracking.artifacts import publish
from polyfuse.flows.tracking.connection import is_embedded
from polyfuse.flows.tracking.reports import offer

_UPDATE_SECONDS = 1.0
_STOPPED = "The run's message says why."


def _is_news(record: logging.LogRecord) -> bool:
    """A failure that we explain is in the run's state. Prefect would repeat it, with tracebacks."""
    if not record.exc_info:
        return True
    return not (isinstance(record.exc_info[1], InputError | RunError) or _STOPPED in str(record.msg))


for _logger in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger).addFilter(_is_news)


@dataclass
class _Bar:
    title: str
    artifact: UUID | None = None
    updated: float = field(default_factory=time.monotonic)

    def set(self, percent: float) -> None:
        with _unless_server_fails():
            if self.artifact:
                update_progress_artifact(self.artifact, percent)
            else:
                self.artifact = create_progress_artifact(percent, description=self.title)  # type: ignore[assignment]
        self.updated = time.monotonic()

    def remove(self) -> None:
        """A finished bar would only stand between the reader and the verdict."""
        if self.artifact:
            with _unless_server_fails(), get_client(sync_client=True) as client:
                client.delete_artifact(self.artifact)


@contextmanager
def _unless_server_fails() -> Iterator[None]:
    """The result is in the run's folder. A busy server may cost its picture in the UI, but not the job."""
    try:
        yield
    except httpx.HTTPError as error:
        get_run_logger().warning("An artifact could not be saved: %s", error)


class PrefectObserver(Observer):
    """Passes everything on to `outer` too, which is the terminal if there is one."""

    def __init__(self, job: str, flow_run_id: str, previous_run: str | None, outer: Observer) -> None:
        self.flow_run_id = flow_run_id
        self.previous_run = previous_run
        self.last_task: UUID | None = None  # The stage that ended last.
        self._job = job
        self._outer = outer
        self._bars: list[_Bar] = []

    def run_stage(self, title: str, work: Callable[[], Result]) -> Result:
        results: list[Result] = []
        stops: list[BaseException] = []

        # It takes and returns no data, so that Prefect neither walks through arrays nor records them.
        def stage() -> State[None] | None:
            self._bars.append(bar := _Bar(title))
            try:
                with explained():
                    results.append(work())
            except (InputError, RunError, KeyboardInterrupt, TerminationSignal) as stop:
                stops.append(stop)  # Raised in here, it would be logged as a fault or a crash.
                return Failed(message=_STOPPED) if isinstance(stop, Exception) else Cancelled()
            finally:
                self._bars.pop()
                self.last_task = context.task_run.id if (context := TaskRunContext.get()) else None
                bar.remove()
            return None

        # Called directly: a submitted task would go on starting Dask tasks after Ctrl-C.
        task = Task(
            stage,
            name=title,
            task_run_name=lambda: title,
            cache_policy=NO_CACHE,
            persist_result=False,
            result_serializer="json",
        )

        def run_task() -> Result:
            state = task(return_state=True)
            if stops:
                raise stops[0]
            state.result()
            return results[0]

        return self._outer.run_stage(title, run_task)

    def progress(self, done: int, total: int) -> None:
        self._outer.progress(done, total)
        if self._bars and time.monotonic() - self._bars[-1].updated > _UPDATE_SECONDS:
            self._bars[-1].set(round(100 * done / max(total, 1), 1))

    def show(self, report: Report, location: str | None = None) -> None:
        self._outer.show(report, location)
        log = get_run_logger()
        log.info("%s", printable(report.verdict))
        for warning in report.warnings:
            log.warning("%s", printable(warning))
        if location:
            log.info("Written to %s", printable(location))
        with _unless_server_fails():
            link = offer(UUID(self.flow_run_id), location) if location else None
            if link and not is_embedded():  # That server's address ends with the run.
                log.info("Open the report: %s", link)
            publish(self._job, report, location, link)

"""Who is told of a job's stages and of its result: nobody, the terminal, or Prefect."""

from collections.abc import Iterator
from contextlib import contextmanager

from polyfuse.core.interfaces.progress import WATCHER, Watcher
from polyfuse.flows.report.document import Report


class Observer(Watcher):
    flow_run_id: str | None = None
    previous_run: str | None = None  # For a scheduled run: where the one before it is.

    def show(self, report: Report, location: str | None = None) -> None:
        """The job has finished; `location` is where its output went."""


def observer() -> Observer:
    return watcher if isinstance(watcher := WATCHER.get(), Observer) else Observer()


@contextmanager
def observed_by(watcher: Observer) -> Iterator[None]:
    token = WATCHER.set(watcher)
    try:
        yield
    finally:
        WATCHER.reset(token)

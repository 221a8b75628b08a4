"""Jobs announce their stages, progress and results here, and never know who is watching."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import ParamSpec, TypeVar

from polyfuse.flows.report.model import Report

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class Observer:
    """Watches a job in silence. The terminal and Prefect each override what they show."""

    flow_run_id: str | None = None
    previous_run: str | None = None  # For a scheduled run: where the one before it is.

    def run_stage(self, title: str, work: Callable[[], Result]) -> Result:
        return work()

    def progress(self, done: int, total: int) -> None:
        """The current stage has finished `done` of `total` steps."""

    def show(self, report: Report, location: str | None = None) -> None:
        """The job has finished; `location` is where its output went."""


_OBSERVER: ContextVar[Observer | None] = ContextVar("observer", default=None)


def observer() -> Observer:
    return _OBSERVER.get() or Observer()


@contextmanager
def observed_by(watcher: Observer) -> Iterator[None]:
    token = _OBSERVER.set(watcher)
    try:
        yield
    finally:
        _OBSERVER.reset(token)


def stage(title: str) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Mark a function as one step of a job: a progress bar in a terminal, a task under Prefect."""

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        @wraps(function)
        def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            return observer().run_stage(title, partial(function, *args, **kwargs))

        return run

    return decorate

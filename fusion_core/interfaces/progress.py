"""Work announces its stages and progress here, and never knows who is watching."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial, wraps
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class Watcher:
    """Watches in silence. The terminal and Prefect each override what they show."""

    def run_stage(self, title: str, work: Callable[[], Result]) -> Result:
        return work()

    def progress(self, done: int, total: int) -> None:
        """The current stage has finished `done` of `total` steps."""


WATCHER: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def stage(title: str) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Mark a function as one step of a job: a progress bar in a terminal, a task under Prefect."""

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        @wraps(function)
        def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            return (WATCHER.get() or Watcher()).run_stage(title, partial(function, *args, **kwargs))

        return run

    return decorate

"""The only module that submits to Dask."""

import queue
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, TypeVar, cast

from dask.utils import funcname
from distributed import Client, Future, KilledWorker

from polyfuse.core.errors import RunError
from polyfuse.core.reduction import fold
from polyfuse.flows.failures import RESUME
from polyfuse.flows.health import Health
from polyfuse.flows.stages import observer
from polyfuse.flows.workers import file_digest, run_task, software
from polyfuse.storage.folder import Folder

Result = TypeVar("Result")
Pending = Any  # What `submit` returns. As an argument of another task, it stands for its result.
Outcome = tuple[int, Any, Exception | None]  # A task's position, and its result or its error.

_FAN_IN = 4  # A power of two, so that tasks build the same tree as `fold`.
_TICK_SECONDS = 0.2


def _merge_all(merge: Callable[[Result, Result], Result], *states: Result) -> Result:
    return fold(lambda state: state, merge, states)


def _count_part(
    count: Callable[..., Any], merge: Callable[..., Any], part: Sequence[Any], *context: Any
) -> Any:
    return fold(partial(count, *context), merge, part)


class Tasks:
    """Runs each task at once, in this thread. A Dask task uses it to run a whole small graph by itself."""

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Pending:
        return function(*arguments)

    def gather(self, pending: Sequence[Pending]) -> list[Any]:
        return list(pending)

    def result(self, pending: Pending) -> Any:
        return self.gather([pending])[0]

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Run one task, and wait for it."""
        return cast(Result, self.result(self.submit(function, *arguments)))

    def merge(self, merge: Callable[[Result, Result], Result], states: Sequence[Pending]) -> Pending:
        """Merge partial states in a tree. `merge` must not change its arguments."""
        while len(states) > 1:
            groups = [states[first : first + _FAN_IN] for first in range(0, len(states), _FAN_IN)]
            states = [self.submit(_merge_all, merge, *group) if group[1:] else group[0] for group in groups]
        return states[0]

    def reduce(
        self,
        count: Callable[..., Result],
        merge: Callable[[Result, Result], Result],
        parts: Sequence[Sequence[Any]],
        *context: Pending,
    ) -> Pending:
        """Merge count(*context, block) over all blocks, with a task for each part.

        States may be large, so a task merges only two.
        """
        return fold(
            lambda part: self.submit(_count_part, count, merge, part, *context),
            partial(self.submit, merge),
            parts,
        )


class Executor(Tasks):
    """Runs tasks on a Dask cluster. A task should take 0.2 s or more, and get URIs and slices, not data."""

    def __init__(
        self, client: Client, *, scheduler: str, threads: int, task_bytes: int, health: Health | None = None
    ) -> None:
        self._client = client
        self._health = health  # None for the local cluster, which lives and dies with this process.
        self.scheduler = scheduler  # "local", or the address.
        self.threads = threads  # How many tasks run at once.
        self.task_bytes = task_bytes  # How much memory one task may use.
        self.n_tasks = 0
        self._unfinished: set[Future[Any]] = set()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Pending:
        if self._health:
            self._health.check()
        # A key of its own for every task: Dask can never answer from an earlier version of the data.
        key = f"{funcname(function)}-{uuid.uuid4().hex}"
        # Tasks that consume results go first, so that partial states do not pile up in memory.
        priority = int(any(map(_is_pending, arguments)))
        future = self._client.submit(run_task, software(), function, *arguments, key=key, priority=priority)
        self.n_tasks += 1
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return future

    def gather(self, pending: Sequence[Pending]) -> list[Any]:
        """Wait for results, in order. Progress counts the tasks that they depend on too."""
        total = max(len(self._unfinished), 1)

        def report() -> None:
            observer().progress(max(total - len(self._unfinished), 0), total)

        outcomes: queue.SimpleQueue[Outcome] = queue.SimpleQueue()
        for position, future in enumerate(pending):
            self._fetch(position, future, outcomes)
        results = dict(self._next(outcomes, report) for _ in pending)
        observer().progress(total, total)
        return [results[position] for position in range(len(pending))]

    def stream(self, pending: Iterable[Pending], *, total: int, window: int) -> Iterator[tuple[int, Any]]:
        """Yield (position, result) as tasks finish, with at most `window` of them under way."""
        outcomes: queue.SimpleQueue[Outcome] = queue.SimpleQueue()
        numbered = enumerate(pending)
        done = under_way = 0
        while True:
            for position, future in islice(numbered, window - under_way):
                self._fetch(position, future, outcomes)
                under_way += 1
            if not under_way:
                return
            finished = self._next(outcomes)
            done, under_way = done + 1, under_way - 1
            observer().progress(done, total)
            yield finished

    def map(
        self, function: Callable[..., Result], items: Sequence[Any], *shared: Pending
    ) -> Iterator[Result]:
        """Yield function(item, *shared) in order, with only a few results in memory at a time."""
        submitted = (self.submit(function, item, *shared) for item in items)
        return self.in_order(submitted, total=len(items), window=2 * self.threads + 1)

    def in_order(self, pending: Iterable[Pending], *, total: int, window: int) -> Iterator[Any]:
        """Yield the results in order, with at most `window` of them under way or waiting."""
        waiting: deque[queue.SimpleQueue[Outcome]] = deque()
        following = iter(pending)
        for done in range(1, total + 1):
            for future in islice(following, window - len(waiting)):
                waiting.append(queue.SimpleQueue())
                self._fetch(0, future, waiting[-1])
            _, result = self._next(waiting.popleft())
            observer().progress(done, total)
            yield result

    def require(self, folder: Folder, name: str) -> None:
        """Refuse to go on unless every worker reads the same file as this process."""
        if not self._health:
            return
        expected = file_digest(folder, name)
        for address, found in self._health.on_workers(partial(file_digest, folder, name)).items():
            if found != expected:
                cause = f" ({found})" if isinstance(found, Exception) else ""
                raise RunError(
                    f"Worker {address} cannot read {folder}{cause}. Stores and runs must be on S3, or on a "
                    "disk that every worker has at the same path."
                )

    def cancel(self) -> None:
        """Withdraw what has not run yet, so that a cluster does not work on for a job that has failed."""
        if self._health and (unfinished := list(self._unfinished.copy())):
            with suppress(RunError):  # The scheduler is gone, and its tasks with it.
                self._health.ask(self._client.cancel, unfinished, seconds=2)

    def _fetch(self, position: int, future: Pending, outcomes: queue.SimpleQueue[Outcome]) -> None:
        """Dask's own ways to wait never return if the scheduler freezes, so its loop posts to a queue."""

        async def fetch() -> None:
            try:
                outcomes.put((position, await self._client.gather(future, asynchronous=True), None))
            except Exception as error:
                outcomes.put((position, None, error))

        cast(Any, self._client.loop).add_callback(fetch)

    def _next(
        self, outcomes: queue.SimpleQueue[Outcome], report: Callable[[], None] = lambda: None
    ) -> tuple[int, Any]:
        while True:
            if self._health:
                self._health.check()
            report()
            try:
                position, result, error = outcomes.get(timeout=_TICK_SECONDS)
            except queue.Empty:
                continue
            if error is None:
                return position, result
            if self._health:
                self._health.check(now=True)
            if isinstance(error, KilledWorker):
                raise RunError(
                    f"Workers died {error.allowed_failures + 1} times over one task, most likely for lack of "
                    f"memory. {RESUME}"
                ) from None
            if isinstance(error, CancelledError):
                raise RunError(
                    f"The cluster was restarted, or cancelled this job's tasks. {RESUME}"
                ) from None
            raise error


def _is_pending(argument: Any) -> bool:
    if isinstance(argument, list | tuple):
        return bool(argument) and _is_pending(argument[0])
    return isinstance(argument, Future)

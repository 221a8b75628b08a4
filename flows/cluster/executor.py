"""The only module that submits to Dask."""

import queue
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, cast

from dask.utils import funcname
from distributed import Client, Future, KilledWorker
from distributed.system import MEMORY_LIMIT

from polyfuse.core.errors import RunError
from polyfuse.core.interfaces.runner import Pending, Runner
from polyfuse.flows.cluster.failures import RESUME
from polyfuse.flows.cluster.health import Health
from polyfuse.flows.cluster.workers import file_digest, run_task, software
from polyfuse.flows.report.observer import observer
from polyfuse.storage.folder import Folder

Outcome = tuple[int, Any, Exception | None]  # A task's position, and its result or its error.

_TICK_SECONDS = 0.2


class Executor(Runner):
    """Runs tasks on a Dask cluster. A task should take 0.2 s or more, and get URIs and slices, not data."""

    def __init__(
        self, client: Client, *, scheduler: str, threads: int, task_bytes: int, health: Health | None = None
    ) -> None:
        self._client = client
        self._health = health  # None for the local cluster, which lives and dies with this process.
        self.scheduler = scheduler
        self.threads = threads
        self.task_bytes = task_bytes
        self.own_bytes = MEMORY_LIMIT // 2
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

    def in_order(self, pending: Iterable[Pending], *, total: int, window: int) -> Iterator[Any]:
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

"""The only module that submits to Dask."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from distributed import Client, as_completed

from polyfuse.core.reduction import fold
from polyfuse.flows.stages import observer

Result = TypeVar("Result")
Pending = Any  # What `submit` returns. As an argument of another task, it stands for its result.

_FAN_IN = 4  # A power of two, so that tasks build the same tree as `fold`.


def _merge_all(merge: Callable[[Result, Result], Result], *states: Result) -> Result:
    return fold(lambda state: state, merge, states)


class Tasks:
    """Runs each task at once, in this thread. A Dask task uses it to run a whole small graph by itself."""

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Pending:
        return function(*arguments)

    def merge(self, merge: Callable[[Result, Result], Result], states: Sequence[Pending]) -> Pending:
        """Merge partial states in a tree. `merge` must not change its arguments."""
        while len(states) > 1:
            groups = [states[first : first + _FAN_IN] for first in range(0, len(states), _FAN_IN)]
            states = [self.submit(_merge_all, merge, *group) if group[1:] else group[0] for group in groups]
        return states[0]


class Executor(Tasks):
    """Runs tasks on a Dask cluster. A task should take 0.2 s or more, and get URIs and slices, not data."""

    def __init__(self, client: Client, *, scheduler: str, threads: int, task_bytes: int) -> None:
        self._client = client
        self.scheduler = scheduler  # "local", or the address.
        self.threads = threads  # How many tasks run at once.
        self.task_bytes = task_bytes  # How much memory one task may use.
        self.n_tasks = 0

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Pending:
        self.n_tasks += 1
        # A key of its own for every task: Dask can never answer from an earlier version of the data.
        return self._client.submit(function, *arguments, pure=False)

    def gather(self, pending: Sequence[Pending]) -> list[Any]:
        """Wait for results, in order, and report progress."""
        results = dict(self.stream(pending, total=len(pending), window=len(pending)))
        return [results[position] for position in range(len(pending))]

    def stream(self, pending: Iterable[Pending], *, total: int, window: int) -> Iterator[tuple[int, Any]]:
        """Yield (position, result) as tasks finish, with at most `window` of them under way."""
        numbered = enumerate(pending)
        positions = {future: position for position, future in islice(numbered, window)}
        finished = as_completed(list(positions), loop=self._client.loop)
        for done, future in enumerate(finished, 1):
            result = future.result()
            observer().progress(done, total)
            yield positions.pop(future), result
            for position, following in islice(numbered, 1):
                positions[following] = position
                finished.add(following)

    def map(self, function: Callable[[Any], Result], items: Sequence[Any]) -> Iterator[Result]:
        """Yield function(item) in order, with only a few results in memory at a time."""
        submitted = (self.submit(function, item) for item in items)
        early: dict[int, Result] = {}
        following = 0
        for position, result in self.stream(submitted, total=len(items), window=2 * self.threads):
            early[position] = result
            while following in early:
                yield early.pop(following)
                following += 1

    def reduce(
        self, count: Callable[[Any], Result], merge: Callable[[Result, Result], Result], blocks: Sequence[Any]
    ) -> Result:
        """Count each block in a task of its own, and merge the counts in a tree."""
        result: Result = self.gather([self.merge(merge, [self.submit(count, block) for block in blocks])])[0]
        return result

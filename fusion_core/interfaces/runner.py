"""What runs tasks. The core submits to a `Runner`, and never knows whether that is a cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar, cast

from polyfuse.core.reduction import fold

Result = TypeVar("Result")
Pending = Any  # What `submit` returns. As an argument of another task, it stands for its result.

_FAN_IN = 4  # A power of two, so that tasks build the same tree as `fold`.


def _merge_all(merge: Callable[[Result, Result], Result], *states: Result) -> Result:
    return fold(lambda state: state, merge, states)


def _count_part(
    count: Callable[..., Any], merge: Callable[..., Any], part: Sequence[Any], *context: Any
) -> Any:
    return fold(partial(count, *context), merge, part)


class Runner:
    """Runs each task at once, in this thread. A Dask task uses it to run a whole small graph by itself."""

    scheduler = "inline"  # Or "local", or an address.
    n_tasks = 0  # How many went to a cluster.
    threads = 1  # How many tasks run at once.
    task_bytes = 2**32  # How much memory one task may use,
    own_bytes = 2**33  # and the process that submits them.

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Pending:
        return function(*arguments)

    def gather(self, pending: Sequence[Pending]) -> list[Any]:
        return list(pending)

    def stream(self, pending: Iterable[Pending], *, total: int, window: int) -> Iterator[tuple[int, Any]]:
        """Yield (position, result) as tasks finish, with at most `window` of them under way."""
        return enumerate(pending)

    def in_order(self, pending: Iterable[Pending], *, total: int, window: int) -> Iterator[Any]:
        """Yield the results in order, with at most `window` of them under way or waiting."""
        return iter(pending)

    def map(
        self, function: Callable[..., Result], items: Sequence[Any], *shared: Pending
    ) -> Iterator[Result]:
        """Yield function(item, *shared) in order, with only a few results in memory at a time."""
        submitted = (self.submit(function, item, *shared) for item in items)
        return self.in_order(submitted, total=len(items), window=2 * self.threads + 1)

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

"""Count, merge, finish: the shape of every computation that spreads over row blocks."""

from collections.abc import Callable, Sequence
from operator import add
from typing import Any, TypeVar

import numpy as np

from polyfuse.core.codes import Array

Block = TypeVar("Block")
Partial = TypeVar("Partial")
State = dict[str, Array]


def fold(
    count: Callable[[Block], Partial], merge: Callable[[Partial, Partial], Partial], blocks: Sequence[Block]
) -> Partial:
    """Count every block and merge the results in a binary tree that splits at powers of two.

    Folding runs of 2**j blocks and then folding their results builds the same tree. So even float
    sums come out the same however the blocks are shared among tasks.

    >>> fold(str, lambda left, right: f"({left}{right})", range(5))
    '(((01)(23))4)'
    """
    if len(blocks) == 1:
        return count(blocks[0])
    cut = power_of_two_within(len(blocks) - 1)
    return merge(fold(count, merge, blocks[:cut]), fold(count, merge, blocks[cut:]))


def add_states(left: State, right: State) -> State:
    """Merge by addition. Never in place: a task that reruns must not count twice."""
    return {name: left[name] + right[name] for name in left}


def join_states(left: State, right: State) -> State:
    """Merge by putting the rows of one after those of the other."""
    return {name: np.concatenate([left[name], right[name]]) for name in left}


def add_nested(left: dict[Any, Any], right: dict[Any, Any]) -> dict[Any, Any]:
    """Merge dicts of dicts by addition. Either may lack what the other has.

    >>> add_nested({"a": {1: 2}}, {"a": {1: 3, 2: 4}})
    {'a': {1: 5, 2: 4}}
    """
    both = {
        key: (add_nested if isinstance(left[key], dict) else add)(left[key], right[key])
        for key in left
        if key in right
    }
    return left | right | both


def power_of_two_within(limit: float) -> int:
    """Return the largest power of two that is at most `limit`, and at least 1."""
    return 1 << (max(int(limit), 1).bit_length() - 1)


def slices(stop: int, step: int, start: int = 0) -> list[slice]:
    """Cut start..stop into consecutive slices of `step`.

    >>> slices(5, 3)
    [slice(0, 3, None), slice(3, 5, None)]
    """
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]

"""Whom a cascade asks next, and when it stops."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.rules.answer_regression import N_KNOTS, knot_shares
from polyfuse.core.rules.cascade_stops import Stakes

BARRED, STANDS_IN, OPEN = range(3)  # A move may be taken never, while no member has answered, or always.
_MOST_CLASSES = 32  # With more, too few rows stand behind each for curves of its own.


class Policy(NamedTuple):
    worth: Array  # [move, clue]: the worth of a move, less its price, is linear in the clues.
    access: Array  # [move]


class Walk(NamedTuple):
    stops: Array  # Where each row ended.
    wanted: Array  # The first member that it asked and got nothing from, or -1.


@dataclass(frozen=True)
class Routes:
    """The moves between the stops, and the clues by which a row chooses one."""

    sets: Array  # [stop, member]
    moves: Array  # [move, from or to]
    risks: Array  # For each stop, the scale of the loss that its beliefs expect.
    stakes: Stakes

    def clues(self, stop: int, beliefs: Array) -> Array:
        """Return [row, clue]: the rank of the expected loss, also by decision, and the belief itself."""
        ranks = knot_shares(-self.stakes.losses(beliefs, beliefs), self.risks[stop])
        if beliefs.shape[1] > _MOST_CLASSES:
            return ranks
        by_decision = np.zeros((*beliefs.shape, N_KNOTS), np.float32)
        by_decision[np.arange(len(beliefs)), self.stakes.decisions(beliefs)] = ranks
        return np.hstack([ranks, by_decision.reshape(len(beliefs), -1), beliefs], dtype=np.float32)

    def leaving(self, stop: int, access: Array) -> Array:
        return np.flatnonzero((self.moves[:, 0] == stop) & (access != BARRED))

    def step(self, policy: Policy, stop: int, clues: Array, heard: Array) -> Array:
        """Return each row's next stop, or this one. A row goes on as long as it has heard from no member."""
        if not len(moves := self.leaving(stop, policy.access)):
            return np.full(len(clues), stop)
        worth, lost = clues @ policy.worth[moves].T, heard[:, self.sets[stop]].sum(1) == 0
        is_open = policy.access[moves] == OPEN
        worth[:, ~is_open] = np.where(lost[:, None] & ~is_open.any(), worth[:, ~is_open], -np.inf)
        return np.where(lost | (worth.max(1) > 0), self.moves[moves[worth.argmax(1)], 1], stop)

    def walk(self, policy: Policy, clues: Callable[[int, Array], Array], heard: Array, given: Array) -> Walk:
        """Take all rows to their ends. `clues` gives those of some rows at a stop."""
        at, wanted = np.zeros(len(heard), np.intp), np.full(len(heard), -1)
        for stop in range(len(self.sets)):
            if not len(rows := np.flatnonzero(at == stop)):
                continue
            lacking = self.sets[stop] & ~given[rows]
            first = (wanted[rows] < 0) & lacking.any(1)
            wanted[rows[first]] = lacking[first].argmax(1)
            if len(self.leaving(stop, policy.access)):
                at[rows] = self.step(policy, stop, clues(stop, rows), heard[rows])
        return Walk(at, wanted)


def moves_between(sets: Array) -> Array:
    """Return the moves from each stop to the next larger ones that hold it.

    >>> moves_between(np.array([[0, 0], [1, 0], [0, 1], [1, 1]], bool)).tolist()
    [[0, 1], [0, 2], [1, 3], [2, 3]]
    """
    within = (sets[:, None] <= sets).all(2) & ~np.eye(len(sets), dtype=bool)
    return np.argwhere(within & ~(within @ within))

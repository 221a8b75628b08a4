"""Each probe's best users so far. Lists of parts of the gallery merge into the list of the whole."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.compiled import kernel

NOBODY = -1


@dataclass(frozen=True)
class Candidates:
    """users[probe, rank] and scores[probe, rank], best first; ties in the order of enrolment.

    A list that runs out is filled with NOBODY and -inf.
    """

    users: Array
    scores: Array
    work: float = 0.0  # Comparisons of a probe with a user; a partial one counts in proportion.

    @classmethod
    def best(cls, scores: Array, depth: int, users: Array | None = None, work: float = 0.0) -> Self:
        """Pick from scores[probe, slot]. Slots are users, or hold users[probe, slot] in rising order."""
        slots, best = _best(scores, depth)
        if users is not None:
            slots = np.where(slots == NOBODY, NOBODY, np.take_along_axis(users, slots, 1))
        return cls(slots, best, work)

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        """Join the lists of consecutive probes."""
        users, scores = zip(*((part.users, part.scores) for part in parts), strict=True)
        return cls(np.concatenate(users), np.concatenate(scores), sum(part.work for part in parts))

    @property
    def clear(self) -> Array:
        """Whether each probe's first place is not shared."""
        return np.asarray(self.scores[:, 0] > self.scores[:, 1])

    def take(self, probes: slice | Array) -> "Candidates":
        return Candidates(self.users[probes], self.scores[probes])

    def merge(self, later: "Candidates") -> "Candidates":
        """Join with the same probes' lists among later users."""
        scores, users = np.hstack([self.scores, later.scores]), np.hstack([self.users, later.users])
        return Candidates.best(scores, self.users.shape[1], users, self.work + later.work)

    def counted_from(self, first_user: int) -> "Candidates":
        return replace(self, users=np.where(self.users == NOBODY, NOBODY, self.users + first_user))

    def without(self, users: Array) -> "Candidates":
        """Return the lists, one shorter, as if users[probe] had never been enrolled."""
        scores = np.where(self.users == users[:, None], np.float32(-np.inf), self.scores)
        return Candidates.best(scores, self.users.shape[1] - 1, self.users)

    def ranks(self, mates: Array) -> Array:
        """Return each mate's rank from 1, behind all its ties; inf from the list's last place on.

        >>> Candidates.best(np.float32([[3, 3, 1, 0]] * 3), 3).ranks(np.array([0, 1, 3])).tolist()
        [2.0, 2.0, inf]
        """
        own = np.where(self.users == mates[:, None], self.scores, -np.inf).max(1, keepdims=True)
        ranks = (self.scores >= own).sum(1)
        return np.where(ranks < self.users.shape[1], ranks, np.inf)


@kernel
def _best(scores: Array, depth: int) -> tuple[Array, Array]:
    slots = np.full((len(scores), depth), NOBODY, np.int64)
    best = np.full((len(scores), depth), -np.inf, np.float32)
    for probe in range(len(scores)):
        floor = best[probe, depth - 1]
        for slot in range(scores.shape[1]):
            score = scores[probe, slot]
            if score > floor:
                place = depth - 1
                while place > 0 and best[probe, place - 1] < score:
                    best[probe, place], slots[probe, place] = best[probe, place - 1], slots[probe, place - 1]
                    place -= 1
                best[probe, place], slots[probe, place] = score, slot
                floor = best[probe, depth - 1]
    return slots, best

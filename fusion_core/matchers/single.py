"""Which matchers to use: the best one alone, or the few that do best together."""

from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.matchers.method import Examples, Method
from polyfuse.core.matchers.score_sums import Logistic
from polyfuse.core.reduction import State

_SAMPLE = 2**13  # Non-mated examples for trying out a set of members.


class BestMatcher(Method):
    def fit(self, examples: Examples) -> State:
        losses = list(map(examples.loss or _cost, examples.mated, examples.non_mated))
        return {"best": np.argmin(losses, keepdims=True)}

    def recipe(self, state: State, polarity: Array) -> dict[str, Any]:
        return {"formula": "the matcher's own score"}

    def needs(self, state: State) -> Array:
        return state["best"]

    def fuse(self, state: State, scores: Array) -> Array:
        return scores[:, state["best"][0]]


def select_members(examples: Examples, count: int) -> Array:
    """Return members in the order picked. Each adds most to those before it, so a copy comes last."""
    mated, non_mated = (
        part[:, :: part.shape[1] // _SAMPLE + 1] for part in (examples.mated, examples.non_mated)
    )
    examples, loss = Examples(mated, non_mated, loss=examples.loss), examples.loss or _cost
    method, picked = Logistic(), [int(BestMatcher().fit(examples)["best"][0])]

    def cost_with(member: int) -> float:
        chosen = examples.of([*picked, member])
        state = method.fit(chosen)
        return loss(*(method.fuse(state, part[None])[0] for part in (chosen.mated, chosen.non_mated)))

    while len(picked) < count:
        picked.append(min((m for m in range(len(examples.mated)) if m not in picked), key=cost_with))
    return np.array(picked)


def _cost(mated: Array, non_mated: Array) -> float:
    """Return the mean FNMR over false match rates that lie evenly on a log scale. A failure is a miss."""
    rivals = np.sort(non_mated[~np.isnan(non_mated)])
    if not len(rivals):
        return np.inf
    ahead = len(rivals) - np.searchsorted(rivals, np.where(np.isnan(mated), -np.inf, mated))
    return float(np.log1p(ahead).mean() / np.log1p(len(rivals)))

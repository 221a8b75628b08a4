"""Whether to fuse, and with which rule: for classifiers and matchers alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.verdict.comparison import Interval, best_less_luck, gain_interval

BASELINE, GUESS = "best-member", "constant"
_WORTHWHILE = 0.01  # A favourite must at least stand a chance of gaining so much over the best member.


@dataclass(frozen=True)
class Criterion:
    """How well rules did on held-out units. More is better."""

    # Of these rules, on the splits that they share: hits[unit, rule] and sizes[unit].
    merits: Callable[[Sequence[str]], tuple[Array, Array]]
    # The least half-width of the interval between two rules, where units do not show all of the noise.
    margin: Callable[[str, str], float] = lambda rule, other: 0.0

    def gain(self, rule: str, other: str, less: float = 0.0) -> tuple[float, Interval]:
        hits, sizes = self.merits([rule, other])
        gain, (low, high) = gain_interval(hits[:, 0], hits[:, 1], sizes, less=less)
        margin = self.margin(rule, other)
        return gain, (min(low, gain - margin), max(high, gain + margin))

    def best(self, rules: Sequence[str]) -> str:
        """Of equals, the first."""
        return rules[int(np.argmax(self.merits(rules)[0].sum(0).round(6)))]

    def luck(self, rule: str, among: Sequence[str], seed: int) -> float:
        """Return what a rule's figure owes to a choice among these: its lead over their corrected best."""
        hits, sizes = self.merits(among := list(dict.fromkeys([*among, rule])))
        own = float(hits[:, among.index(rule)].sum() / sizes.sum())
        return max(own - best_less_luck(hits, sizes, seed=seed), 0.0)


@dataclass(frozen=True)
class Verdict:
    recommended: str
    leader: str  # The best fusion.
    fuse: bool
    luck: float  # What to take off the recommended rule's figure for its having been chosen.
    gain: float  # Of the leader over the best member.
    gain_interval: Interval
    beats_guessing: bool
    tied: list[str]  # Rules that cannot be told from the leader, which is among them.
    presumed: bool = False  # The favourite stands, which need not have won.


def recommend(
    criterion: Criterion,
    eligible: Sequence[str],
    *,
    tie_break: Criterion | None = None,
    guessing: bool = False,
    members_are_free: bool = False,
    favourite: str | None = None,
    seed: int = 0,
) -> Verdict:
    """Choose among the eligible rules. The criteria also know `BASELINE` and, with `guessing`, `GUESS`.

    Fusing must beat, beyond noise, what would be used in its place. `tie_break` decides among rules that tie,
    and a clear gain in it is reason enough to fuse. If members cost nothing to keep, any gain will do.
    A `favourite` was chosen before any figure was seen, and stands unless another clearly beats it.
    """
    fusions = [rule for rule in eligible if rule not in (BASELINE, GUESS)] or list(eligible[:1])
    leader = criterion.best(fusions)
    lead = criterion.luck(leader, fusions, seed)
    tied = [rule for rule in fusions if criterion.gain(leader, rule, lead)[1][0] <= 0]
    leader = tie_break.best(tied) if tie_break else leader
    luck = criterion.luck(leader, fusions, seed)

    def beats(rule: str, other: str) -> bool:
        low, high = criterion.gain(rule, other, luck * (rule == leader))[1]
        if low > 0 or high < 0 or not tie_break:
            return low > 0
        return tie_break.gain(rule, other, tie_break.luck(rule, tied, seed) * (rule == leader))[1][0] > 0

    if favourite and not any(beats(rule, favourite) for rule in (leader, BASELINE) if rule != favourite):
        gain, interval = criterion.gain(favourite, BASELINE)
        informed = not guessing or any(c.gain(favourite, GUESS)[0] > 0 for c in (criterion, tie_break) if c)
        if informed and interval[1] > _WORTHWHILE:
            tied = list(dict.fromkeys([*tied, favourite, *[BASELINE] * (interval[0] <= 0)]))
            clear = not guessing or beats(favourite, GUESS)
            return Verdict(favourite, favourite, True, 0.0, gain, interval, clear, tied, presumed=True)
    gain, interval = criterion.gain(leader, BASELINE, luck)
    beats_guessing = not guessing or beats(leader, GUESS)
    if guessing and criterion.gain(BASELINE, GUESS)[0] < 0 and not beats(BASELINE, GUESS):
        fallback, fuse = GUESS, beats_guessing
    else:
        ahead = beats(leader, BASELINE) or (members_are_free and gain > 0)
        fallback, fuse = BASELINE, interval[0] > 0 or (ahead and beats_guessing)
    fuse &= leader not in (BASELINE, GUESS)
    recommended = leader if fuse or BASELINE not in eligible else fallback
    if recommended != leader:
        luck = criterion.luck(recommended, fusions, seed)
    tied += [BASELINE] * (interval[0] <= 0 <= interval[1] and BASELINE not in tied)
    tied = [] if recommended == BASELINE and interval[1] < 0 else tied
    return Verdict(recommended, leader, fuse, luck, gain, interval, beats_guessing, tied)

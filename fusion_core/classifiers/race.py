"""Runs the splits in rounds, drops rules that are clearly behind, and stops once more would change nothing.

All of it depends on the data and the seed alone.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from polyfuse.core.classifiers.census import Census
from polyfuse.core.classifiers.contenders import Candidate
from polyfuse.core.classifiers.passes import Passes
from polyfuse.core.classifiers.scoreboard import Scoreboard
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.metrics.means import LogLoss
from polyfuse.core.reduction import add_nested
from polyfuse.core.rules.anchored import AnchoredStacking
from polyfuse.core.rules.bins import Bins
from polyfuse.core.verdict.recommendation import BASELINE, GUESS, Criterion, Verdict, recommend

_ALWAYS = (BASELINE, GUESS, Bins.name)  # They are cheap, and every report shows them.
_CLEARLY = 1.7  # Times a 95% interval's half-width, which makes about 3.3 standard errors.
_FEW_LABELS = 1000  # Up to here, the rule that also learns from other samples has the benefit of the doubt.
_TRIFLE = 0.002  # A lead in accuracy that is worth no further replicates.
_COVERING_SPLITS = 10  # Together they hold out 99% of the rows.
_NOISE_SHARE, _UNSEEN_NOISE = 0.1, 1e-3  # Of the interval's width; and the last digit that is shown.


@stage("Fitting and scoring each split")
def race(
    passes: Passes,
    candidates: Sequence[Candidate],
    eligible: Sequence[str],
    census: Census,
    *,
    dropping: bool,
) -> tuple[Scoreboard, Verdict, list[str]]:
    """Return the scores, the verdict, and the eligible rules that ran to the end."""
    source, design, counter = passes.source, passes.design, passes.counter()
    used, _ = design.divide(source.data.read("truth") >= 0, source.groups)
    pools = design.pools(source.data, slice(0, len(used)))[used]
    board = Scoreboard(candidates, counter, census, np.bincount(pools, minlength=counter.n_pools))
    first = board.criterion(board.metric)
    second = board.criterion(LogLoss(source.goal)) if source.goal.metric != LogLoss.name else None
    can_fuse = (source.setting.most_members or source.setting.n_members) > 1
    favourite = (
        AnchoredStacking.name
        if source.setting.consensus and can_fuse and census.n_units <= _FEW_LABELS
        else None
    )
    running, left, earlier = list(candidates), list(eligible), None
    for splits in design.rounds:
        board.counts = add_nested(board.counts, passes.hold_out(candidates, running, splits))
        _require_figures(board)
        verdict = recommend(
            first,
            left,
            tie_break=second,
            guessing=True,
            members_are_free=bool(source.ensemble),
            favourite=favourite if favourite in left else None,
            seed=design.resampling.seed,
        )
        if earlier and _is_settled(board, earlier, verdict):
            break
        if dropping and splits != design.rounds[-1]:
            left = [
                rule
                for rule in left
                if rule in _ALWAYS or not _is_behind(rule, verdict, first, second, splits.stop)
            ]
            running = [candidate for candidate in running if candidate.name in left]
        earlier = verdict
    dropped = (rule for rule in eligible if rule not in left and verdict.tied)
    tied = [rule for rule in dropped if first.gain(verdict.leader, rule)[1][0] <= 0]
    return board, replace(verdict, tied=[*verdict.tied, *tied]), left


def _require_figures(board: Scoreboard) -> None:
    if "tiers" not in board.counts:
        raise InputError("No split held a sample out. Use more samples, or more `replicates`.")
    if np.isnan(board.value(board.number(BASELINE), board.metric)):
        raise InputError(f"Too few samples of some class were held out to give the {board.metric.title}.")


def _is_behind(
    rule: str, verdict: Verdict, first: Criterion, second: Criterion | None, n_splits: int
) -> bool:
    def clearly_worse(criterion: Criterion) -> bool:
        gain, (_, high) = criterion.gain(rule, verdict.leader)
        return gain + _CLEARLY * (high - gain) < 0

    if clearly_worse(first):
        return True
    # A rule that would lose a tie has to win outright.
    gain, (_, high) = first.gain(rule, verdict.leader)
    may_win = high > _TRIFLE and (gain > 0 or n_splits < _COVERING_SPLITS)
    return second is not None and not may_win and clearly_worse(second)


def _is_settled(board: Scoreboard, earlier: Verdict, verdict: Verdict) -> bool:
    """The advice has stood for a round, and the luck of the draw is small beside the interval."""
    number, metric = board.number(verdict.recommended), board.metric
    values, (low, high) = board.by_split(number), board.interval(number)
    noise = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.inf
    unseen = _UNSEEN_NOISE * (1 if metric.sign > 0 else 5 * values.mean())
    steady = earlier.fuse == verdict.fuse and earlier.recommended in (verdict.recommended, *verdict.tied)
    return steady and bool(noise <= max(_NOISE_SHARE * (high - low), unseen))

"""A fitted fuser of matchers, and its decisions on new scores."""

import glob
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, repeat
from typing import Any, Self

import numpy as np
from scipy.special import expit

from polyfuse.core.alignment import match_members
from polyfuse.core.checks.histograms import Histograms
from polyfuse.core.codes import MISSING, REJECTED, Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.interfaces.dataset import Dataset, block_rows
from polyfuse.core.interfaces.model import (
    PROBABILITIES,
    Appraisal,
    Columns,
    Model,
    Reader,
    blank,
    first_columns,
    require_known,
)
from polyfuse.core.interfaces.runner import Pending, Runner
from polyfuse.core.matchers.aim import Aim
from polyfuse.core.matchers.fusion import ScoreFusion
from polyfuse.core.matchers.matcher_rules import MATCHER_RULES
from polyfuse.core.matchers.method import Examples
from polyfuse.core.matchers.panel import TRIAL_LABELS, Lineup, quality_names, read_scores
from polyfuse.core.matchers.unlike_scores import profile_of, unlike_scores
from polyfuse.core.names import match_names
from polyfuse.core.reduction import slices

_REASONS = np.array(
    [
        "",
        "no evidence",
        "a promised member is missing",
        "tie",
        "below the promise's threshold",
        "not enrolled",
    ]
)


@dataclass(frozen=True)
class NewScores:
    scores: Array  # Similarities, as [search, member, reference]. Trials are the references of one search.
    owners: Array | None = None  # In searches, the subject of each reference,
    subjects: Array | None = None  # and the subjects' names.
    sides: Columns = field(default_factory=dict)  # Each trial's probe and reference.


@dataclass(frozen=True)
class MatcherFuser(Model):
    kind = "matchers"

    fusion: ScoreFusion
    members: Array  # The names of all matchers that were evaluated.
    polarity: Array
    failure_codes: Array
    calibration: Array  # The slope and offset from a fused score to a log likelihood ratio.
    threshold: float
    strangers: float  # The share of the probes that were not enrolled.
    promised: bool
    from_trials: bool
    habits: dict[str, Any]
    qualities: list[str] = field(default_factory=list)  # The names of the rows below the matchers'.
    may_lack: Array | None = None  # Under a promise, the kept matchers whose gaps it covers.
    profile: Histograms | None = None  # Of the evaluated scores, in the rows that the rule takes.
    aim: Aim = field(default_factory=Aim)
    expected: dict[str, tuple[Any, Any]] = field(default_factory=dict)  # Held-out figures, with intervals.

    def __post_init__(self) -> None:
        require_known(self.rule_name, MATCHER_RULES)

    @classmethod
    def of(
        cls,
        data: Dataset,
        examples: Examples,
        fusion: ScoreFusion,
        calibration: Array,
        threshold: float,
        aim: Aim,
    ) -> Self:
        names, polarity, codes, truth = map(data.read, ("member", "polarity", "failure_code", "truth"))
        # As patterns, since new data may lack a matcher, or give a single matcher's file another name.
        distances = ["*" if len(names) == 1 else _pattern(name) for name in names[polarity < 0].tolist()]
        return cls(
            *(fusion, names, polarity, codes, calibration, threshold),
            strangers=float(np.mean(truth[truth != MISSING] == REJECTED)),
            promised=False,
            from_trials=data.kind == "trials",
            # Without its labels, a column per matcher would look like a matrix.
            habits={**data.habits, "distance": distances, "matcher": names.tolist()},
            qualities=quality_names(data),
            profile=profile_of(examples, fusion.inputs),
            aim=aim,
        )

    @property
    def rule_name(self) -> str:
        return self.fusion.rule

    @property
    def labels(self) -> Array:
        """Those of trials. A search names a subject of its own gallery."""
        return TRIAL_LABELS

    @property
    def kept_names(self) -> list[str]:
        return list(self.members[self.fusion.needed].tolist())

    @property
    def abstains(self) -> bool:
        return self.promised

    @property
    def row_names(self) -> list[str]:
        return [*self.members.tolist(), *self.qualities]

    @cached_property
    def sign(self) -> int:
        return self.fusion.sign(self.polarity)

    def reader(self, data: Dataset) -> Reader:
        return _ScoreReader(data, self.lineup(data))

    def lineup(self, data: Dataset) -> Lineup:
        if data.kind not in ("scores", "trials"):
            raise InputError(f"This run fuses matchers' scores, and the data holds {data.kind}.")
        if cause := MATCHER_RULES[self.rule_name].obstacle(len(self.fusion.members), data.kind == "scores"):
            raise InputError(f"The run's rule, '{self.rule_name}', does not apply: {cause}.")
        places, needed = match_members(self.members, data), self.fusion.needed
        lacking = np.setdiff1d(needed, places)
        if len(lacking) == len(needed) or (len(lacking) and self.promised):
            why = "The promise holds only with all" if len(lacking) < len(needed) else "The run needs some"
            names = listing(self.members[lacking], 20)
            raise InputError(f"{why} of the matchers that it kept, and the data lacks {names}.")
        qualities = (
            match_names(self.qualities, quality_names(data))
            if MATCHER_RULES[self.rule_name].needs_quality
            else np.empty(0, int)
        )
        if (qualities < 0).any():
            names = listing(np.array(self.qualities)[qualities < 0])
            raise InputError(f"The run's rule follows the quality {names}, which the data lacks.")
        codes = np.where(
            np.isnan(self.failure_codes[places]), data.read("failure_code"), self.failure_codes[places]
        )
        return Lineup(self.fusion.n_members, places, self.polarity[places], codes, qualities)

    def names_for(self, n_columns: int) -> list[str] | None:
        choices = self.row_names, [self.row_names[row] for row in self.fusion.inputs]
        return next((names for names in choices if len(names) == n_columns), None)

    def block_of(self, sample: Mapping[str, Any]) -> NewScores | None:
        scores = [np.nan] * self.fusion.n_members
        for name, score in sample.items():
            if (
                name not in self._by_name
                or not isinstance(score, float | int | np.number)
                or abs(score) == np.inf
            ):
                return None
            place, polarity, failure_code = self._by_name[name]
            scores[place] = np.nan if score == failure_code else polarity * float(score)
        if not sample.keys() >= self._required:
            return None
        return NewScores(np.array(scores, np.float64).reshape(1, -1, 1))

    def unlike(self, data: Dataset, runner: Runner, shared: Pending) -> str | None:
        return unlike_scores(self, data, runner, shared)

    def unpromised(self) -> Self:
        return replace(self, promised=False)

    def appraisal(self, data: Dataset) -> Appraisal:
        from polyfuse.core.matchers.judging import MatcherAppraisal

        return MatcherAppraisal(self, data)

    def fuse(self, scores: Array) -> Array:
        if not self.promised:
            return self.fusion.fuse(scores)
        return self.fusion.fuse_covered(
            np.zeros(self.n_kept, bool) if self.may_lack is None else self.may_lack, scores
        )

    def decide(self, block: NewScores, probabilities: bool = False) -> Columns:
        """Name the best subject of each search, or say whether each trial is mated."""
        searching = block.owners is not None
        if searching and probabilities:
            raise InputError("`probabilities` is for trials. For a search, see the column confidence.")
        if not searching and MATCHER_RULES[self.rule_name].needs_gallery:
            raise InputError(
                f"The run's rule, '{self.rule_name}', ranks a gallery, and cannot decide a trial."
            )
        fused = self.fuse(block.scores)
        if block.owners is not None and block.subjects is not None:
            best, confidence, doubts = self._identify(block.owners, fused)
            rows, guesses = np.arange(len(best)), block.subjects[block.owners[best]]
            fused, scores = fused[rows, best], block.scores[rows, :, best].T
            ratios = self._ratios(fused)
        else:
            fused, scores, ratios = fused[0], block.scores[0], self._ratios(fused[0])
            matched, doubts = fused >= self.threshold, np.zeros(len(fused), np.intp)
            guesses, confidence = TRIAL_LABELS.take(matched), expit(np.where(matched, ratios, -ratios))
        kept = scores.take(self.fusion.needed, 0)
        used = (kept == kept).sum(0)
        silent = np.isnan(fused)
        reasons = np.where(silent, 1 + (used > 0) if self.promised else 1, doubts)
        rejected = reasons > 0
        columns = {
            **first_columns(guesses, np.where(silent, 0.0, confidence), rejected, _REASONS[reasons]),
            **block.sides,
            "score": blank(self.sign * fused, silent),
            "log_likelihood_ratio": blank(ratios, silent),
            "members_used": used,
            "best_guess": blank(guesses, silent),
        }
        if probabilities:
            columns[PROBABILITIES] = expit(np.where(silent, 0, ratios)[:, None] * [-1, 1])
        return columns

    @cached_property
    def _by_name(self) -> dict[str, tuple[int, int, float]]:
        """Each name's row, polarity and failure code."""
        traits = chain(
            zip(self.polarity.tolist(), self.failure_codes.tolist(), strict=True), repeat((1, np.nan))
        )
        return {name: (row, *next(traits)) for row, name in enumerate(self.row_names)}

    @cached_property
    def _required(self) -> set[str]:
        return {self.row_names[row] for row in self.fusion.inputs}

    def _ratios(self, fused: Array) -> Array:
        return np.asarray(fused * self.calibration[0] + self.calibration[1])

    def _identify(self, owners: Array, fused: Array) -> tuple[Array, Array, Array]:
        """Return each search's best reference, the probability of its subject, and any reason to reject."""
        known = ~np.isnan(fused)
        best = np.where(known, fused, -np.inf).argmax(1)
        top = fused[np.arange(len(best)), best, None]
        own, peak = owners[best, None] == owners, np.nan_to_num(self._ratios(top[:, 0]))
        odds = np.exp((fused - top) * self.calibration[0])
        odds[~known] = 0
        stranger = np.exp(np.minimum(-peak, 600)) * known.sum(1) * self.strangers / (1 - self.strangers)
        mass = odds.sum(1, where=own)
        tied, too_low = ((fused == top) & ~own).any(1), top[:, 0] < self.threshold
        # Trials say nothing of how often a probe is enrolled, so then the threshold decides.
        unlikely = too_low if self.from_trials or self.promised else stranger > mass
        doubts = np.select([tied, unlikely], [3, 4 if self.promised else 5])
        return best, mass / np.maximum(odds.sum(1) + stranger, 1), doubts


@dataclass(frozen=True)
class _ScoreReader:
    data: Dataset
    lineup: Lineup

    @property
    def blocks(self) -> list[slice]:
        return slices(self.data.n_rows, block_rows(self.data.shape("scores")[1:], self.data.dtype("scores")))

    def read(self, fuser: MatcherFuser, rows: slice) -> NewScores:
        data, scores = self.data, self.lineup.arrange(partial(read_scores, self.data, rows))[0]
        if data.kind == "trials":
            sides = [side for side in ("probe", "reference") if side in data]
            return NewScores(scores, sides={side: names_at(data, side, rows) for side in sides})
        owners = data.read("reference_group") if "reference_group" in data else np.arange(scores.shape[2])
        return NewScores(scores, owners, data.read("group_name" if "group_name" in data else "class"))


def names_at(data: Dataset, side: str, rows: slice) -> Array:
    """Read only the names that these rows may need."""
    codes = np.maximum(data.read(side, rows), 0)
    return np.asarray(data.read(f"{side}_name", slice(codes.min(), codes.max() + 1))[codes - codes.min()])


def _pattern(name: str) -> str:
    """Return a pattern that matches this name alone."""
    return "".join(f"[{letter}]" if letter.isalnum() else glob.escape(letter) for letter in name)

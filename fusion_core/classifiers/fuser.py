"""A fitted fuser of classifiers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from polyfuse.core.applying import joined
from polyfuse.core.checks.profile import Profile
from polyfuse.core.classifiers.appraisal import ClassifierAppraisal
from polyfuse.core.classifiers.gaps import Gaps
from polyfuse.core.classifiers.label_fuser import LabelFuser
from polyfuse.core.classifiers.new_data import reader_of
from polyfuse.core.classifiers.one_sample import OneSample
from polyfuse.core.classifiers.source import depth, rows_at_once
from polyfuse.core.classifiers.unlike_data import how_unlike, off_scale
from polyfuse.core.codes import MISSING, Array
from polyfuse.core.compiled import kernel
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.model import (
    PROBABILITIES,
    Appraisal,
    Columns,
    Reader,
    blank,
    first_columns,
    require_known,
)
from polyfuse.core.interfaces.runner import Pending, Runner
from polyfuse.core.member_outputs import Block, Outputs
from polyfuse.core.members.ensemble import Ensemble
from polyfuse.core.reduction import State, slices
from polyfuse.core.rules import RULES
from polyfuse.core.rules.head import Head
from polyfuse.core.rules.rule import Rule, Setting
from polyfuse.core.verdict.confidence import levels_of

_REASONS = np.array(
    ["", "tie", "no evidence", "below the promise's threshold", "a promised member is missing"]
)


@dataclass(frozen=True, kw_only=True)
class ClassifierFuser(LabelFuser):
    setting: Setting
    state: State
    head: Head
    used: Array  # The members that the rule takes, in its order.
    kept: Array  # Those that new data should have.
    gaps: Gaps
    answering: Array  # Rising amounts of evidence. With none, a decision's confidence is its probability.
    confidence: Array  # [such an amount, level]
    whole_scores: bool  # A member that gave scores gave one for every class.
    least_level: int | None  # With a promise, lower levels are rejected.
    ensemble: Ensemble  # Of the used members; empty unless they were built from features.
    member_states: list[State]
    columns: list[list[str]]  # Each view's feature names.
    profile: Profile | None = None  # Of the evaluated data.
    stand_ins: Array | None = None  # Of a sparse crowd: the used members, the most average first.
    expected: dict[str, Any] | None = None  # The evaluation's figures, as `Appraisal.figures` shows them.

    def __post_init__(self) -> None:
        require_known(self.name, RULES)

    @cached_property
    def rule(self) -> Rule:
        return RULES[self.name](self.setting)

    @property
    def n_expected(self) -> int:
        return self.n_kept if self.stand_ins is None else min(self.n_kept, 1)

    @cached_property
    def kept_names(self) -> list[str]:
        return list(map(str, self.members[self.kept].tolist()))

    @property
    def abstains(self) -> bool:
        return self.least_level is not None

    def reader(self, data: Dataset) -> Reader:
        return reader_of(self, data)

    def block_of(self, sample: Mapping[str, Any]) -> Block | None:
        return self._one_sample.block_of(sample)

    def names_for(self, n_columns: int) -> list[str] | None:
        return next((names for names in self._one_sample.layouts if len(names) == n_columns), None)

    def unlike(self, data: Dataset, runner: Runner, shared: Pending) -> str | None:
        reader = self.reader(data)
        return off_scale(self, reader, runner, shared) or how_unlike(self, reader, runner, shared)

    def unpromised(self) -> Self:
        return replace(self, least_level=None, profile=None)

    def appraisal(self, data: Dataset) -> Appraisal:
        return ClassifierAppraisal.of(self.rule.goal, self.classes, self.expected or {}, data)

    def decide(self, block: Block, probabilities: bool = False) -> Columns:
        columns = joined(self._decide(outputs, probabilities) for outputs in self._pieces(block))
        if (
            self.profile
            and not isinstance(block, Outputs)
            and (strange := self.profile.strangers(block)).any()
        ):
            reasons = np.where(strange, "unlike any class", np.ma.getdata(columns["reason"]))
            rejected = columns["rejected"] | strange
            columns |= first_columns(
                np.ma.getdata(columns["label"]), columns["confidence"] * ~strange, rejected, reasons
            )
        return columns

    @cached_property
    def _one_sample(self) -> OneSample:
        return OneSample(self)

    @cached_property
    def kept_places(self) -> Array:
        return np.searchsorted(self.used, self.kept)

    def _pieces(self, block: Block) -> Iterator[Outputs]:
        need = self.rule.needs
        n_rows = len(
            block if isinstance(block, Outputs) else next(view for view in block if view is not None)
        )
        if isinstance(block, Outputs) and n_rows == 1:
            yield block
            return
        for some in slices(n_rows, rows_at_once(self.setting, need)):
            rows = np.arange(some.start, some.stop)
            if isinstance(block, Outputs):
                yield block.rows(rows)
            else:
                yield self.ensemble.answer(
                    self.member_states, block, rows, depth(self.setting, need), need == "scores"
                )

    def _covered(self, outputs: Outputs, answered: Array, unasked: Array | bool) -> Array:
        """A promise needs the usual confidences too, but no kept member that was `unasked` on purpose."""
        if "sure" in self.state:
            named = (outputs.labels >= 0) & (outputs.labels < self.setting.n_classes)
            lacking = named & np.isnan(outputs.known_confidences) & self.state["sure"]
            answered = answered & ~lacking[:, self.kept_places]
        return self.gaps.cover(answered | unasked)

    def _decide(self, outputs: Outputs, with_probabilities: bool, unasked: Array | bool = False) -> Columns:
        (labels, margins, support), shares = self.head.decide(self.rule, self.state, outputs)
        answered, levels = outputs.labels.take(self.kept_places, 1) != MISSING, levels_of(margins)
        covered = self._covered(outputs, answered, unasked) if self.abstains else _ALL
        tables = self.gaps.worth, self.answering, self.confidence, self.least_level or 0
        confidence, reasons, n_used = _judge(labels, levels, shares, answered, covered, *tables)
        guesses, rejected = self.classes.take(np.maximum(labels, 0)), reasons > 0
        return {
            **first_columns(guesses, confidence, rejected, _REASONS.take(reasons)),
            "best_guess": blank(guesses, labels < 0),
            "members_used": n_used,
            "support": blank(support.astype(float).round(3), np.full(len(labels), not self.rule.tabular)),
            **({PROBABILITIES: shares} if with_probabilities else {}),
        }


_ALL = np.empty(0, bool)


@kernel
def _judge(
    labels: Array, levels: Array, shares: Array, answered: Array, covered: Array,
    worth: Array, answering: Array, table: Array, least_level: int,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """Return each decision's confidence, its place in `_REASONS`, and the members behind it."""
    confidence = np.zeros(len(labels))
    reasons = np.zeros(len(labels), np.intp)
    n_used = np.zeros(len(labels), np.int32)
    for row, label in enumerate(labels):
        evidence, above = 0.0, 0
        for member in range(len(worth)):
            evidence += worth[member] * answered[row, member]
            n_used[row] += answered[row, member]
        n_used[row] = max(n_used[row], label != MISSING and len(worth) > 0)  # Or the one that stood in.
        if len(covered) and not covered[row]:
            reasons[row] = 4
        elif label < 0 or levels[row] < least_level:
            reasons[row] = 2 if label == MISSING else 1 if label < 0 else 3
        if label >= 0 and len(answering):
            while above < len(answering) - 1 and answering[above] < evidence:
                above += 1
            below = max(above - 1, 0)
            width = max(answering[above] - answering[below], 1e-12)
            share = min(max((evidence - answering[below]) / width, 0.0), 1.0)
            confidence[row] = table[below, levels[row]] * (1 - share) + table[above, levels[row]] * share
        elif label >= 0:
            confidence[row] = shares[row, label]
        confidence[row] = np.rint(confidence[row] * 1e6) / 1e6
    return confidence, reasons, n_used

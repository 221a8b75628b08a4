"""A fitted fuser of classifiers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from polyfuse.core.classifiers.new_data import reader_of
from polyfuse.core.classifiers.source import depth, rows_at_once
from polyfuse.core.codes import MISSING, Array
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.model import Columns, Model, Reader, blank
from polyfuse.core.members.ensemble import Ensemble
from polyfuse.core.outputs import Outputs
from polyfuse.core.reduction import State, slices
from polyfuse.core.rules import RULES
from polyfuse.core.rules.rule import Rule, Setting
from polyfuse.core.verdict.confidence import levels_of

Block = Outputs | Sequence[Array | None]  # The used members' outputs, or each view's features.

_REASONS = np.array(
    ["", "tie", "no evidence", "below the promise's threshold", "a promised member is missing"]
)


@dataclass(frozen=True)
class ClassifierFuser(Model):
    kind = "classifier"

    name: str  # The rule's.
    setting: Setting
    state: State
    classes: Array
    other_labels: Array
    members: Array  # The names of all members that were evaluated.
    polarity: Array
    used: Array  # The members that the rule takes, in its order.
    kept: Array  # Those that new data should have. A promise covers only samples that have them all.
    answering: Array  # Rising numbers of members that answer, the last as in the evaluation.
    confidence: Array  # [such a number, level]
    whole_scores: bool  # A member that gave scores gave one for every class.
    least_level: int | None  # With a promise, lower levels are rejected.
    ensemble: Ensemble  # Of the used members; empty unless they were built from features.
    member_states: list[State]
    columns: list[list[str]]  # Each view's feature names.
    habits: dict[str, Any]

    def __post_init__(self) -> None:
        if self.name not in RULES:
            raise InputError(
                f"The fuser's rule, {self.name!r}, is unknown. It is damaged, or from a newer polyfuse."
            )

    @cached_property
    def rule(self) -> Rule:
        return RULES[self.name](self.setting)

    @property
    def rule_name(self) -> str:
        return self.name

    @property
    def n_kept(self) -> int:
        return len(self.kept)

    @property
    def labels(self) -> Array:
        return self.classes

    def reader(self, data: Dataset) -> Reader:
        return reader_of(self, data)

    def decide(self, block: Block, probabilities: bool = False) -> Columns:
        pieces = [
            (
                *self.rule.decide(self.state, outputs),
                (outputs.labels[:, np.searchsorted(self.used, self.kept)] != MISSING).sum(1),
            )
            for outputs in self._outputs(block)
        ]
        labels, margins, support, kept = map(np.concatenate, zip(*pieces, strict=True))
        levels, promised = levels_of(margins), self.least_level is not None
        causes = [
            promised & (kept < len(self.kept)),
            labels == MISSING,
            labels < 0,
            levels < (self.least_level or 0),
        ]
        reasons = np.select(causes, [4, 2, 1, 3])
        guesses = self.classes[np.maximum(labels, 0)]
        return {
            "label": blank(guesses, reasons > 0),
            "confidence": np.where(labels >= 0, self._confidence_of(levels, kept), 0.0),
            "rejected": reasons > 0,
            "reason": blank(_REASONS[reasons], reasons == 0),
            "best_guess": blank(guesses, labels < 0),
            "members_used": np.maximum(kept, labels != MISSING).astype(np.int32),  # Or the one that stood in.
            "support": blank(support.astype(float).round(3), np.full(len(labels), not self.rule.tabular)),
        }

    def _outputs(self, block: Block) -> Any:
        need = self.rule.needs
        n_rows = len(
            block if isinstance(block, Outputs) else next(view for view in block if view is not None)
        )
        for some in slices(n_rows, rows_at_once(self.setting, need)):
            rows = np.arange(some.start, some.stop)
            if isinstance(block, Outputs):
                yield block.rows(rows)
            else:
                yield self.ensemble.answer(
                    self.member_states, block, rows, depth(self.setting, need), need == "scores"
                )

    def _confidence_of(self, levels: Array, n_answering: Array) -> Array:
        place = np.interp(n_answering, self.answering, np.arange(len(self.answering)))
        below, above = (self.confidence[side(place).astype(np.intp), levels] for side in (np.floor, np.ceil))
        return np.asarray(below + (above - below) * (place % 1)).round(6)

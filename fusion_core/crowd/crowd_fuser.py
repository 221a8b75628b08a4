"""A fuser that takes answers as they come, however many members there are."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from polyfuse.core.alignment import match_members
from polyfuse.core.applying import joined
from polyfuse.core.classifiers.appraisal import ClassifierAppraisal
from polyfuse.core.classifiers.fuser import ClassifierFuser
from polyfuse.core.classifiers.label_fuser import LabelFuser
from polyfuse.core.codes import MISSING, Array
from polyfuse.core.crowd.answers import Answers, AnswerSource
from polyfuse.core.crowd.consensus import Consensus, count_votes
from polyfuse.core.crowd.ranked import ranked
from polyfuse.core.errors import InputError, listing
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.model import (
    PROBABILITIES,
    Appraisal,
    Columns,
    Reader,
    blank,
    first_columns,
)
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.metrics.metric import Goal
from polyfuse.core.names import UNKNOWN, match_names
from polyfuse.core.reduction import power_of_two_within, slices
from polyfuse.core.rules.rule import decide_on
from polyfuse.core.rules.votes import Vote

_PIECE_VALUES = 2**21


@dataclass(frozen=True, kw_only=True)
class CrowdFuser(LabelFuser):
    consensus: Consensus
    takes_strangers: bool
    by_reliability: ClassifierFuser | None = None  # What true labels taught about the answers in that order.

    @property
    def n_expected(self) -> int:
        return 1 if self.takes_strangers else self.n_kept

    @cached_property
    def kept_names(self) -> list[str]:
        return list(map(str, self.members.tolist()))

    @property
    def abstains(self) -> bool:
        return bool(self.by_reliability and self.by_reliability.abstains)

    def unpromised(self) -> Self:
        return replace(self, by_reliability=self.by_reliability and self.by_reliability.unpromised())

    def reader(self, data: Dataset) -> Reader:
        if data.kind != "outputs":
            raise InputError(f"The fuser takes outputs, and the data holds {data.kind}.")
        members = (
            match_names(data.read("member"), self.members)
            if self.takes_strangers
            else match_members(self.members, data)
        )
        if (turned := (members >= 0) & (data.read("polarity") != self.polarity[members.clip(0)])).any():
            raise InputError(
                f"Pass `distance` as before. It differs for {listing(data.read('member')[turned])}."
            )
        names, codes = self.match_labels(data)
        strangers = np.where(members < 0, len(self.members), members).astype(np.int32)
        return _LinedUp(AnswerSource(data, codes), strangers, names)

    def block_of(self, sample: Mapping[str, Any]) -> Answers | None:
        places, codes = self._places, self.codes
        try:
            given = [(places[name], codes[label]) for name, label in sample.items() if label is not None]
        except (KeyError, TypeError):
            return None
        members, labels = np.array(given, np.int32).reshape(-1, 2).T.copy()
        return Answers(np.array([0, len(given)]), members, labels) if given else None

    def names_for(self, n_columns: int) -> list[str] | None:
        return self.kept_names if n_columns == self.n_kept else None

    def appraisal(self, data: Dataset) -> Appraisal:
        if self.by_reliability:
            return self.by_reliability.appraisal(data)
        goal = Goal(len(self.classes), positive=1 if len(self.classes) == 2 else None)
        return ClassifierAppraisal.of(goal, self.classes, {}, data)

    def decide(self, block: Answers, probabilities: bool = False) -> Columns:
        if not (fitted := self.by_reliability):
            return self._decide_unaided(block, probabilities)
        setting, pieces = fitted.setting, []
        step = power_of_two_within(_PIECE_VALUES / (setting.n_members * setting.n_classes))
        for rows in slices(block.n_rows, step):
            labels, scores = ranked(self.consensus, block.part(rows), setting.n_members, setting.n_labels)
            pieces.append(
                fitted.decide(Outputs.from_scores(scores, setting.rank_edges[-1], labels), probabilities)
            )
        return joined(pieces) | {"members_used": block.sizes.astype(np.int32)}

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.kept_names)}

    def _decide_unaided(self, answers: Answers, with_probabilities: bool) -> Columns:
        shares, silent = self.consensus.probabilities(answers), answers.sizes == 0
        scores = count_votes(answers, len(self.classes)) if self.name == Vote.name else shares
        labels = decide_on(scores * ~silent[:, None], 1.0).labels
        guesses, rejected = self.classes.take(np.maximum(labels, 0)), labels < 0
        confidence = np.take_along_axis(shares, np.maximum(labels, 0)[:, None], 1)[:, 0] * ~rejected
        return {
            **first_columns(
                guesses, confidence.round(6), rejected, np.where(labels == MISSING, "no evidence", "tie")
            ),
            "best_guess": blank(guesses, rejected),
            "members_used": answers.sizes.astype(np.int32),
            "support": blank(confidence, np.ones(len(labels), bool)),
            **({PROBABILITIES: shares} if with_probabilities else {}),
        }


@dataclass(frozen=True)
class _LinedUp:
    source: AnswerSource
    members: Array  # The fuser's number for each of the data's. The one after its last is the average member.
    names: Array  # The data's labels.

    @property
    def blocks(self) -> list[slice]:
        return self.source.blocks

    def read(self, fuser: CrowdFuser, rows: slice) -> Answers:
        starts, members, labels = self.source.read(rows)
        if labels.min(initial=0) == UNKNOWN:
            raise fuser.unknown(self.names[self.source.codes == UNKNOWN])
        return Answers(starts, self.members[members], labels)

"""The short way from one sample's dict to a fuser's block. Whatever is unusual is left to the readers."""

from collections.abc import Mapping
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from polyfuse.core.classifiers.one_answer import AnswerReader
from polyfuse.core.codes import MISSING, Array, code_dtype
from polyfuse.core.columns import named_positive
from polyfuse.core.compiled import kernel
from polyfuse.core.member_outputs import Block, Outputs
from polyfuse.core.rules import satisfies

if TYPE_CHECKING:
    from polyfuse.core.classifiers.fuser import ClassifierFuser

_NUMBERS = (float, np.floating)


class OneSample:
    def __init__(self, fuser: "ClassifierFuser") -> None:
        self._setting, self._views = fuser.setting, fuser.columns
        members = fuser.members.tolist()
        # The names that an array's columns may stand for.
        self.layouts = (
            fuser.columns[:1] * (len(fuser.columns) == 1) if fuser.ensemble else [members, fuser.kept_names]
        )
        self._places = dict.fromkeys(members, -1) | {
            members[m]: at for at, m in enumerate(fuser.used.tolist())
        }
        self._codes = fuser.codes | {None: MISSING}
        self._required = set(compress(fuser.kept_names, fuser.gaps.required & fuser.abstains))
        self._kept, self._dtype = set(fuser.kept_names), code_dtype(len(fuser.known_labels))
        self._takes_scores = fuser.setting.probabilities or satisfies(fuser.rule.needs, "ranks")
        self._positive = (
            named_positive(fuser.classes, fuser.habits.get("positive")) if len(fuser.classes) == 2 else None
        )
        self._binary = fuser.habits.get("binary")
        self._plain = bool((fuser.polarity > 0).all())
        polarity = fuser.polarity[fuser.used]
        self.answers = AnswerReader(self._setting, self._codes, self._positive, polarity, bool(self._binary))

    def block_of(self, sample: Mapping[str, Any]) -> Block | None:
        if self._views:
            return self._features(sample)
        names = sample.keys()
        if not (names <= self._places.keys() and names >= self._required) or self._kept.isdisjoint(names):
            return None
        if self._setting.confidences:
            return self.answers.block_of(sample, self._places)
        if not self._plain:
            return None
        return self._scores(sample) if self._takes_scores else self._labels(sample)

    def _features(self, sample: Mapping[str, Any]) -> list[Array] | None:
        if len(self._views) > 1 or len(sample) != len(self._views[0]):
            return None
        try:
            row = np.array([[sample[name] for name in self._views[0]]], float)
        except (KeyError, TypeError, ValueError):
            return None
        return [row] if row.ndim == 2 and np.abs(row).max() < 1e30 else None

    def _labels(self, sample: Mapping[str, Any]) -> Outputs | None:
        labels = [MISSING] * (self._setting.n_members + 1)  # The last takes the members that are not used.
        try:
            for name, label in sample.items():
                labels[self._places[name]] = self._codes[label]
        except (KeyError, TypeError):
            return None
        return Outputs(np.array([labels[:-1]], self._dtype))

    def _scores(self, sample: Mapping[str, Any]) -> Outputs | None:
        n_classes = self._setting.n_classes
        rows: list[Any] = [(np.nan,) * n_classes] * (self._setting.n_members + 1)
        for name, given in sample.items():
            if isinstance(given, _NUMBERS) and self._positive is not None and 0 <= given <= 1:
                given = (1 - given, given) if self._positive else (given, 1 - given)
            elif isinstance(given, Mapping) and len(given) == n_classes:
                given = [given.get(label) for label in list(self._codes)[:n_classes]]
            if given is None:
                continue
            if not isinstance(given, tuple | list | np.ndarray) or len(given) != n_classes:
                return None
            if not isinstance(given[0], _NUMBERS) or (
                self._binary and isinstance(sample[name], list | np.ndarray)
            ):
                return None  # Labels, or one probability, of as many samples as there are classes.
            rows[self._places[name]] = given
        return self._ranked(rows[:-1])

    def _ranked(self, rows: list[Any]) -> Outputs | None:
        try:
            scores = np.array([rows], np.float32)
        except (TypeError, ValueError):
            return None
        outputs = Outputs.from_scores(scores, self._setting.rank_edges[-1])
        return outputs if _are_whole(scores[0], self._setting.probabilities) else None


@kernel
def _are_whole(scores: Array, probabilities: bool) -> bool:
    """Tell whether each member scores all classes or none, within the range that it should."""
    low, high = (0.0, 1.0) if probabilities else (-1e30, 1e30)
    for row in scores:
        for score in row:
            if not (low <= score <= high if row[0] == row[0] else score != score):
                return False
    return True

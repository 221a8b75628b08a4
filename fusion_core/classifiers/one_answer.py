"""What a member said on one sample, as a Python program has it: a label and a confidence, or scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.names import UNKNOWN, match_outputs, spelling
from polyfuse.core.rules.rule import Setting

_FRACTIONS = (float, np.floating)


class Answer(NamedTuple):
    code: int
    confidence: float = np.nan
    scores: Array | None = None  # Higher is better.


@dataclass(frozen=True)
class AnswerReader:
    setting: Setting
    codes: dict[Any, int]  # By label, the classes first.
    positive: int | None  # The class that a single probability is about.
    polarity: Array
    binary: bool  # Each member gave one probability, so a list of them is about several samples.

    def block_of(self, sample: Mapping[str, Any], places: Mapping[str, int]) -> Outputs | None:
        """Return None if the entries may be columns, with the answers on several samples."""
        if any(map(self._is_column, sample.values())):
            return None
        used = ((name, places[name]) for name in sample if places[name] >= 0)
        return self.outputs({place: self.read(name, place, sample[name]) for name, place in used})

    def outputs(self, answers: Mapping[int, Answer]) -> Outputs:
        shape = 1, self.setting.n_members
        labels, confidences = np.full(shape, MISSING, np.int32), np.full(shape, np.nan, np.float32)
        scores = np.full((*shape, self.setting.n_classes * self.setting.scored), np.nan, np.float32)
        for place, answer in answers.items():
            labels[0, place], confidences[0, place] = answer.code, answer.confidence
            scores[0, place] = np.nan if answer.scores is None else answer.scores
        if not self.setting.scored:
            return Outputs(labels, confidences=confidences)
        return Outputs.from_scores(scores, self.setting.rank_edges[-1], labels).confident(confidences, None)

    def read(self, name: str, place: int, given: Any) -> Answer:
        """Take a label; a tuple or a dict of a `label` and a `confidence`; or the classes' scores."""
        try:
            if pair := self._as_pair(given):
                confidence = np.nan if pair[1] is None else float(np.clip(float(pair[1]), -1e30, 1e30))
                return Answer(self._code(name, pair[0]), confidence)
            if not self._is_scores(given):
                return Answer(self._code(name, given))
            scores = self._scores(given) * self.polarity[place]
        except InputError:
            raise
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f"{name} gave {given!r}: neither a label and a confidence, nor scores."
            ) from None
        return Answer(int(Outputs.from_scores(scores[None, None], 1).labels[0, 0]), scores.max(), scores)

    def _code(self, name: str, label: Any) -> int:
        if (code := self.codes.get(label if label == label else None)) is not None:
            return code
        known = [str(label) for label, code in self.codes.items() if code >= 0]
        said = spelling(str(label).strip())
        if (code := int(match_outputs([said], known)[0]) if said else MISSING) == UNKNOWN:
            raise InputError(
                f"{name} gave the unknown class {label!r}. The fuser knows {listing(known, 12)}."
            )
        return code

    def _scores(self, given: Any) -> Array:
        n_classes = self.setting.n_classes
        if isinstance(given, Mapping):
            by_name = {str(label): score for label, score in given.items()}
            given = [by_name[str(label)] for label in list(self.codes)[:n_classes]]
        elif isinstance(given, _FRACTIONS) and self.positive is not None:
            given = (1 - given, given) if self.positive else (given, 1 - given)
        scores = np.array(given, np.float32).reshape(n_classes)
        if self.setting.probabilities and (np.abs(scores - 0.5) > 0.501).any():
            raise ValueError
        return scores

    def _is_scores(self, given: Any) -> bool:
        is_fraction = isinstance(given, _FRACTIONS) and given == given
        return self.setting.scored and (is_fraction or isinstance(given, Mapping) or np.ndim(given) > 0)

    def _as_pair(self, given: Any) -> tuple[Any, Any] | None:
        if isinstance(given, Mapping) and "label" in given and "label" not in self.codes:
            return given["label"], given.get("confidence")
        if not (isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], Real | None)):
            return None
        return None if self.setting.scored and isinstance(given[0], _FRACTIONS) else (given[0], given[1])

    def _is_column(self, given: Any) -> bool:
        if pair := self._as_pair(given):
            return bool(np.ndim(pair[0]))
        if isinstance(given, Mapping):
            return any(map(np.ndim, given.values()))
        if isinstance(given, str) or not np.ndim(given):
            return False
        is_row = np.shape(given) == (self.setting.n_classes,) and np.asarray(given).dtype.kind == "f"
        return not (is_row and self.setting.scored and (isinstance(given, tuple) or not self.binary))

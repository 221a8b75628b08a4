"""A fitted cascade: it decides on the answers that it would have bought, and knows whom to ask next."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from polyfuse.core.classifiers.fuser import ClassifierFuser
from polyfuse.core.classifiers.gaps import Gaps
from polyfuse.core.classifiers.new_data import reader_of
from polyfuse.core.classifiers.one_answer import Answer
from polyfuse.core.classifiers.one_sample import OneSample
from polyfuse.core.classifiers.unlike_data import how_unlike, off_scale
from polyfuse.core.codes import MISSING, REJECTED, Array
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.model import Columns, Reader, blank
from polyfuse.core.interfaces.runner import Pending, Runner
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.rules.cascade import STUDIED, Fitted


@dataclass(frozen=True, kw_only=True)
class CascadeFuser(ClassifierFuser):
    """Its rule takes all members. The kept ones are those that it asks, unless every one of them fails."""

    @classmethod
    def of(cls, fuser: ClassifierFuser) -> Self:
        kept, gaps = fuser.state["kept"], fuser.gaps
        own: dict[str, Any] = {
            "state": {name: values for name, values in fuser.state.items() if name not in STUDIED},
            "kept": kept,
            "gaps": Gaps(gaps.worth[kept], gaps.required[kept], 0.0, 0.0),
        }
        return cls(**{field.name: getattr(fuser, field.name) for field in fields(fuser)} | own)

    @property
    def first(self) -> str:
        """The member that it always asks."""
        stop = self._fitted.step(0, self._fitted.answers(self._one_sample.answers.outputs({})))[0]
        return str(self.members[self._fitted.stops.sets[stop].argmax()])

    def reader(self, data: Dataset) -> Reader:
        """Even under a promise, a member may not have been asked yet."""
        return reader_of(replace(self, least_level=None), data)

    def unlike(self, data: Dataset, runner: Runner, shared: Pending) -> str | None:
        """Later answers are bought for hard samples only, so only the first are like those evaluated."""
        bought, first = (_Bought(self.reader(data), only_first) for only_first in (False, True))
        return off_scale(self, bought, runner, shared) or how_unlike(self, first, runner, shared)

    def asked(self, outputs: Outputs) -> Array:
        """Tell which answers it asks for, as [sample, member]."""
        return np.asarray(self._fitted.stops.sets[self._fitted.walk(self._fitted.answers(outputs)).stops])

    def ask(self, call: Callable[[str], Any], failed: dict[str, Exception], probabilities: bool) -> Columns:
        fitted, reader, answers, stop = self._fitted, self._one_sample.answers, dict[int, Answer](), 0
        while stop != (stop := int(fitted.step(stop, fitted.answers(reader.outputs(answers)))[0])):
            for member in sorted(set(np.flatnonzero(fitted.stops.sets[stop]).tolist()) - answers.keys()):
                given = call(name := str(self.members[member]))
                try:
                    answers[member] = reader.read(name, member, given)
                except InputError as error:  # It answered, so it is paid.
                    answers[member], failed[name] = Answer(REJECTED), error
        columns = self.decide(reader.outputs(answers), probabilities)
        return columns | {"next": blank(self.members[:1], np.ones(1, bool))}

    @cached_property
    def _fitted(self) -> Fitted:
        return Fitted.of(self.rule, self.state)

    @cached_property
    def _one_sample(self) -> OneSample:
        return OneSample(replace(self, least_level=None))

    def _decide(self, outputs: Outputs, with_probabilities: bool, unasked: Array | bool = False) -> Columns:
        fitted = self._fitted
        ends, wanted = fitted.walk(answers := fitted.answers(outputs))
        asked = fitted.stops.sets[ends]
        heard = outputs.without(~(asked & fitted.stops.heard(answers)))
        return super()._decide(heard, with_probabilities, ~asked[:, self.kept]) | {
            "cost": ((asked & (outputs.labels != MISSING)) @ np.asarray(self.setting.prices)).round(12),
            "next": blank(self.members[wanted], wanted < 0),
        }


@dataclass(frozen=True)
class _Bought:
    """New data without the answers that a cascade would not have bought."""

    reader: Reader
    only_first: bool

    @property
    def blocks(self) -> list[slice]:
        return self.reader.blocks

    def read(self, model: CascadeFuser, rows: slice) -> Outputs:
        outputs: Outputs = self.reader.read(model, rows)
        return outputs.without(model.members != model.first if self.only_first else ~model.asked(outputs))

"""What the rules of a batch of splits build on: the rows' roles, the fitted members, and their order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import add
from typing import Any

import numpy as np

from polyfuse.core.classifiers.design import HELD_OUT, Design, Whole, training_of
from polyfuse.core.classifiers.rehearsals import (
    chances_by_class,
    is_rehearsed,
    order_for_goal,
    recency,
    rehearsal_of,
)
from polyfuse.core.classifiers.source import Source, rows_at_once
from polyfuse.core.codes import MISSING, Array
from polyfuse.core.interfaces.dataset import ArrayGroup
from polyfuse.core.interfaces.runner import Pending, Runner
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.members.family import Training
from polyfuse.core.reduction import State, slices
from polyfuse.core.rules.head import Rehearsal
from polyfuse.core.rules.rule import Need
from polyfuse.core.sampling import first_at_random, merge_samples, sample_rows
from polyfuse.core.verdict.selection import SAMPLE_ROWS, order_members

Part = Sequence[slice]


@dataclass(frozen=True)
class Basis:
    """Of one split."""

    split: int
    roles: Array
    class_sizes: Array  # Of the training rows,
    prior: Array  # and their classes' shares by weight.
    members: Sequence[State] = ()
    order: Array | None = None
    rehearsal: Rehearsal | None = None
    recency: Array | None = None  # By period.


@dataclass(frozen=True)
class Splits:
    """Some splits that share their reads. Each step is a reduction over parts: runs of row blocks."""

    source: Source
    design: Design
    numbers: Sequence[int]
    answers: ArrayGroup | None = None  # The members' rankings in each split, if they were written down first.

    def prepare(
        self, runner: Runner, parts: Sequence[Part], keep: int = 0, rehearse: Need | None = None
    ) -> Pending:
        """Return a `Basis` for each split. `keep` members are put in order; a rehearsal offers `rehearse`."""
        bases = runner.submit(self._draw)
        if self.source.ensemble and not self.answers:
            sums = runner.reduce(self._count_members, self._merge_members, parts, bases)
            bases = runner.submit(self._finish_members, sums, bases)
        if rehearse:
            samples = runner.reduce(self._sample_rehearsals, _join_each, parts, rehearse, bases)
            bases = runner.submit(self._rehearse, rehearse, samples, keep, bases)
        if keep and self.source.goal.is_accuracy:
            samples = runner.reduce(self._sample_labels, _merge_samples, parts, bases)
            bases = runner.submit(self._choose, samples, keep, bases)
        return bases

    def blocks(self, rows: slice, need: Need) -> Iterator[Any]:
        """Yield what each split's outputs come from."""
        if not self.answers:
            yield from [self.source.read(rows, need)] * len(self.numbers)
            return
        for split in self.numbers:
            ranking = self.answers.read(str(split), rows)
            yield Outputs(np.ascontiguousarray(ranking[:, :, 0]), ranking)

    def training(self, rows: slice, basis: Basis) -> Training:
        role = basis.roles[rows]
        return replace(training_of(self.source, rows), weights=role).take(np.flatnonzero(role > 0))

    def in_bag(self, block: Any, rows: slice, basis: Basis, need: Need, training: Training) -> Outputs:
        """Return the outputs for these training rows, from members that did not train on each."""
        left_out = None if basis.split == Whole.APPARENT else training
        return self.source.outputs(block, basis.members, training.rows - rows.start, need, left_out)

    def weighted(self, training: Training, rows: slice, basis: Basis) -> Training:
        """Return the rows as the rules weigh them."""
        if basis.recency is None:
            return training
        periods = self.source.column("period", rows)[training.rows - rows.start]
        return replace(training, weights=training.weights * basis.recency[periods])

    def held_out(
        self, block: Any, rows: slice, basis: Basis, need: Need, share: float = 1.0
    ) -> Iterator[tuple[Array, Outputs]]:
        """Yield places in the block and their outputs, for as many rows as `share` of the block at most."""
        role = basis.roles[rows]
        places = np.flatnonzero(role > 0 if basis.split == Whole.APPARENT else role == HELD_OUT)
        places = places[first_at_random(places, int(np.ceil(share * len(role))))] if share < 1 else places
        for some in slices(len(places), rows_at_once(self.source.setting, need)):
            yield places[some], self.source.outputs(block, basis.members, places[some], need)

    def rankings(self, need: Need, bases: list[Basis], rows: slice) -> Iterator[Array]:
        """Yield each split's ranking[row, member, place], from members that did not train on the row."""
        block = self.source.read(rows, need)
        for basis in bases:
            training = self.training(rows, basis)
            known = self.in_bag(block, rows, basis, need, training).known_ranking
            ranking = np.full((rows.stop - rows.start, *known.shape[1:]), MISSING, self.source.decision_dtype)
            ranking[training.rows - rows.start] = known
            for places, outputs in self.held_out(block, rows, basis, need):
                ranking[places] = outputs.known_ranking
            yield ranking

    def _draw(self) -> list[Basis]:
        truth, n_classes, bases = self.source.data.read("truth"), self.source.setting.n_classes, []
        for split, roles in zip(self.numbers, self.design.roles(self.source.data, self.numbers), strict=True):
            trains = roles > 0
            sizes, weights = (np.bincount(truth[trains], own, n_classes) for own in (None, roles[trains]))
            bases.append(Basis(split, roles, sizes, weights / weights.sum()))
        return bases

    def _count_members(self, bases: list[Basis], rows: slice) -> list[list[State]]:
        features, training = self.source.features(rows), training_of(self.source, rows)
        count = self.source.ensemble.count
        return [count(features, replace(training, weights=np.maximum(b.roles[rows], 0))) for b in bases]

    def _merge_members(self, left: list[list[State]], right: list[list[State]]) -> list[list[State]]:
        return list(map(self.source.ensemble.merge, left, right))

    def _finish_members(self, sums: list[list[State]], bases: list[Basis]) -> list[Basis]:
        finish = self.source.ensemble.finish
        return [replace(basis, members=finish(own)) for basis, own in zip(bases, sums, strict=True)]

    def _sample_rehearsals(self, need: Need, bases: list[Basis], rows: slice) -> list[list[Any]]:
        samples = []
        for basis, block in zip(bases, self.blocks(rows, need), strict=True):
            training = self.training(rows, basis)
            chances = chances_by_class(basis.class_sizes, self.source.setting, need)
            training = training.take(is_rehearsed(training, chances))
            samples.append([(self.in_bag(block, rows, basis, need, training), training)])
        return samples

    def _rehearse(self, need: Need, samples: list[list[Any]], keep: int, bases: list[Basis]) -> list[Basis]:
        setting, rehearsed = self.source.setting, []
        for basis, parts in zip(bases, samples, strict=True):
            rehearsal = rehearsal_of(parts, chances_by_class(basis.class_sizes, setting, need))
            if self.design.n_periods:
                outputs, training, weights = rehearsal
                periods = self.source.data.read("period")[training.rows]
                by_period = recency(rehearsal, periods, self.design.tested_period(basis.split))
                training = replace(training, weights=training.weights * by_period[periods])
                rehearsal = Rehearsal(outputs, training, weights * by_period[periods])
                basis = replace(basis, recency=by_period)
            if keep and not self.source.goal.is_accuracy:
                basis = replace(basis, order=order_for_goal(setting, rehearsal, keep))
            rehearsed.append(replace(basis, rehearsal=rehearsal))
        return rehearsed

    def _sample_labels(self, bases: list[Basis], rows: slice) -> list[State]:
        samples = []
        for basis, block in zip(bases, self.blocks(rows, "labels"), strict=True):
            training = self.training(rows, basis)
            training = training.take(first_at_random(training.rows, SAMPLE_ROWS))
            samples.append(
                sample_rows(self.in_bag(block, rows, basis, "labels", training).labels, training, SAMPLE_ROWS)
            )
        return samples

    def _choose(self, samples: list[State], keep: int, bases: list[Basis]) -> list[Basis]:
        n_classes = self.source.setting.n_classes
        return [
            replace(
                basis, order=order_members(sample["sample_values"], sample["sample_truth"], n_classes, keep)
            )
            for basis, sample in zip(bases, samples, strict=True)
        ]


def _join_each(left: list[list[Any]], right: list[list[Any]]) -> list[list[Any]]:
    return list(map(add, left, right))


def _merge_samples(left: list[State], right: list[State]) -> list[State]:
    return [merge_samples(*pair, SAMPLE_ROWS) for pair in zip(left, right, strict=True)]

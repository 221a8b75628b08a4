"""The task graph of a batch of splits: fit the members, choose among them, fit the rules, decide.

Each step is a reduction over parts, which are runs of row blocks. The splits of a batch share their reads.
On large data the graph is spread over the cluster; on small data one task runs all of it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from polyfuse.core.classifiers.contenders import Candidate, greatest_need
from polyfuse.core.classifiers.design import HELD_OUT, Design, Whole, training_of
from polyfuse.core.classifiers.source import Source, rows_at_once
from polyfuse.core.codes import MISSING, Array, code_dtype
from polyfuse.core.interfaces.dataset import ArrayGroup
from polyfuse.core.interfaces.runner import Pending, Runner
from polyfuse.core.members.family import Training
from polyfuse.core.outputs import Outputs
from polyfuse.core.reduction import State, add_states, slices
from polyfuse.core.rules import RULES
from polyfuse.core.rules.rule import Need
from polyfuse.core.sampling import first_at_random, merge_samples, sample_rows
from polyfuse.core.splits import random_stream
from polyfuse.core.verdict.confidence import N_LEVELS, count_levels, levels_of
from polyfuse.core.verdict.selection import SAMPLE_ROWS, order_members
from polyfuse.core.verdict.tally import NOT_HELD_OUT

Part = Sequence[slice]
Fitted = list[dict[Candidate, State]]  # Per split.
Decided = tuple[Array, Array]  # Decisions and levels, each [candidate, split, row].


@dataclass(frozen=True)
class Basis:
    """What the rules of a batch build on, per split."""

    roles: Array
    members: list[list[State]]
    orders: Sequence[Array | None]


@dataclass(frozen=True)
class Batch:
    source: Source
    design: Design
    splits: Sequence[int]
    candidates: Sequence[Candidate]
    passes: Sequence[Sequence[Candidate]]  # The candidates again, in groups whose states fit in memory.
    record: ArrayGroup | None = None  # Where to keep each decision.
    answers: ArrayGroup | None = None  # The members' rankings in each split, if they were written down first.

    def run(self, runner: Runner, parts: Sequence[Part]) -> Pending:
        """Return the hits of each candidate in each split, and each split's order of members."""
        basis = self.prepare(runner, parts)
        decided: list[Pending] = [None] * len(parts)
        for number, candidates in enumerate(self.passes):
            # Waiting for the pass before keeps only one pass's tables in memory.
            turn = (
                runner.submit(_after, basis, *(runner.submit(len, d) for d in decided)) if number else basis
            )
            fitted = self.fit(runner, parts, turn, candidates)
            decided = [
                runner.submit(self._decide, part, candidates, basis, fitted, earlier)
                for part, earlier in zip(parts, decided, strict=True)
            ]
        counts = [runner.submit(self._close, *pair) for pair in zip(parts, decided, strict=True)]
        return runner.submit(_with_orders, runner.merge(add_states, counts), basis)

    def prepare(self, runner: Runner, parts: Sequence[Part]) -> Pending:
        basis = runner.submit(self._draw)
        if self.source.ensemble and not self.answers:
            sums = runner.reduce(self._count_members, self._merge_members, parts, basis)
            basis = runner.submit(self._finish_members, sums, basis)
        if any(candidate.keep for candidate in self.candidates):
            basis = runner.submit(
                self._choose, runner.reduce(self._sample, _merge_samples, parts, basis), basis
            )
        return basis

    def fit(
        self, runner: Runner, parts: Sequence[Part], basis: Pending, candidates: Sequence[Candidate]
    ) -> Pending:
        counted = runner.reduce(partial(self._count_rules, candidates), self._merge_rules, parts, basis)
        return runner.submit(self._finish_rules, counted)

    def count_calibration(self, needed: Array, basis: Basis, fitted: Fitted, rows: slice) -> State:
        """Count the first candidate's levels on the held-out rows where every needed member answered."""
        counts = count_levels(np.empty(0, np.uint8), np.empty(0, bool))
        truth, candidate = self.source.column("truth", rows), self.candidates[0]
        block = self.source.read(rows, need := greatest_need([candidate]))
        for places, outputs in self._held_out(block, rows, 0, basis, need):
            labels, margins, _ = self._decisions(candidate, fitted[0], outputs, basis.orders[0])
            covered = (labels >= 0) & (outputs.labels[:, needed] != MISSING).all(1)
            counts = counts + count_levels(levels_of(margins[covered]), (labels == truth[places])[covered])
        return {"levels": counts}

    def count_with_fewer(
        self, sizes: Sequence[int], share: float, basis: Basis, fitted: Fitted, rows: slice
    ) -> State:
        """Count the first candidate's levels on a share of the rows, each left with so many members."""
        counts, candidate = np.zeros((len(sizes), N_LEVELS, 2)), self.candidates[0]
        rule, truth = candidate.rule(self.source), self.source.column("truth", rows)
        block = self.source.read(rows, need := greatest_need([candidate]))
        rng = random_stream(self.design.resampling.seed, 5, self.splits[0], rows.start)
        for places, outputs in self._held_out(block, rows, 0, basis, need, ceil(share * len(truth))):
            outputs = self._own(candidate, outputs, basis.orders[0])
            turns = rng.random(outputs.labels.shape).argsort(1)
            for own, size in zip(counts, sizes, strict=True):
                labels, margins, _ = rule.decide(fitted[0][candidate], outputs.without(turns >= size))
                own += count_levels(levels_of(margins), labels == truth[places], labels >= 0)
        return {"levels": counts}

    def rankings(self, need: Need, basis: Basis, rows: slice) -> Iterator[Array]:
        """Yield each split's ranking[row, member, place], from members that did not train on the row."""
        block = self.source.read(rows, need)
        for at in range(len(self.splits)):
            training, in_bag = self._in_bag(block, rows, at, basis, need)
            ranking = np.full(
                (rows.stop - rows.start, *in_bag.known_ranking.shape[1:]),
                MISSING,
                decision_dtype(self.source),
            )
            ranking[training.rows - rows.start] = in_bag.known_ranking
            for places, outputs in self._held_out(block, rows, at, basis, need):
                ranking[places] = outputs.known_ranking
            yield ranking

    def _blocks(self, rows: slice, need: Need) -> Iterator[Any]:
        """Yield what each split's outputs come from."""
        if not self.answers:
            yield from [self.source.read(rows, need)] * len(self.splits)
            return
        for split in self.splits:
            ranking = self.answers.read(str(split), rows)
            yield Outputs(np.ascontiguousarray(ranking[:, :, 0]), ranking)

    def _draw(self) -> Basis:
        nothing = [None] * len(self.splits)
        return Basis(self.design.roles(self.source.data, self.splits), [[] for _ in nothing], nothing)

    def _count_members(self, basis: Basis, rows: slice) -> list[list[State]]:
        features, training = self.source.features(rows), training_of(self.source, rows)
        count = self.source.ensemble.count
        return [count(features, replace(training, weights=np.maximum(role[rows], 0))) for role in basis.roles]

    def _merge_members(self, left: list[list[State]], right: list[list[State]]) -> list[list[State]]:
        return list(map(self.source.ensemble.merge, left, right))

    def _finish_members(self, states: list[list[State]], basis: Basis) -> Basis:
        return replace(basis, members=list(map(self.source.ensemble.finish, states)))

    def _sample(self, basis: Basis, rows: slice) -> list[State]:
        blocks = enumerate(self._blocks(rows, "labels"))
        in_bag = (self._in_bag(block, rows, at, basis, "labels") for at, block in blocks)
        return [sample_rows(outputs.labels, training, SAMPLE_ROWS) for training, outputs in in_bag]

    def _choose(self, samples: list[State], basis: Basis) -> Basis:
        count, n_classes = max(c.keep or 0 for c in self.candidates), self.source.setting.n_classes
        orders = [order_members(s["sample_values"], s["sample_truth"], n_classes, count) for s in samples]
        return replace(basis, orders=orders)

    def _count_rules(self, candidates: Sequence[Candidate], basis: Basis, rows: slice) -> Fitted:
        counted = []
        for at, block in enumerate(self._blocks(rows, greatest_need(candidates))):
            order = basis.orders[at]
            due = list(dict.fromkeys(candidate.fitted_as for candidate in self._due(candidates, at)))
            # No rule fits on a partial classifier's full scores, which are large.
            need = greatest_need([c for c in due if RULES[c.name].needs != "scores"])
            training, outputs = self._in_bag(block, rows, at, basis, need)
            counted.append(
                {c: c.rule(self.source).count(self._own(c, outputs, order), training) for c in due}
            )
        return counted

    def _merge_rules(self, left: Fitted, right: Fitted) -> Fitted:
        pairs = zip(left, right, strict=True)
        return [{c: c.rule(self.source).merge(first[c], second[c]) for c in first} for first, second in pairs]

    def _finish_rules(self, counted: Fitted) -> Fitted:
        return [{c: c.rule(self.source).finish(state) for c, state in split.items()} for split in counted]

    def _decide(
        self,
        part: Part,
        candidates: Sequence[Candidate],
        basis: Basis,
        fitted: Fitted,
        earlier: Decided | None,
    ) -> Decided:
        shape = len(self.candidates), len(self.splits), part[-1].stop - part[0].start
        blank = np.full(shape, NOT_HELD_OUT, decision_dtype(self.source)), np.zeros(shape, np.uint8)
        decisions, levels = (array.copy() for array in earlier) if earlier else blank
        numbers = {candidate: number for number, candidate in enumerate(self.candidates)}
        for rows in part:
            for at, block in enumerate(self._blocks(rows, greatest_need(candidates))):
                due, order = self._due(candidates, at), basis.orders[at]
                for places, outputs in self._held_out(block, rows, at, basis, greatest_need(due)):
                    places = places + rows.start - part[0].start
                    for candidate in due:
                        labels, margins, _ = self._decisions(candidate, fitted[at], outputs, order)
                        # Of a table's partitions only one holds the cell; the others have no evidence.
                        own = numbers[replace(candidate, partition=(0, 1))], at
                        decisions[own][places] = np.maximum(decisions[own][places], labels)
                        levels[own][places] |= levels_of(margins)
        return decisions, levels

    def _close(self, part: Part, decided: Decided) -> State:
        rows, (decisions, levels) = slice(part[0].start, part[-1].stop), decided
        if self.record:
            where = np.s_[:, self.splits[0] : self.splits[-1] + 1, rows]
            self.record.write("decision", where, decisions)
            self.record.write("level", where, levels)
            return {}
        n_classes = self.source.setting.n_classes
        return {
            "right": np.count_nonzero(decisions == self.source.column("truth", rows), axis=2),
            "scored": np.count_nonzero(decisions != NOT_HELD_OUT, axis=2),
            "named": np.array([np.bincount(own[own >= 0], minlength=n_classes) for own in decisions]),
        }

    def _due(self, candidates: Sequence[Candidate], at: int) -> list[Candidate]:
        common = self.splits[at] < 0 or self.splits[at] in self.design.common_splits
        return [candidate for candidate in candidates if common or not RULES[candidate.name].costly]

    def _own(self, candidate: Candidate, outputs: Outputs, order: Array | None) -> Outputs:
        members = candidate.members(self.source, order)
        if RULES[candidate.name].needs in ("labels", "ranks") and members is not None:
            outputs = replace(outputs, scores=None)
        return outputs if members is None else outputs.members(members)

    def _decisions(
        self, candidate: Candidate, fitted: dict[Candidate, State], outputs: Outputs, order: Array | None
    ) -> tuple[Array, Array, Array]:
        outputs = self._own(candidate, outputs, order)
        if candidate.without is not None and order is not None:
            outputs = outputs.without(np.sort(order[: candidate.keep]) == order[candidate.without])
        return candidate.rule(self.source).decide(fitted[candidate.fitted_as], outputs)

    def _in_bag(self, block: Any, rows: slice, at: int, basis: Basis, need: Need) -> tuple[Training, Outputs]:
        role = basis.roles[at, rows]
        places = np.flatnonzero(role > 0)
        training = replace(training_of(self.source, rows), weights=role).take(places)
        left_out = None if self.splits[at] == Whole.APPARENT else training
        return training, self.source.outputs(block, basis.members[at], places, need, left_out)

    def _held_out(
        self, block: Any, rows: slice, at: int, basis: Basis, need: Need, limit: int | None = None
    ) -> Iterator[tuple[Array, Outputs]]:
        role = basis.roles[at, rows]
        places = np.flatnonzero(role > 0 if self.splits[at] == Whole.APPARENT else role == HELD_OUT)
        places = places[first_at_random(places, limit)] if limit else places
        for some in slices(len(places), rows_at_once(self.source.setting, need)):
            yield places[some], self.source.outputs(block, basis.members[at], places[some], need)


def decision_dtype(source: Source) -> np.dtype[Any]:
    return code_dtype(source.setting.n_classes)


def _merge_samples(left: list[State], right: list[State]) -> list[State]:
    return [merge_samples(*pair, SAMPLE_ROWS) for pair in zip(left, right, strict=True)]


def _after(value: Basis, *_: Any) -> Basis:
    return value


def _with_orders(counts: State, basis: Basis) -> State:
    return {**counts, "orders": np.array([order for order in basis.orders if order is not None], np.int64)}

"""The task graph of a batch of splits: fit the rules, decide on what is held out, and count.

On large data the graph is spread over the cluster; on small data one task runs all of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from polyfuse.core.classifiers.basis import Basis, Part, Splits
from polyfuse.core.classifiers.contenders import Candidate, greatest_need
from polyfuse.core.classifiers.counting import NOT_HELD_OUT, Counter, Counts
from polyfuse.core.classifiers.rehearsals import with_head
from polyfuse.core.codes import Array
from polyfuse.core.interfaces.dataset import ArrayGroup
from polyfuse.core.interfaces.runner import Pending, Runner
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.metrics.metric import Judged
from polyfuse.core.reduction import State, add_nested
from polyfuse.core.rules import RULES
from polyfuse.core.rules.head import Head
from polyfuse.core.rules.rule import Picks
from polyfuse.core.verdict.confidence import levels_of
from polyfuse.core.verdict.recommendation import BASELINE

Counted = list[dict[Candidate, State]]  # Per split.
Fit = tuple[State, Head | None]
Fitted = list[dict[Candidate, Fit]]
Decided = tuple[Array, Array, Counts]  # Decisions and levels, each [candidate, split, row], if they are kept.


@dataclass(frozen=True)
class Batch:
    splits: Splits
    candidates: Sequence[Candidate]  # Their numbers are those of the counts and the record.
    passes: Sequence[Sequence[Candidate]]  # Those that run, in groups whose states fit in memory.
    counter: Counter
    record: ArrayGroup | None = None  # Where to keep each decision.
    share: float = 1.0  # Of the rows, at most, are decided.

    @property
    def _has_heads(self) -> bool:
        return self.counter.needs_probabilities or not self.splits.source.goal.is_accuracy

    def run(self, runner: Runner, parts: Sequence[Part]) -> Pending:
        """Return the counts, and under "orders" each split's order of members."""
        bases = self.prepare(runner, parts)
        decided: list[Pending] = [None] * len(parts)
        for number, candidates in enumerate(self.passes):
            # Waiting for the pass before keeps only one pass's tables in memory.
            turn = (
                runner.submit(_after, bases, *(runner.submit(len, d) for d in decided)) if number else bases
            )
            fitted = self.fit(runner, parts, turn, candidates)
            decided = [
                runner.submit(self._decide, part, candidates, bases, fitted, earlier)
                for part, earlier in zip(parts, decided, strict=True)
            ]
        counts = [runner.submit(self._close, *pair) for pair in zip(parts, decided, strict=True)]
        return runner.submit(_with_orders, runner.merge(add_nested, counts), bases)

    def prepare(self, runner: Runner, parts: Sequence[Part]) -> Pending:
        running = [candidate for candidates in self.passes for candidate in candidates]
        rehearse = greatest_need(running) if self._has_heads or self.splits.design.n_periods else None
        return self.splits.prepare(runner, parts, max(c.keep or 0 for c in running), rehearse)

    def fit(
        self, runner: Runner, parts: Sequence[Part], bases: Pending, candidates: Sequence[Candidate]
    ) -> Pending:
        counted = runner.reduce(partial(self._count_rules, candidates), self._merge_rules, parts, bases)
        return runner.submit(self._finish_rules, counted, bases)

    def own(self, candidate: Candidate, outputs: Outputs, basis: Basis) -> Outputs:
        """Return the outputs of the candidate's own members."""
        members = candidate.members(self.splits.source, basis.order)
        if members is None:
            return outputs
        takes_scores = candidate.name == BASELINE or self.splits.source.setting.by_reliability
        if RULES[candidate.name].needs in ("labels", "ranks") and not takes_scores:
            outputs = replace(outputs, scores=None)
        outputs = outputs.members(members)
        if candidate.without is None or basis.order is None:
            return outputs
        return outputs.without(members == basis.order[candidate.without])

    def decisions(self, candidate: Candidate, fit: Fit, outputs: Outputs) -> tuple[Picks, Array]:
        rule, (state, head) = candidate.rule(self.splits.source), fit
        return (
            head.decide(rule, state, outputs)
            if head
            else (rule.decide(state, outputs), np.empty((len(outputs), 0)))
        )

    def _count_rules(self, candidates: Sequence[Candidate], bases: list[Basis], rows: slice) -> Counted:
        splits, counted = self.splits, []
        for basis, block in zip(bases, splits.blocks(rows, greatest_need(candidates)), strict=True):
            due = list(dict.fromkeys(candidate.fitted_as for candidate in self._due(candidates, basis)))
            # No rule fits on a partial classifier's full scores, which are large.
            need = greatest_need([c for c in due if RULES[c.name].needs != "scores"])
            outputs = splits.in_bag(block, rows, basis, need, training := splits.training(rows, basis))
            training = splits.weighted(training, rows, basis)
            counted.append(
                {
                    c: c.rule(splits.source, basis.order).count(self.own(c, outputs, basis), training)
                    for c in due
                }
            )
        return counted

    def _merge_rules(self, left: Counted, right: Counted) -> Counted:
        source, pairs = self.splits.source, zip(left, right, strict=True)
        return [{c: c.rule(source).merge(first[c], second[c]) for c in first} for first, second in pairs]

    def _finish_rules(self, counted: Counted, bases: list[Basis]) -> Fitted:
        pairs = zip(counted, bases, strict=True)
        return [{c: self._finish(c, state, basis) for c, state in own.items()} for own, basis in pairs]

    def _finish(self, candidate: Candidate, state: State, basis: Basis) -> Fit:
        state = (rule := candidate.rule(self.splits.source)).finish(state)
        if not self._has_heads or basis.rehearsal is None:
            return state, None
        rehearsal = basis.rehearsal._replace(outputs=self.own(candidate, basis.rehearsal.outputs, basis))
        return with_head(rule, state, rehearsal, basis.prior, int(basis.class_sizes.sum()))

    def _decide(
        self,
        part: Part,
        candidates: Sequence[Candidate],
        bases: list[Basis],
        fitted: Fitted,
        earlier: Decided | None,
    ) -> Decided:
        splits, source, counts = self.splits, self.splits.source, Counts()
        shape = len(self.candidates), len(bases), (part[-1].stop - part[0].start) * bool(self.record)
        blank = np.full(shape, NOT_HELD_OUT, source.decision_dtype), np.zeros(shape, np.uint8)
        labels, levels = (array.copy() for array in earlier[:2]) if earlier else blank
        for rows in part:
            truth, pools = source.column("truth", rows), splits.design.pools(source.data, rows)
            for at, block in enumerate(splits.blocks(rows, greatest_need(candidates))):
                due = self._due(candidates, basis := bases[at])
                for held_out, outputs in splits.held_out(block, rows, basis, greatest_need(due), self.share):
                    for candidate in due:
                        number = self.candidates.index(candidate.whole)
                        own = self.own(candidate, outputs, basis)
                        owned = candidate.rule(source).owned(own)
                        places, own = held_out[owned], own if isinstance(owned, slice) else own.rows(owned)
                        found, shares = self.decisions(candidate, fitted[at][candidate.fitted_as], own)
                        judged = Judged(found.labels, shares, truth[places], np.ones(len(places)))
                        self.counter.add(counts, number, basis.split, judged, pools[places])
                        if self.record:
                            labels[number, at, places + rows.start - part[0].start] = found.labels
                            levels[number, at, places + rows.start - part[0].start] = levels_of(found.margins)
                            known = own, truth[places], pools[places], self.counter.n_pools
                            if studied := candidate.rule(source).study(
                                fitted[at][candidate.fitted_as][0], *known
                            ):
                                counts = add_nested(counts, {"studies": {basis.split: studied}})
        return labels, levels, add_nested(earlier[2], counts) if earlier else counts

    def _close(self, part: Part, decided: Decided) -> Counts:
        if self.record:
            numbers = self.splits.numbers
            where = np.s_[:, numbers[0] : numbers[-1] + 1, part[0].start : part[-1].stop]
            self.record.write("decision", where, decided[0])
            self.record.write("level", where, decided[1])
        return decided[2]

    def _due(self, candidates: Sequence[Candidate], basis: Basis) -> list[Candidate]:
        design = self.splits.design
        common = basis.split < 0 or basis.split in design.common_splits
        return [candidate for candidate in candidates if common or candidate.name not in design.brief]


def _after(value: list[Basis], *_: object) -> list[Basis]:
    return value


def _with_orders(counts: Counts, bases: list[Basis]) -> Counts:
    return {**counts, "orders": {basis.split: basis.order for basis in bases if basis.order is not None}}

"""The passes of an evaluation over the data."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import TypeVar

import numpy as np

from polyfuse.core.classifiers.batch import Basis, Batch, decision_dtype
from polyfuse.core.classifiers.contenders import Candidate, greatest_need
from polyfuse.core.classifiers.design import Design, Whole, pools_of, training_of
from polyfuse.core.classifiers.source import BLOCK_BYTES, Source, depth
from polyfuse.core.classifiers.task_plan import TaskPlan
from polyfuse.core.codes import Array
from polyfuse.core.interfaces.dataset import ArrayGroup, Dataset, layout_of
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.core.reduction import State, add_states, power_of_two_within, slices
from polyfuse.core.rules.rule import Need
from polyfuse.core.sampling import merge_samples, sample_rows
from polyfuse.core.splits import Resampling
from polyfuse.core.verdict import checks
from polyfuse.core.verdict.tally import tally, tally_details, vote_over_splits

Total = TypeVar("Total")

_ANSWERS, _WAVE_SPLITS = "answers", 10
_FEWEST_ROWS, _FEWER_ROWS, _FEWER_CELLS = 50, 2000, 2e7  # For calibrating with members withheld.


@dataclass(frozen=True)
class Passes:
    workspace: Workspace
    source: Source
    design: Design

    def plan(self, candidates: Sequence[Candidate], n_splits: int) -> TaskPlan:
        return TaskPlan.of(self.source, candidates, n_splits, self.workspace.runner)

    @stage("Fitting and scoring each split")
    def hold_out(self, candidates: Sequence[Candidate]) -> Array:
        """Record every held-out decision in the run's results. Return each split's order of members."""
        scratch, n_splits = self.workspace.scratch, self.design.resampling.n_splits
        plan = self.plan(candidates, n_splits)
        batches = slices(n_splits, size := self._open_record(candidates, plan))
        marks = [f"splits-{batch.start}-of-{size}" for batch in batches]
        left = [number for number, mark in enumerate(marks) if scratch.load(mark) is None]
        todo = [
            self._batch(range(n_splits)[batches[number]], candidates, plan, record=True) for number in left
        ]
        for position, done in self._run(todo, plan):
            scratch.save(marks[left[position]], done["orders"].tolist())
        return np.array([order for mark in marks for order in scratch.load(mark)], np.int64)

    def count_hits(self, candidates: Sequence[Candidate], splits: Sequence[int]) -> list[State]:
        """Return, per batch, right and scored [candidate, split], named [candidate, class] and orders."""
        plan = self.plan(candidates, len(splits))
        batches = [
            self._batch(splits[some], candidates, plan) for some in slices(len(splits), plan.batch_splits)
        ]
        found = dict(self._run(batches, plan))
        return [found[position] for position in range(len(batches))]

    @stage("Scoring the training samples")
    def apparent(self, candidates: Sequence[Candidate]) -> State:
        return self.count_hits(candidates, [Whole.APPARENT])[0]

    @stage("Comparing the rules")
    def tallies(self, n_candidates: int) -> dict[str, State]:
        """Tally the decisions of all splits, of the common ones, and the vote over all."""
        count = partial(_tally_block, self.workspace.results, self.source, self.design)
        return self._over_record(n_candidates, count, _add_tallies)

    @stage("Calibrating confidence")
    def details(self, candidate: int, n_candidates: int, shown: Array) -> State:
        count = partial(_detail_block, self.workspace.results, self.source.data, candidate, shown)
        return self._over_record(n_candidates, count, add_states)

    @stage("Calibrating for missing members")
    def levels_with_fewer(self, candidate: Candidate, sizes: Sequence[int]) -> Array:
        """Return counts[size, level, right]. Small data takes several splits to give enough decisions."""
        runner, parts = self.workspace.runner, self.plan([candidate], 1).parts
        n_rows, wanted, pending = self.source.data.n_rows, _FEWER_ROWS, []
        if candidate.rule(self.source).divisible:  # With few members, a sample meets most of its cells.
            wanted = int(np.clip(_FEWER_CELLS / n_rows, _FEWEST_ROWS, _FEWER_ROWS))
        for split in self.design.common_splits[: min(ceil(3 * wanted / n_rows), 3)]:
            batch = Batch(self.source, self.design, [split], [candidate], [])
            basis = batch.prepare(runner, parts)
            fitted = batch.fit(runner, parts, basis, [candidate])
            count = partial(batch.count_with_fewer, sizes, wanted / n_rows)
            pending.append(runner.reduce(count, add_states, parts, basis, fitted))
        counts: State = runner.result(runner.merge(add_states, pending))
        return counts["levels"]

    @stage("Fitting the fuser")
    def fit_final(self, candidate: Candidate) -> tuple[Basis, State]:
        runner, parts = self.workspace.runner, self.plan([candidate], 1).parts
        batch = self._final(candidate)
        basis = batch.prepare(runner, parts)
        found, fitted = runner.gather([basis, batch.fit(runner, parts, basis, [candidate])])
        return found, fitted[0][candidate]

    @stage("Testing the promise")
    def count_calibration(self, candidate: Candidate, basis: Basis, state: State, needed: Array) -> Array:
        runner, parts = self.workspace.runner, self.plan([candidate], 1).parts
        count = partial(self._final(candidate).count_calibration, needed)
        shared = runner.submit(_same, basis), runner.submit(_same, [{candidate: state}])
        counts: State = runner.result(runner.reduce(count, add_states, parts, *shared))
        return counts["levels"]

    @stage("Checking the members")
    def suspects(self) -> dict[str, list[int]]:
        runner, merge = self.workspace.runner, partial(merge_samples, limit=checks.SAMPLE_ROWS)
        sample = runner.reduce(partial(_sample_labels, self.source), merge, self.plan([], 1).parts)
        return runner.run(_suspects, self.source, sample)

    @stage("Asking the members")
    def member_labels(self) -> Dataset:
        """Return data of every member's label for every sample, from members that did not train on it."""
        source, data, runner = self.source, self.source.data, self.workspace.runner
        if not source.ensemble:
            return data
        batch = Batch(source, Design(Resampling(0)), [Whole.FINAL], [], [])
        parts, shape = self.plan([], 1).parts, (data.n_rows, source.setting.n_members)
        group, dtype = (self.workspace.scratch / "member-labels").arrays, decision_dtype(source)
        group.create(
            "labels", shape, dtype, ("sample", "member"), (min(source.block_rows, shape[0]), shape[1])
        )
        write, basis = partial(_write_labels, batch, group), batch.prepare(runner, parts)
        written = runner.reduce(write, add_states, parts, basis)
        known = {
            "truth": data.read("truth"),
            "class": data.read("class"),
            "member": np.array(source.member_names),
        }
        labels = Dataset.holding("outputs", known, group)
        labels.manifest["arrays"]["labels"] = layout_of(shape, dtype)
        runner.result(written)
        return labels

    def _run(self, batches: Sequence[Batch], plan: TaskPlan) -> Iterator[tuple[int, State]]:
        """Yield each batch's position and result, as it finishes."""
        runner, scratch = self.workspace.runner, self.workspace.scratch
        size = max(_WAVE_SPLITS // plan.batch_splits if plan.write_answers else len(batches), 1)
        for wave in slices(len(batches), size):
            answers = self._write_answers(batches[wave], plan) if plan.write_answers else None
            pending = (plan.submit(runner, replace(batch, answers=answers)) for batch in batches[wave])
            for position, done in runner.stream(pending, total=len(batches[wave]), window=plan.window):
                yield wave.start + position, done
            if answers:
                scratch.remove(_ANSWERS)

    def _write_answers(self, batches: Sequence[Batch], plan: TaskPlan) -> ArrayGroup:
        """Ask the members of several splits in one reading. Their answers are far smaller than features."""
        source, runner = self.source, self.workspace.runner
        batch = Batch(source, self.design, [split for own in batches for split in own.splits], [], [])
        answers, need = (self.workspace.scratch / _ANSWERS).arrays, greatest_need(batches[0].candidates)
        row = source.setting.n_members, depth(source.setting, need)
        for split in batch.splits:
            shape, dimensions = (source.data.n_rows, *row), ("sample", "member", "place")
            answers.create(str(split), shape, decision_dtype(source), dimensions, (source.block_rows, *row))
        write, basis = partial(_write_rankings, batch, need, answers), batch.prepare(runner, plan.parts)
        runner.result(runner.reduce(write, add_states, plan.parts, basis))
        return answers

    def _batch(
        self, splits: Sequence[int], candidates: Sequence[Candidate], plan: TaskPlan, *, record: bool = False
    ) -> Batch:
        results = self.workspace.results if record else None
        return Batch(self.source, self.design, splits, candidates, plan.passes, results)

    def _final(self, candidate: Candidate) -> Batch:
        return Batch(self.source, self.design, [Whole.FINAL], [candidate], [])

    def _record_rows(self, n_candidates: int) -> int:
        """Rows in a chunk of the record: few enough that all their decisions can be tallied at once."""
        row_bytes = n_candidates * (4 * self.design.resampling.n_splits + 40)
        return min(power_of_two_within(2 * BLOCK_BYTES / row_bytes), self.source.block_rows)

    def _open_record(self, candidates: Sequence[Candidate], plan: TaskPlan) -> int:
        """Create the arrays of decisions, unless an interrupted run's will do. Return the splits a batch."""
        run, source = self.workspace, self.source
        earlier = int(run.scratch.load("batch-splits") or 0)
        if 0 < earlier <= 2 * plan.batch_splits:
            return earlier
        for name in run.scratch.names():
            if name.startswith(("batch-splits", "splits-")):
                run.scratch.remove(name)
        shape = len(candidates), self.design.resampling.n_splits, source.data.n_rows
        chunks = shape[0], plan.batch_splits, min(self._record_rows(shape[0]), shape[2])
        for name, dtype in (("decision", decision_dtype(source)), ("level", np.uint8)):
            run.results.create(name, shape, dtype, ("candidate", "split", "sample"), chunks)
        run.results.put("candidate", np.array([c.title(source) for c in candidates]), ["candidate"])
        run.scratch.save("batch-splits", plan.batch_splits)
        return plan.batch_splits

    def _over_record(
        self, n_candidates: int, count: Callable[[slice], Total], merge: Callable[[Total, Total], Total]
    ) -> Total:
        runner = self.workspace.runner
        blocks = slices(self.source.data.n_rows, self._record_rows(n_candidates))
        size = power_of_two_within(len(blocks) / (2 * runner.threads))
        parts = [blocks[some] for some in slices(len(blocks), size)]
        total: Total = runner.result(runner.reduce(count, merge, parts))
        return total


def member_labels(
    workspace: Workspace, data: Dataset, *, members: int, subspace: int | None, seed: int
) -> Dataset:
    source = Source.of(data, members=members, subspace=subspace, seed=seed)
    return Passes(workspace, source, Design(Resampling(0))).member_labels()


def _same(value: Total) -> Total:
    return value


def _tally_block(results: ArrayGroup, source: Source, design: Design, rows: slice) -> dict[str, State]:
    decisions, n_classes = results.read("decision", np.s_[:, :, rows]), source.setting.n_classes
    kinds = {
        "all": decisions,
        "common": decisions.take(design.common_splits, axis=1),
        "voted": vote_over_splits(decisions, n_classes),
    }
    truth, pools = source.data.read("truth", rows), pools_of(source.data, rows)
    return {kind: tally(own, truth, pools, n_classes) for kind, own in kinds.items()}


def _add_tallies(left: dict[str, State], right: dict[str, State]) -> dict[str, State]:
    return {kind: add_states(left[kind], right[kind]) for kind in left}


def _detail_block(results: ArrayGroup, data: Dataset, candidate: int, shown: Array, rows: slice) -> State:
    decisions, levels = (results.read(name, np.s_[candidate, :, rows]) for name in ("decision", "level"))
    return tally_details(decisions, levels, data.read("truth", rows), shown, int(shown.max()) + 1)


def _sample_labels(source: Source, rows: slice) -> State:
    training = training_of(source, rows)
    labelled = training.truth >= 0
    return sample_rows(source.column("labels", rows)[labelled], training.take(labelled), checks.SAMPLE_ROWS)


def _suspects(source: Source, sample: State) -> dict[str, list[int]]:
    return checks.suspect_members(sample["sample_values"], sample["sample_truth"], source.setting.n_classes)


def _write_labels(batch: Batch, arrays: ArrayGroup, basis: Basis, rows: slice) -> State:
    arrays.write("labels", rows, next(batch.rankings("labels", basis, rows))[:, :, 0])
    return {}


def _write_rankings(batch: Batch, need: Need, arrays: ArrayGroup, basis: Basis, rows: slice) -> State:
    for split, ranking in zip(batch.splits, batch.rankings(need, basis, rows), strict=True):
        arrays.write(str(split), rows, ranking)
    return {}

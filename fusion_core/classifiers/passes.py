"""The passes of an evaluation over the data."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from polyfuse.core.classifiers.basis import Basis, Part, Splits
from polyfuse.core.classifiers.batch import Batch
from polyfuse.core.classifiers.contenders import Candidate, greatest_need
from polyfuse.core.classifiers.counting import Counter, Counts
from polyfuse.core.classifiers.design import TRIAL_ROWS, Design, Whole, training_of
from polyfuse.core.classifiers.replay import count_votes, follow_samples, merge_followed
from polyfuse.core.classifiers.source import BLOCK_BYTES, Source, depth
from polyfuse.core.classifiers.task_plan import TaskPlan
from polyfuse.core.codes import Array
from polyfuse.core.interfaces.dataset import ArrayGroup, Dataset, layout_of
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.core.metrics import reported
from polyfuse.core.metrics.confusion import BalancedAccuracy
from polyfuse.core.metrics.means import Accuracy
from polyfuse.core.metrics.metric import Metric
from polyfuse.core.reduction import State, add_nested, add_states, power_of_two_within, slices
from polyfuse.core.rules.rule import Need
from polyfuse.core.sampling import merge_samples, sample_rows
from polyfuse.core.splits import Resampling
from polyfuse.core.verdict import checks

Total = TypeVar("Total")

_ANSWERS, _WAVE_SPLITS = "answers", 10


@dataclass(frozen=True)
class Passes:
    workspace: Workspace
    source: Source
    design: Design

    def plan(self, candidates: Sequence[Candidate], n_splits: int) -> TaskPlan:
        return TaskPlan.of(self.source, candidates, n_splits, self.workspace.runner)

    def counter(self, metrics: Sequence[Metric] | None = None) -> Counter:
        """By default, of every metric that is reported."""
        return Counter(
            metrics or reported(self.source.goal), self.design, self.design.n_pools(self.source.data)
        )

    def batch(self, splits: Sequence[int], candidate: Candidate) -> tuple[Batch, Sequence[Part]]:
        """Return a batch that fits one candidate whole, and its parts."""
        batch = Batch(Splits(self.source, self.design, splits), [candidate], [[candidate]], self.counter())
        return batch, self.plan([candidate], 1).parts

    def hold_out(
        self, candidates: Sequence[Candidate], running: Sequence[Candidate], splits: range
    ) -> Counts:
        """Run some candidates on the next splits, and record their decisions in the results."""
        scratch, plan = self.workspace.scratch, self.plan(running, len(splits))
        size = self._open_record(candidates, plan, splits.stop)
        batches = {
            f"splits-{some.start}-to-{some.stop}": some for some in slices(splits.stop, size, splits.start)
        }
        found = {mark: scratch.load(mark) for mark in batches}
        left = [mark for mark, counts in found.items() if counts is None]
        template = Batch(self._splits([]), candidates, plan.passes, self.counter(), self.workspace.results)
        todo = [replace(template, splits=self._splits(range(splits.stop)[batches[mark]])) for mark in left]
        for position, counts in self._run(todo, plan):
            scratch.save(left[position], counts)
            found[left[position]] = counts
        return reduce(add_nested, found.values())

    def count(
        self, candidates: Sequence[Candidate], splits: Sequence[int], metrics: Sequence[Metric], n_rows: int
    ) -> Counts:
        """Count some metrics on at most so many rows of each split, and record nothing."""
        plan, share = self.plan(candidates, len(splits)), n_rows / self.source.data.n_rows
        batches = [
            Batch(self._splits(splits[some]), candidates, plan.passes, self.counter(metrics), None, share)
            for some in slices(len(splits), plan.batch_splits)
        ]
        return reduce(add_nested, (counts for _, counts in self._run(batches, plan)))

    @stage("Scoring the training samples")
    def apparent(self, candidates: Sequence[Candidate]) -> dict[Candidate, State]:
        """Return each candidate's counts by tally, summed over the pools."""
        counts = self.count(candidates, [Whole.APPARENT], self._of_labels, TRIAL_ROWS)["tiers"][0]
        return {c: {tally: own.sum(0) for tally, own in counts[n].items()} for n, c in enumerate(candidates)}

    @stage("Voting over the replicates")
    def votes(self, n_candidates: int, n_splits: int) -> dict[int, State]:
        count = partial(count_votes, self.workspace.results, self.source.data, self.counter(self._of_labels))
        return dict(self._over_record(n_candidates, n_splits, count, add_nested)["tiers"][0])

    @stage("Calibrating confidence")
    def follow(self, number: int, n_candidates: int, n_splits: int, shown: Array) -> State:
        count = partial(follow_samples, self.workspace.results, self.source.data, number, shown)
        return self._over_record(n_candidates, n_splits, count, merge_followed)

    @property
    def _of_labels(self) -> list[Metric]:
        return [Accuracy(self.source.goal), BalancedAccuracy(self.source.goal)]

    def _splits(self, numbers: Sequence[int]) -> Splits:
        return Splits(self.source, self.design, numbers)

    def _run(self, batches: Sequence[Batch], plan: TaskPlan) -> Iterator[tuple[int, Counts]]:
        """Yield each batch's position and result, as it finishes."""
        runner, scratch = self.workspace.runner, self.workspace.scratch
        size = max(_WAVE_SPLITS // plan.batch_splits if plan.write_answers else len(batches), 1)
        for wave in slices(len(batches), size):
            answers = self._write_answers(batches[wave], plan) if plan.write_answers else None
            pending = (
                plan.submit(runner, replace(batch, splits=replace(batch.splits, answers=answers)))
                for batch in batches[wave]
            )
            for position, done in runner.stream(pending, total=len(batches[wave]), window=plan.window):
                yield wave.start + position, done
            if answers:
                scratch.remove(_ANSWERS)

    def _write_answers(self, batches: Sequence[Batch], plan: TaskPlan) -> ArrayGroup:
        """Ask the members of several splits in one reading. Their answers are far smaller than features."""
        source = self.source
        runner = self.workspace.runner
        answers = (self.workspace.scratch / _ANSWERS).arrays
        splits = self._splits([split for own in batches for split in own.splits.numbers])
        need = greatest_need([candidate for candidates in plan.passes for candidate in candidates])
        row = source.setting.n_members, depth(source.setting, need)
        for split in splits.numbers:
            shape, dimensions = (source.data.n_rows, *row), ("sample", "member", "place")
            answers.create(str(split), shape, source.decision_dtype, dimensions, (source.block_rows, *row))
        write, bases = partial(_write_rankings, splits, need, answers), splits.prepare(runner, plan.parts)
        runner.result(runner.reduce(write, add_states, plan.parts, bases))
        return answers

    def _record_rows(self, n_candidates: int, n_splits: int) -> int:
        """Rows of the record that can be read at once."""
        return min(
            power_of_two_within(2 * BLOCK_BYTES / (n_candidates * (4 * n_splits + 40))),
            self.source.block_rows,
        )

    def _open_record(self, candidates: Sequence[Candidate], plan: TaskPlan, n_splits: int) -> int:
        """Make room in the record for so many splits, keeping a stopped run's. Return a batch's size."""
        scratch, results, source = self.workspace.scratch, self.workspace.results, self.source
        # A race's batches differ from round to round, so each of its splits has chunks of its own.
        racing, (chunk, room) = bool(self.design.round_ends), scratch.load("record") or (0, 0)
        shape = len(candidates), n_splits, source.data.n_rows
        if not 0 < chunk <= 2 * plan.batch_splits:
            for name in scratch.names():
                if name.startswith(("record", "splits-")):
                    scratch.remove(name)
            chunk, room = 1 if racing else plan.batch_splits, n_splits
            n_rows = min(self._record_rows(shape[0], _WAVE_SPLITS if racing else n_splits), shape[2])
            for name, dtype in (("decision", source.decision_dtype), ("level", np.uint8)):
                results.create(
                    name, shape, dtype, ("candidate", "split", "sample"), (shape[0], chunk, n_rows)
                )
            results.put("candidate", np.array([c.title(source) for c in candidates]), ["candidate"])
        for name in ("decision", "level") if room < n_splits else ():
            results.resize(name, shape)
        scratch.save("record", (chunk, max(room, n_splits)))
        return plan.batch_splits if racing else int(chunk)

    def _over_record(
        self,
        n_candidates: int,
        n_splits: int,
        count: Callable[[slice], Total],
        merge: Callable[[Total, Total], Total],
    ) -> Total:
        runner = self.workspace.runner
        blocks = slices(self.source.data.n_rows, self._record_rows(n_candidates, n_splits))
        size = power_of_two_within(len(blocks) / (2 * runner.threads))
        total: Total = runner.result(
            runner.reduce(count, merge, [blocks[some] for some in slices(len(blocks), size)])
        )
        return total


@stage("Asking the members")
def member_labels(workspace: Workspace, source: Source) -> Dataset:
    """Return every member's label for every sample, from members that did not train on it."""
    data, runner = source.data, workspace.runner
    if not source.ensemble:
        return data
    splits = Splits(source, Design(Resampling(0)), [Whole.FINAL])
    parts = TaskPlan.of(source, [], 1, runner).parts
    group, shape = (workspace.scratch / "member-labels").arrays, (data.n_rows, source.setting.n_members)
    chunks = min(source.block_rows, shape[0]), shape[1]
    group.create("labels", shape, source.decision_dtype, ("sample", "member"), chunks)
    written = runner.reduce(
        partial(_write_labels, splits, group), add_states, parts, splits.prepare(runner, parts)
    )
    known = {
        "truth": data.read("truth"),
        "class": data.read("class"),
        "member": np.array(source.member_names),
    }
    labels = Dataset.holding("outputs", known, group)
    labels.manifest["arrays"]["labels"] = layout_of(shape, source.decision_dtype)
    runner.result(written)
    return labels


@stage("Checking the members")
def sample_labels(workspace: Workspace, source: Source, labels: Dataset) -> tuple[Array, Array]:
    """Return labels[sample, member] and the truth, of a sample of the labelled rows."""
    runner, merge = workspace.runner, partial(merge_samples, limit=checks.SAMPLE_ROWS)
    parts = TaskPlan.of(source, [], 1, runner).parts
    sample = runner.result(runner.reduce(partial(_sample_labels, source, labels), merge, parts))
    return sample["sample_values"], sample["sample_truth"]


def _sample_labels(source: Source, labels: Dataset, rows: slice) -> State:
    training = training_of(source, rows)
    labelled = training.truth >= 0
    return sample_rows(labels.read("labels", rows)[labelled], training.take(labelled), checks.SAMPLE_ROWS)


def _write_labels(splits: Splits, arrays: ArrayGroup, bases: list[Basis], rows: slice) -> State:
    arrays.write("labels", rows, next(splits.rankings("labels", bases, rows))[:, :, 0])
    return {}


def _write_rankings(splits: Splits, need: Need, arrays: ArrayGroup, bases: list[Basis], rows: slice) -> State:
    for split, ranking in zip(splits.numbers, splits.rankings(need, bases, rows), strict=True):
        arrays.write(str(split), rows, ranking)
    return {}

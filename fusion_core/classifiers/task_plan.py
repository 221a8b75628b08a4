"""Sizes the tasks of an evaluation from the workers' number and memory. No plan changes a result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil

from polyfuse.core.classifiers.basis import Part
from polyfuse.core.classifiers.batch import Batch
from polyfuse.core.classifiers.contenders import Candidate, greatest_need
from polyfuse.core.classifiers.design import BYTES_PER_ROW
from polyfuse.core.classifiers.source import Source
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.runner import Pending, Runner
from polyfuse.core.members.family import GROUP_FOLDS
from polyfuse.core.reduction import power_of_two_within, slices

_COPIES = 4  # A merge holds both halves, their union and the result.
_MOST_SPLITS = 25  # In one batch, which is also what an interruption can cost.
_TASKS_PER_THREAD = 4
_FEWEST_PARTS = _FEWEST_BATCHES = 4
_READING = 0.1  # What a batch spends on reading the data, in the time of one split.


@dataclass(frozen=True)
class TaskPlan:
    parts: Sequence[Part]
    passes: Sequence[Sequence[Candidate]]
    batch_splits: int
    window: int  # Batches under way at once.
    whole_splits: bool  # One task runs a batch's whole graph, so no table travels between workers.
    write_answers: bool  # Memory is short, so the same features would be read over and over.

    @classmethod
    def of(cls, source: Source, candidates: Sequence[Candidate], n_splits: int, runner: Runner) -> "TaskPlan":
        n_rows, blocks, budget = source.data.n_rows, source.blocks, runner.task_bytes // _COPIES
        folds = GROUP_FOLDS if "group" in source.data else 1
        members = sum(family.state_bytes(n_rows) for family in source.ensemble.families) * folds
        _require("Drawing a split", BYTES_PER_ROW * n_rows, runner, "Use fewer samples")
        _require("Fitting the members", 2 * members, runner, "Use fewer features or classes")
        passes, largest = _passes(source, candidates, budget, runner)
        states = largest + members + n_rows  # Bytes for one split,
        decisions = 2 * 3 * max(len(candidates), 1)  # and for each of its rows.
        n_tasks = _TASKS_PER_THREAD * runner.threads

        large = len(blocks) >= _FEWEST_PARTS
        wide = sum(view.width for view in source.data.views) > 2 * source.setting.n_members
        rereads = len(passes) > 1 or (wide and budget < _FEWEST_BATCHES * states)
        write_answers = bool(large and rereads and source.ensemble and greatest_need(candidates) != "scores")
        whole_splits = not large or (
            not rereads and n_splits >= n_tasks and states + decisions * n_rows <= budget
        )

        fair = min(len(blocks) / max(n_tasks / 2, _FEWEST_PARTS), budget / (decisions * source.block_rows))
        parts = [
            blocks[some] for some in slices(len(blocks), power_of_two_within(fair) if large else len(blocks))
        ]
        width = 1 if whole_splits else len(parts)  # Tasks that a batch runs at once.
        per_split = states + decisions * (n_rows if whole_splits else parts[0][-1].stop)
        # Long tasks are cut finer, so that no worker waits long for the last one.
        batches = max(_FEWEST_BATCHES, ceil(n_tasks * (1 + large) / width))
        batch_splits = max(min(budget // per_split, ceil(n_splits / batches), _MOST_SPLITS), 1)
        if large and whole_splits:
            batch_splits = min(range(batch_splits, 0, -1), key=partial(_duration, n_splits, runner.threads))
        # One more batch keeps the workers busy while another's last merge runs.
        spread_window = ceil(runner.threads / width) + 1 if len(passes) == 1 else 1
        window = 2 * runner.threads + 1 if whole_splits else spread_window
        return cls(parts, passes, batch_splits, window, whole_splits, write_answers)

    def submit(self, runner: Runner, batch: Batch) -> Pending:
        if self.whole_splits:
            return runner.submit(batch.run, Runner(), self.parts)
        return batch.run(runner, self.parts)


def require_room_to_save(source: Source, eligible: Sequence[Candidate], runner: Runner) -> None:
    """A table may be evaluated in partitions, but the fuser holds it whole."""
    sizes = {candidate.name: candidate.rule(source).state_bytes(source.data.n_rows) for candidate in eligible}
    name = min(sizes, key=sizes.__getitem__)
    _require(f"Saving the rule '{name}'", sizes[name], runner, "Add a smaller rule to `rules`")


def _duration(n_splits: int, threads: int, batch_splits: int) -> float:
    """Return when the last thread ends, in the time of one split.

    >>> _duration(12, 2, 4), _duration(12, 2, 3)
    (8.2, 6.2)
    """
    n_full, rest = divmod(n_splits, batch_splits)
    last = rest + _READING if rest and not n_full % threads else 0
    return ceil(n_full / threads) * (batch_splits + _READING) + last


def _passes(
    source: Source, candidates: Sequence[Candidate], budget: int, runner: Runner
) -> tuple[list[list[Candidate]], int]:
    """Group the candidates so that each group's states fit, and return the largest group's bytes."""
    passes: list[list[Candidate]] = [[]]
    loads = [0]
    for whole in candidates:
        rule = whole.rule(source)
        # A sample with a missing member needs cells from every partition.
        divisible = rule.divisible and not source.has_missing and whole.without is None
        n_parts = max(ceil(rule.state_bytes(source.data.n_rows) / budget), 1) if divisible else 1
        for candidate in (replace(whole, partition=(part, n_parts)) for part in range(n_parts)):
            size = candidate.rule(source).state_bytes(source.data.n_rows)
            _require(f"The rule '{whole.name}'", size, runner, "Leave it out with `rules`")
            if loads[-1] + size > budget and size > budget / 100 and loads[-1] > budget / 100:
                passes.append([])
                loads.append(0)
            passes[-1].append(candidate)
            loads[-1] += size
    return passes, max(loads)


def _require(what: str, needed: int, runner: Runner, remedy: str) -> None:
    if needed > runner.task_bytes:
        raise InputError(
            f"{what} needs {needed / 2**20:,.0f} MiB, and a task may use "
            f"{runner.task_bytes / 2**20:,.0f} MiB. "
            f"{remedy}, or give each worker thread more memory."
        )

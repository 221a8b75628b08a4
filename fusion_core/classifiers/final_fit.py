"""Fits the recommended rule for good, calibrates its confidence, and tests its promise."""

from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from polyfuse.core.alignment import column_names
from polyfuse.core.checks.profile import Profile
from polyfuse.core.classifiers.basis import Basis
from polyfuse.core.classifiers.batch import Batch, Fitted
from polyfuse.core.classifiers.contenders import CHOOSING, Candidate, greatest_need
from polyfuse.core.classifiers.counting import NOT_HELD_OUT
from polyfuse.core.classifiers.design import Whole
from polyfuse.core.classifiers.fuser import ClassifierFuser
from polyfuse.core.classifiers.gaps import Gaps
from polyfuse.core.classifiers.passes import Passes
from polyfuse.core.classifiers.promise import Pledge
from polyfuse.core.classifiers.scoreboard import Scoreboard
from polyfuse.core.codes import MISSING, Array
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.interfaces.runner import Pending
from polyfuse.core.members.ensemble import Ensemble
from polyfuse.core.metrics.curves import Auc, bin_edges
from polyfuse.core.metrics.metric import Judged, ratio
from polyfuse.core.reduction import State, add_states
from polyfuse.core.splits import random_stream
from polyfuse.core.verdict.confidence import N_LEVELS, calibrate, count_levels, levels_of
from polyfuse.core.verdict.recommendation import BASELINE, GUESS

_FEWEST_ROWS, _FEWER_ROWS, _FEWER_CELLS = 50, 2000, 2e7  # For calibrating with members withheld.
_DRAWS, _STEPS, _ENOUGH_DECISIONS = 6, 12, 50


@dataclass(frozen=True)
class FinalFit:
    passes: Passes
    candidate: Candidate
    fuser: ClassifierFuser
    bases: Pending
    fitted: Pending
    recency: Array | None

    @classmethod
    @stage("Fitting the fuser")
    def of(
        cls, passes: Passes, candidate: Candidate, levels: Array, sample: tuple[Array, Array]
    ) -> "FinalFit":
        """`levels` counts the held-out decisions, and `sample` has the members' labels and the truth."""
        source, data, runner = passes.source, passes.source.data, passes.workspace.runner
        batch, parts = passes.batch([Whole.FINAL], candidate)
        fitted = batch.fit(runner, parts, bases := batch.prepare(runner, parts), [candidate])
        basis, (state, head) = runner.run(_first, bases, fitted)
        used = candidate.members(source, basis.order)
        used = np.arange(source.setting.n_members) if used is None else used
        kept = _needed(candidate, used, state, sample[0])
        gaps = Gaps.of(sample[0][:, kept], sample[1], source.setting.n_classes)
        anchors = sorted({**_with_fewer(passes, candidate, used, gaps), gaps.usual: levels}.items())
        names = np.array(source.member_names)
        fuser = ClassifierFuser(
            name=candidate.name,
            setting=candidate.rule(source).setting,
            state=state,
            head=head,
            classes=data.read("class"),
            other_labels=np.empty(0, str) if source.ensemble else data.read("other_label"),
            members=names,
            polarity=np.ones(len(names), np.int8) if source.ensemble else data.read("polarity"),
            used=used,
            kept=kept,
            gaps=gaps,
            answering=np.array([evidence for evidence, _ in anchors]),
            confidence=np.array([calibrate(counts) for _, counts in anchors]),
            whole_scores=data.manifest.get("whole_scores", False),
            least_level=None,
            ensemble=source.ensemble.keep(used) if source.ensemble else Ensemble(()),
            member_states=list(basis.members),
            columns=column_names(data),
            habits=data.habits,
            profile=_profile(passes, candidate, used),
        )
        return cls(passes, candidate, fuser, bases, fitted, basis.recency)

    @stage("Testing the promise")
    def promised(
        self, pledge: Pledge, board: Scoreboard, followed: State
    ) -> tuple[ClassifierFuser, dict[str, Any]]:
        """Return the fuser, with a threshold if the promise is granted, and its entry in the summary."""
        fuser, design, goal = self.fuser, self.passes.design, self.passes.source.goal
        by_level = pledge.measure == "accuracy"
        curves = None
        if not by_level:
            curves = board.pooled(board.number(fuser.name), Auc(goal))[0][:, 0, :2].swapaxes(1, 2)
        expected = followed["levels"] if curves is None else curves.sum(0)
        if design.n_periods:
            tested = self._levels_by_period(followed) if curves is None else curves
            n_tested = board.pooled(0, board.metric)[1].sum()
        else:
            counted = (
                self._count_set_aside(by_level) if design.set_aside else {"rows": 0, "counts": 0 * expected}
            )
            tested, n_tested = np.asarray(counted["counts"])[None], counted["rows"]
        step, entry = pledge.settle(expected, tested)
        entry["set_aside"] = design.set_aside
        if step is None:
            return fuser, entry
        if by_level:
            found = {
                "threshold": calibrate(followed["levels"])[step],
                "coverage": entry["accepted"] / n_tested,
            }
            found["rare_class"] = self._rare_class(followed, step, board.census.rarest)
            return replace(fuser, least_level=step), entry | found
        threshold, counts = bin_edges(goal)[step], tested.sum(0)
        found = {
            "threshold": threshold,
            "coverage": counts.sum() / n_tested,
            "flagged": counts[step:].sum() / counts.sum(),
        }
        found["seen_recall"] = counts[step:, 1].sum() / counts[:, 1].sum()
        found["seen_precision"] = counts[step:, 1].sum() / max(counts[step:].sum(), 1)
        head = replace(fuser.head, utility=np.where(np.arange(2) == goal.positive, 1 - threshold, threshold))
        return replace(fuser, head=head, least_level=0, answering=np.empty(0)), entry | found

    def _rare_class(self, followed: State, least_level: int, rare: int) -> dict[str, Any]:
        """Return its held-out recall and precision, were only decisions from this level on accepted."""
        true = (self.passes.source.data.read("truth") == rare) & (followed["label"] != NOT_HELD_OUT)
        named = (followed["label"] == rare) & (followed["level"] >= least_level)
        return {
            "recall": ratio((true & named).sum(), true.sum()),
            "precision": ratio((true & named).sum(), named.sum()),
        }

    def _levels_by_period(self, followed: State) -> Array:
        periods, named = self.passes.source.data.read("period"), followed["label"] >= 0
        tested = map(self.passes.design.tested_period, range(self.passes.design.resampling.n_splits))
        rows = (named & (periods == period) for period in tested)
        return np.array([count_levels(followed["level"][own], followed["right"][own] > 0.5) for own in rows])

    def _count_set_aside(self, by_level: bool) -> State:
        batch, parts = self.passes.batch([Whole.FINAL], self.candidate)
        runner = self.passes.workspace.runner
        count = partial(_count_promised, batch, self.fuser.kept, self.fuser.gaps, by_level)
        counts: State = runner.result(runner.reduce(count, add_states, parts, self.bases, self.fitted))
        return counts


def _first(bases: list[Basis], fitted: Fitted) -> tuple[Basis, Any]:
    return replace(bases[0], roles=np.empty(0), rehearsal=None), next(iter(fitted[0].values()))


def _profile(passes: Passes, candidate: Candidate, used: Array) -> Profile | None:
    source = passes.source
    scored = candidate.rule(source).needs != "labels" or (
        candidate.name == BASELINE and source.setting.probabilities
    )
    if candidate.name == GUESS:
        return None
    return Profile.of(source.data, passes.workspace.runner, source.blocks, used, source.groups, scored)


def _needed(candidate: Candidate, used: Array, state: State, labels: Array) -> Array:
    """Return the members that new data should have. The best member has stand-ins only if it had gaps."""
    if candidate.name != BASELINE:
        return used[:0] if candidate.name == GUESS else used
    complete = (labels[:, state["order"]] != MISSING).all(0)
    return np.sort(state["order"][: complete.argmax() + 1] if complete.any() else state["order"])


def _with_fewer(passes: Passes, candidate: Candidate, used: Array, gaps: Gaps) -> dict[float, Array]:
    """Return counts of levels by how much evidence is left, with members withheld at random."""
    source, runner = passes.source, passes.workspace.runner
    # The best member's margin is its own record, and partial classifiers go missing only with a whole view.
    if candidate.name in CHOOSING or len(used) == 1 or len(source.data.views) == 1:
        return {}
    n_rows, wanted, pending = source.data.n_rows, _FEWER_ROWS, []
    if candidate.rule(source).divisible:  # With few members, a sample meets most of its cells.
        wanted = int(np.clip(_FEWER_CELLS / n_rows, _FEWEST_ROWS, _FEWER_ROWS))
    fixed = replace(candidate, chosen=tuple(used.tolist()), keep=None)
    # Small data takes several splits to give enough decisions.
    for split in passes.design.common_splits[::-1][: min(ceil(3 * wanted / n_rows), 3)]:
        batch, parts = passes.batch([split], candidate)
        batch = replace(batch, candidates=[fixed], passes=[[fixed]], share=wanted / n_rows)
        fitted = batch.fit(runner, parts, bases := batch.prepare(runner, parts), [fixed])
        pending.append(
            runner.reduce(partial(_count_with_fewer, batch, gaps), add_states, parts, bases, fitted)
        )
    counts = runner.result(runner.merge(add_states, pending))
    steps = zip(counts["evidence"], counts["levels"], strict=True)
    return {evidence / own.sum(): own for evidence, own in steps if own.sum() >= _ENOUGH_DECISIONS}


def _count_with_fewer(batch: Batch, gaps: Gaps, bases: list[Basis], fitted: Fitted, rows: slice) -> State:
    splits, (candidate,), (basis,) = batch.splits, batch.candidates, bases
    counts, sums = np.zeros((_STEPS, N_LEVELS, 2)), np.zeros(_STEPS)
    truth = splits.source.column("truth", rows)
    block = splits.source.read(rows, need := greatest_need([candidate]))
    rng = random_stream(splits.design.resampling.seed, 5, basis.split, rows.start)
    for places, outputs in splits.held_out(block, rows, basis, need, batch.share):
        outputs, n_members = batch.own(candidate, outputs, basis), len(gaps.worth)
        for _ in range(_DRAWS):
            # Few members differ more among themselves than many do, so few are drawn more often.
            sizes = np.ceil(rng.random((len(places), 1)) ** 2 * (n_members - (gaps.usual > 1 - 1e-9)))
            fewer = outputs.without(rng.random(outputs.labels.shape).argsort(1) >= sizes)
            found, _ = batch.decisions(candidate, fitted[0][candidate], fewer)
            evidence, named = (fewer.labels != MISSING) @ gaps.worth, found.labels >= 0
            steps = np.minimum(np.sqrt(evidence) * _STEPS, _STEPS - 1).astype(np.intp)
            np.add.at(counts, (steps, levels_of(found.margins), 1 * (found.labels == truth[places])), named)
            sums += np.bincount(steps, evidence * named, _STEPS)
    return {"levels": counts, "evidence": sums}


def _count_promised(
    batch: Batch, kept: Array, gaps: Gaps, by_level: bool, bases: list[Basis], fitted: Fitted, rows: slice
) -> State:
    """Count the rows that were set aside and that a promise would cover."""
    splits, (candidate,), (basis,) = batch.splits, batch.candidates, bases
    curve = Auc(splits.source.goal)
    truth = splits.source.column("truth", rows)
    block = splits.source.read(rows, need := greatest_need([candidate]))
    (state, head), n_rows = fitted[0][candidate], 0
    counts = np.zeros((N_LEVELS, 2)) if by_level else np.zeros((1, *curve.shape))
    head = head if by_level or head is None else replace(head, utility=np.ones(2))  # As under a threshold.
    for places, outputs in splits.held_out(block, rows, basis, need):
        found, shares = batch.decisions(candidate, (state, head), batch.own(candidate, outputs, basis))
        covered = gaps.cover(outputs.labels[:, kept] != MISSING) & (found.labels != MISSING)
        n_rows += len(places)
        if by_level:
            counts += count_levels(
                levels_of(found.margins), found.labels == truth[places], covered & (found.labels >= 0)
            )
        else:
            curve.count(Judged(found.labels, shares, truth[places], covered), np.zeros_like(places), counts)
    return {"counts": counts if by_level else counts[0, 0, :2].T, "rows": np.array(n_rows)}

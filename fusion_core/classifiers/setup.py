"""What is settled before the first split: the members, the rules, and how the rows are held out."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from polyfuse.core.checks.copies import find_copies, join_groups
from polyfuse.core.checks.order import Order, order_matters
from polyfuse.core.classifiers.budget import priced
from polyfuse.core.classifiers.census import Census, goal_of
from polyfuse.core.classifiers.contenders import Candidate, choose_candidates
from polyfuse.core.classifiers.design import Design, round_ends
from polyfuse.core.classifiers.passes import member_labels
from polyfuse.core.classifiers.periods import periods_of
from polyfuse.core.classifiers.promise import Pledge
from polyfuse.core.classifiers.source import Source
from polyfuse.core.classifiers.task_plan import require_room_to_save
from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.core.request import Request
from polyfuse.core.rules import RULES
from polyfuse.core.rules.rule import valid_rank_edges
from polyfuse.core.splits import Resampling
from polyfuse.core.verdict.recommendation import BASELINE, GUESS


@dataclass(frozen=True)
class Setup:
    source: Source  # Its groups also hold copies together.
    census: Census
    design: Design
    candidates: list[Candidate]
    eligible: list[str]  # The rules that may be recommended.
    left_out: dict[str, str]  # Why each other rule does not run.
    pledge: Pledge | None
    labels: Dataset  # The members' labels for samples that they did not train on.
    n_copies: int  # Rows that repeat another.
    order: Order | None  # Only if it matters, and the user has not said whether it is time.

    @classmethod
    def of(cls, workspace: Workspace, data: Dataset, request: Request) -> "Setup":
        rules = request.rules
        edges = valid_rank_edges(request.rank_edges)
        promised = request.promised(data.kind)
        source = Source.of(
            data, members=request.members, subspace=request.subspace, seed=request.seed, rank_edges=edges
        )
        goal, graded = goal_of(data, census := Census.of(data), request), source.offers == "probabilities"
        source = replace(
            source,
            setting=replace(source.setting, probabilities=graded, most_members=request.keep, goal=goal),
        )
        source = priced(source, request, workspace.runner)
        candidates, left_out = choose_candidates(source, rules, request.keep)
        # Rules that the user named are the only ones to recommend, even if the best member does as well.
        unasked = {BASELINE, GUESS}.difference(rules) if rules else set()
        eligible = [c for c in candidates if c.view is None and c.name not in unasked]
        require_room_to_save(source, [c for c in eligible if c.name != GUESS] or eligible, workspace.runner)

        source, n_copies = _with_copies_together(workspace, source)
        census = Census.of(source.data, copies=True) if n_copies else census
        labels, timed = member_labels(workspace, source), "time" in data and not request.no_time
        order = None if timed or request.no_time else _order(workspace, source, labels)
        pledge = Pledge.of(*promised, source.data, census, goal) if promised else None
        design = _design(request, census, pledge.set_aside if pledge and not (timed or order) else 0)
        names = [candidate.name for candidate in eligible]
        setup = cls(source, census, design, candidates, names, left_out, pledge, labels, n_copies, order)
        return setup.forward(workspace, data.read("time")) if timed else setup

    def forward(self, workspace: Workspace, times: Array) -> Self:
        """Return this set-up with splits that run forward in these times. The first periods only train."""
        data = self.source.data
        periods = periods_of(times, data.read("truth") >= 0)
        n_periods = int(periods.max()) + 1
        resampling = Resampling(n_periods - (2 if n_periods > 7 else 1), seed=self.design.resampling.seed)
        data = data.adding({"period": periods}, (workspace.scratch / "periods").arrays)
        return replace(
            self, source=replace(self.source, data=data), design=Design(resampling, n_periods=n_periods)
        )


@stage("Looking for copies")
def _with_copies_together(workspace: Workspace, source: Source) -> tuple[Source, int]:
    copies = find_copies(source.data, workspace.runner, source.blocks)
    if copies is None or (groups := join_groups(source.groups, copies)) is None:
        return source, 0
    added = {"group": groups, "group_name": np.arange(groups.max() + 1)}
    data = source.data.adding(added, (workspace.scratch / "copies").arrays)
    return replace(source, data=data), len(copies) - int(copies.max()) - 1


@stage("Testing the rows' order")
def _order(workspace: Workspace, source: Source, labels: Dataset) -> Order | None:
    order = order_matters(labels, workspace.runner, source.blocks, source.groups)
    return order if order.matters else None


def _design(request: Request, census: Census, set_aside: int) -> Design:
    n_units = census.n_units - set_aside
    if request.folds and request.folds > n_units:
        raise InputError(f"`folds` is {request.folds}, but there are only {n_units} {census.unit} to share.")
    n_splits = request.folds or request.replicates
    ends = () if n_splits else round_ends(census.n_rows * n_units // census.n_units)
    resampling = Resampling(n_splits or ends[-1], bool(request.folds), request.stratify, request.seed)
    costly = request.replicates and not request.folds and not request.rules
    return Design(
        resampling, set_aside, ends, frozenset(n for n, rule in RULES.items() if costly and rule.costly)
    )

"""What is settled before the first split: the members, the rules, and how the rows are held out."""

from dataclasses import dataclass, replace

from polyfuse.core.classifiers.census import Census, goal_of
from polyfuse.core.classifiers.contenders import Candidate, choose_candidates
from polyfuse.core.classifiers.design import Design, round_ends
from polyfuse.core.classifiers.passes import member_labels
from polyfuse.core.classifiers.promise import Pledge
from polyfuse.core.classifiers.source import Source
from polyfuse.core.classifiers.task_plan import require_room_to_save
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.core.request import Request
from polyfuse.core.rules import RULES
from polyfuse.core.rules.rule import valid_rank_edges
from polyfuse.core.splits import Resampling
from polyfuse.core.verdict.recommendation import BASELINE, GUESS


@dataclass(frozen=True)
class Setup:
    source: Source
    census: Census
    design: Design
    candidates: list[Candidate]
    eligible: list[str]  # The rules that may be recommended.
    left_out: dict[str, str]  # Why each other rule does not run.
    pledge: Pledge | None
    labels: Dataset  # The members' labels for samples that they did not train on.

    @classmethod
    def of(cls, workspace: Workspace, data: Dataset, request: Request) -> "Setup":
        rules, edges, promised = (
            request.rules,
            valid_rank_edges(request.rank_edges),
            request.promised(data.kind),
        )
        source = Source.of(
            data, members=request.members, subspace=request.subspace, seed=request.seed, rank_edges=edges
        )
        census = Census.of(data)
        goal, graded = goal_of(data, census, request), source.offers == "probabilities"
        source = replace(
            source,
            setting=replace(source.setting, probabilities=graded, most_members=request.keep, goal=goal),
        )
        candidates, left_out = choose_candidates(source, rules, request.keep)
        # Rules that the user named are the only ones to recommend, even if the best member does as well.
        unasked = {BASELINE, GUESS}.difference(rules) if rules else set()
        eligible = [c for c in candidates if c.view is None and c.name not in unasked]
        require_room_to_save(source, [c for c in eligible if c.name != GUESS] or eligible, workspace.runner)
        pledge = Pledge.of(*promised, data, census, goal) if promised else None
        design = _design(request, census, pledge.set_aside if pledge else 0)
        labels = member_labels(workspace, source)
        return cls(source, census, design, candidates, [c.name for c in eligible], left_out, pledge, labels)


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

"""The things that an evaluation compares: a rule on some of the members."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from polyfuse.core.classifiers.source import Source
from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.rules import RULES, satisfies
from polyfuse.core.rules.anchored import DawidSkene
from polyfuse.core.rules.bins import Bins
from polyfuse.core.rules.cascade import Cascade
from polyfuse.core.rules.ranks import RankRule
from polyfuse.core.rules.rule import Need, Rule
from polyfuse.core.verdict.recommendation import BASELINE, GUESS

# The paper's last step. It is a vote over the replicates' `bins` decisions, so it has no fuser of its own.
REPLICATE_VOTE = "replicate-vote"
RULE_NAMES = (*RULES, REPLICATE_VOTE)
CHOOSING = (BASELINE, GUESS, Cascade.name)  # They choose their own members, and cope when one is missing.
_MOST_RANKED, _MOST_SCORED = 5000, 50_000  # Partial classifiers x classes.


@dataclass(frozen=True)
class Candidate:
    name: str
    view: int | None = None  # Only this view's members.
    keep: int | None = None  # Only so many members, chosen inside each split.
    without: int | None = None  # The member chosen in this place goes missing after fitting.
    partition: tuple[int, int] = (0, 1)
    chosen: tuple[int, ...] | None = None  # Only these members, in every split.

    @property
    def fitted_as(self) -> "Candidate":
        return replace(self, without=None)

    @property
    def whole(self) -> "Candidate":
        return replace(self, partition=(0, 1))

    def members(self, source: Source, order: Array | None) -> Array | None:
        """Return the members that it uses, or None for all."""
        if self.chosen is not None:
            return np.array(self.chosen)
        if self.keep and order is not None:
            return np.sort(order[: self.keep])
        if self.view is not None:
            return np.flatnonzero(source.ensemble.owners == self.view)
        return None

    def rule(self, source: Source, order: Array | None = None) -> Rule:
        """To count, a rule must know which members it has: that takes their `order`."""
        setting = source.setting
        members = self.members(source, np.arange(setting.n_members) if order is None else order)
        setting = setting if members is None else setting.of_members(members)
        return RULES[self.name](replace(setting, partition=self.partition))

    def title(self, source: Source) -> str:
        return self.name if self.view is None else f"{self.name} on {source.data.views[self.view].name}"


def greatest_need(candidates: Sequence[Candidate]) -> Need:
    need: Need = "labels"
    for candidate in candidates:
        need = need if satisfies(need, RULES[candidate.name].needs) else RULES[candidate.name].needs
    return need


def choose_candidates(
    source: Source, named: Sequence[str], keep: int | None
) -> tuple[list[Candidate], dict[str, str]]:
    """Return the candidates, the baseline first, and why each other rule was left out."""
    if unknown := [name for name in named if name not in RULE_NAMES]:
        raise InputError(
            f"{listing(unknown)} is no rule for classifiers. Choose from "
            f"{listing(RULE_NAMES, len(RULE_NAMES))}."
        )
    if keep and keep > source.setting.n_members:
        raise InputError(f"`keep` is {keep}, but there are only {source.setting.n_members} members.")
    usual = [
        name for name, rule in RULES.items() if source.setting.consensus or not issubclass(rule, DawidSkene)
    ]
    wanted = {Bins.name if name == REPLICATE_VOTE else name for name in named or usual} | {BASELINE, GUESS}
    candidates = [
        Candidate(name, keep=None if name in CHOOSING else keep) for name in RULES if name in wanted
    ]
    obstacles = {c.name: why for c in candidates if (why := _obstacle(c.rule(source), source.offers))}
    for name, why in obstacles.items():
        if named:
            raise InputError(f"The rule '{name}' does not apply: {why}.")
    for rule in RULES.values() if source.ensemble and not named else ():
        most = _MOST_RANKED if issubclass(rule, RankRule) else _MOST_SCORED
        if rule.needs == "scores" and source.setting.n_members * source.setting.n_classes > most:
            obstacles[rule.name] = "scoring so many classes is slow, unless `rules` asks for it"
    candidates = [candidate for candidate in candidates if candidate.name not in obstacles]
    views = range(len(source.data.views)) if len(source.data.views) > 1 else ()
    alone = [
        Candidate(candidate.name, view)
        for view in views
        for candidate in candidates
        if candidate.name != GUESS
    ]
    return candidates + [c for c in alone if not c.rule(source).obstacle()], obstacles


def _obstacle(rule: Rule, offered: Need) -> str | None:
    if not satisfies(offered, rule.needs):
        return f"it needs {rule.needs}, and the members give {offered}"
    return rule.obstacle()

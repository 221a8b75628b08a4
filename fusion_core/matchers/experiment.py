"""The tasks of an evaluation. Each reads the data, and returns figures."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.workspace import Scratch
from polyfuse.core.matchers.aim import Aim
from polyfuse.core.matchers.breakdown import ByGroup, count_by_group, describe_groups
from polyfuse.core.matchers.comparisons import Scorer, compare_all, score
from polyfuse.core.matchers.det import OperatingPoint
from polyfuse.core.matchers.fusion import ScoreFusion
from polyfuse.core.matchers.intervals import subject_weights
from polyfuse.core.matchers.losses import least_loss
from polyfuse.core.matchers.matcher_fuser import MatcherFuser
from polyfuse.core.matchers.matcher_rules import MATCHER_RULES
from polyfuse.core.matchers.method import Examples
from polyfuse.core.matchers.panel import Panel, Population
from polyfuse.core.matchers.performance import Figures, Tuning, accuracy_of, figures_of, thresholds_by_rate
from polyfuse.core.matchers.single import select_members

_EXAMPLES, _EXAMPLE_SCORES = 2**17, 2**22


@dataclass(frozen=True)
class Experiment:
    data: Dataset
    aim: Aim
    keep: int | None
    seed: int

    def panels(self, training: Array | None = None) -> tuple[Panel, Panel]:
        """Return the `training` units and the others. With none, both are everyone."""
        subjects = Population.of(self.data)
        train = Panel(self.data, subjects, training)
        return train, train if training is None else Panel(self.data, subjects, ~training)

    def examples(self, panel: Panel) -> Examples:
        examples = panel.examples(min(_EXAMPLES, max(_EXAMPLE_SCORES // panel.lineup.n_rows, 2**10)))
        return replace(examples, loss=partial(least_loss, self.aim)) if self.aim.key else examples

    def fit(self, examples: Examples, rules: list[str]) -> list[ScoreFusion]:
        kept = np.sort(select_members(examples.matchers, self.keep)) if self.keep else None
        return [ScoreFusion.from_examples(rule, examples, kept) for rule in rules]

    def try_split(self, training: Array, rules: list[str]) -> dict[str, Figures]:
        """Fit on the `training` units and test on the others."""
        train, test = self.panels(training)
        fusions = self.fit(self.examples(train), rules)
        verifying = [fusion for fusion in fusions if not MATCHER_RULES[fusion.rule].needs_gallery]
        trained = score(train, list(map(_scorer, verifying)), with_searches=False) if verifying else []
        tunings = {
            fusion.rule: Tuning.of(scored.compared, self.aim)
            for fusion, scored in zip(verifying, trained, strict=True)
        }
        del trained
        weights = subject_weights(test.subjects.n_units, self.seed)
        return {
            fusion.rule: replace(
                figures_of(scored, weights, self.aim, tunings.get(fusion.rule)), used=fusion.needed
            )
            for fusion, scored in zip(fusions, score(test, list(map(_scorer, fusions))), strict=True)
        }

    def try_whole(self, rules: list[str]) -> dict[str, Figures]:
        """Fit and test on every subject. The accuracy is an apparent one, unless the rule fits nothing."""
        panel, _ = self.panels()
        fusions = self.fit(self.examples(panel), rules)
        scorers = [Scorer(fusion.fuse, slice(None), not panel.has_gallery) for fusion in fusions]
        return {
            rule: accuracy_of(scored, panel.subjects.n_units)
            for rule, scored in zip(rules, score(panel, scorers), strict=True)
        }

    def measure_members(self, members: list[int]) -> dict[int, Figures]:
        panel, _ = self.panels()
        scorers = [Scorer(partial(np.take, indices=at, axis=1), slice(at, at + 1)) for at in members]
        weights = subject_weights(panel.subjects.n_units, self.seed)
        figures = {}
        for member, scored in zip(members, score(panel, scorers), strict=True):
            try:
                figures[member] = figures_of(scored, weights, self.aim)
            except InputError as error:
                raise InputError(f"Matcher {self.data.read('member')[member]!r}: {error}") from error
            if "by" in self.data:
                names = self.data.read("by_name")
                counted = count_by_group(scored.compared, thresholds_by_rate(scored.compared), len(names))
                figures[member].groups = describe_groups([counted], names, panel.subjects)
        return figures

    def fit_fuser(
        self, rule: str, promised: MatcherFuser | None
    ) -> tuple[MatcherFuser, Tuning, OperatingPoint]:
        """Fit on every subject, unless a promise has fitted already. Return its errors on all of them too."""
        panel, _ = self.panels()
        if promised:
            seen = compare_all(panel, promised.fuse)
            return promised, Tuning.of(seen, self.aim), seen.det.at(promised.threshold)
        fusion = self.fit(examples := self.examples(panel), [rule])[0]
        tuning = Tuning.of(seen := compare_all(panel, fusion.fuse), self.aim)
        fuser = MatcherFuser.of(self.data, examples, fusion, tuning.calibration, tuning.threshold, self.aim)
        return fuser, tuning, seen.det.at(tuning.threshold)

    def try_groups(self, rule: str, training: Array | None) -> ByGroup:
        """Count each group's errors in a test: at the aim's threshold, and at each overall FMR."""
        train, test = self.panels(training)
        fusion = self.fit(self.examples(train), [rule])[0]
        saved = Tuning.of(compare_all(train, fusion.fuse), self.aim).threshold
        seen = compare_all(test, fusion.fuse)
        return count_by_group(
            seen, {"saved": saved} | thresholds_by_rate(seen), self.data.shape("by_name")[0]
        )


def resuming(
    scratch: Scratch, task: Callable[[list[Any]], dict[Any, Figures]], items: list[Any]
) -> dict[Any, Figures]:
    """Run a task on those rules or members that an interrupted run left no figures for."""
    found = {item: scratch.load(str(item)) for item in items}
    if left := [item for item in items if found[item] is None]:
        found |= task(left)
    for item in left:
        scratch.save(str(item), found[item])
    return found


def _scorer(fusion: ScoreFusion) -> Scorer:
    return Scorer(fusion.fuse, slice(None), not MATCHER_RULES[fusion.rule].needs_gallery)

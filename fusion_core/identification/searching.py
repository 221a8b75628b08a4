"""A search as tasks: each takes one block of probes through one shelf of the gallery."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.identification.candidates import Candidates
from polyfuse.core.identification.matcher import Matcher, is_coded
from polyfuse.core.identification.search_rules import DEFAULT, any_windowed
from polyfuse.core.identification.shelves import Shelf
from polyfuse.core.identification.template_source import Holder, TemplateSource
from polyfuse.core.interfaces.runner import Pending, Runner
from polyfuse.core.reduction import State, power_of_two_within, slices

Lists = dict[str, Candidates]  # By rule.

_TASK_PRODUCTS = 2**35  # Of probes, templates and features, in the 8-bit pass: about a tenth of a second.
_FLOAT_COST, _CODED_COST = 8, 64
_PROBE_VALUES = 2**21


def probe_blocks(probes: TemplateSource, shelves: list[Shelf], rules: list[str]) -> list[slice]:
    """Cut the probes by the data alone, so that no result depends on the cluster."""
    coded = any(map(is_coded, probes.views))
    cost = _CODED_COST if coded else 1 if rules == [DEFAULT] else _FLOAT_COST
    width, templates = probes.width, max(shelf.n_templates for shelf in shelves)
    step = min(max(_TASK_PRODUCTS / (cost * templates * width), 128), 8192, _PROBE_VALUES / width)
    if coded and rules == [DEFAULT]:  # Each task sketches its shelf first, which must be worth while.
        step = max(step, min(templates / 2, 1024))
    return slices(probes.n_rows, power_of_two_within(step))


@dataclass(frozen=True)
class GallerySearch:
    runner: Runner
    matcher: Pending
    shelves: list[Shelf]
    rules: list[str]
    depth: int

    def run(self, probes: TemplateSource, blocks: Sequence[slice]) -> Iterator[Lists]:
        """Yield the lists of each block of probes, in order."""
        submitted = (self.submit(self.runner.submit(probes.read, rows)) for rows in blocks)
        window = 1 + 2 * self.runner.threads // len(self.shelves)
        return self.runner.in_order(submitted, total=len(blocks), window=max(window, 2))

    def submit(self, probes: Pending) -> Pending:
        runner, survey = self.runner, None
        blocks = [_for_tasks(shelf, runner) for shelf in self.shelves]
        if len(blocks) > 1 and any_windowed(self.rules):
            survey = runner.merge(
                np.maximum, [runner.submit(_survey, self.matcher, block, probes) for block in blocks]
            )
        firsts = accumulate((shelf.n_users for shelf in self.shelves), initial=0)
        lists = [
            runner.submit(_search, self.matcher, block, probes, self.rules, self.depth, survey, first)
            for block, first in zip(blocks, firsts, strict=False)
        ]
        return runner.merge(_merge, lists)


def claim_scores(
    runner: Runner,
    matcher: Pending,
    shelves: list[Shelf],
    rule: str,
    probes: Holder,
    rows: Array,
    users: Array,
) -> Array:
    """Return the score of each of these rows against users[row, slot], who are all on one shelf."""
    firsts = np.cumsum([0, *(shelf.n_users for shelf in shelves)])
    homes, parts = np.searchsorted(firsts, users[:, 0], "right") - 1, []
    for home in np.unique(homes):
        own = np.flatnonzero(homes == home)
        parts += [(home, own[part]) for part in slices(len(own), max(_PROBE_VALUES // probes.width, 1))]
    submitted = (
        runner.submit(
            _score,
            matcher,
            _for_tasks(shelves[home], runner),
            probes,
            rows[own],
            users[own] - firsts[home],
            rule,
        )
        for home, own in parts
    )
    scores = np.empty(users.shape, np.float32)
    for at, found in runner.stream(submitted, total=len(parts), window=2 * runner.threads):
        scores[parts[at][1]] = found
    return scores + 0  # Adding 0 turns -0 into 0.


def _score(
    matcher: Matcher, block: Shelf | State, probes: Holder, rows: Array, users: Array, rule: str
) -> Array:
    return matcher.scores(_opened(block), probes.read(rows), users, rule)


def _for_tasks(shelf: Shelf, runner: Runner) -> Shelf | State:
    """A cluster's task reads its shelf afresh, so that its memory does not grow with the gallery."""
    return shelf.held if type(runner) is Runner else shelf


def _opened(block: Shelf | State) -> State:
    return block.searched() if isinstance(block, Shelf) else block


def _survey(matcher: Matcher, block: Shelf | State, probes: list[Array]) -> Array:
    return matcher.survey(_opened(block), probes)


def _search(
    matcher: Matcher,
    block: Shelf | State,
    probes: list[Array],
    rules: list[str],
    depth: int,
    survey: Array | None,
    first_user: int,
) -> Lists:
    found = matcher.search(_opened(block), probes, rules, depth, survey)
    return {rule: lists.counted_from(first_user) for rule, lists in found.items()}


def _merge(earlier: Lists, later: Lists) -> Lists:
    return {rule: earlier[rule].merge(later[rule]) for rule in earlier}

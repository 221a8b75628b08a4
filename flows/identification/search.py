"""A search as Dask tasks: each takes one block of probes through one block of the gallery."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.identification.candidates import Candidates
from polyfuse.core.identification.matcher import is_coded
from polyfuse.core.identification.rules import DEFAULT, any_windowed
from polyfuse.core.interfaces.runner import Pending
from polyfuse.core.reduction import power_of_two_within, slices
from polyfuse.flows.cluster.executor import Executor
from polyfuse.flows.identification.saved import Enrolled
from polyfuse.flows.identification.sources import Source

Lists = dict[str, Candidates]  # By rule.

_TASK_PRODUCTS = 2**35  # Of probes, templates and features, in the 8-bit pass: about a tenth of a second.
_FLOAT_COST, _CODED_COST = 8, 64
_PROBE_VALUES = 2**21


@dataclass(frozen=True)
class Search:
    enrolled: Enrolled
    rules: list[str]
    probes: Source
    depth: int

    def probe_blocks(self) -> list[slice]:
        """Cut the probes by the data alone, so that no result depends on the cluster."""
        cost = 1 if self.rules == [DEFAULT] else _FLOAT_COST
        cost = _CODED_COST if any(map(is_coded, self.probes.views)) else cost
        width, templates = self.probes.width, max(block.n_templates for block in self.enrolled.blocks)
        step = min(max(_TASK_PRODUCTS / (cost * templates * width), 128), 8192, _PROBE_VALUES / width)
        return slices(self.probes.store.n_rows, power_of_two_within(step))

    def run(self, executor: Executor, blocks: Sequence[slice]) -> Iterator[Lists]:
        """Yield the lists of each block of probes, in order."""
        submitted = (self.submit(executor, executor.submit(self.probes.read, rows)) for rows in blocks)
        window = 1 + 2 * executor.threads // len(self.enrolled.blocks)
        return executor.in_order(submitted, total=len(blocks), window=max(window, 2))

    def submit(self, executor: Executor, probes: Pending) -> Pending:
        blocks, survey = range(len(self.enrolled.blocks)), None
        if len(blocks) > 1 and any_windowed(self.rules):
            survey = executor.merge(
                np.maximum, [executor.submit(_survey, self, probes, block) for block in blocks]
            )
        return executor.merge(
            _merge, [executor.submit(_search, self, probes, block, survey) for block in blocks]
        )


def _survey(search: Search, probes: list[Array], block: int) -> Array:
    enrolled = search.enrolled
    return enrolled.matcher().survey(enrolled.read_block(block), probes)


def _search(search: Search, probes: list[Array], block: int, survey: Array | None) -> Lists:
    enrolled = search.enrolled
    found = enrolled.matcher().search(enrolled.read_block(block), probes, search.rules, search.depth, survey)
    return {rule: lists.counted_from(enrolled.blocks[block].first_user) for rule, lists in found.items()}


def _merge(earlier: Lists, later: Lists) -> Lists:
    return {rule: earlier[rule].merge(later[rule]) for rule in earlier}

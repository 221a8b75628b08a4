"""A fitted gallery: the model that `identify` saves."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.identification.candidates import NOBODY, Candidates
from polyfuse.core.identification.matcher import GalleryOptions, Matcher
from polyfuse.core.identification.searching import GallerySearch, probe_blocks
from polyfuse.core.identification.shelves import Shelf
from polyfuse.core.identification.strangers import DEPTH, Gate, leads
from polyfuse.core.identification.template_source import TemplateSource
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.model import Columns, Model, blank
from polyfuse.core.interfaces.runner import Pending, Runner
from polyfuse.core.reduction import slices

_REASONS = np.array(["not enrolled", "tie"])
_INLINE_PROBES = 1024


@dataclass(frozen=True)
class ProbeReader:
    probes: TemplateSource
    blocks: list[slice]

    def read(self, model: Any, rows: slice) -> list[Array]:
        return self.probes.read(rows)


@dataclass(frozen=True)
class EnrolledGallery(Model):
    kind = "gallery"

    matcher: Matcher
    options: GalleryOptions
    gate: Gate
    shelves: list[Shelf]
    users: Array  # Their labels, shelf by shelf.
    columns: list[list[str]]  # Each view's feature names.
    habits: dict[str, Any]

    @property
    def rule_name(self) -> str:
        return self.gate.rule

    @property
    def n_kept(self) -> int:
        return len(self.matcher.views)

    @property
    def labels(self) -> Array:
        return self.users

    @property
    def kept_names(self) -> list[str]:
        return [view.name for view in self.matcher.views]

    def description(self) -> dict[str, Any]:
        """Return the entries of a summary that need no probes."""
        return {
            "recommended": self.rule_name,
            "fuse": self.n_kept > 1 or not self.rule_name.startswith("whole-template"),
            "kept": self.kept_names,
            "metric": "accuracy",
            "gallery": {"users": len(self.users), "templates": sum(s.n_templates for s in self.shelves)},
        }

    def reader(self, data: Dataset) -> ProbeReader:
        probes = TemplateSource.of(data, self.matcher.views, self.columns)
        return ProbeReader(probes, probe_blocks(probes, self.shelves, [self.rule_name]))

    def search(self, probes: list[Array], depth: int) -> Candidates:
        """Search in this thread."""
        search = GallerySearch(Runner(), self.matcher, self.shelves, [self.rule_name], depth)
        blocks = ([view[rows] for view in probes] for rows in slices(len(probes[0]), _INLINE_PROBES))
        return Candidates.stack([search.submit(block)[self.rule_name] for block in blocks])

    def decide(self, block: list[Array], probabilities: bool = False) -> Columns:
        _refuse_probabilities(probabilities)
        return self.answers(self.search(block, DEPTH + 1))

    def stream(
        self, data: Dataset, runner: Runner, shared: Pending, probabilities: bool = False
    ) -> Iterator[Columns]:
        """A task takes one shelf, where another model's takes the whole model."""
        _refuse_probabilities(probabilities)
        reader, rule = self.reader(data), self.rule_name
        search = GallerySearch(
            runner, runner.submit(getattr, shared, "matcher"), self.shelves, [rule], DEPTH + 1
        )
        found = zip(reader.blocks, search.run(reader.probes, reader.blocks), strict=True)
        return ({"id": data.ids(rows), **self.answers(lists[rule])} for rows, lists in found)

    def answers(self, lists: Candidates) -> Columns:
        """`nearest` is the first candidate whatever the answer: the label to use if nobody is a stranger."""
        first, lead = lists.users[:, 0], leads(lists, self.rule_name)
        rejected, nobody = ~self.gate.accepts(lists), first == NOBODY
        tied, nearest = ~nobody & (lead > self.gate.threshold), self.users[first]
        return {
            "label": blank(nearest, rejected),
            "confidence": self.gate.confidence(lists),
            "rejected": rejected,
            "reason": blank(_REASONS[tied.astype(int)], ~rejected),
            "nearest": blank(nearest, nobody),
            "score": blank(lists.scores[:, 0] + 0, nobody),  # Adding 0 turns -0 into 0.
            "lead": lead,
            "best_guess": blank(nearest, nobody),
            "members_used": np.full(len(first), self.n_kept, np.int32),
        }

    def candidate_rows(self, ids: Array, lists: Candidates, count: int) -> Columns:
        probes, places = np.nonzero(lists.users[:, :count] != NOBODY)
        return {
            "id": ids[probes],
            "rank": places + 1,
            "label": self.users[lists.users[probes, places]],
            "score": lists.scores[probes, places] + 0,
        }


def _refuse_probabilities(asked: bool) -> None:
    if asked:
        raise InputError("A gallery gives scores and a confidence, but no `probabilities`.")

"""A fitted gallery: the model that `identify` saves."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.identification.candidates import NOBODY, Candidates
from polyfuse.core.identification.matcher import GalleryOptions, Matcher, present_in
from polyfuse.core.identification.searching import GallerySearch, probe_blocks
from polyfuse.core.identification.shelves import Shelf, ShelvedTemplates
from polyfuse.core.identification.stand_ins import set_gate
from polyfuse.core.identification.strangers import DEPTH, Gate, Tail, leads, least_fpir
from polyfuse.core.identification.template_source import TemplateSource
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.model import Columns, Model, blank, first_columns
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
    n_fitted: int  # How many users it had when the matcher was fitted.

    @property
    def rule_name(self) -> str:
        return self.gate.rule

    @property
    def labels(self) -> Array:
        return self.users

    @property
    def kept_names(self) -> list[str]:
        return [view.name for view in self.matcher.views]

    @property
    def size(self) -> dict[str, Any]:
        return {"users": len(self.users), "templates": sum(shelf.n_templates for shelf in self.shelves)}

    def description(self) -> dict[str, Any]:
        """Return the entries of a summary that need no probes."""
        return {
            "recommended": self.rule_name,
            "fuse": self.n_kept > 1 or not self.rule_name.startswith("whole-template"),
            "kept": self.kept_names,
            "metric": "accuracy",
            "gallery": self.size,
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
        return self.answers(self.search(block, DEPTH + 1), present_in(block), Runner())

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
        present = reader.probes.present
        return (
            {"id": data.ids(rows), **self.answers(lists[rule], present(rows), runner)}
            for rows, lists in found
        )

    def answers(self, lists: Candidates, present: Array, runner: Runner) -> Columns:
        """`nearest` is the first candidate whatever the answer: the label to use if nobody is a stranger."""
        first, lead = lists.users[:, 0], leads(lists, self.rule_name)
        ahead, confidence = self.judge(lead, present, runner)
        clear, nobody, nearest = lists.clear, first == NOBODY, self.users[first]
        rejected, tied = ~(ahead & clear), ~nobody & ahead
        return {
            **first_columns(nearest, np.where(clear, confidence, 0), rejected, _REASONS[tied.astype(int)]),
            "nearest": blank(nearest, nobody),
            "score": blank(lists.scores[:, 0] + 0, nobody),  # Adding 0 turns -0 into 0.
            "lead": lead,
            "best_guess": blank(nearest, nobody),
            "members_used": present.sum(1, dtype=np.int32),
        }

    def judge(self, lead: Array, present: Array, runner: Runner) -> tuple[Array, Array]:
        """Return whether each lead is enough to name a user, and the confidence."""
        ahead, confidence = np.empty(len(lead), bool), np.empty(len(lead))
        for rows, gate in self.gates(present, runner):
            ahead[rows], confidence[rows] = lead[rows] > gate.threshold, gate.confidence(lead[rows])
        return ahead, confidence

    def gates(self, present: Array, runner: Runner) -> Iterator[tuple[Array | slice, Gate]]:
        """Yield some probes and their gate. Strangers get further ahead on fewer views, so gates differ."""
        if present.all():
            yield slice(None), self.gate
            return
        for views in np.unique(present, axis=0):
            if (key := views.tobytes()) not in self._gates:
                self._gates[key] = self.gate if views.all() else self.strictest_gate(runner, views)
            yield (present == views).all(1), self._gates[key]

    @cached_property
    def _gates(self) -> dict[bytes, Gate]:
        return {}

    def impostors(self, runner: Runner) -> Tail:
        """Return the scores of false claims, which release 0.1.0 did not keep."""
        if b"" not in self._gates:
            self._gates[b""] = self.new_gate(runner, 1)
        return cast(Tail, self._gates[b""].impostors)

    def new_gate(self, runner: Runner, fpir: float | None, present: Array | None = None) -> Gate:
        """Set a gate on the templates that are enrolled now."""
        source, roster = ShelvedTemplates.of(self.matcher, self.shelves, self.users)
        later = np.arange(self.n_fitted, len(roster))  # Enrolled since the fit.
        return set_gate(
            runner, self.matcher, self.shelves, source, roster, self.rule_name, fpir,
            outsiders=later if len(later) >= max(self.n_fitted, 10) else None, present=present,
        )  # fmt: skip

    def strictest_gate(self, runner: Runner, present: Array | None = None) -> Gate:
        """Set a gate for the gallery's own rate or, if too few users are left for that, a cautious one."""
        fpir = self.options.fpir
        return self.new_gate(runner, fpir if fpir and fpir >= least_fpir(len(self.users)) else None, present)

    def candidate_rows(self, ids: Array, lists: Candidates, count: int) -> Columns:
        probes, places = np.nonzero(lists.users[:, :count] != NOBODY)
        return {
            "id": ids[probes],
            "rank": places + 1,
            "label": self.users[lists.users[probes, places]],
            "score": lists.scores[probes, places] + 0,
        }


def require_gallery(model: Model) -> EnrolledGallery:
    if not isinstance(model, EnrolledGallery):
        raise InputError("This run holds a fuser from evaluate, and no gallery. Make one with identify.")
    return model


def _refuse_probabilities(asked: bool) -> None:
    if asked:
        raise InputError("A gallery gives scores and a confidence, but no `probabilities`.")

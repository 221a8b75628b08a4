"""A gallery's templates, in blocks of whole users that are read one at a time."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.identification.enrolment import (
    Roster,
    Templates,
    gathered_rows,
    owners_of,
    rows_of,
    starts_of,
)
from polyfuse.core.identification.matcher import Matcher
from polyfuse.core.identification.template_source import Holder
from polyfuse.core.interfaces.dataset import ArrayGroup, MemoryGroup
from polyfuse.core.interfaces.saving import Deferred
from polyfuse.core.members.family import View
from polyfuse.core.reduction import State


@dataclass(frozen=True)
class Shelf:
    """It says only where its arrays are, so tasks take it as an argument. They are never changed.

    `originals` has `starts`, `ids` if templates have any, and `view_<i>` if the block alone would not give
    the templates back. A shelf from release 0.1.0 has none of them.
    """

    n_users: int
    n_templates: int
    block: dict[str, Deferred]  # What the matcher searches.
    originals: dict[str, Deferred]

    @classmethod
    def of(
        cls,
        matcher: Matcher,
        templates: Templates,
        ids: Array | None,
        home: ArrayGroup | None,
        name: str = "",
    ) -> Self:
        """Enrol templates into `home`, or else into memory."""
        originals = {"starts": templates.starts} | ({} if ids is None else {"ids": ids.copy()})
        if not matcher.restores(templates):
            originals |= {f"view_{at}": view.copy() for at, view in enumerate(templates.views)}
        return cls.holding(matcher.enrol(templates), originals, home, name)

    @classmethod
    def gathered(cls, matcher: Matcher, parts: Sequence[tuple[Self, Array]], home: ArrayGroup | None) -> Self:
        """Join the chosen users of some shelves. Nothing of the others comes along."""
        block, originals = matcher.gathered([(shelf.read(), users) for shelf, users in parts]), {}
        if all(shelf.originals for shelf, _ in parts):
            originals = gathered_rows([({"starts": shelf.starts()}, users) for shelf, users in parts], [])
            if any("ids" in shelf.originals for shelf, _ in parts):
                ids = [shelf.ids()[rows_of(shelf.starts(), users)] for shelf, users in parts]
                originals["ids"] = np.concatenate(ids)
            if any("view_0" in shelf.originals for shelf, _ in parts):
                views = zip(*(shelf.templates(matcher, users).views for shelf, users in parts), strict=True)
                originals |= {f"view_{at}": np.concatenate(own) for at, own in enumerate(views)}
        return cls.holding(block, originals, home)

    @classmethod
    def holding(cls, block: State, originals: State, home: ArrayGroup | None, name: str = "") -> Self:
        # No other templates ever get these names, so a reader of an earlier version cannot mix two up.
        group, name = home or MemoryGroup(), name or uuid.uuid4().hex[:12]

        def put(arrays: State, prefix: str) -> dict[str, Deferred]:
            for part, values in arrays.items():
                group.put(prefix + part, values)
            return {part: Deferred(group, prefix + part) for part in arrays}

        starts = (originals or block)["starts"]
        return cls(
            len(starts) - 1, int(starts[-1]), put(block, f"block_{name}_"), put(originals, f"given_{name}_")
        )

    def in_memory(self) -> Self:
        originals = {name: array.read() for name, array in self.originals.items()}
        return replace(self.holding(self.read(), originals, None), n_templates=self.n_templates)

    def read(self) -> State:
        return {name: array.read() for name, array in self.block.items()}

    def searched(self) -> State:
        """Return the block without its `lengths`, which serve only to restore templates."""
        return {name: array.read() for name, array in self.block.items() if not name.startswith("lengths")}

    @cached_property
    def held(self) -> State:
        """The block, kept in memory from its first search on."""
        return self.searched()

    def starts(self) -> Array:
        """Return where each user's rows start among `templates`."""
        return (self.originals or self.block)["starts"].read()

    def ids(self) -> Array:
        """Return each template's id as text, or "" if it has none."""
        known = self.originals.get("ids")
        return known.read().astype("T") if known else np.zeros(self.starts()[-1], "T")

    def templates(self, matcher: Matcher, users: Array) -> Templates:
        """Return these users' templates as they were given, or from release 0.1.0 as nearly as can be."""
        starts = self.starts()
        rows, counts = rows_of(starts, users), np.diff(starts)[users]
        if "view_0" in self.originals:
            views = [self.originals[f"view_{at}"].read()[rows] for at in range(len(matcher.views))]
            return Templates(views, starts_of(counts))
        restored = matcher.restore(matcher.gathered([(self.read(), users)]))
        if restored.starts[-1] < len(rows):  # Each mean stands for all of its user's templates.
            return Templates([view.repeat(counts, 0) for view in restored.views], starts_of(counts))
        return restored


@dataclass(frozen=True)
class ShelvedTemplates(Holder):
    """A gallery's own templates, to fit on. Rows count through all shelves."""

    matcher: Matcher
    shelves: list[Shelf]
    views: list[View]
    firsts: Array  # Each shelf's first row.

    @classmethod
    def of(cls, matcher: Matcher, shelves: list[Shelf], labels: Array) -> tuple[Self, Roster]:
        counts = [np.diff(shelf.starts()) for shelf in shelves]
        starts = starts_of(np.concatenate(counts))
        firsts = starts_of(np.array([own.sum() for own in counts]))
        return cls(matcher, shelves, matcher.views, firsts), Roster(np.arange(starts[-1]), starts, labels)

    def read(self, rows: slice | Array) -> list[Array]:
        """The rows must rise."""
        parts = []
        for shelf, own in self._by_shelf(np.arange(self.firsts[-1])[rows]):
            starts = shelf.starts()
            users = np.unique(owners_of(starts)[own])
            parts.append(shelf.templates(self.matcher, users).rows(np.isin(rows_of(starts, users), own)))
        return [np.concatenate(view) for view in zip(*parts, strict=True)]

    def ids(self, rows: Array) -> Array | None:
        if not any("ids" in shelf.originals for shelf in self.shelves):
            return None
        return np.concatenate([shelf.ids()[own] for shelf, own in self._by_shelf(rows)])

    def _by_shelf(self, rows: Array) -> list[tuple[Shelf, Array]]:
        parts = zip(
            self.shelves, np.split(rows, np.searchsorted(rows, self.firsts[1:-1])), self.firsts, strict=False
        )
        return [(shelf, own - first) for shelf, own, first in parts if len(own)]

"""Reads templates from data sets, in the gallery's order of views and columns."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np

from polyfuse.core.alignment import ViewMatch, match_views
from polyfuse.core.codes import MISSING, Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.identification.enrolment import Roster, Templates
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.members.family import View
from polyfuse.core.names import match_names, names_of

STRANGER = -1  # As a probe's mate: it has a label, which nobody in the gallery has.
_FEW_NAMES = 16


class Holder(ABC):
    """Templates by row, wherever they are. It is small, since tasks take it."""

    views: list[View]

    @abstractmethod
    def read(self, rows: slice | Array) -> list[Array]: ...

    def ids(self, rows: Array) -> Array | None:
        return None

    @property
    def width(self) -> int:
        return sum(view.width for view in self.views)

    def templates(self, roster: Roster) -> Templates:
        return Templates(self.read(roster.rows), roster.starts)


@dataclass(frozen=True)
class TemplateSource(Holder):
    data: Dataset
    views: list[View]
    matches: list[ViewMatch | None]
    rows: Array | None = None  # Of the data, if it stands for only some.

    @classmethod
    def of(cls, data: Dataset, views: list[View], columns: list[list[str]]) -> Self:
        """Match data to the gallery's views and their column names."""
        require_features(data)
        return cls(data, views, match_views(views, columns, data))

    @classmethod
    def holding(cls, views: list[View], values: list[Array], **more: Array) -> Self:
        arrays = {f"features_{at}": own for at, own in enumerate(values)}
        data = Dataset.holding("features", arrays | more)
        return cls(data, views, [ViewMatch(name, None) for name in arrays])

    @property
    def n_rows(self) -> int:
        return self.data.n_rows if self.rows is None else len(self.rows)

    def only(self, views: Sequence[int]) -> Self:
        return replace(
            self, views=[self.views[at] for at in views], matches=[self.matches[at] for at in views]
        )

    def read(self, rows: slice | Array) -> list[Array]:
        """Where a sample lacks a view, its values are NaN."""
        rows = _as_slice(rows if self.rows is None else self.rows[rows])
        views = []
        for view, match, has in zip(self.views, self.matches, self.present(rows).T, strict=True):
            values = match.read(self.data, rows) if match else np.empty((len(has), view.width), np.float32)
            views.append(values if has.all() else np.where(has[:, None], values, np.float32(np.nan)))
        return views

    def ids(self, rows: Array) -> Array | None:
        return self.data.read("id", _as_slice(rows)) if "id" in self.data else None

    def present(self, rows: slice | Array = slice(None)) -> Array:
        """Return [sample, view]: whether these of the data's samples have each view."""
        count = len(range(self.data.n_rows)[rows] if isinstance(rows, slice) else rows)
        present = np.zeros((count, len(self.views)), bool)
        has = self.data.read("has_view", rows) if "has_view" in self.data else None
        for at, match in enumerate(self.matches):
            if match:
                present[:, at] = True if has is None else has[:, int(match.array.removeprefix("features_"))]
        return present

    def require_whole(self) -> None:
        for view, has in zip(self.views, self.present().T, strict=True):
            if not has.all():
                raise InputError(
                    f"A template that is enrolled needs every view, and {view.name!r} is missing from "
                    f"{listing(self.data.ids()[~has])}."
                )


def _as_slice(rows: slice | Array) -> slice | Array:
    """Rows in order need not be copied."""
    if isinstance(rows, slice) or not len(rows) or (np.diff(rows) != 1).any():
        return rows
    return slice(int(rows[0]), int(rows[-1]) + 1)


def probe_habits(gallery: Dataset) -> dict[str, Any]:
    """Return how to read a gallery's probes."""
    return gallery.habits | {"may_lack_views": True}


def require_features(data: Dataset) -> None:
    if data.kind != "features":
        raise InputError(
            f"identify takes features or images, and this data holds {data.kind}. Use evaluate for those."
        )


def roster_of(data: Dataset) -> Roster:
    """Group a gallery's rows by user."""
    if "truth" not in data:
        raise InputError("The gallery must say whose each template is. Name that column with `label`.")
    truth = data.read("truth")
    if len(unlabelled := np.flatnonzero(truth == MISSING)):
        raise InputError(
            f"Every gallery template needs a label; {listing(data.ids()[unlabelled])} have none."
        )
    roster = Roster.of(truth)
    return replace(roster, labels=data.read("class")[roster.labels])


def mates_of(probes: Dataset, labels: Array) -> Array:
    """Return each probe's user: STRANGER if it is not enrolled, and MISSING if it has no label."""
    if "truth" not in probes:
        return np.full(probes.n_rows, MISSING)
    classes = probes.read("class")
    if classes.dtype.kind == labels.dtype.kind == "i":  # A million numbers need not be spelt out.
        users = places_of(classes, labels)
    else:
        users = np.maximum(match_names(names_of(classes), names_of(labels)), STRANGER)
    return np.append(users, [MISSING, MISSING])[probes.read("truth")]


def alike(names: Array, labels: Array) -> tuple[Array, Array]:
    """Return both in types that compare: 7 from a file of numbers is "7" from the command line."""
    kinds = {names.dtype.kind, labels.dtype.kind}
    if kinds <= set("biuf") or kinds == {"O"}:
        return names, labels
    spelt = names.tolist() if kinds <= set("UT") else names_of(names)
    if labels.dtype.kind in "iu" and all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name) for name in spelt):
        return np.array(list(map(int, spelt)), np.int64), labels
    labels = labels if labels.dtype.kind in "UT" else np.array(names_of(labels), "T")
    return np.array(spelt, labels.dtype.kind), labels


def places_of(names: Array, labels: Array) -> Array:
    """Return each name's place among the labels, or STRANGER. Letter case counts: it may tell two people."""
    names, labels = alike(names, labels)
    if len(names) <= _FEW_NAMES:
        among = np.flatnonzero(reduce(np.logical_or, (labels == name for name in names), np.zeros(1, bool)))
    else:
        among = np.flatnonzero(np.isin(labels, names)) if labels.dtype.kind == "i" else np.arange(len(labels))
    known = dict(zip(labels[among].tolist(), among.tolist(), strict=True))
    return np.array([known.get(name, STRANGER) for name in names.tolist()], np.int64)

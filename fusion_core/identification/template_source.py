"""Reads templates from data sets, in the gallery's order of views and columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from polyfuse.core.alignment import ViewMatch, match_views
from polyfuse.core.codes import MISSING, Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.identification.enrolment import Roster, Templates
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.members.family import View
from polyfuse.core.names import match_names, names_of

STRANGER = -1  # As a probe's mate: it has a label, which nobody in the gallery has.


@dataclass(frozen=True)
class TemplateSource:
    data: Dataset
    views: list[View]
    matches: list[ViewMatch]

    @classmethod
    def of(cls, data: Dataset, views: list[View], columns: list[list[str]]) -> Self:
        """Match data to the gallery's views and their column names."""
        require_features(data)
        matches = match_views(views, columns, data)
        if absent := [view.name for view, match in zip(views, matches, strict=True) if match is None]:
            raise InputError(f"The probes lack the gallery's views {listing(absent)}.")
        return cls(data, views, [match for match in matches if match])

    @classmethod
    def holding(cls, views: list[View], values: list[Array]) -> Self:
        arrays = {f"features_{at}": own for at, own in enumerate(values)}
        return cls(Dataset.holding("features", arrays), views, [ViewMatch(name, None) for name in arrays])

    @property
    def width(self) -> int:
        return sum(view.width for view in self.views)

    def only(self, views: Sequence[int]) -> Self:
        return replace(
            self, views=[self.views[at] for at in views], matches=[self.matches[at] for at in views]
        )

    def read(self, rows: slice | Array) -> list[Array]:
        if not isinstance(rows, slice) and (np.diff(rows) == 1).all():
            rows = slice(int(rows[0]), int(rows[-1]) + 1)
        return [match.read(self.data, rows) for match in self.matches]

    def templates(self, roster: Roster) -> Templates:
        return Templates(self.read(roster.rows), roster.starts)


def require_features(data: Dataset) -> None:
    if data.kind != "features":
        raise InputError(
            f"identify takes features or images, and this data holds {data.kind}. Use evaluate for those."
        )


def roster_of(data: Dataset) -> Roster:
    """Group a gallery's rows by user. The roster's labels are codes into the data's classes."""
    if "truth" not in data:
        raise InputError("The gallery must say whose each template is. Name that column with `label`.")
    truth = data.read("truth")
    if len(unlabelled := np.flatnonzero(truth == MISSING)):
        raise InputError(
            f"Every gallery template needs a label; {listing(data.ids()[unlabelled])} have none."
        )
    return Roster.of(truth)


def mates_of(probes: Dataset, labels: Array) -> Array:
    """Return each probe's user: STRANGER if it is not enrolled, and MISSING if it has no label."""
    if "truth" not in probes:
        return np.full(probes.n_rows, MISSING)
    classes = probes.read("class")
    if classes.dtype.kind == labels.dtype.kind == "i":  # A million numbers need not be spelt out.
        order = np.argsort(labels)
        nearest = order[np.minimum(np.searchsorted(labels[order], classes), len(labels) - 1)]
        users = np.where(labels[nearest] == classes, nearest, STRANGER)
    else:
        users = np.maximum(match_names(names_of(classes), names_of(labels)), STRANGER)
    return np.append(users, [MISSING, MISSING])[probes.read("truth")]

"""Lines new data up with the views and members that something was fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.members.family import View
from polyfuse.core.names import match_names


@dataclass(frozen=True)
class ViewMatch:
    """Where a known view is in new data."""

    array: str
    columns: Array | None  # None if they are in the known order.

    def read(self, data: Dataset, rows: slice | Array) -> Array:
        block = data.read(self.array, rows)
        return block if self.columns is None else block.take(self.columns, axis=1)


def column_names(data: Dataset) -> list[list[str]]:
    return [data.read(f"feature_{number}").tolist() for number in range(len(data.views))]


def match_views(views: Sequence[View], columns: Sequence[list[str]], data: Dataset) -> list[ViewMatch | None]:
    """Find each known view in the data, or None. Every view of the data must be known.

    A view is named after its file, and another day's file has another name. So views that share no name
    are told by their columns, and failing that by their order.
    """
    given = column_names(data)
    places = match_names([view.name for view in data.views], [view.name for view in views])
    in_order = len(data.views) == len(views) and (places < 0).all()
    for number in np.flatnonzero(places < 0).tolist():
        alike = [known for known, names in enumerate(columns) if _folded(names) == _folded(given[number])]
        places[number] = alike[0] if len(alike) == 1 else number if in_order else -1
    if places.min() < 0 or len(set(places.tolist())) < len(places):
        raise InputError(
            f"The views {listing(view.name for view in data.views)} cannot be matched to the known ones: "
            f"{listing(view.name for view in views)}. Name each file after its view."
        )
    matches: list[ViewMatch | None] = [None] * len(views)
    for number, place in enumerate(places):
        order = _column_order(views[place], columns[place], data.views[number], given[number])
        matches[place] = ViewMatch(f"features_{number}", order)
    return matches


def match_members(known: Array, data: Dataset) -> Array:
    """Return the place in `known` of each of the data's members. All of them must be known."""
    given = data.read("member")
    places = np.zeros(1, np.int32) if len(known) == len(given) == 1 else match_names(given, known)
    if places.min() < 0:
        raise InputError(
            f"Unknown member {listing(given[places < 0])}. The known members are {listing(known)}. "
            "Rename it or leave it out. For a column that is no member, pass `id`, `label` or `ignore`."
        )
    return places


def _folded(names: list[str]) -> list[str]:
    return sorted(name.casefold() for name in names)


def _column_order(view: View, known: list[str], new: View, given: list[str]) -> Array | None:
    if view.distance != new.distance:
        raise InputError(f"View {view.name!r} holds {view.distance} features, not {new.distance} ones.")
    unnamed = any(names == list(map(str, range(len(names)))) for names in (known, given))
    if unnamed and view.width != new.width:
        raise InputError(
            f"View {view.name!r} has {view.width:,} features, and the new data has {new.width:,}. "
            + (
                "Each row must be one sample: save a single one as [1, features]."
                if new.width == 1
                else "Does it have a label or id column (`label`, `id`)?"
            )
        )
    if unnamed or known == given:
        return None
    order = match_names(known, given)
    if order.min() < 0:
        absent = (name for name, place in zip(known, order, strict=True) if place < 0)
        raise InputError(f"The new data lacks the columns {listing(absent)} of view {view.name!r}.")
    if extra := sorted(set(range(len(given))) - set(order.tolist())):
        raise InputError(
            f"View {view.name!r} has no column {listing(given[place] for place in extra)}. "
            "For a column that is no feature, pass `id`, `label` or `ignore`."
        )
    return order

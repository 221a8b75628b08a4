"""Adds samples to a store, as a new version that holds the old rows and then the new."""

from collections.abc import Callable
from itertools import chain

import numpy as np
import pyarrow.compute as pc

from polyfuse.core.codes import MISSING, Array, code_dtype
from polyfuse.core.errors import InputError, listing
from polyfuse.core.reduction import slices
from polyfuse.storage import limits
from polyfuse.storage.arrays import block_rows
from polyfuse.storage.formats.labels import UNKNOWN, match_labels, match_names, names_of, recode, sorted_names
from polyfuse.storage.formats.tables import number_dtype
from polyfuse.storage.formats.text import column_of, flags
from polyfuse.storage.store import Store, StoreWriter

_KINDS = ("features", "outputs", "scores")
_OWN_FIELDS = ("format_version", "kind", "version", "rows", "digest", "arrays")


def append_samples(old: Store, new: Store, writer: StoreWriter) -> Store:
    """Publish both stores as one. Classes and groups join by name; so do members, views and columns."""
    if old.kind != new.kind or old.kind not in _KINDS:
        raise InputError(f"{new.kind.capitalize()} cannot be appended to a store of {old.kind}.")
    for name, what in (("id", "ids"), ("group", "groups")):
        if (name in old) != (name in new):
            raise InputError(
                f"Only the {'store has' if name in old else 'new files have'} {what}: both must, or neither."
            )
    stores = (old, new)
    if "id" in old:
        _append_ids(stores, writer)
    if "group" in old:
        names, places = _unite([names_of(store.read("group_name")) for store in stores])
        writer.put("group_name", names, ["group_name"])
        _copy(stores, "group", writer, lambda part, codes: places[part][codes])
    classes, places = _unite([names_of(store.read("class")) if "class" in store else [] for store in stores])
    writer.put("class", classes, ["class"])
    if "truth" in old or "truth" in new:
        for store, new_codes in zip(stores, places, strict=True):
            truth = store.read("truth") if "truth" in store else np.full(store.n_rows, MISSING)
            writer.append("truth", recode(truth, new_codes.astype(code_dtype(len(classes)))), ["sample"])
    details = {name: value for name, value in old.manifest.items() if name not in _OWN_FIELDS}
    details["notes"] = list(dict.fromkeys([*old.manifest.get("notes", []), *new.manifest.get("notes", [])]))
    if "failures" in old.manifest or "failures" in new.manifest:
        details["failures"] = [failure for store in stores for failure in store.manifest.get("failures", [])]
    if old.kind == "features":
        _append_features(old, new, writer)
    else:
        details |= _append_outputs(stores, classes, places, writer)
    return writer.publish(old.kind, **details)


def _unite(lists: list[list[str]]) -> tuple[Array, list[Array]]:
    """Return all names in order, and where the names of each list stand among them."""
    first, second = lists
    found = match_labels(second, first)
    added = np.flatnonzero(found < 0)
    found[added] = len(first) + np.arange(len(added))
    names, places = sorted_names([*first, *(second[at] for at in added)])
    return names, [places[: len(first)], places[found]]


def _copy(
    stores: tuple[Store, ...], name: str, writer: StoreWriter, convert: Callable[[int, Array], Array]
) -> None:
    for part, store in enumerate(stores):
        for block in store.blocks(name):
            writer.append(name, convert(part, block), store.dimensions(name))


def _append_ids(stores: tuple[Store, Store], writer: StoreWriter) -> None:
    dtype = np.int64 if all(store.dtype("id").kind == "i" for store in stores) else "T"
    added = column_of(stores[1].read("id").astype(dtype))
    for block in stores[0].blocks("id"):
        if (repeated := flags(pc.is_in(column_of(block.astype(dtype)), added))).any():
            raise InputError(
                f"The store already has the ids {listing(block[repeated])}. Nothing was appended."
            )
    _copy(stores, "id", writer, lambda _, ids: ids.astype(dtype))


def _order(old: list[str], new: list[str], what: str) -> Array:
    """Return where each old name stands among the new, which must be the same names."""
    if old == new:
        return np.arange(len(old))
    places = match_names(old, new)
    if len(old) != len(new) or places.min() < 0 or len(set(places)) < len(old):
        lost, added = (listing(sorted(set(one) - set(other))) for one, other in ((old, new), (new, old)))
        raise InputError(
            f"The new {what} are not the store's. Only in the store: {lost or 'none'}. "
            f"Only in the new files: {added or 'none'}."
        )
    return places


def _append_features(old: Store, new: Store, writer: StoreWriter) -> None:
    for view, match in enumerate(_match_views(old, new)):
        name, columns = f"features_{view}", f"feature_{view}"
        before, after = old.views[view], new.views[match]
        if (before.width, before.distance) != (after.width, after.distance):
            raise InputError(
                f"View {before.name!r} has {before.width:,} {before.distance} features, "
                f"and the new one has {after.width:,} {after.distance} features."
            )
        order = np.arange(before.width)
        if columns in old:
            writer.put(columns, old.read(columns), [columns])
        if columns in old and f"feature_{match}" in new:
            headers = [old.read(columns).tolist(), new.read(f"feature_{match}").tolist()]
            if list(map(str, order)) not in headers:  # Columns without names go by position.
                order = _order(headers[0], headers[1], "columns")
        dtype = number_dtype([old.dtype(name), new.dtype(f"features_{match}")])
        for block in chain(old.blocks(name), (rows[:, order] for rows in new.blocks(f"features_{match}"))):
            writer.append(name, block.astype(dtype, copy=False), old.dimensions(name))


def _match_views(old: Store, new: Store) -> Array:
    """Views join by name. Files of another day have other names: those join in the order given."""
    names = [[view.name for view in store.views] for store in (old, new)]
    if len(names[0]) == len(names[1]) and not set(names[0]) & set(names[1]):
        return np.arange(len(names[0]))
    return _order(names[0], names[1], "views")


def _append_outputs(
    stores: tuple[Store, Store], classes: Array, places: list[Array], writer: StoreWriter
) -> dict[str, bool]:
    """A member that the new files lack has missing outputs there."""
    old, new = stores
    members, polarity = old.read("member"), old.read("polarity")
    found = (
        match_names(new.read("member"), members)
        if len(members) > 1 or new.shape("member")[0] > 1
        else np.zeros(1, int)
    )
    if found.min() < 0:
        raise InputError(
            f"The store has no member {listing(new.read('member')[found < 0])}. "
            f"Its members are {listing(members)}."
        )
    if (differs := new.read("polarity") != polarity[found]).any():
        raise InputError(
            f"Pass --distance as when the store was made: {listing(members[found[differs]])} differ."
        )
    writer.put("member", members, ["member"])
    writer.put("polarity", polarity, ["member"])
    columns = [np.arange(len(members)), found]
    with_scores = [store for store in stores if "scores" in store]
    limits.SCORES_PER_SAMPLE.check(len(members) * len(classes) * bool(with_scores), "The store")
    for store, own_members, own_classes in zip(stores, columns, places, strict=True) if with_scores else ():
        for rows in slices(store.n_rows, block_rows([len(members), len(classes)], np.dtype(np.float32))):
            scores = np.full((rows.stop - rows.start, len(members), len(classes)), np.nan, np.float32)
            if "scores" in store:
                scores[:, own_members[:, None], own_classes] = store.read("scores", rows)
            writer.append("scores", scores, ["sample", "member", "class"])
    if "labels" not in old:
        return {}
    _append_labels(stores, classes, places, columns, writer)
    return {
        "probabilities": bool(with_scores) and all(store.manifest["probabilities"] for store in with_scores),
        "has_missing": len(found) < len(members) or any(store.manifest["has_missing"] for store in stores),
    }


def _append_labels(
    stores: tuple[Store, Store],
    classes: Array,
    places: list[Array],
    columns: list[Array],
    writer: StoreWriter,
) -> None:
    """A label that was no class may now be one."""
    said = [names_of(store.read("other_label")) for store in stores]
    codes = [match_labels(names, classes) for names in said]
    others, ranks = _unite(
        [
            [names[at] for at in np.flatnonzero(found == UNKNOWN)]
            for names, found in zip(said, codes, strict=True)
        ]
    )
    writer.put("other_label", others, ["other_label"])
    dtype = code_dtype(len(classes) + len(others))
    for store, own_classes, found, rank, members in zip(stores, places, codes, ranks, columns, strict=True):
        found[found == UNKNOWN] = len(classes) + rank
        new_codes = np.append(own_classes, found).astype(dtype)
        for block in store.blocks("labels"):
            labels = np.full((len(block), len(columns[0])), MISSING, dtype)
            labels[:, members] = recode(block, new_codes)
            writer.append("labels", labels, ["sample", "member"])

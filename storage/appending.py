"""Adds samples to a store, as a new version that holds the old rows and then the new."""

from itertools import chain
from typing import Any

import numpy as np
import pyarrow.compute as pc

from polyfuse.core.alignment import column_names, match_members, match_views
from polyfuse.core.codes import MISSING, Array, code_dtype
from polyfuse.core.crowd.answers import AnswerSource, is_crowd
from polyfuse.core.errors import InputError, listing
from polyfuse.core.interfaces.dataset import block_rows
from polyfuse.core.names import UNKNOWN, match_names, match_outputs, names_of, recode
from polyfuse.core.reduction import slices
from polyfuse.storage import limits
from polyfuse.storage.formats.labels import Vocabulary, sorted_names
from polyfuse.storage.formats.sparse_answers import is_sparse, write_answers
from polyfuse.storage.formats.tables import number_dtype
from polyfuse.storage.formats.text import column_of, flags
from polyfuse.storage.store import Store, StoreWriter

Pair = tuple[Store, Store]  # The old and the new. A list of arrays beside it has one for each.
Details = dict[str, Any]

_OWN_FIELDS = ("format_version", "kind", "version", "rows", "digest", "arrays")


def append_samples(old: Store, new: Store, writer: StoreWriter) -> Store:
    """Publish both stores as one. Classes and groups join by name; so do members, views and columns."""
    stores, kinds = (old, new), [store.manifest.get("images", store.kind) for store in (old, new)]
    if kinds[0] != kinds[1] or old.kind not in _APPENDERS:
        raise InputError(f"Samples of kind {kinds[1]!r} cannot be appended to a store of kind {kinds[0]!r}.")
    for name in ("id", "group", "time"):
        if (name in old) != (name in new):
            holder = "store has" if name in old else "new files have"
            raise InputError(f"Only the {holder} {name}s: both must have them, or neither.")
    if old.manifest.get("by") != new.manifest.get("by"):
        raise InputError(f"Pass `by` as when the store was made: it has {old.manifest.get('by') or 'none'}.")
    if "quality" in old or "quality" in new:
        raise InputError("Scores with `quality` cannot be appended. Ingest all the files together.")
    if "id" in old:
        _append_ids(stores, writer)
    _append_groups(stores, writer, "by")
    if "time" in old:
        writer.put("time", np.concatenate([store.read("time") for store in stores]), ["sample"])
    details = {name: value for name, value in old.manifest.items() if name not in _OWN_FIELDS}
    if "id" not in old:
        details["batches"] = [*_batches(old), new.digest]
    for name in ("notes", "read_as"):
        details[name] = list(dict.fromkeys(line for store in stores for line in store.manifest.get(name, [])))
    if "failures" in details:
        details["failures"] = [*details["failures"], *new.manifest["failures"]]
    return writer.publish(old.kind, **details | _APPENDERS[old.kind](stores, writer))


def has_batch(old: Store, new: Store) -> bool:
    """Tell whether these very samples were added before. Where there are ids, they show it instead."""
    return "id" not in old and new.digest in _batches(old)


def _batches(store: Store) -> list[str]:
    return list(store.manifest.get("batches", [store.digest]))


def _append_ids(stores: Pair, writer: StoreWriter) -> None:
    dtype = np.int64 if all(store.dtype("id").kind == "i" for store in stores) else "T"
    added = stores[1].read("id").astype(dtype)
    known = column_of(added)
    for block in stores[0].blocks("id"):
        ids = block.astype(dtype)
        if (repeated := flags(pc.is_in(column_of(ids), known))).any():
            raise InputError(f"The store already has the ids {listing(ids[repeated])}. Nothing was appended.")
        writer.append("id", ids, ["sample"])
    writer.append("id", added, ["sample"])


def _unite(lists: list[list[str]]) -> tuple[Array, list[Array]]:
    """Return all names in order, and where the names of each list stand among them."""
    vocabulary = Vocabulary()
    codes = list(map(vocabulary.codes, lists))
    names, places = sorted_names(vocabulary.names)
    return names, [places[own] for own in codes]


def _append_codes(stores: Pair, name: str, places: list[Array], writer: StoreWriter) -> None:
    """Append a code a sample, each store's turned into its `places`."""
    for store, own in zip(stores, places, strict=True) if any(name in store for store in stores) else ():
        codes = store.read(name) if name in store else np.full(store.n_rows, MISSING)
        writer.append(name, recode(codes, own), ["sample"])


def _append_groups(stores: Pair, writer: StoreWriter, name: str = "group") -> list[Array]:
    if name not in stores[0]:
        return []
    names, places = _unite([names_of(store.read(f"{name}_name")) for store in stores])
    writer.put(f"{name}_name", names, [f"{name}_name"])
    _append_codes(stores, name, places, writer)
    return places


def _append_truth(stores: Pair, writer: StoreWriter) -> tuple[Array, list[Array]]:
    _append_groups(stores, writer)
    classes, places = _unite([names_of(store.read("class")) if "class" in store else [] for store in stores])
    writer.put("class", classes, ["class"])
    _append_codes(stores, "truth", [own.astype(code_dtype(len(classes))) for own in places], writer)
    return classes, places


def _append_features(stores: Pair, writer: StoreWriter) -> Details:
    old, new = stores
    _append_truth(stores, writer)
    if "pupils" in old and "pupils" in new:
        writer.put(
            "pupils", np.concatenate([store.read("pupils") for store in stores]), old.dimensions("pupils")
        )
    columns = column_names(old)
    for view, match in enumerate(match_views(old.views, columns, new)):
        if match is None:
            raise InputError(f"The new files lack the view {old.views[view].name!r}.")
        name = f"features_{view}"
        writer.put(f"feature_{view}", np.array(columns[view], "T"), [f"feature_{view}"])
        dtype = number_dtype([old.dtype(name), new.dtype(match.array)])
        parts = slices(new.n_rows, block_rows(old.shape(name)[1:], dtype))
        for block in chain(old.blocks(name), (match.read(new, rows) for rows in parts)):
            writer.append(name, block.astype(dtype, copy=False), old.dimensions(name))
    return {}


def _append_outputs(stores: Pair, writer: StoreWriter) -> Details:
    classes, places = _append_truth(stores, writer)
    # Scores are stored by sample and member, so only a crowd that gives labels can grow.
    n_answers = [] if any("scores" in store for store in stores) else list(map(_count_answers, stores))
    grows = bool(n_answers) and (stores[0].is_sparse or is_crowd(n_answers[0], stores[0].n_rows))
    members = _append_members(stores, writer, grows=grows)
    n_rows, n_members = sum(store.n_rows for store in stores), _n_members(members)
    confident = "confidences" in stores[0]  # Sparse answers have none, and what is stored must stay.
    sparse = grows and not confident and is_sparse(sum(map(np.sum, n_answers)), n_rows, n_members)
    (limits.CROWD if sparse else limits.MEMBERS).check(n_members, "The store")
    _append_labels(stores, members, classes, places, writer, sparse=sparse)
    if not sparse and any("confidences" in store for store in stores):
        _append_confidences(stores, members, writer)
    scored = [store for store in stores if "scores" in store]
    if scored:
        limits.SCORES_PER_SAMPLE.check(len(members[0]) * len(classes), "The store")
        _append_scores(stores, members, len(classes), places, scored[0].dtype("scores"), writer)
    return {
        "probabilities": bool(scored) and all(store.manifest["probabilities"] for store in scored),
        "whole_scores": all(
            store.manifest["whole_scores"] and store.shape("class")[0] == len(classes) for store in scored
        ),
        "has_missing": any(len(own) < n_members for own in members)
        or any(store.manifest["has_missing"] for store in stores),
    }


def _append_searches(stores: Pair, writer: StoreWriter) -> Details:
    """Add probes. The gallery stays: the old probes have no scores against any other."""
    old, new = stores
    references = old.read("class")
    places = [np.arange(len(references), dtype=np.int32), match_names(new.read("class"), references)]
    if len(places[1]) != len(references) or places[1].min() < 0:
        raise InputError(f"New probes must be scored against the store's references: {listing(references)}.")
    writer.put("class", references, ["class"])
    for name in ("truth", "itself"):
        _append_codes(stores, name, places, writer)
    if subjects := _append_groups(stores, writer):
        writer.put("reference_group", subjects[0][old.read("reference_group")], ["class"])
    members = _append_members(stores, writer)
    codes = old.read("failure_code")
    codes[members[1]] = np.fmin(codes[members[1]], new.read("failure_code"))
    writer.put("failure_code", codes, ["member"])
    _append_scores(stores, members, len(references), places, old.dtype("scores"), writer)
    return {}


def _count_answers(store: Store) -> Array:
    source = AnswerSource(store, np.empty(0))
    return sum(
        np.bincount(source.read(rows).members, minlength=store.shape("member")[0]) for rows in source.blocks
    )  # type: ignore[return-value]


def _n_members(members: list[Array]) -> int:
    return int(max(own.max() for own in members)) + 1


def _append_members(stores: Pair, writer: StoreWriter, *, grows: bool = False) -> list[Array]:
    """Return where each store's members stand. One that the new files lack has missing outputs there."""
    old, new = stores
    members, polarity = old.read("member"), old.read("polarity")
    if grows:
        added = match_names(new.read("member"), members) < 0
        members = np.append(members, new.read("member")[added])
        polarity = np.append(polarity, new.read("polarity")[added])
    found = match_members(members, new)
    if (differs := new.read("polarity") != polarity[found]).any():
        raise InputError(
            f"Pass --distance as when the store was made. It differs for {listing(members[found[differs]])}."
        )
    writer.put("member", members, ["member"])
    writer.put("polarity", polarity, ["member"])
    return [np.arange(old.shape("member")[0]), found]


def _append_scores(
    stores: Pair, members: list[Array], n_classes: int, places: list[Array], dtype: Any, writer: StoreWriter
) -> None:
    row_shape = (len(members[0]), n_classes)
    for store, own_members, own_classes in zip(stores, members, places, strict=True):
        for rows in slices(store.n_rows, block_rows(row_shape, dtype)):
            scores = np.full((rows.stop - rows.start, *row_shape), np.nan, dtype)
            if "scores" in store:
                scores[:, own_members[:, None], own_classes] = store.read("scores", rows)
            writer.append("scores", scores, ["sample", "member", "class"])


def _append_confidences(stores: Pair, members: list[Array], writer: StoreWriter) -> None:
    n_members = _n_members(members)
    for store, own in zip(stores, members, strict=True):
        for rows in slices(store.n_rows, block_rows([n_members], np.dtype(np.float32))):
            confidences = np.full((rows.stop - rows.start, n_members), np.nan, np.float32)
            if "confidences" in store:
                confidences[:, own] = store.read("confidences", rows)
            writer.append("confidences", confidences, ["sample", "member"])


def _append_labels(
    stores: Pair,
    members: list[Array],
    classes: Array,
    places: list[Array],
    writer: StoreWriter,
    *,
    sparse: bool,
) -> None:
    said = [store.read("other_label") for store in stores]
    codes = [match_outputs(names, classes) for names in said]  # A label that was no class may now be one.
    others, ranks = _unite([names_of(names[own == UNKNOWN]) for names, own in zip(said, codes, strict=True)])
    writer.put("other_label", others, ["other_label"])
    dtype = code_dtype(len(classes) + len(others))
    for part in range(len(stores)):
        codes[part][codes[part] == UNKNOWN] = len(classes) + ranks[part]
        codes[part] = np.append(places[part], codes[part]).astype(dtype)
    if sparse:
        sources = list(map(AnswerSource, stores, codes))
        blocks = (
            (own, source.read(rows))
            for own, source in zip(members, sources, strict=True)
            for rows in source.blocks
        )
        write_answers(
            writer, ((said.sizes, own[said.members], said.labels.astype(dtype)) for own, said in blocks)
        )
        return
    for store, own, new_codes in zip(stores, members, codes, strict=True):
        for block in store.blocks("labels"):
            labels = np.full((len(block), _n_members(members)), MISSING, dtype)
            labels[:, own] = recode(block, new_codes)
            writer.append("labels", labels, ["sample", "member"])


_APPENDERS = {"features": _append_features, "outputs": _append_outputs, "scores": _append_searches}

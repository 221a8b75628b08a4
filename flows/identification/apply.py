"""Searches a saved gallery, and turns lists of candidates into rows."""

from collections.abc import Iterator

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.identification.candidates import NOBODY, Candidates
from polyfuse.core.identification.strangers import DEPTH, leads
from polyfuse.flows.cluster.executor import Executor
from polyfuse.flows.identification.saved import SavedGallery
from polyfuse.flows.identification.search import Search
from polyfuse.flows.identification.sources import Source
from polyfuse.storage.arrays import Arrays
from polyfuse.storage.store import Store

_REASONS = np.array(["not enrolled", "tie"])


def decide(saved: Arrays, store: Store, executor: Executor) -> Iterator[dict[str, Array]]:
    gallery = SavedGallery.load(saved)
    search = Search(
        gallery.enrolled, [gallery.gate.rule], Source.of(store, gallery.views, gallery.columns), DEPTH + 1
    )
    blocks = search.probe_blocks()
    found = zip(blocks, search.run(executor, blocks), strict=True)
    return (decision_rows(gallery, store.ids(rows), lists[gallery.gate.rule]) for rows, lists in found)


def decision_rows(gallery: SavedGallery, ids: Array, lists: Candidates) -> dict[str, Array]:
    """`nearest` is the first candidate whatever the answer: the label to use if nobody is a stranger."""
    first, lead = lists.users[:, 0], leads(lists, gallery.gate.rule)
    rejected, nobody = ~gallery.gate.accepts(lists), first == NOBODY
    tied = ~nobody & (lead > gallery.gate.threshold)
    return {
        "id": ids,
        "label": np.ma.array(gallery.labels[first], mask=rejected),
        "confidence": gallery.gate.confidence(lists),
        "rejected": rejected,
        "reason": np.ma.array(_REASONS[tied.astype(int)], mask=~rejected),
        "nearest": np.ma.array(gallery.labels[first], mask=nobody),
        "score": np.ma.array(lists.scores[:, 0] + 0, mask=nobody),
        "lead": lead,
    }


def candidate_rows(labels: Array, ids: Array, lists: Candidates, count: int) -> dict[str, Array]:
    probes, places = np.nonzero(lists.users[:, :count] != NOBODY)
    return {
        "id": ids[probes],
        "rank": places + 1,
        "label": labels[lists.users[probes, places]],
        "score": lists.scores[probes, places] + 0,  # Adding 0 turns -0 into 0.
    }

"""Runs a saved fuser of classifiers over a store, block by block."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from polyfuse.core.codes import MISSING, Array, code_dtype
from polyfuse.core.errors import InputError, listing
from polyfuse.core.outputs import Outputs
from polyfuse.core.reduction import slices
from polyfuse.core.rules import satisfies
from polyfuse.core.rules.rule import Need
from polyfuse.core.verdict.confidence import levels_of
from polyfuse.flows.evaluation.candidates import BASELINE
from polyfuse.flows.evaluation.fuser import Fuser
from polyfuse.flows.evaluation.sources import Source
from polyfuse.flows.executor import Executor
from polyfuse.storage.alignment import ViewMatch, match_members, match_views
from polyfuse.storage.arrays import Arrays
from polyfuse.storage.formats.labels import UNKNOWN, match_labels, recode
from polyfuse.storage.formats.outputs import partly_scored
from polyfuse.storage.store import Store

_REASONS = np.array(
    ["", "tie", "no evidence", "below the promise's threshold", "a promised member is missing"]
)


def decide(saved: Arrays, store: Store, executor: Executor) -> Iterator[dict[str, Array]]:
    fuser = Fuser.load(saved)
    kind = "features" if fuser.ensemble else "outputs"
    if store.kind != kind:
        raise InputError(f"The fuser takes {kind}, and the data holds {store.kind}.")
    source = Source(store, fuser.rule.setting, fuser.ensemble)
    reader = (_Features if fuser.ensemble else _Outputs).of(fuser, source)
    if not reader.present[fuser.kept].any():
        raise InputError(f"The data has none of the kept members: {listing(fuser.members[fuser.kept])}.")
    absent = fuser.kept[~reader.present[fuser.kept]]
    if len(absent) and fuser.least_level is not None:
        raise InputError(
            "The promise holds only with every kept member, and the data lacks "
            f"{listing(fuser.members[absent])}. Evaluate again without that member, or without --promise."
        )
    shared = executor.submit(Fuser.load, saved)  # Loaded once a worker, never sent with a task.
    return executor.map(partial(_decide_block, reader), source.blocks, shared)


@dataclass(frozen=True)
class _Features:
    source: Source
    present: Array  # By known member.
    views: list[ViewMatch | None]

    @classmethod
    def of(cls, fuser: Fuser, source: Source) -> "_Features":
        views = match_views([family.view for family in fuser.ensemble.families], fuser.columns, source.store)
        present = np.zeros(len(fuser.members), bool)
        present[fuser.used] = np.array([view is not None for view in views])[fuser.ensemble.owners]
        return cls(source, present, views)

    def read(self, fuser: Fuser, rows: slice) -> list[Array | None]:
        return [view.read(self.source.store, rows) if view else None for view in self.views]


@dataclass(frozen=True)
class _Outputs:
    source: Source
    present: Array
    columns: Array  # The store's members that the rule takes,
    places: Array  # and where it takes each.
    names: Array  # The store's labels,
    codes: Array  # and the fuser's code for each.

    @classmethod
    def of(cls, fuser: Fuser, source: Source) -> "_Outputs":
        store = source.store
        own = fuser.rule.name == BASELINE and fuser.rule.setting.probabilities
        needs: Need = "probabilities" if own else fuser.rule.needs
        if not satisfies(source.offers, needs):
            raise InputError(
                f"The fuser's rule, '{fuser.rule.name}', needs {needs}, and the data gives {source.offers}."
            )
        members = match_members(fuser.members, store)
        columns = np.flatnonzero(np.isin(members, fuser.used))
        known = [*fuser.classes.tolist(), *fuser.other_labels.tolist()]
        names = [store.read(name).tolist() for name in ("class", "other_label")]
        codes = np.concatenate([match_labels(own, known) for own in names]).astype(code_dtype(len(known)))
        lacking = np.setdiff1d(np.arange(len(fuser.classes)), codes[: len(names[0])])
        if fuser.whole_scores and "scores" in store and len(lacking):
            raise InputError(f"The data has no scores for the class {listing(fuser.classes[lacking])}.")
        present = np.isin(np.arange(len(fuser.members)), members)
        places = np.searchsorted(fuser.used, members[columns])
        return cls(source, present, columns, places, np.array([*names[0], *names[1]], object), codes)

    def read(self, fuser: Fuser, rows: slice) -> Outputs:
        store, setting = self.source.store, fuser.rule.setting
        given = store.read("labels", rows)[:, self.columns]
        labels = np.full((len(given), setting.n_members), MISSING, self.codes.dtype)
        labels[:, self.places] = recode(given, self.codes)
        if labels.min() == UNKNOWN:
            self._refuse(fuser, np.unique(given[labels[:, self.places] == UNKNOWN]))
        if "scores" not in store:
            return Outputs(labels)
        given = store.read("scores", rows)[:, self.columns]
        codes = self.codes[: given.shape[2]]
        scored = ~np.isnan(given).all((0, 1))
        if (strange := scored & ((codes < 0) | (codes >= setting.n_classes))).any():
            self._refuse(fuser, np.flatnonzero(strange))
        scores = np.full((len(given), setting.n_members, setting.n_classes), np.nan, np.float32)
        scores[:, self.places[:, None], codes[scored]] = given[:, :, scored]
        # The fuser knows which members give distances, even if the new files were read without saying so.
        ranked = Outputs.from_scores(
            scores * fuser.polarity[fuser.used, None], setting.rank_edges[-1], labels
        )
        turned = self.places[store.read("polarity")[self.columns] != fuser.polarity[fuser.used][self.places]]
        labels[:, turned] = ranked.known_ranking[:, turned, 0]
        outputs = replace(ranked, labels=labels)
        # A member that cannot name some class would push the decision towards the others.
        return outputs.without(partly_scored(scores)) if fuser.whole_scores else outputs

    def _refuse(self, fuser: Fuser, codes: Array) -> None:
        raise InputError(
            f"Unknown class {listing(self.names[codes])}. The fuser knows {listing(fuser.classes, 12)}. "
            "If it means rejection, pass --reject-label; if it is a new class, evaluate again."
        )


def _decide_block(reader: _Features | _Outputs, rows: slice, fuser: Fuser) -> dict[str, Array]:
    source, need, block = reader.source, fuser.rule.needs, reader.read(fuser, rows)
    pieces = []
    for some in slices(rows.stop - rows.start, source.step(need)):
        outputs = source.outputs(block, fuser.member_states, np.arange(some.start, some.stop), need)
        kept = (outputs.labels[:, np.searchsorted(fuser.used, fuser.kept)] != MISSING).sum(1)
        pieces.append((*fuser.rule.decide(fuser.state, outputs), kept))
    labels, margins, support, kept = map(np.concatenate, zip(*pieces, strict=True))
    levels, promised = levels_of(margins), fuser.least_level is not None
    reasons = np.select(
        [
            promised & (kept < len(fuser.kept)),
            labels == MISSING,
            labels < 0,
            levels < (fuser.least_level or 0),
        ],
        [4, 2, 1, 3],
    )
    guesses = fuser.classes[np.maximum(labels, 0)]
    return {
        "id": source.store.ids(rows),
        "label": np.ma.array(guesses, mask=reasons > 0),
        "confidence": np.where(labels >= 0, fuser.confidence_of(levels, kept), 0.0),
        "rejected": reasons > 0,
        "reason": np.ma.array(_REASONS[reasons], mask=reasons == 0),
        "best_guess": np.ma.array(guesses, mask=labels < 0),
        "members_used": np.maximum(kept, labels != MISSING).astype(np.int32),  # Or the one that stood in.
        "support": np.ma.array(
            support.astype(float).round(3), mask=np.full(len(labels), not fuser.rule.tabular)
        ),
    }

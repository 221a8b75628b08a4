"""The saved fuser of matchers, and its decisions on new scores."""

import glob
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from polyfuse.core.alignment import match_members
from polyfuse.core.codes import MISSING, REJECTED, Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.interfaces.dataset import block_rows
from polyfuse.core.matchers.fusion import ScoreFusion
from polyfuse.core.matchers.panel import orient, read_scores
from polyfuse.core.matchers.rules import RULES
from polyfuse.core.reduction import slices
from polyfuse.storage.arrays import Arrays
from polyfuse.storage.store import Store

if TYPE_CHECKING:
    from polyfuse.flows.cluster.executor import Executor

_ARRAYS = ("member", "polarity", "failure_code", "calibration")
_ATTRIBUTES = ("strangers", "promised", "from_trials")
_MANY_OUTLIERS = 10
_REASONS = np.array(
    [
        "",
        "no evidence",
        "a promised member is missing",
        "tie",
        "below the promise's threshold",
        "not enrolled",
    ]
)


@dataclass(frozen=True)
class Fuser:
    fusion: ScoreFusion
    member: Array
    polarity: Array
    failure_code: Array
    calibration: Array  # The slope and offset from a fused score to a log likelihood ratio.
    threshold: float
    strangers: float  # The share of the probes that were not enrolled.
    promised: bool
    from_trials: bool

    @classmethod
    def of(
        cls,
        store: Store,
        fusion: ScoreFusion,
        calibration: Array,
        threshold: float,
        truth: Array,
        promised: bool = False,
    ) -> Self:
        strangers = float(np.mean(truth[truth != MISSING] == REJECTED))
        names, polarity, codes = (store.read(name) for name in _ARRAYS[:3])
        return cls(
            fusion,
            names,
            polarity,
            codes,
            calibration,
            threshold,
            strangers,
            promised,
            store.kind == "trials",
        )

    def save(self, arrays: Arrays, store: Store) -> None:
        for name in _ARRAYS:
            arrays.put(name, getattr(self, name), None if name == "calibration" else ["member"])
        arrays.put("chosen", self.fusion.members)
        arrays.put("extremes", self.fusion.extremes)
        arrays.put("threshold", np.array([self.threshold]))
        for name, values in self.fusion.state.items():
            arrays.put(f"state_{name}", values)
        # As patterns, since new data may lack a matcher, or give a single matcher's file another name.
        distances = [
            "*" if len(self.member) == 1 else _pattern(name)
            for name in self.member[self.polarity < 0].tolist()
        ]
        columns = self.member.tolist()  # Without its labels, a column per matcher would look like a matrix.
        arrays.seal(
            kind="matchers",
            reading={**store.habits, "distance": distances, "matcher": columns},
            rule=self.fusion.rule,
            n_kept=len(self.fusion.needed),
            state=list(self.fusion.state),
            **{name: getattr(self, name) for name in _ATTRIBUTES},
        )

    @classmethod
    def load(cls, arrays: Arrays) -> Self:
        saved = arrays.attributes()
        names, polarity, codes, calibration = (arrays.read(name) for name in _ARRAYS)
        state = {name: arrays.read(f"state_{name}") for name in saved["state"]}
        fusion = ScoreFusion(saved["rule"], arrays.read("chosen"), len(names), state, arrays.read("extremes"))
        threshold = float(arrays.read("threshold")[0])
        return cls(
            fusion, names, polarity, codes, calibration, threshold, *(saved[name] for name in _ATTRIBUTES)
        )


def decide(fuser: Arrays, store: Store, executor: "Executor") -> Iterator[dict[str, Array]]:
    """Name the best reference of each search, or say whether each trial is mated."""
    if store.kind not in ("scores", "trials"):
        raise InputError(f"This run fuses matchers' scores, and the data holds {store.kind}.")
    loaded = Fuser.load(fuser)
    if cause := RULES[loaded.fusion.rule].obstacle(len(loaded.fusion.members), store.kind == "scores"):
        raise InputError(f"The run's rule, '{loaded.fusion.rule}', does not apply: {cause}.")
    task = partial(_decide, fuser, store, _positions(loaded, store))
    blocks = executor.map(
        task, slices(store.n_rows, block_rows(store.shape("scores")[1:], store.dtype("scores")))
    )
    return _named(blocks, store)


def _pattern(name: str) -> str:
    """Return a pattern that matches this name alone."""
    return "".join(f"[{letter}]" if letter.isalnum() else glob.escape(letter) for letter in name)


def _positions(fuser: Fuser, store: Store) -> Array:
    """Return where each of the store's matchers stands among the fuser's."""
    places, needed = match_members(fuser.member, store), fuser.fusion.needed
    lacking = np.setdiff1d(needed, places)
    if len(lacking) == len(needed) or (len(lacking) and fuser.promised):
        why = "The promise holds only with all" if len(lacking) < len(needed) else "The run needs some"
        raise InputError(
            f"{why} of the matchers that it kept, and the data lacks {listing(fuser.member[lacking], 20)}."
        )
    return places


def _decide(arrays: Arrays, store: Store, places: Array, rows: slice) -> dict[str, Array]:
    fuser, given = Fuser.load(arrays), read_scores(store, rows)
    known = fuser.failure_code[places]
    codes = np.where(np.isnan(known), store.read("failure_code"), known)
    scores = np.full((len(given), len(fuser.member), given.shape[2]), np.nan)
    scores[:, places] = orient(given, fuser.polarity[places], codes)
    _check_scales(fuser, scores)
    fused, needed = fuser.fusion.fuse(scores), fuser.fusion.needed
    used = np.count_nonzero(~np.isnan(scores[:, needed]), axis=1)
    if fuser.promised:  # The promise says nothing of a comparison that lacks a score.
        fused = np.where(used == len(needed), fused, np.nan)
    ratios = fused * fuser.calibration[0] + fuser.calibration[1]
    if store.kind == "scores":
        label, confidence, doubts, best = _identify(fuser, store, fused, ratios)
        fused, ratios, used = (part[np.arange(len(best)), best] for part in (fused, ratios, used))
    else:
        fused, ratios, used = fused[0], ratios[0], used[0]
        label, doubts = (fused >= fuser.threshold).astype(np.intp), []
        confidence = (1 + np.tanh(np.where(label, ratios, -ratios) / 2)) / 2
    unanswered, incomplete = np.isnan(fused), fuser.promised & (used > 0)
    causes = [unanswered & ~incomplete, unanswered, *doubts]
    reasons = np.select(causes, range(1, len(causes) + 1))
    sides = {side: store.read(side, rows) for side in ("probe", "reference") if side in store}
    return {
        "id": store.ids(rows),
        "label": label,
        "confidence": np.nan_to_num(confidence),
        "rejected": reasons > 0,
        "reason": np.ma.array(_REASONS[reasons], mask=reasons == 0),
        **sides,
        "score": np.ma.masked_invalid(fuser.fusion.sign(fuser.polarity) * fused),
        "log_likelihood_ratio": np.ma.masked_invalid(ratios),
        "members_used": used,
    }


def _check_scales(fuser: Fuser, scores: Array) -> None:
    """Refuse a matcher whose scores mostly lie further outside the evaluated range than that is wide."""
    for member in fuser.fusion.needed:
        (low, high), own = fuser.fusion.extremes[:, member], scores[:, member]
        outside = np.count_nonzero((own < 2 * low - high) | (own > 2 * high - low))
        if high > low and outside >= max(np.count_nonzero(~np.isnan(own)) / 2, _MANY_OUTLIERS):
            ends = sorted(fuser.polarity[member] * np.array([low, high]))
            raise InputError(
                f"The scores of {listing(fuser.member[[member]])} are on another scale: when evaluated, they "
                f"ran from {ends[0]:.3g} to {ends[1]:.3g}. Give them on that scale, or evaluate again."
            )


def _identify(
    fuser: Fuser, store: Store, fused: Array, ratios: Array
) -> tuple[Array, Array, list[Array], Array]:
    """Return each search's subject, its probability, the last three `_REASONS`, and its best reference."""
    owners = store.read("reference_group") if "reference_group" in store else np.arange(fused.shape[1])
    known = ~np.isnan(fused)
    best = np.where(known, fused, -np.inf).argmax(1)
    top = fused[np.arange(len(best)), best, None]
    own = owners[best, None] == owners
    peak = np.nan_to_num(ratios[np.arange(len(best)), best])
    odds = np.where(known, np.exp(ratios - peak[:, None]), 0)
    stranger = np.exp(np.minimum(-peak, 600)) * known.sum(1) * fuser.strangers / (1 - fuser.strangers)
    mass = (odds * own).sum(1)
    tied, too_low = ((fused == top) & ~own).any(1), top[:, 0] < fuser.threshold
    # Trials say nothing of how often a probe is enrolled, so then the threshold decides.
    unlikely = too_low if fuser.from_trials or fuser.promised else stranger > mass
    doubts = [tied, fuser.promised & unlikely, unlikely]
    return owners[best], mass / np.maximum(odds.sum(1) + stranger, 1), doubts, best


def _named(blocks: Iterator[dict[str, Array]], store: Store) -> Iterator[dict[str, Array]]:
    labels = store.read("group_name" if store.kind == "scores" and "group_name" in store else "class")
    names = {side: store.read(f"{side}_name") for side in ("probe", "reference") if side in store}
    for block in blocks:
        block["label"] = np.ma.MaskedArray(labels[block["label"]], block["rejected"])
        yield block | {side: names[side][block[side]] for side in names}

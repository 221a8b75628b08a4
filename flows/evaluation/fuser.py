"""The saved fuser: named arrays and a manifest, with no pickle."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.members.ensemble import Ensemble, family_of
from polyfuse.core.members.family import View
from polyfuse.core.reduction import State
from polyfuse.core.rules import RULES
from polyfuse.core.rules.rule import Rule, Setting
from polyfuse.storage.arrays import Arrays

_ARRAYS = ("classes", "other_labels", "members", "polarity", "used", "kept", "answering", "confidence")


@dataclass(frozen=True)
class Fuser:
    rule: Rule
    state: State
    classes: Array
    other_labels: Array
    members: Array  # The names of all members that were evaluated.
    polarity: Array
    used: Array  # The members that the rule takes, in its order.
    kept: Array  # Those that new data should have. A promise covers only samples that have them all.
    answering: Array  # Rising numbers of members that answer, the last as in the evaluation.
    confidence: Array  # [such a number, level]
    whole_scores: bool  # A member that gave scores gave one for every class.
    least_level: int | None  # With a promise, lower levels are rejected.
    ensemble: Ensemble  # Of the used members; empty unless they were built from features.
    member_states: list[State]
    columns: list[list[str]]  # Each view's feature names.

    def confidence_of(self, levels: Array, n_answering: Array) -> Array:
        place = np.interp(n_answering, self.answering, np.arange(len(self.answering)))
        below, above = (self.confidence[side(place).astype(np.intp), levels] for side in (np.floor, np.ceil))
        return np.asarray(below + (above - below) * (place % 1)).round(6)

    def save(self, arrays: Arrays, reading: dict[str, Any]) -> None:
        states = {"rule": self.state}
        for number, family in enumerate(self.ensemble.families):
            own = {"positions": family.positions, "columns": np.array(self.columns[number])}
            states[f"view{number}"] = own | (self.member_states[number] if len(family.positions) else {})
        for owner, state in states.items():
            for name, values in state.items():
                arrays.put(f"{owner}_{name}", values)
        for name in _ARRAYS:
            arrays.put(name, getattr(self, name))
        arrays.seal(
            kind="classifier",
            reading=reading,
            rule=self.rule.name,
            setting=asdict(self.rule.setting),
            least_level=self.least_level,
            whole_scores=self.whole_scores,
            n_kept=len(self.kept),
            views=[asdict(family.view) for family in self.ensemble.families],
            states={owner: list(state) for owner, state in states.items()},
        )

    @classmethod
    def load(cls, arrays: Arrays) -> "Fuser":
        saved = arrays.attributes()
        states = {
            owner: {name: arrays.read(f"{owner}_{name}") for name in names}
            for owner, names in saved["states"].items()
        }
        fields: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in saved["setting"].items()
        }
        setting, views = Setting(**fields), [View(**view) for view in saved["views"]]
        member_states = [states[f"view{number}"] for number in range(len(views))]
        families = (
            family_of(view)(view, setting.n_classes, state.pop("positions"))
            for view, state in zip(views, member_states, strict=True)
        )
        return cls(
            rule=RULES[saved["rule"]](setting),
            state=states["rule"],
            least_level=saved["least_level"],
            whole_scores=saved["whole_scores"],
            ensemble=Ensemble(tuple(families)),
            columns=[state.pop("columns").tolist() for state in member_states],
            member_states=member_states,
            **{name: arrays.read(name) for name in _ARRAYS},
        )

"""Where tasks get the members' outputs: from data of them, or from members fitted on features."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from polyfuse.core.codes import Array, code_dtype
from polyfuse.core.errors import InputError, listing
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.members.ensemble import Ensemble
from polyfuse.core.members.family import Training
from polyfuse.core.metrics.metric import Goal
from polyfuse.core.reduction import State, power_of_two_within, slices
from polyfuse.core.rules.rule import Need, Setting

BLOCK_BYTES = 2**25
_BLOCK_ROWS = 2**16
_KEPT_BLOCKS = 3  # More are shared among tasks.
_STORED = Ensemble(())  # Stored outputs need no members fitted.


def depth(setting: Setting, need: Need) -> int:
    return 1 if need == "labels" else setting.rank_edges[-1]


def rows_at_once(setting: Setting, need: Need) -> int:
    """Return how many rows may be decided at once: scores can be far larger than what is stored."""
    per_class = 4 * setting.n_members * (need in ("scores", "probabilities")) + 16
    return power_of_two_within(BLOCK_BYTES / (per_class * setting.n_classes))


@dataclass
class Source:
    """Picklable and small. Its row blocks depend on the data's shape alone, never on chunks or workers."""

    data: Dataset
    setting: Setting
    ensemble: Ensemble = _STORED
    _kept: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls,
        data: Dataset,
        *,
        members: int,
        subspace: int | None,
        seed: int,
        rank_edges: Sequence[int] = (1, 2),
    ) -> "Source":
        if "truth" not in data:
            raise InputError(
                "The data has no true classes. Name their column with `label`, or pass `truth`. "
                "If it holds members' answers, `kind` outputs fuses them without."
            )
        n_classes = data.shape("class")[0]
        if n_classes < 2:
            raise InputError(
                f"The data has only one class, {listing(data.read('class'))}: at least two are needed."
            )
        if data.kind == "features":
            ensemble = Ensemble.draw(data.views, n_classes, members, subspace, seed)
            return cls(data, Setting(n_classes, n_classes, members, tuple(rank_edges)), ensemble)
        n_labels = n_classes + data.shape("other_label")[0]
        setting = Setting(n_classes, n_labels, data.shape("member")[0], tuple(rank_edges))
        if "consensus" in data:
            consensus = data.read("consensus"), data.read("consensus_prior")
            setting = replace(setting, consensus=consensus, by_reliability="by_reliability" in data.manifest)
        return cls(data, replace(setting, confidences="confidences" in data, scored="scores" in data))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kept": {}}

    @property
    def offers(self) -> Need:
        if self.data.manifest.get("probabilities"):
            return "probabilities"
        return "scores" if self.ensemble or "scores" in self.data else "labels"

    @property
    def goal(self) -> Goal:
        return self.setting.goal or Goal(self.setting.n_classes)

    @property
    def groups(self) -> Array | None:
        return self.data.read("group") if "group" in self.data else None

    @property
    def decision_dtype(self) -> np.dtype[Any]:
        return code_dtype(self.setting.n_classes)

    @property
    def has_missing(self) -> bool:
        return bool(self.data.manifest.get("has_missing"))

    @property
    def member_names(self) -> list[str]:
        return self.ensemble.names if self.ensemble else self.data.read("member").tolist()

    @property
    def block_rows(self) -> int:
        names = [f"features_{number}" for number in range(len(self.data.views))] or ["labels", "scores"]
        stored = sum(
            int(np.prod(self.data.shape(name)[1:])) * self.data.dtype(name).itemsize
            for name in names
            if name in self.data
        )
        return min(power_of_two_within(BLOCK_BYTES / max(stored, 4 * self.setting.n_members)), _BLOCK_ROWS)

    @property
    def blocks(self) -> list[slice]:
        return slices(self.data.n_rows, self.block_rows)

    def column(self, name: str, rows: slice) -> Array:
        values: Array = self._once((name, rows.start), partial(self.data.read, name, rows))
        return values

    def features(self, rows: slice) -> list[Array]:
        return [self.column(f"features_{number}", rows) for number in range(len(self.data.views))]

    def read(self, rows: slice, need: Need) -> list[Array] | Outputs:
        """Return a block of features, one array per view, or of stored outputs."""
        if self.ensemble:
            return self.features(rows)
        if need == "labels" and not (self.setting.probabilities or self.setting.confidences):
            return Outputs(self.column("labels", rows))
        outputs: Outputs = self._once(("outputs", rows.start), partial(self._ranked, rows))
        return outputs

    def outputs(
        self,
        block: Sequence[Array | None] | Outputs,
        members: Sequence[State],
        rows: Array,
        need: Need,
        left_out: Training | None = None,
    ) -> Outputs:
        """Return the outputs for these rows of a block, given the fitted `members`."""
        if isinstance(block, Outputs):
            return block.rows(rows)
        return self.ensemble.answer(
            members, block, rows, depth(self.setting, need), need == "scores", left_out
        )

    def _ranked(self, rows: slice) -> Outputs:
        data, outputs, scores = self.data, Outputs(self.column("labels", rows)), None
        if "scores" in data:
            scores = data.read("scores", rows) * data.read("polarity")[:, None]
            outputs = Outputs.from_scores(scores, self.setting.rank_edges[-1], outputs.labels)
        if not self.setting.confidences:
            return outputs
        return outputs.confident(data.read("confidences", rows) if "confidences" in data else None, scores)

    def _once(self, key: Any, read: Any) -> Any:
        """A task passes over its rows several times. Data of a few blocks is read only for the first."""
        if self.data.n_rows > _KEPT_BLOCKS * self.block_rows:
            return read()
        if key not in self._kept:
            self._kept[key] = read()
        return self._kept[key]

"""The paper's counter-table rules, and their smoothed forms."""

import numpy as np

from polyfuse.core.codes import MISSING, Array, code_dtype
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.members.family import Training
from polyfuse.core.reduction import State
from polyfuse.core.rules import counter_table as tables
from polyfuse.core.rules.cell_index import EXACT_CELLS, in_runs_of_classes, index_cells
from polyfuse.core.rules.rule import Rule
from polyfuse.core.rules.smoothing import N_DECAYS, smooth, tune_decay
from polyfuse.core.sampling import merge_samples, sample_rows

_COUNTER_BYTES = 48  # Per cell, beside its key.
_SMOOTHED_BYTES = 2**26
_TUNING_ROWS = 1024
_LEAST_MARGIN = 0.01


class Bins(Rule):
    """The paper's class-based counter table. It rejects on an empty cell or a tie."""

    name = "bins"
    tabular = True
    divisible = True
    calibrated = True
    pseudo_count = 1.0

    @property
    def _width(self) -> int:
        return self.setting.n_members * (1 if self.needs == "labels" else self.setting.rank_edges[-1])

    @property
    def _dtype(self) -> np.dtype[np.generic]:
        return code_dtype(self.setting.n_labels + 1)  # One more, for a label that training never met.

    @property
    def _cell_bytes(self) -> int:
        return self._width * self._dtype.itemsize + _COUNTER_BYTES

    def keys(self, outputs: Outputs) -> Array:
        """Return each sample's cell. By rank, that is the set of classes in each interval of places."""
        if self.needs == "labels":
            return tables.as_keys(outputs.labels, self._dtype)
        edges = self.setting.rank_edges
        places = outputs.known_ranking[:, :, : edges[-1]]
        if len(edges) < edges[-1]:
            places = np.concatenate([np.sort(part) for part in np.split(places, edges[:-1], axis=2)], axis=2)
        return tables.as_keys(places.reshape(len(outputs), self._width), self._dtype)

    def state_bytes(self, n_rows: int) -> int:
        possible = (self.setting.n_labels - MISSING) ** min(self._width, 64) * self.setting.n_classes
        return int(min(n_rows, possible) * self._cell_bytes // self.setting.partition[1])

    def count(self, outputs: Outputs, training: Training) -> State:
        own = self.owned(outputs)
        return tables.count_table(self.keys(outputs)[own], training.take(own))

    def owned(self, outputs: Outputs) -> Array | slice:
        part, n_parts = self.setting.partition
        if n_parts == 1:
            return slice(None)
        hashes = tables.key_hashes(self.keys(outputs)).astype(np.uint64)
        return np.flatnonzero(hashes * np.uint64(n_parts) >> np.uint64(32) == part)

    def merge(self, left: State, right: State) -> State:
        return tables.merge_tables(left, right)

    def guess(self, state: State, outputs: Outputs) -> Array:
        if not self.divisible or outputs.labels.min() == MISSING:
            return super().guess(state, outputs)
        return tables.leading_classes(state, self.keys(outputs))  # One cell decides, so no scores are needed.

    def score(self, state: State, outputs: Outputs) -> Array:
        return tables.look_up(state, self.keys(outputs), self.setting.n_classes)


class RankBins(Bins):
    """The paper's rank-based counter table: by default a member's first class, second, and the rest."""

    name = "rank-bins"
    needs = "ranks"


class SmoothedBins(Bins):
    """Adds up the counters of nearby cells, weighing each less the more members differ."""

    name = "smoothed-bins"
    divisible = False
    calibrated = False
    pseudo_count = 0.0
    floor = 1e-12

    @property
    def _most_cells(self) -> int:
        return max(2 * EXACT_CELLS, _SMOOTHED_BYTES // self._cell_bytes)

    def state_bytes(self, n_rows: int) -> int:
        return super().state_bytes(min(n_rows, self._most_cells))

    def count(self, outputs: Outputs, training: Training) -> State:
        keys = self.keys(outputs)
        return self._thin(tables.count_table(keys, training))[0] | sample_rows(keys, training, _TUNING_ROWS)

    def merge(self, left: State, right: State) -> State:
        return super().merge(*self._thin(left, right)) | merge_samples(left, right, _TUNING_ROWS)

    def finish(self, state: State) -> State:
        index, decay, margin = index_cells(state), self.setting.decay, 1.0
        if decay is None:
            decay, margin = tune_decay(index, state, self.setting.n_classes, self._width)
        return {**in_runs_of_classes(index), "decay": np.array([decay]), "margin": np.array([margin])}

    def margin_unit(self, state: State) -> float:
        """Margins grow with the decay, which differs much from split to split where several do as well."""
        return max(float(state["margin"][0]), _LEAST_MARGIN)

    def score(self, state: State, outputs: Outputs) -> Array:
        distinct, numbers = tables.distinct_keys(self.keys(outputs))
        return smooth(state, distinct, self.setting.n_classes, state["decay"])[:, :, 0].take(numbers, axis=0)

    def score_left_out(self, state: State, outputs: Outputs, training: Training) -> Array:
        rows = sample_rows(self.keys(outputs), training, len(outputs))
        decays = np.repeat(state["decay"], N_DECAYS)
        return smooth(state, rows["sample_values"], self.setting.n_classes, decays, rows)[:, :, 0]

    def _thin(self, *parts: State) -> list[State]:
        """Bound these tables' memory together by dropping cells at random, fuller ones last."""
        if sum(len(part["keys"]) for part in parts) <= self._most_cells:
            return list(parts)
        priorities = [tables.key_hashes(p["keys"]) / np.bincount(p["cell"], p["count"]) for p in parts]
        limit = np.partition(np.concatenate(priorities), self._most_cells)[self._most_cells]
        kept = (np.flatnonzero(priority < limit) for priority in priorities)
        return list(map(tables.take_cells, parts, kept))


class SmoothedRankBins(SmoothedBins):
    """The smoothed table over ranks: each place that differs counts."""

    name = "smoothed-rank-bins"
    needs = "ranks"

"""Samples as named arrays, wherever they are kept."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.members.family import View
from polyfuse.core.reduction import power_of_two_within

CHUNK_BYTES = 4 * 2**20


class ArrayGroup(Protocol):
    """Named arrays, in memory or in Zarr. Tasks may write an array together, each to chunks of its own."""

    def create(
        self,
        name: str,
        shape: Sequence[int],
        dtype: Any,
        dimensions: Sequence[str],
        chunks: Sequence[int] | None = None,
    ) -> None: ...

    def write(self, name: str, where: Any, values: Array) -> None: ...

    def put(self, name: str, values: Array, dimensions: Sequence[str] | None = None) -> None: ...

    def read(self, name: str, where: Any = ...) -> Array: ...

    def resize(self, name: str, shape: Sequence[int]) -> None: ...


@dataclass(frozen=True)
class MemoryGroup:
    values: dict[str, Array] = field(default_factory=dict)
    dimensions: dict[str, Sequence[str] | None] = field(default_factory=dict)

    def create(
        self,
        name: str,
        shape: Sequence[int],
        dtype: Any,
        dimensions: Sequence[str],
        chunks: Sequence[int] | None = None,
    ) -> None:
        self.put(name, np.zeros(shape, dtype), dimensions)

    def write(self, name: str, where: Any, values: Array) -> None:
        self.values[name][where] = values

    def put(self, name: str, values: Array, dimensions: Sequence[str] | None = None) -> None:
        self.values[name] = values.astype("T") if values.dtype.kind in "OU" else values
        self.dimensions[name] = dimensions

    def read(self, name: str, where: Any = ...) -> Array:
        """Return a view, which the caller must not change."""
        return np.asarray(self.values[name][where])

    def resize(self, name: str, shape: Sequence[int]) -> None:
        old = self.values[name]
        shared = tuple(map(slice, np.minimum(shape, old.shape)))
        self.values[name] = np.zeros(shape, old.dtype)
        self.values[name][shared] = old[shared]

    def copy_to(self, target: ArrayGroup) -> None:
        for name, values in self.values.items():
            target.put(name, values, self.dimensions[name])


@dataclass(frozen=True)
class _Overlay:
    below: ArrayGroup
    above: ArrayGroup
    names: frozenset[str]

    def read(self, name: str, where: Any = ...) -> Array:
        return (self.above if name in self.names else self.below).read(name, where)


@dataclass(frozen=True)
class Dataset:
    """Arrays, and a manifest that describes them. `polyfuse.storage.store.Store` lists both."""

    arrays: ArrayGroup
    manifest: dict[str, Any]

    @staticmethod
    def holding(
        kind: str, values: dict[str, Array], group: ArrayGroup | None = None, **details: Any
    ) -> "Dataset":
        """Put these arrays into a group, by default in memory. The first of them has a row a sample.

        >>> Dataset.holding("outputs", {"truth": np.arange(3)}).n_rows
        3
        """
        group = group or MemoryGroup()
        for name, array in values.items():
            group.put(name, array)
        layout = {name: layout_of(array.shape, array.dtype) for name, array in values.items()}
        n_rows = len(next(iter(values.values())))
        return Dataset(group, {"kind": kind, "rows": n_rows, "arrays": layout, **details})

    @property
    def kind(self) -> str:
        return str(self.manifest["kind"])

    @property
    def digest(self) -> str:
        """A hash of the content: equal for equal data, wherever and whenever it was written."""
        return str(self.manifest["digest"])

    @property
    def n_rows(self) -> int:
        return int(self.manifest["rows"])

    @property
    def views(self) -> list[View]:
        return [View(**view) for view in self.manifest.get("views", [])]

    @property
    def habits(self) -> dict[str, Any]:
        """The fields of `Reading` with which tomorrow's plain files are read as this data's were."""
        kind = self.manifest.get("images", "scores" if self.kind == "trials" else self.kind)
        classes = list(map(str, self.read("class").tolist())) if kind == "outputs" else []
        return {"kind": kind, "classes": classes, **self.manifest.get("reading", {})}

    def adding(self, values: dict[str, Array], group: ArrayGroup) -> "Dataset":
        """Return this data with further arrays, or other ones, which are kept in `group`."""
        added = Dataset.holding(self.kind, values, group).manifest["arrays"]
        manifest = {**self.manifest, "arrays": self.manifest["arrays"] | added}
        return Dataset(cast(ArrayGroup, _Overlay(self.arrays, group, frozenset(values))), manifest)

    def __contains__(self, name: str) -> bool:
        return name in self._layouts

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._layouts[name]["shape"])

    def dtype(self, name: str) -> np.dtype[Any]:
        return np.dtype(str(self._layouts[name]["dtype"]))

    def read(self, name: str, where: Any = ...) -> Array:
        """Sparse answers can be read as `labels` too, by a slice of rows."""
        if name != "labels" or not self.is_sparse:
            return self.arrays.read(name, where)
        starts, members, said = self.answers(slice(None) if where is ... else where)
        labels = np.full((len(starts) - 1, self.shape("member")[0]), MISSING, said.dtype)
        labels[np.repeat(np.arange(len(labels)), np.diff(starts)), members] = said
        return labels

    def dimensions(self, name: str) -> list[str]:
        return list(self._layouts[name]["dimensions"])

    @property
    def is_sparse(self) -> bool:
        return "answer_end" in self.manifest["arrays"]

    def answers(self, rows: slice) -> tuple[Array, Array, Array]:
        """Of sparse data: where each row's answers start and the last row's end, their members and labels."""
        first, stop, _ = rows.indices(self.n_rows)
        ends = self.read("answer_end", slice(max(first - 1, 0), stop))
        starts = ends if first else np.append(0, ends)
        own = slice(int(starts[0]), int(starts[-1]))
        return starts - own.start, self.read("answer_member", own), self.read("answer_label", own)

    @property
    def _layouts(self) -> dict[str, Any]:
        stored: dict[str, Any] = self.manifest["arrays"]
        if not self.is_sparse:
            return stored
        table = {"shape": [self.n_rows, *stored["member"]["shape"]], "dimensions": ["sample", "member"]}
        return stored | {"labels": stored["answer_label"] | table}

    def ids(self, rows: slice = slice(None)) -> Array:
        """Return the samples' ids, or their positions from 0 if they have none."""
        return self.read("id", rows) if "id" in self else np.arange(*rows.indices(self.n_rows))


def chunk_shape(row_shape: Sequence[int], dtype: np.dtype[Any]) -> tuple[int, ...]:
    """Return chunks of whole rows: a power of two of them, within `CHUNK_BYTES`."""
    row_shape = [max(size, 1) for size in row_shape]
    return (
        min(power_of_two_within(CHUNK_BYTES / (math.prod(row_shape) * dtype.itemsize)), 2**17),
        *row_shape,
    )


def block_rows(row_shape: Sequence[int], dtype: np.dtype[Any]) -> int:
    """Return how many rows to hold at a time when a whole array passes through: a few chunks."""
    return 4 * chunk_shape(row_shape, dtype)[0]


def layout_of(shape: Sequence[int], dtype: np.dtype[Any], dimensions: Sequence[str] = ()) -> dict[str, Any]:
    """Return an array's entry in a manifest."""
    type_name = "T" if dtype.kind in "OUT" else dtype.name
    return {"shape": list(shape), "dtype": type_name, "dimensions": list(dimensions)}

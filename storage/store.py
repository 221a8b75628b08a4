"""A store of samples. Each version is an immutable Zarr group; the manifest, written last, names one."""

import hashlib
import os
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.members.family import View
from polyfuse.storage.arrays import MANIFEST, Arrays, chunk_shape
from polyfuse.storage.claim import claim
from polyfuse.storage.folder import Folder

_VERSION = re.compile(r"v\d{10}-[0-9a-f]{8}")


@dataclass(frozen=True)
class Store:
    """One pinned version of a store. It holds no data, so tasks take it as an argument.

    | Array | Dimensions | In a store of kind |
    |---|---|---|
    | `id` | sample | any; absent if the files had no ids |
    | `truth` | sample | any; codes into `class`, MISSING where unlabelled; absent if there are no labels |
    | `group` | sample | any; codes 0..G-1 into `group_name`; absent without groups |
    | `features_<i>`, `feature_<i>` | sample, feature_<i>; the column names | features |
    | `labels` | sample, member | outputs; codes into `class`, then into `other_label` |
    | `scores` | sample, member, class | outputs, scores; float32, NaN where missing |
    | `member`, `polarity` | member | outputs, scores; polarity is -1 for a distance, else 1 |

    The manifest may hold `notes`, which are sentences about how the files were read, and `failures`
    to acquire, each with `id`, `label` and `reason`. A failure has no row.
    """

    arrays: Arrays
    manifest: dict[str, Any]

    @classmethod
    def open(cls, location: str | os.PathLike[str] | Folder) -> "Store":
        root = location if isinstance(location, Folder) else Folder.at(location)
        manifest = Arrays(root).attributes()
        if "version" not in manifest:
            raise InputError(f"{root} is not a store of samples. Make one with 'polyfuse ingest'.")
        return cls(Arrays(root / manifest["version"]), manifest)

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

    def __contains__(self, name: str) -> bool:
        return name in self.manifest["arrays"]

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self.manifest["arrays"][name]["shape"])

    def dtype(self, name: str) -> np.dtype[Any]:
        return np.dtype(self.manifest["arrays"][name]["dtype"])

    def read(self, name: str, where: Any = ...) -> Array:
        return self.arrays.read(name, where)

    def ids(self, rows: slice = slice(None)) -> Array:
        """Return the samples' ids, or their positions from 0 if they have none."""
        return self.read("id", rows) if "id" in self else np.arange(*rows.indices(self.n_rows))


class StoreWriter:
    """Writes a new version, which nobody sees until `publish`."""

    def __init__(self, root: Folder) -> None:
        self._root = root
        self.version = f"v{int(time.time())}-{uuid.uuid4().hex[:8]}"
        self.arrays = Arrays(root / self.version)
        self.published = False
        self._layout: dict[str, dict[str, Any]] = {}
        self._hashes: dict[str, Any] = {}
        self._waiting: dict[str, list[Array]] = {}

    def create(
        self, name: str, shape: Sequence[int], dtype: Any, dimensions: Sequence[str], chunks: Sequence[int]
    ) -> None:
        """Declare an array that tasks fill through `arrays`. Give `publish` what determines its content."""
        self._declare(name, shape, np.dtype(dtype), dimensions)
        self.arrays.create(name, shape, dtype, dimensions, chunks)

    def put(self, name: str, values: Array, dimensions: Sequence[str]) -> None:
        self._declare(name, values.shape, values.dtype, dimensions)
        self._hash(name, values)
        self.arrays.put(name, values, dimensions)

    def append(self, name: str, block: Array, dimensions: Sequence[str]) -> None:
        """Add rows to an array of any final length. Only whole chunks are written before the end."""
        if name not in self._waiting:
            self._declare(name, (0, *block.shape[1:]), block.dtype, dimensions)
            self._waiting[name] = []
        self._hash(name, block)
        self._waiting[name].append(block)
        step = chunk_shape(block.shape[1:], block.dtype)[0]
        if ready := sum(map(len, self._waiting[name])) // step * step:
            self._flush(name, ready)

    def publish(self, kind: str, *, origin: str = "", **details: Any) -> Store:
        """Make this version the current one. `details` go into the manifest, as JSON."""
        for name, blocks in self._waiting.items():
            self._flush(name, sum(map(len, blocks)))
        content = [
            (name, self._layout[name], self._hashes[name].hexdigest()) for name in sorted(self._layout)
        ]
        by_sample = (array for array in self._layout.values() if array["dimensions"][0] == "sample")
        manifest = {
            "kind": kind,
            "version": self.version,
            "rows": next(by_sample)["shape"][0],
            "digest": hashlib.sha256(
                repr((kind, origin, details.get("views"), content)).encode()
            ).hexdigest(),
            "arrays": self._layout,
            **details,
        }
        self.arrays.seal()
        Arrays(self._root).seal(**manifest)
        self.published = True
        return Store(self.arrays, manifest)

    def _declare(
        self, name: str, shape: Sequence[int], dtype: np.dtype[Any], dimensions: Sequence[str]
    ) -> None:
        type_name = "T" if dtype.kind in "OUT" else dtype.name
        self._layout[name] = {"shape": list(shape), "dtype": type_name, "dimensions": list(dimensions)}
        self._hashes[name] = hashlib.sha256()

    def _hash(self, name: str, values: Array) -> None:
        if values.dtype.kind in "OUT":
            self._hashes[name].update("\0".join([*values.ravel().tolist(), ""]).encode())
        else:
            self._hashes[name].update(np.ascontiguousarray(values))

    def _flush(self, name: str, n_rows: int) -> None:
        blocks, layout = self._waiting[name], self._layout[name]
        rows = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
        if layout["shape"][0] == 0:
            self.arrays.put(name, rows[:n_rows], layout["dimensions"])
        elif n_rows:
            self.arrays.append(name, rows[:n_rows])
        layout["shape"][0] += n_rows
        blocks[:] = [rows[n_rows:].copy()]


@contextmanager
def write_store(root: Folder, *, overwrite: bool = False, keep_old: bool = False) -> Iterator[StoreWriter]:
    """Claim a store for a new version. Unless that gets published, the store stays as it was.

    `keep_old` leaves earlier versions in place for the readers that pinned them.
    """
    with claim(root, overwrite=overwrite, is_leftover=lambda name: bool(_VERSION.fullmatch(name))):
        writer = StoreWriter(root)
        try:
            yield writer
        finally:
            if not writer.published:
                root.remove(writer.version)
        if writer.published and not keep_old:
            for name in root.names():
                if _VERSION.fullmatch(name) and name != writer.version:
                    root.remove(name)


def is_store(location: str) -> bool:
    """Tell a store, finished or not, from plain files."""
    names = Folder.at(location).names()
    return MANIFEST in names or any(_VERSION.fullmatch(name) for name in names)

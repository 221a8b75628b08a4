"""A store of samples. Each version is an immutable Zarr group; the manifest, written last, names one."""

import hashlib
import os
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.dataset import Dataset, block_rows, chunk_shape, layout_of
from polyfuse.core.reduction import slices
from polyfuse.storage import disk
from polyfuse.storage.arrays import CHECKSUM, MANIFEST, Arrays
from polyfuse.storage.folder import WORK, Folder
from polyfuse.storage.guard import FolderKind, Inputs, claim
from polyfuse.storage.parts import VERSION, own_attributes, store_parts

_STORE = FolderKind("a store", store_parts, MANIFEST)
_SUPERSEDED = ".superseded"  # In an old version: since when.
_GRACE_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Store(Dataset):
    """One pinned version of a store. It holds no data, so tasks take it as an argument.

    | Array | Dimensions | In a store of kind |
    |---|---|---|
    | `id` | sample | any; absent if the files had no ids |
    | `truth` | sample | any; codes into `class`, MISSING where unlabelled; absent if there are no labels |
    | `group` | sample | any; codes 0..G-1 into `group_name`; absent without groups |
    | `by` | sample | any; codes into `by_name`, MISSING if blank; the manifest's `by` names the column |
    | `spoof` | sample | trials; true for an attack, whose `truth` is non-mated; absent if there is none |
    | `time` | sample | features, outputs; numbers as given, dates as seconds since 1970; NaN if blank |
    | `features_<i>`, `feature_<i>` | sample, feature_<i>; the column names | features |
    | `has_view` | sample, view | features of probes, if some lack a view; they hold zeros there |
    | `pupils` | sample, eye, axis | features of irises or faces; x and y in the image |
    | `labels` | sample, member | outputs; codes into `class`, then into `other_label` |
    | `confidences` | sample, member | outputs; float32, NaN where missing; absent if no member gave any |
    | `answer_end` | sample | outputs of a large sparse crowd, in place of `labels`: where its answers end |
    | `answer_member`, `answer_label` | answer | the same; sample after sample |
    | `scores` | sample, member, class | outputs, scores; float32, NaN where missing |
    | `member`, `polarity` | member | outputs, scores; polarity is -1 for a distance, else 1 |

    `class` is sorted, numbers by value. It may hold a class that has scores but no sample.
    The manifest of outputs says whether the scores are `probabilities`, if it `has_missing` labels, and
    whether members give `whole_scores`: for every class or for none.
    Its `reading` holds the options that tomorrow's files will need too.
    The manifest may hold `read_as`, a line on each layout of the files; `notes`, which warn; and `failures`
    to acquire, each with `id`, `label` and `reason`. A failure has no row.
    """

    arrays: Arrays

    @classmethod
    def open(cls, location: str | os.PathLike[str] | Folder) -> "Store":
        root = location if isinstance(location, Folder) else Folder.at(location)
        manifest = Arrays(root).attributes()
        if "version" not in manifest:
            raise InputError(f"{root} is not a store of samples. Make one with 'polyfuse ingest'.")
        return cls(_version_of(root, manifest), manifest)

    def blocks(self, name: str) -> Iterator[Array]:
        """Yield a whole array, a few chunks of rows at a time."""
        n_rows, *row_shape = self.shape(name)
        for rows in slices(n_rows, block_rows(row_shape, self.dtype(name))):
            yield self.read(name, rows)


def _version_of(root: Folder, manifest: dict[str, Any]) -> Arrays:
    """Return the arrays that a manifest names, if they are as it says. In 0.1.0 it had no checksum."""
    with Arrays(root).refusing_damage():
        arrays, layouts = Arrays(root / manifest["version"]), manifest["arrays"]
        if not VERSION.fullmatch(manifest["version"]) or not (manifest["kind"] and manifest["digest"]):
            raise ValueError("it names no version")
        for name in {*arrays.folder.names()} - {*layouts}:
            if name != WORK and (arrays.folder / name).get(MANIFEST):
                raise ValueError(f"it does not list the array '{name}'")
        widths = {f"feature_{n}": view["width"] for n, view in enumerate(manifest.get("views", []))}
        sizes = {"sample": manifest["rows"], **widths}
        for name, layout in layouts.items():
            axes = zip(layout["dimensions"], layout["shape"], strict=True)
            if layout != arrays.layout(name) or any(sizes.setdefault(axis, n) != n for axis, n in axes):
                raise ValueError(f"it disagrees with the array '{name}'")
    return arrays


class RowWriter:
    """Writes arrays whose length is known only at the end."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self._layout: dict[str, dict[str, Any]] = {}
        self._waiting: dict[str, Array] = {}

    def append(self, name: str, block: Array, dimensions: Sequence[str]) -> None:
        """Add rows to an array. Only whole chunks are written before `flush`."""
        block = block.astype("T", copy=False) if block.dtype.kind in "OU" else block
        if name not in self._waiting:
            self._declare(name, (0, *block.shape[1:]), block.dtype, dimensions)
            self._waiting[name] = block[:0]
        step, waiting = chunk_shape(block.shape[1:], block.dtype)[0], self._waiting[name]
        if len(waiting):
            lacking = step - len(waiting)
            waiting, block = np.concatenate([waiting, block[:lacking]]), block[lacking:]
            if len(waiting) < step:
                self._waiting[name] = waiting
                return
            self._extend(name, waiting)
        if whole := len(block) // step * step:
            self._extend(name, block[:whole])
        self._waiting[name] = block[whole:].copy()

    def flush(self) -> None:
        for name, rows in self._waiting.items():
            if len(rows) or not self._layout[name]["shape"][0]:
                self._extend(name, rows)
        self._waiting.clear()

    def _declare(
        self, name: str, shape: Sequence[int], dtype: np.dtype[Any], dimensions: Sequence[str]
    ) -> None:
        self._layout[name] = layout_of(shape, dtype, dimensions)

    def _extend(self, name: str, rows: Array) -> None:
        layout = self._layout[name]
        if layout["shape"][0]:
            self.arrays.append(name, rows)
        else:
            self.arrays.put(name, rows, layout["dimensions"])
        layout["shape"][0] += len(rows)


class StoreWriter(RowWriter):
    """Writes a new version, which nobody sees until `publish`."""

    def __init__(self, root: Folder) -> None:
        self._root = root
        self.version = f"v{int(time.time())}-{uuid.uuid4().hex[:8]}"
        self.published = False
        self.details: dict[str, Any] = {}  # For the manifest, beside those given to `publish`.
        self._hashes: dict[str, Any] = defaultdict(hashlib.sha256)
        super().__init__(Arrays(root / self.version))

    def put(self, name: str, values: Array, dimensions: Sequence[str]) -> None:
        self._declare(name, values.shape, values.dtype, dimensions)
        self._hash(name, values)
        self.arrays.put(name, values, dimensions)

    def append(self, name: str, block: Array, dimensions: Sequence[str]) -> None:
        self._hash(name, block)
        super().append(name, block, dimensions)

    def publish(self, kind: str, *, origin: str = "", **details: Any) -> Store:
        """Make this version the current one. `details` go into the manifest, as JSON."""
        self.flush()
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
            **self.details,
            **details,
        }
        return self._commit(manifest)

    def _commit(self, manifest: dict[str, Any]) -> Store:
        self.arrays.seal()
        self._settle(templates=manifest["kind"] == "features")
        self.published = True  # First, so that an interruption cannot delete what the manifest names.
        Arrays(self._root).seal(like=f"{self.version}/{MANIFEST}", **manifest)
        return Store(self.arrays, manifest)

    def _settle(self, templates: bool) -> None:
        """Flush the new version, and give it the store's permissions, or private ones for templates."""
        if not (root := self._root.local) or self._root.is_work:
            return
        earlier = own_attributes(self._root)
        # If earlier templates are open to others, their owner has opened them. In 0.1.0 they all were.
        opened = earlier.get("kind") == "features" and CHECKSUM in earlier
        mask = disk.templates_mask() if templates and not opened else 0
        for path in filter(Path.exists, (root, root / MANIFEST)):
            disk.set_access(path, path.stat(), mask)
        disk.settle(root / self.version, root, mask)
        self._root.flush()

    @contextmanager
    def aside(self) -> Iterator["StoreWriter"]:
        """Yield a writer for a temporary store, in a place that workers can reach too."""
        try:
            yield StoreWriter(self.arrays.folder / WORK)
        finally:
            self.arrays.folder.remove(WORK)

    def _hash(self, name: str, values: Array) -> None:
        if values.dtype.kind in "OUT":
            self._hashes[name].update("\0".join([*values.ravel().tolist(), ""]).encode())
        else:
            self._hashes[name].update(np.ascontiguousarray(values))


@contextmanager
def write_store(
    root: Folder, *, overwrite: bool = False, keep_old: bool = False, inputs: Inputs = ()
) -> Iterator[StoreWriter]:
    """Claim a store for a new version. Unless that gets published, the store stays as it was.

    `keep_old` leaves each version in place for a day after it was superseded, for readers that pinned it.
    """
    with claim(root, _STORE, overwrite=overwrite, inputs=inputs):
        writer = StoreWriter(root)
        try:
            if root.local:
                disk.close_folder(root.local / writer.version)  # Until it is known to hold no templates.
            yield writer
        finally:
            if not writer.published:
                root.remove(writer.version)
        if writer.published:
            _prune(root, writer.version, _GRACE_SECONDS if keep_old else 0)


def _prune(root: Folder, current: str, grace: float) -> None:
    for version in filter(VERSION.fullmatch, root.names()):
        if version == current:
            continue
        superseded = (root / version).get(_SUPERSEDED)
        if not grace or (superseded and time.time() - float(superseded) > grace):
            root.remove(version)
        elif not superseded:
            (root / version).put(_SUPERSEDED, str(time.time()).encode())


def is_store(location: str) -> bool:
    """Tell a store, finished or not, from plain files."""
    names = Folder.at(location).names()
    return MANIFEST in names or any(VERSION.fullmatch(name) for name in names)

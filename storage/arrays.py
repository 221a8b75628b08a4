"""Named Zarr arrays with checksummed chunks. A chunk that is absent or damaged is an error, never a value."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import zarr
from numcodecs import Blosc
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import LocalStore, ObjectStore, StorePath, WrapperStore

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.dataset import chunk_shape
from polyfuse.storage.folder import Folder

FORMAT_VERSION = 2
MANIFEST = "zarr.json"
_TRIAL_VALUES = 2**14


class _WholeChunks(WrapperStore[Any]):
    """Zarr reads an absent chunk as the fill value; this store raises instead."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        found = await super().get(key, prototype, byte_range)
        if found is None:
            raise ValueError(f"{key} is missing")
        return found


def _compresses(values: Array) -> bool:
    """Measured floats hardly shrink, and are read twice as fast if left as they are."""
    if values.dtype.kind != "f" or values.size < _TRIAL_VALUES:
        return True
    trial = values.flat[:_TRIAL_VALUES]
    return len(Blosc("lz4", clevel=1).encode(trial)) < 0.8 * trial.nbytes


@dataclass(frozen=True)
class Arrays:
    """A Zarr group. It is complete once `seal` has written its manifest."""

    folder: Folder
    _opened: dict[tuple[str, bool], zarr.Array[Any]] = field(default_factory=dict, compare=False, repr=False)

    def __reduce__(self) -> tuple[type, tuple[Folder]]:
        return Arrays, (self.folder,)  # Open arrays would carry credentials into a task.

    def create(
        self,
        name: str,
        shape: Sequence[int],
        dtype: Any,
        dimensions: Sequence[str],
        chunks: Sequence[int] | None = None,
        *,
        compress: bool = True,
    ) -> None:
        """Declare an array. Tasks may then `write` it in parallel, each to chunks of its own."""
        dtype = np.dtype(dtype)
        if chunks is None:
            chunks = [
                min(step, size or step)
                for step, size in zip(chunk_shape(shape[1:], dtype), shape, strict=False)
            ]
        self._opened.pop((name, False), None)
        self._opened[name, True] = zarr.create_array(
            self._path(name, writing=True),
            shape=tuple(shape),
            dtype=str if dtype.kind in "OUT" else dtype,
            chunks=tuple(chunks),
            dimension_names=tuple(dimensions),
            compressors=[BloscCodec(cname="lz4", clevel=1), Crc32cCodec()] if compress else [Crc32cCodec()],
            config={"write_empty_chunks": True},
            overwrite=True,
        )

    def write(self, name: str, where: Any, values: Array) -> None:
        self._open(name, writing=True)[where] = values

    def append(self, name: str, values: Array) -> None:
        self._opened.pop((name, False), None)
        self._open(name, writing=True).append(values)

    def put(self, name: str, values: Array, dimensions: Sequence[str] | None = None) -> None:
        """Write a whole array. Without `dimensions`, it shares none with other arrays."""
        dimensions = dimensions or [f"{name}_{axis}" for axis in range(values.ndim)]
        self.create(name, values.shape, values.dtype, dimensions, compress=_compresses(values))
        self.write(name, ..., values)

    def read(self, name: str, where: Any = ...) -> Array:
        try:
            return np.asarray(self._open(name, writing=False)[where])
        except (ValueError, RuntimeError, TypeError, KeyError, FileNotFoundError) as error:
            raise InputError(
                f"{self.folder} is damaged: array '{name}' cannot be read ({error}). Write it again."
            ) from error

    def seal(self, **attributes: Any) -> None:
        attributes = {"format_version": FORMAT_VERSION, **attributes}
        group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        self.folder.put(MANIFEST, json.dumps(group, indent=1, allow_nan=False).encode())

    def attributes(self) -> dict[str, Any]:
        """Return what `seal` recorded, and refuse a group that is unfinished or not ours."""
        text = self.folder.get(MANIFEST)
        if text is None:
            cause = "is unfinished, or is not a polyfuse store" if self.folder.names() else "does not exist"
            raise InputError(f"{self.folder} {cause}.")
        try:
            attributes: dict[str, Any] = json.loads(text)["attributes"]
            newer = attributes["format_version"] > FORMAT_VERSION
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.folder} has a damaged manifest, or is not a polyfuse store.") from error
        if newer:
            raise InputError(
                f"{self.folder} has format {attributes['format_version']}, and this polyfuse reads up to "
                f"format {FORMAT_VERSION}. Upgrade polyfuse."
            )
        return attributes

    def _path(self, name: str, *, writing: bool) -> StorePath:
        if self.folder.local:
            store: Any = LocalStore(self.folder.local, read_only=not writing)
        else:
            bucket, name = self.folder.locate(name)
            store = ObjectStore(bucket, read_only=not writing)
        return StorePath(store if writing else _WholeChunks(store), name)

    def _open(self, name: str, *, writing: bool) -> zarr.Array[Any]:
        if (name, writing) not in self._opened:
            array = zarr.Array.open(self._path(name, writing=writing))
            self._opened[name, writing] = array.with_config({"write_empty_chunks": True})
        return self._opened[name, writing]

"""Named Zarr arrays, checksummed throughout. What is absent or damaged is an error, never a value."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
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
from polyfuse.core.interfaces.dataset import chunk_shape, layout_of
from polyfuse.storage.folder import Folder

FORMAT_VERSION = 2
MANIFEST = "zarr.json"
CHECKSUM, ARRAY_CHECKSUMS = "checksum", "array_checksums"  # Of a manifest, and of each array's metadata.
_TRIAL_VALUES = 2**14
_SIGNS_OF_DAMAGE = (ValueError, RuntimeError, TypeError, LookupError, AttributeError, FileNotFoundError)


class _WholeChunks(WrapperStore[Any]):
    """Zarr reads an absent chunk as the fill value; this store raises instead."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        return _present(key, await super().get(key, prototype, byte_range))

    def get_sync(self, key: str, **options: Any) -> Buffer | None:
        return _present(key, self._store.get_sync(key, **options))


def _present(key: str, found: Buffer | None) -> Buffer:
    if found is None:
        raise ValueError(f"{key} is missing")
    return found


def _checksum(record: Any) -> str:
    """Hash what a piece of JSON says, and not how it is spaced."""
    return hashlib.sha256(json.dumps(json.loads(json.dumps(record))).encode()).hexdigest()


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

    def resize(self, name: str, shape: Sequence[int]) -> None:
        self._opened.pop((name, False), None)
        self._open(name, writing=True).resize(tuple(shape))

    def put(self, name: str, values: Array, dimensions: Sequence[str] | None = None) -> None:
        """Write a whole array. Without `dimensions`, it shares none with other arrays."""
        dimensions = dimensions or [f"{name}_{axis}" for axis in range(values.ndim)]
        self.create(name, values.shape, values.dtype, dimensions, compress=_compresses(values))
        self.write(name, ..., values)

    def read(self, name: str, where: Any = ...) -> Array:
        with self.refusing_damage(f"array '{name}'"):
            return np.asarray(self._open(name, writing=False)[where])

    def layout(self, name: str) -> dict[str, Any]:
        """Return an array's shape, type and dimensions, in JSON's types."""
        with self.refusing_damage(f"array '{name}'"):
            array: Any = self._open(name, writing=False)
            return layout_of(array.shape, array.dtype, array.metadata.dimension_names)

    @contextmanager
    def refusing_damage(self, what: str = "its manifest") -> Iterator[None]:
        """Turn whatever goes wrong in making sense of stored data into one refusal."""
        try:
            yield
        except InputError:
            raise
        except _SIGNS_OF_DAMAGE as error:
            cause = f"{error} is missing" if type(error) is KeyError else error
            raise InputError(
                f"{self.folder} is damaged: {what} cannot be read ({cause}). Write it again."
            ) from error

    def seal(self, *, like: str | None = None, **attributes: Any) -> None:
        """Write the manifest, once every array is complete. `like` is as in `Folder.put`."""
        found = {
            name: json.loads((self.folder / name).get(MANIFEST) or b"{}") for name in self.folder.names()
        }
        checksums = {
            name: _checksum(node) for name, node in found.items() if node.get("node_type") == "array"
        }
        attributes = {"format_version": FORMAT_VERSION, **attributes, ARRAY_CHECKSUMS: checksums}
        attributes[CHECKSUM] = _checksum(attributes)
        group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        text = json.dumps(group, indent=1, allow_nan=False)
        self.folder.put(MANIFEST, text.encode(), flush=not self.folder.is_work, like=like)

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
        if CHECKSUM in attributes or ARRAY_CHECKSUMS in attributes:  # Release 0.1.0 wrote neither.
            if attributes.pop(CHECKSUM, None) != _checksum(attributes):
                raise InputError(
                    f"{self.folder} is damaged: its {MANIFEST} has been changed. Write it again."
                )
            attributes.pop(ARRAY_CHECKSUMS, None)
        return attributes

    @cached_property
    def _checksums(self) -> dict[str, str]:
        """Those of the arrays' metadata. A group that is still being written has none."""
        text = self.folder.get(MANIFEST)
        return dict(json.loads(text)["attributes"].get(ARRAY_CHECKSUMS, {})) if text else {}

    def _path(self, name: str, *, writing: bool) -> StorePath:
        if self.folder.local:
            store: Any = LocalStore(self.folder.local, read_only=not writing)
        else:
            bucket, name = self.folder.locate(name)
            store = ObjectStore(bucket, read_only=not writing)
        return StorePath(store if writing else _WholeChunks(store), name)

    def _open(self, name: str, *, writing: bool) -> zarr.Array[Any]:
        if (name, writing) not in self._opened:
            if (text := (self.folder / name).get(MANIFEST)) is None:
                raise ValueError(f"{name}/{MANIFEST} is missing")
            metadata = json.loads(text)
            if not writing:
                _check_metadata(metadata, self._checksums.get(name))
            array = zarr.Array.from_dict(self._path(name, writing=writing), metadata)
            self._opened[name, writing] = array.with_config({"write_empty_chunks": True})
        return self._opened[name, writing]


def _check_metadata(metadata: dict[str, Any], checksum: str | None) -> None:
    if checksum is None:  # Then all that can be seen is whether the chunks are read as they were written.
        first, *_, last = metadata["codecs"]
        order = first.get("configuration", {}).get("endian", "little")
        intact = first["name"] in ("bytes", "vlen-utf8") and order == "little" and last["name"] == "crc32c"
    else:
        intact = _checksum(metadata) == checksum
    if not intact:
        raise ValueError(f"its {MANIFEST} has been changed")

"""Puts rows in order, however many there are. What does not fit in memory waits in a temporary file."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

import numpy as np

from polyfuse.core.codes import Array

Tag = TypeVar("Tag")
Rows = slice | Array

MEMORY_BYTES = 2**26
_PAGE_BYTES = 2**14


class SpillFolder:
    """A temporary folder that lasts as long as something holds this object."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp())
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


@dataclass(frozen=True)
class _Filed:
    """An array in the file. It is read, not mapped: mapped pages would count as the process's memory."""

    file: IO[bytes]
    start: int
    row: Array  # An array of the right type and row shape.

    def __getitem__(self, rows: slice) -> Array:
        values = np.empty((rows.stop - rows.start, *self.row.shape[1:]), self.row.dtype)
        self.file.seek(self.start + rows.start * self.row.nbytes)
        self.file.readinto(values)  # type: ignore[attr-defined]
        return values


@dataclass(frozen=True)
class _Piece:
    """Values sorted by their rows. `fence` holds every `stride`-th row, and the last one."""

    rows: Any  # None if they are consecutive.
    values: list[Any]
    length: int
    fence: Array
    stride: int


class Spill(ExitStack, Generic[Tag]):
    """Takes pieces of a table in any order, and gives back those within a range of rows."""

    def __init__(self) -> None:
        super().__init__()
        self._pieces: list[tuple[Tag, _Piece]] = []
        self._bytes = 0

    @cached_property
    def _file(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile())

    def add(self, tag: Tag, rows: Rows, *values: Array) -> None:
        if isinstance(rows, slice):
            ends = np.array([rows.start, rows.stop - 1])
            piece = _Piece(None, list(map(self._keep, values)), rows.stop - rows.start, ends, 1)
        else:
            order = np.argsort(rows)
            rows, stride = rows[order], max(_PAGE_BYTES // (4 + sum(part[:1].nbytes for part in values)), 1)
            kept = [self._keep(part.take(order, axis=0)) for part in values]
            piece = _Piece(self._keep(rows), kept, len(rows), np.append(rows[::stride], rows[-1]), stride)
        self._pieces.append((tag, piece))

    def within(self, wanted: slice) -> Iterator[tuple[Tag, Rows, list[Array]]]:
        """Yield (tag, rows counted from `wanted.start`, values) for each piece that has rows in range."""
        for tag, piece in self._pieces:
            first, last = int(piece.fence[0]), int(piece.fence[-1])
            if last < wanted.start or first >= wanted.stop:
                continue
            rows: Rows
            if piece.rows is None:
                start, stop = max(wanted.start, first), min(wanted.stop, last + 1)
                rows = slice(start - wanted.start, stop - wanted.start)
                part = slice(start - first, stop - first)
            else:
                low, high = piece.fence.searchsorted([wanted.start, wanted.stop]).tolist()
                start = max(low - 1, 0) * piece.stride
                near = piece.rows[slice(start, min(high * piece.stride, piece.length))]
                low, high = near.searchsorted([wanted.start, wanted.stop]).tolist()
                rows, part = near[low:high] - wanted.start, slice(start + low, start + high)
            if part.stop > part.start:
                yield tag, rows, [values[part] for values in piece.values]

    def _keep(self, values: Array) -> Array | _Filed:
        self._bytes += values.nbytes
        if self._bytes <= MEMORY_BYTES:
            return values
        start = self._file.seek(0, 2)
        self._file.write(np.ascontiguousarray(values).data)
        return _Filed(self._file, start, np.empty_like(values[:1]))

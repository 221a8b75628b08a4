"""NumPy's files. Each matrix is a table, with the vectors beside it as columns. Nothing is unpickled."""

import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.reduction import slices
from polyfuse.storage import limits
from polyfuse.storage.formats.tables import HEAD_ROWS, Source, Table, number_dtype, refusing
from polyfuse.storage.formats.text import Column, column_of
from polyfuse.storage.reading import Reading
from polyfuse.storage.spill import SpillFolder

Load = Callable[[], Array]  # Maps the array anew, so that pages which were read do not pile up in memory.

_ROLES = {
    **dict.fromkeys(("y", "y_true", "truth", "labels", "target"), "label"),
    "ids": "id",
    "groups": "group",
    "times": "time",
}


def read_tables(path: Path, reading: Reading) -> Iterable[Table]:
    with refusing(path, zipfile.BadZipFile, zlib.error):
        arrays = _unpack(path) if path.suffix.lower() == ".npz" else {"": _loader(path, path)}
    return tables_of(path, arrays, reading)


def role_of(key: str, reading: Reading) -> str | None:
    """Return the role that its name gives a vector, if any."""
    named = {
        reading.label: "label",
        reading.id: "id",
        reading.group: "group",
        reading.by: "by",
        reading.time: "time",
    }
    known = _ROLES.get(key, key.lower())
    return named.get(key) or (known if known in _ROLES.values() else None)


def tables_of(path: Source, arrays: Mapping[str, Load], reading: Reading) -> Iterable[Table]:
    shapes = {key: load().shape for key, load in arrays.items() if load().ndim}
    if len({shape[0] for shape in shapes.values()}) > 1:
        found = ", ".join(f"{key} has {shape[0]:,}" for key, shape in list(shapes.items())[:8])
        raise InputError(f"{path}: every array needs one row a sample, but {found}.")
    vectors = {key: arrays[key] for key, shape in shapes.items() if len(shape) == 1}
    named = (reading.label, reading.id, reading.group, reading.by, reading.time, *reading.ignore)
    vectors = {
        key if key in named or _ROLES.get(key) in vectors else _ROLES.get(key, key): load
        for key, load in vectors.items()
    }
    matrices: dict[str, Load] = {}
    for key in (key for key in shapes if len(shapes[key]) > 1 and key not in reading.ignore):
        if len(shapes[key]) == 3 and reading.kind == "outputs":  # [sample, member, class]
            limits.MEMBERS.check(shapes[key][1], path)
            limits.CLASSES.check(shapes[key][2], path)
            limits.SCORES_PER_SAMPLE.check(math.prod(shapes[key][1:]), path)
            matrices |= {f"{key}{at}": _member(arrays[key], at) for at in range(shapes[key][1])}
        else:
            matrices[key] = arrays[key]
    if not matrices:
        return [Matrix(path, "", None, vectors)] if vectors else []
    return (Matrix(path, key if len(matrices) > 1 else "", matrices[key], vectors) for key in matrices)


def _member(load: Load, member: int) -> Load:
    return lambda: load()[:, member]


def _unpack(path: Path) -> dict[str, Load]:
    arrays = {}
    folder = SpillFolder()
    with zipfile.ZipFile(path) as archive:
        limits.MEMBERS.check(len(archive.infolist()), path)
        if sum(part.file_size for part in archive.infolist()) > shutil.disk_usage(folder.path).free:
            raise InputError(f"{path} is too large to unpack in {tempfile.gettempdir()}. Set TMPDIR.")
        for number, name in enumerate(archive.namelist()):
            target = folder.path / f"{number}.npy"
            with archive.open(name) as packed, target.open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked, 2**22)
            arrays[name.removesuffix(".npy")] = _loader(path, target, folder)
    return arrays


def _loader(path: Path, file: Path, *owners: object) -> Load:
    """`owners` keep a temporary `file` alive for as long as it can be loaded."""

    def load(_owners: object = owners) -> Array:
        return np.asarray(np.lib.format.open_memmap(file, mode="r"))

    try:
        kind = load().dtype.kind
    except ValueError as error:
        if "Python objects" not in str(error):
            raise
        kind = "O"
    if kind not in "biufSU":
        raise InputError(
            f"{path} holds neither plain numbers nor plain text. Convert with astype(float or str)."
        )
    return load


class Matrix(Table):
    """A matrix's columns are named by position. Any further axes are flattened."""

    def __init__(self, path: Source, part: str, values: Load | None, vectors: dict[str, Load]) -> None:
        self.path, self.part, self.has_header = path, part, any(vectors)
        self._values, self._vectors = values, list(vectors.values())
        shape = (values or self._vectors[0])().shape
        self._n_rows, self._width = shape[0], math.prod(shape[1:]) if values else 0
        limits.SAMPLES.check(self._n_rows, self)
        limits.ARRAY_COLUMNS.check(self._width, self)
        self.names = [*map(str, range(self._width)), *(key or "0" for key in vectors)]
        parts = self._parts(slice(min(max(2**14 // max(self._width, 1), 2), HEAD_ROWS)))
        rows = zip(*(part.astype(str).tolist() for part in parts), strict=True)
        self.head = [[cell for part in row for cell in part] for row in rows]

    def _parts(self, rows: slice) -> list[Array]:
        parts = [load()[rows] for load in (self._values, *self._vectors) if load]
        return [part.reshape(len(part), math.prod(part.shape[1:])) for part in parts]

    def _read(
        self, cells: Sequence[int], numbers: Sequence[int], step: int, keep_empty: bool
    ) -> Iterator[tuple[list[Column], Array]]:
        runs = [list(run) for _, run in groupby(numbers, lambda column: self._place(column)[0])]
        places = [(self._place(run[0])[0], [self._place(column)[1] for column in run]) for run in runs]
        for rows in slices(self._n_rows, step):
            parts, pieces = self._parts(rows), []
            for run, (part, at) in zip(runs, places, strict=True):
                piece = parts[part] if at == [*range(parts[part].shape[1])] else parts[part][:, at]
                if piece.dtype.kind in "SU":
                    text = zip(map(column_of, piece.T), run, strict=True)
                    piece = np.column_stack([self._parse(*pair, rows.start) for pair in text])
                pieces.append(piece)
            dtype = number_dtype(piece.dtype for piece in pieces)
            values = np.concatenate(
                [np.empty((len(parts[0]), 0), dtype), *pieces], 1, dtype=dtype, casting="unsafe"
            )
            yield [column_of(parts[part][:, at]) for part, at in map(self._place, cells)], values

    def _place(self, column: int) -> tuple[int, int]:
        """Return which of the `_parts` holds a column, and where."""
        return (0, column) if column < self._width else (column - self._width + bool(self._values), 0)

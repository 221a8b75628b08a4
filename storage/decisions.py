"""Writes columns of decisions to CSV, Parquet or Zarr, whole or not at all."""

import csv
import gzip
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.storage import disk
from polyfuse.storage.arrays import MANIFEST, Arrays
from polyfuse.storage.claim import LOCK
from polyfuse.storage.folder import WORK, Folder
from polyfuse.storage.formats.text import Column, column_of, flags, is_number
from polyfuse.storage.guard import FileKind, FolderKind, Inputs, claim, guard
from polyfuse.storage.parts import decisions_parts
from polyfuse.storage.store import RowWriter
from polyfuse.storage.swap import PRODUCTS, swap
from polyfuse.storage.temporary import temporary_folder
from polyfuse.storage.whole_file import whole_file

Blocks = Iterable[dict[str, Array]]

_FORMULA = r"(?s)^\s*[-+=@].|^[\t\r]"
# All decisions have these columns. A model's predictions may have the first three, but not the others.
_OWN_COLUMNS = {"id", "label", "confidence", "rejected", "reason"}
_HEADER_BYTES = 2**12
_ZARR = FolderKind("a Zarr group of decisions", decisions_parts, MANIFEST)


class _Format(NamedTuple):
    write: Callable[[pa.NativeFile, Blocks], None]
    columns: Callable[[BinaryIO], list[str]]  # Of an existing file.
    compression: str | None = None

    @property
    def kind(self) -> FileKind:
        return FileKind("a file of decisions", lambda file: set(self.columns(file)) >= _OWN_COLUMNS)


def guard_decisions(location: str, *, overwrite: bool, inputs: Inputs) -> None:
    """Refuse, before any work, an output that `write_decisions` must not write."""
    target = Folder.at(location)
    file_format = _format_of(target)
    guard(target, file_format.kind if file_format else _ZARR, overwrite=overwrite, inputs=inputs)


def write_decisions(location: str, blocks: Blocks, *, overwrite: bool) -> None:
    """Write blocks of equal columns in the format that `location` ends in. Masked entries are empty."""
    target = Folder.at(location)
    if not (file_format := _format_of(target)):
        return _write_zarr(target, blocks, overwrite)
    with (
        whole_file(target, file_format.kind, overwrite=overwrite) as path,
        pa.output_stream(path, file_format.compression) as stream,
    ):
        return file_format.write(stream, blocks)


def _format_of(target: Folder) -> _Format | None:
    """Return None for Zarr, which is no single file."""
    for ending, file_format in {**_FORMATS, ".zarr": None}.items():
        if target.uri.lower().endswith(ending):
            return file_format
    raise InputError(f"The output {target} must end in {', '.join(_FORMATS)} or .zarr.")


def _column(values: Array) -> Column:
    plain = np.ma.getdata(values)
    column = column_of(plain.view(np.uint8)).cast(pa.bool_()) if plain.dtype == bool else column_of(plain)
    absent = np.ma.getmaskarray(values) | (np.isnan(plain) if plain.dtype.kind == "f" else False)
    if not absent.any():
        return column
    present = pa.py_buffer(np.packbits(~absent, bitorder="little"))
    return pa.Array.from_buffers(column.type, len(column), [present, *column.buffers()[1:]])


def _inert(column: Column) -> Column:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if column.type != pa.string() or not (risky := flags(pc.match_substring_regex(column, _FORMULA))).any():
        return column
    cells = np.array(column.to_pylist(), object)
    cells[risky] = [cell if is_number(cell) and cell[-1].isdigit() else f"'{cell}" for cell in cells[risky]]
    return _column(np.ma.array(cells, mask=flags(column.is_null())))


def _write_rows(stream: pa.NativeFile, columns: list[Column]) -> None:
    texts = (column for column in columns if column.type == pa.string())
    special = any(pc.any(pc.match_substring_regex(text, r'[,;"\t\r\n]')).as_py() for text in texts)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if special else "none")
    batch = pa.RecordBatch.from_arrays(list(map(_inert, columns)), [""] * len(columns))
    pyarrow.csv.write_csv(batch, stream, options)


def _write_csv(stream: pa.NativeFile, blocks: Blocks) -> None:
    names: list[str] = []
    for block in blocks:
        if not names:
            names = list(block)
            _write_rows(stream, [column_of([name]) for name in names])
        _write_rows(stream, [_column(block[name]) for name in names])


def _write_parquet(stream: pa.NativeFile, blocks: Blocks) -> None:
    import pyarrow.parquet as pq

    batches = (pa.RecordBatch.from_arrays(list(map(_column, b.values())), list(b)) for b in blocks)
    first = next(batches, pa.RecordBatch.from_arrays([], []))
    with pq.ParquetWriter(stream, first.schema, write_page_checksum=True) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch.select(first.schema.names).cast(first.schema))


def _csv_columns(file: IO[bytes] | gzip.GzipFile) -> list[str]:
    return next(csv.reader(file.read(_HEADER_BYTES).decode(errors="replace").splitlines()[:1]), [])


def _parquet_columns(file: BinaryIO) -> list[str]:
    import pyarrow.parquet as pq

    return list(pq.read_schema(file).names)


def _write_zarr(target: Folder, blocks: Blocks, overwrite: bool) -> None:
    guard(target, _ZARR, overwrite=overwrite)
    with temporary_folder(target, shared=True) as draft:
        writer = RowWriter(Arrays(draft))
        for block in blocks:
            for name, values in block.items():
                writer.append(name.replace("/", "_"), _filled(values), ["sample"])
        writer.flush()
        writer.arrays.seal(kind="decisions")
        with claim(target, _ZARR, overwrite=overwrite):
            target.remove(WORK)
            old = decisions_parts(target)
            if draft.local and target.local:
                disk.settle(draft.local, target.local)
                if {*target.names()} <= {LOCK, *old} and _exchange(draft.local, target.local):
                    return
            for name in {*draft.names()} - {MANIFEST}:
                draft.move(name, target / WORK / PRODUCTS / "new")
            swap(target, "new", MANIFEST, draft.get(MANIFEST) or b"", old)


def _exchange(draft: Path, target: Path) -> bool:
    """Other programs read decisions, and they finish no swap. So it is one step wherever it can be."""
    with suppress(OSError):
        (draft / LOCK).hardlink_to(target / LOCK)  # The new folder is locked from its first moment.
        if disk.exchange(draft, target):
            return True
        (draft / LOCK).unlink()
    return False


def _filled(values: Array) -> Array:
    """Zarr has no empty cell: masked text becomes "", a float NaN and an integer the least there is."""
    filled, kind = np.array(np.ma.getdata(values)), values.dtype.kind
    empty = np.iinfo(values.dtype).min if kind in "iu" else {"f": np.nan, "b": False}.get(kind, "")
    filled[np.ma.getmaskarray(values)] = empty
    return filled


_FORMATS = {
    ".csv": _Format(_write_csv, _csv_columns),
    ".csv.gz": _Format(_write_csv, lambda file: _csv_columns(gzip.GzipFile(fileobj=file)), "gzip"),
    ".parquet": _Format(_write_parquet, _parquet_columns),
}

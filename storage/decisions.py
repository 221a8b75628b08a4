"""Writes columns of decisions to CSV, Parquet or Zarr, whole or not at all."""

import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np
import obstore
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from obstore.exceptions import AlreadyExistsError

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.storage.arrays import MANIFEST, Arrays
from polyfuse.storage.claim import LOCK, claim
from polyfuse.storage.folder import Folder
from polyfuse.storage.formats.text import Column, column_of, flags, is_number
from polyfuse.storage.store import RowWriter

Blocks = Iterable[dict[str, Array]]

_FORMULA = r"(?s)^\s*[-+=@].|^[\t\r]"
_WORK = ".partial"


def write_decisions(location: str, blocks: Blocks, *, overwrite: bool) -> None:
    """Write blocks of equal columns in the format that `location` ends in. Masked entries are empty."""
    target = Folder.at(location)
    name = target.uri.lower()
    if name.endswith(".zarr"):
        return _write_zarr(target, blocks, overwrite)
    suffix = next((suffix for suffix in _FILE_WRITERS if name.endswith(suffix)), None)
    if suffix is None:
        raise InputError(f"The output {target} must end in {', '.join(_FILE_WRITERS)} or .zarr.")
    with _whole_file(target, overwrite) as path, pa.output_stream(path, _COMPRESSION.get(suffix)) as stream:
        return _FILE_WRITERS[suffix](stream, blocks)


@contextmanager
def _whole_file(target: Folder, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path, and put its content at `target` once it is complete."""
    home, _, name = target.uri.replace(os.sep, "/").rpartition("/")
    taken = InputError(f"{target} already exists. Choose another output, or pass --overwrite.")
    if target.local and target.local.is_dir():
        raise InputError(f"{target} is a folder, and the output is a file. Choose another output.")
    if not overwrite and (target.local.exists() if target.local else name in Folder(home).names()):
        raise taken
    folder = target.local.parent if target.local else Path(tempfile.gettempdir())
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f".{uuid.uuid4().hex}{_WORK}"
    try:
        path.touch(0o666 if target.local else 0o600)
        yield path
        if not target.local:
            obstore.put(*target.locate(), path, mode="overwrite" if overwrite else "create")
        elif overwrite:
            path.replace(target.local)
        else:
            _move_unless_taken(path, target.local)
    except (FileExistsError, AlreadyExistsError):
        raise taken from None
    finally:
        path.unlink(missing_ok=True)


def _move_unless_taken(path: Path, target: Path) -> None:
    try:
        target.hardlink_to(path)
    except FileExistsError:
        raise
    except OSError:  # The file system has no links.
        target.touch(exist_ok=False)
        path.replace(target)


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


def _write_zarr(target: Folder, blocks: Blocks, overwrite: bool) -> None:
    with claim(target, overwrite=overwrite, is_leftover=_WORK.__eq__):
        old = [name for name in target.names() if name not in (LOCK, _WORK)]
        if old and MANIFEST not in old and _WORK not in target.names():
            raise InputError(f"{target} holds files that are not Zarr arrays. Choose another output.")
        work = target / _WORK
        target.remove(_WORK)
        try:
            writer = RowWriter(Arrays(work))
            for block in blocks:
                for name, values in block.items():
                    writer.append(name.replace("/", "_"), _filled(values), ["sample"])
            writer.flush()
            for name in sorted(old, key=MANIFEST.__ne__):  # The manifest goes first.
                target.remove(name)
            for name in work.names():
                work.move(name, target)
            Arrays(target).seal(kind="decisions")
        finally:
            target.remove(_WORK)


def _filled(values: Array) -> Array:
    """Zarr has no empty cell: masked text becomes "", a float NaN and an integer the least there is."""
    filled, kind = np.array(np.ma.getdata(values)), values.dtype.kind
    empty = np.iinfo(values.dtype).min if kind in "iu" else {"f": np.nan, "b": False}.get(kind, "")
    filled[np.ma.getmaskarray(values)] = empty
    return filled


_COMPRESSION = {".csv.gz": "gzip"}
_FILE_WRITERS: dict[str, Callable[[pa.NativeFile, Blocks], None]] = {
    ".csv": _write_csv,
    ".csv.gz": _write_csv,
    ".parquet": _write_parquet,
}

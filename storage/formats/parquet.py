"""Parquet files. A column of lists, such as an embedding, counts as a column per element."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.storage import limits
from polyfuse.storage.formats.tables import HEAD_ROWS, Table, matrix, number_dtype
from polyfuse.storage.formats.text import Column, as_text, column_of, values_of
from polyfuse.storage.reading import Reading


def read_tables(path: Path, reading: Reading) -> list[Table]:
    return [Parquet(path, reading.ignore)]


def _is_list(column: Column) -> bool:
    return isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


class Parquet(Table):
    def __init__(self, path: Path, ignored: Sequence[str]) -> None:
        self.path, self.has_header = path, True
        self.names, self.head = [], []
        self._first = next(self._batches(HEAD_ROWS), None)
        if self._first is None:
            return
        self._widths = {  # Of the lists that are spread out.
            name: len(column[0].as_py() or [0])
            for name, column in zip(self._first.schema.names, self._first, strict=True)
            if _is_list(column) and name not in ignored
        }
        limits.COLUMNS.check(sum(self._widths.values()), self)
        for name in self._first.schema.names:
            self.names += [f"{name}_{at}" for at in range(self._widths.get(name, 0))] or [name.strip()]
        self._columns = self._spread(self._first)
        self.head = [list(row) for row in zip(*map(self.first_cells, range(len(self.names))), strict=True)]

    def first_cells(self, column: int) -> list[str]:
        cells = self._columns[column]
        if pa.types.is_nested(cells.type) or pa.types.is_binary(cells.type):
            return [str(cell) for cell in cells.to_pylist()]
        return [cell or "" for cell in as_text(cells).to_pylist()]

    def _batches(self, step: int) -> Iterator[Column]:
        with pa.OSFile(str(self.path)) as source:
            file = pq.ParquetFile(
                source, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
            )
            limits.COLUMNS.check(file.metadata.num_columns, self)
            indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            # pandas saves evenly spaced ids as a rule, not as a column.
            ranges = [index for index in indexes if isinstance(index, dict) and index["name"]]
            done = 0
            for batch in filter(len, file.iter_batches(step, use_threads=False)):
                for index in ranges:
                    ids = index["start"] + index["step"] * np.arange(done, done + len(batch))
                    batch = batch.append_column(str(index["name"]), column_of(ids))
                done += len(batch)
                yield batch

    def _spread(self, batch: Column) -> list[Column]:
        columns = []
        for name, column in zip(batch.schema.names, batch, strict=True):
            if (width := self._widths.get(name)) is None:
                columns.append(column.dictionary_decode() if pa.types.is_dictionary(column.type) else column)
                continue
            if (values_of(pc.list_value_length(column).cast(pa.int64()), np.int64, null=0) != width).any():
                raise InputError(f"{self}: the lists in column {name!r} differ in length. Pass --ignore.")
            flat, starts = column.flatten(), np.arange(len(column)) * width
            columns += [flat.take(column_of(starts + at)) for at in range(width)]
        return columns

    def _read(
        self, cells: Sequence[int], numbers: Sequence[int], step: int, keep_empty: bool
    ) -> Iterator[tuple[list[Column], Array]]:
        dtype = number_dtype(_dtype(self._columns[at].type) for at in numbers)
        for batch in self._batches(step):
            columns = self._spread(batch)
            numeric = [self._numeric(columns[at], at, dtype) for at in numbers]
            values = matrix(pa.RecordBatch.from_arrays(numeric, list(map(str, numbers))), len(batch))
            yield [columns[at] for at in cells], values

    def _numeric(self, column: Column, at: int, dtype: np.dtype[np.generic]) -> Column:
        kind = pa.from_numpy_dtype(dtype)
        try:
            return column if column.type == kind else column.cast(kind, safe=False)
        except pa.ArrowException:
            raise InputError(
                f"{self}: column {self.names[at]!r} holds {column.type}, not numbers. "
                "Name it with --label, --id, --group or --ignore."
            ) from None


def _dtype(kind: Column) -> np.dtype[np.generic]:
    numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    return np.dtype(str(kind).replace("halffloat", "f2").replace("float", "f4") if numeric else float)

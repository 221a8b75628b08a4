"""Typed tables, as Arrow batches. A list, such as an embedding, or a record is a column per element."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.reduction import slices
from polyfuse.storage import limits
from polyfuse.storage.formats.tables import HEAD_ROWS, Source, Table, matrix, number_dtype
from polyfuse.storage.formats.text import Column, as_text, column_of, values_of
from polyfuse.storage.reading import Reading

Batches = Callable[[int], Iterator[Column]]  # Reads the table anew, about so many rows at a time.

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_SPARK_VECTOR = ["type", "size", "indices", "values"]


def with_range_index(batches: Iterator[Column], schema: Column) -> Iterator[Column]:
    """pandas saves evenly spaced ids as a rule, not as a column."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    ranges = [index for index in indexes if isinstance(index, dict) and index["name"]]
    done = 0
    for batch in batches:
        for index in ranges:
            ids = index["start"] + index["step"] * np.arange(done, done + len(batch))
            batch = batch.append_column(str(index["name"]), column_of(ids))
        done += len(batch)
        yield batch


class ArrowTable(Table):
    def __init__(self, path: Source, batches: Batches, reading: Reading, *, has_header: bool = True) -> None:
        self.path, self.has_header = path, has_header
        self._batches, self._ignored = batches, {name.strip().casefold() for name in reading.ignore}
        self._widths: dict[str, int] = {}  # Of the lists that are spread out.
        self.names, self.head = [], []
        first = next(self._pieces(HEAD_ROWS), None)
        if first is None:
            return
        limits.COLUMNS.check(first.num_columns, self)
        spread = self._spread(first)
        limits.COLUMNS.check(len(spread), self)
        self.names, self._types = [name.strip() for name, _ in spread], [cells.type for _, cells in spread]
        self.head = [list(row) for row in zip(*(_shown(cells) for _, cells in spread), strict=True)]

    def _pieces(self, step: int) -> Iterator[Column]:
        """Yield batches of at most `step` rows. A file's own may be of any size."""
        for batch in self._batches(step):
            yield from (batch[rows] for rows in slices(len(batch), step))

    def _spread(self, batch: Column) -> list[tuple[str, Column]]:
        named = zip(batch.schema.names, batch.columns, strict=True)
        return [part for name, column in named for part in self._elements(name, column)]

    def _elements(self, name: str, column: Column) -> list[tuple[str, Column]]:
        column = _plain(column)
        if not pa.types.is_nested(column.type) or name.strip().casefold() in self._ignored:
            return [(name, column)]
        if pa.types.is_struct(column.type):
            fields = dict(zip(column.type.names, column.flatten(), strict=True))
            if list(fields) == _SPARK_VECTOR and fields["indices"].null_count == len(column):
                return self._elements(name, fields["values"])
            if list(fields) == _SPARK_VECTOR:
                raise InputError(f"{self}: column {name!r} holds sparse vectors. Make them dense.")
        elif isinstance(column.type, _LISTS) and not pa.types.is_map(column.type):
            fields = self._list_elements(name, column)
        else:
            return [(name, column)]
        return [part for key, cells in fields.items() for part in self._elements(f"{name}_{key}", cells)]

    def _list_elements(self, name: str, column: Column) -> dict[str, Column]:
        """Return the first element of every list, the second, and so on. An absent list has none."""
        lengths = values_of(pc.list_value_length(column).cast(pa.int64()), np.int64, null=-1)
        width = self._widths.setdefault(name, max(int(lengths.max()), 0))
        limits.COLUMNS.check(width, self)
        given = lengths >= 0
        if (lengths[given] != width).any():
            raise InputError(f"{self}: the lists in column {name!r} differ in length. Pass --ignore.")
        flat = column.flatten()
        flat = flat if given.all() else pa.concat_arrays([flat, pa.nulls(width, flat.type)])
        starts = np.where(given, np.cumsum(given) - 1, given.sum()) * width
        return {str(at): flat.take(column_of(starts + at)) for at in range(width)}

    def _read(
        self, cells: Sequence[int], numbers: Sequence[int], step: int, keep_empty: bool
    ) -> Iterator[tuple[list[Column], Array]]:
        dtype = number_dtype(_dtype(self._types[at]) for at in numbers)
        done = 0
        for batch in self._pieces(step):
            columns = [column for _, column in self._spread(batch)]
            numeric = [self._numeric(columns[at], at, dtype, done) for at in numbers]
            values = matrix(pa.RecordBatch.from_arrays(numeric, list(map(str, numbers))), len(batch))
            yield [self._cells(columns[at], at) for at in cells], values
            done += len(batch)

    def _cells(self, column: Column, at: int) -> Column:
        if pa.types.is_primitive(column.type) or pa.types.is_string(column.type):
            return column
        try:
            return column.cast(pa.string())
        except pa.ArrowException:
            raise InputError(
                f"{self}: column {self.names[at]!r} holds {column.type}, neither text nor numbers. "
                "Leave it out with --ignore."
            ) from None

    def _numeric(self, column: Column, at: int, dtype: np.dtype[np.generic], rows_above: int) -> Column:
        if pa.types.is_string(column.type):
            return column_of(self._parse(column, at, rows_above))
        kind = pa.from_numpy_dtype(dtype)
        try:
            return column if column.type == kind else column.cast(kind, safe=False)
        except pa.ArrowException:
            raise InputError(
                f"{self}: column {self.names[at]!r} holds {column.type}, not numbers. "
                "Name it with --label, --id, --group or --ignore."
            ) from None


def _plain(column: Column) -> Column:
    """Undo the ways in which Arrow packs a column, so that a value has one type."""
    kind = column.type
    if pa.types.is_primitive(kind):
        return column
    if pa.types.is_dictionary(kind):
        return _plain(column.dictionary).take(column.indices)
    if isinstance(kind, pa.UuidType):
        return column_of([str(uuid.UUID(bytes=cell)) if cell else "" for cell in column.storage.to_pylist()])
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(column.storage)
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return column.cast(pa.string())
    return column


def _shown(column: Column) -> list[str]:
    with suppress(pa.ArrowException):
        return [cell or "" for cell in as_text(column).to_pylist()]
    return [str(cell)[:100] for cell in column.to_pylist()]


def _dtype(kind: Column) -> np.dtype[np.generic]:
    numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    return np.dtype(str(kind).replace("halffloat", "f2").replace("float", "f4") if numeric else float)

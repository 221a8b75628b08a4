"""Data frames, arrays and dicts of them. A frame's library is never imported: its owner has done that."""

import numbers
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.storage import limits
from polyfuse.storage.formats.arrow import ArrowTable
from polyfuse.storage.formats.npy import role_of, tables_of
from polyfuse.storage.formats.roles import MEMBER_NAMES, SAMPLE_NAMES
from polyfuse.storage.formats.tables import Table, check_distinct
from polyfuse.storage.formats.text import Column, column_of
from polyfuse.storage.in_memory import InMemory
from polyfuse.storage.reading import Reading

Columns = list[tuple[str, Column]]

_ID_COLUMN = re.compile(r"(.*[-_ .])?(uu)?id", re.I)


def entries(source: InMemory, reading: Reading) -> list[InMemory]:
    """Return the entries of a dict that stands for a folder, and nothing for any other data."""
    if not isinstance(source.data, Mapping):
        return []
    check_distinct(map(str, source.data), f"Entries of {source}")
    given = {str(key): value for key, value in source.data.items()}
    roles = {key: role_of(key, reading) for key, value in given.items() if _is_vector(value)}
    indexes = [value.index for value in given.values() if _is_pandas(value)]
    if len(roles) == len(given) and all(index.equals(indexes[0]) for index in indexes):
        return []  # The columns of one table.
    if not any(map(_is_typed, given.values())) and roles and all(roles.values()):
        return []  # As in an .npz.
    for key, role in roles.items():
        if role not in (None, "label"):
            raise InputError(f"{source}: {key!r} stands beside whole tables. Make it a column of each.")
    return [InMemory("truth" if roles.get(key) else key, value) for key, value in given.items()]


def read_tables(source: InMemory, reading: Reading) -> Iterable[Table]:
    data: Any = source.data
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        keys = dict.fromkeys(key for row in data for key in row)
        data = {key: [row.get(key) for row in data] for key in keys}
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if isinstance(data, Mapping) and all(map(_is_vector, data.values())):
        return _of_vectors(source, data, reading)
    if _is_pandas(data):
        return [_of_pandas(source, data, reading)]
    if _is_typed(data):
        return [_of_arrow(source, data, reading)]
    given = data if isinstance(data, Mapping) else {"": data}
    arrays = {str(key): _array(value, source).view for key, value in given.items()}
    return tables_of(source, arrays, reading)


def _is_pandas(data: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, pandas.DataFrame | pandas.Series)


def _is_typed(data: object) -> bool:
    return _is_pandas(data) or hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__")


def _is_vector(data: Any) -> bool:
    """Tell whether data is one column. A single value is a column of one row."""
    if isinstance(data, list | tuple):
        return not any(isinstance(cell, Mapping) or np.ndim(cell) for cell in data[:1])
    return len(getattr(data, "shape", ())) < 2 and not isinstance(data, Mapping | pa.RecordBatchReader)


def _of_vectors(source: InMemory, data: Mapping[object, Any], reading: Reading) -> list[Table]:
    columns = [(str(key), _column(value, source)) for key, value in data.items()]
    indexes = [value.index for value in data.values() if _is_pandas(value)]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise InputError(f"{source}: its series differ in their index. Join them in one DataFrame.")
    if len({len(column) for _, column in columns}) > 1:
        found = ", ".join(f"{name} has {len(column):,}" for name, column in columns[:8])
        raise InputError(f"{source}: every column needs one row a sample, but {found}.")
    ids = _index_columns(source, indexes[0], columns, reading) if indexes else []
    return [_table(source, ids + columns, reading)] if columns else []


def _of_pandas(source: InMemory, data: Any, reading: Reading) -> Table:
    is_named = data.name is not None if data.ndim == 1 else list(data.columns) != [*range(data.shape[1])]
    if data.ndim == 1:
        columns = [(str(data.name) if is_named else "0", _column(data, source))]
    else:
        limits.COLUMNS.check(data.shape[1], source)
        columns = [(_heading(name), _column(cells, source)) for name, cells in data.items()]
    ids = _index_columns(source, data.index, columns, reading)
    return _table(source, ids + columns, reading, has_header=is_named or bool(ids))


def _heading(name: object) -> str:
    return "_".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name)


def _index_columns(source: InMemory, index: Any, columns: Columns, reading: Reading) -> Columns:
    """Return a pandas index as columns. It is the id, unless it only numbers the rows or has another role."""
    levels = [
        ("" if name is None else str(name), _column(index.get_level_values(at).to_series(), source))
        for at, name in enumerate(index.names)
    ]
    headings = {name.casefold() for name, _ in columns}
    if len(levels) > 1:
        return [(name, cells) for name, cells in levels if not name or name.casefold() not in headings]
    ((name, cells),) = levels
    if name and name.casefold() in headings:
        return []
    if not name and index.dtype.kind in "iu":
        is_default = type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)
        keys = [own for name, own in columns if _ID_COLUMN.fullmatch(name) or name.casefold() in SAMPLE_NAMES]
        is_long = bool(keys) and not headings.isdisjoint(("member", *MEMBER_NAMES))
        has_ids = is_long or any(len(own.unique()) == len(own) for own in keys)
        if is_default or has_ids or not index.is_unique:  # Numbers repeat where frames were stacked.
            return []
    if reading.kind == "scores" or role_of(name, reading):
        return levels
    return [] if "id" in headings or reading.id is not None else [("id", cells)]


def _of_arrow(source: InMemory, data: Any, reading: Reading) -> Table:
    if _is_vector(data):
        name = getattr(data, "name", "")
        return _table(source, [(name or "0", _column(data, source))], reading, has_header=bool(name))
    table = pa.RecordBatchReader.from_stream(data).read_all()
    return _table(source, list(zip(table.schema.names, table.columns, strict=True)), reading)


def _table(source: InMemory, columns: Columns, reading: Reading, *, has_header: bool = True) -> Table:
    table = pa.Table.from_arrays([cells for _, cells in columns], [name for name, _ in columns])
    limits.SAMPLES.check(len(table), source)

    def batches(step: int) -> Any:  # Stacked frames come in many small chunks.
        return (table.slice(at, step).combine_chunks().to_batches()[0] for at in range(0, len(table), step))

    return ArrowTable(source, batches, reading, has_header=has_header)


def _column(data: Any, source: InMemory) -> Column:
    if _is_pandas(data):
        with suppress(pa.ArrowException, OverflowError):  # Mixed objects have no type in Arrow.
            column = pa.array(data, from_pandas=True)
            kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
            if not getattr(kind, "extension_name", "").startswith("pandas."):  # Intervals, periods.
                return column
        data = data.astype(object).where(data.notna(), None).to_numpy()
    elif isinstance(data, pa.Array):
        return data
    elif _is_typed(data):
        return pa.chunked_array(data)
    values = _array(data, source).reshape(-1)
    return column_of(values.view(np.uint8)).cast(pa.bool_()) if values.dtype == bool else column_of(values)


def _array(data: Any, source: InMemory) -> Array:
    """Return plain numbers or plain text, with NaN or "" where a value is missing."""
    if isinstance(data, list | tuple) and any(map(_is_typed, data[:1])):
        raise InputError(f"{source} is a list of tables or series. Give a dict, which names each.")
    try:
        values = np.asarray(data)
    except ValueError:
        raise InputError(f"{source} has rows of different lengths.") from None
    if values.dtype.kind == "U" and not isinstance(data, np.ndarray):  # NaN would become a word.
        values = np.asarray(data, object)
    if np.ma.is_masked(data):
        values = np.where(data.mask, np.array(None), values)
    if values.dtype.kind in "biufSU":
        return values
    if values.dtype.kind in "cV" or (not values.ndim and hasattr(data, "__len__") and not np.isscalar(data)):
        raise InputError(f"{source} is a {type(data).__name__} of neither plain numbers nor text.")
    cells = [None if _is_missing(cell) else cell for cell in values.ravel().tolist()]
    kinds = set(map(type, cells))
    if kinds <= {bool, np.bool_} or all(map(_is_exact_number, cells)):
        plain = np.array([np.nan if cell is None else cell for cell in cells])
    else:
        plain = np.array(["" if cell is None else _text(cell) for cell in cells])
    return plain.reshape(values.shape)


def _is_missing(cell: object) -> bool:
    if isinstance(cell, float | np.floating):
        return bool(cell != cell)
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def _is_exact_number(cell: object) -> bool:
    """Tell whether a float could hold a cell. True is a label, and a long id has no digit to spare."""
    if isinstance(cell, numbers.Integral):
        return not isinstance(cell, bool) and abs(int(cell)) <= 2**53
    return cell is None or isinstance(cell, float | np.floating)


def _text(cell: object) -> str:
    return cell.decode() if isinstance(cell, bytes) else str(cell)

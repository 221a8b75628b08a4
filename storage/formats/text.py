"""Cells as text, and the way from Arrow to NumPy and back. Arrow's own way imports pandas, which is slow."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polyfuse.core.codes import Array
from polyfuse.core.names import ABSENT_WORDS

Column = Any  # A pyarrow array.

_PERCENT = "[ \xa0\u202f]?%"
_WORDS = {**dict.fromkeys(ABSENT_WORDS, "nan"), "true": "1", "false": "0"}
_NUMBER = re.compile(
    rf"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+|{_PERCENT})?|[-+]?(inf|infinity|nan)", re.I | re.A
)
PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # As an integer prints.


def is_number(cell: str) -> bool:
    """Tell whether a cell is a number, with either decimal mark."""
    return bool(_NUMBER.fullmatch(cell))


def number(cell: str) -> float:
    """Return a cell's value, or NaN if it is no number."""
    return float(without_percent(cell).replace(",", ".")) if is_number(cell) else np.nan


def without_percent(cell: str) -> str:
    """Spell a percentage with an exponent, which rounds as its fraction does. A division would not.

    >>> without_percent("82.48 %")
    '82.48e-2'
    """
    return re.sub(f"{_PERCENT}$", "e-2", cell) if cell.endswith("%") else cell


def numbers_of(cells: Column, decimal: str = ".") -> Array:
    """Return a text column's values, with NaN for an empty cell or a word such as NA.

    Raises `pyarrow.ArrowInvalid` if a cell is no number.
    """
    with suppress(pa.ArrowInvalid):
        if decimal == ".":
            return values_of(cells.cast(pa.float64()), np.float64, null=np.nan)
    cells = pc.ascii_lower(pc.utf8_trim_whitespace(cells))
    if decimal == ",":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "!"), ",", ".")
    cells = pc.replace_substring_regex(cells, f"{_PERCENT}$", "e-2")
    meanings = column_of(list(_WORDS.values())).take(pc.index_in(cells, column_of(list(_WORDS))))
    return values_of(pc.coalesce(meanings, cells).cast(pa.float64()), np.float64, null=np.nan)


def values_of(column: Column, dtype: Any, null: float | None = None) -> Array:
    """Return a numeric column that is of `dtype`, with `null` where it has no value."""
    if not len(column):
        return np.empty(0, dtype)
    values = np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * np.dtype(dtype).itemsize)
    return (
        np.where(flags(column.is_null()), null, values) if null is not None and column.null_count else values
    )


def flags(column: Column) -> Array:
    return values_of(column.cast(pa.uint8()), np.uint8, null=0).astype(bool)


def column_of(values: Array | Sequence[str]) -> Column:
    if isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
        values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
        kind = pa.from_numpy_dtype(values.dtype)
        return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])
    cells = values.tolist() if isinstance(values, np.ndarray) else values
    encoded = [cell if isinstance(cell, bytes) else str(cell).encode() for cell in cells]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.binary(), len(encoded), buffers).cast(pa.string())


def as_text(column: Column) -> Column:
    """Spell a column of any type as a CSV file would, without blanks around the cells."""
    if pa.types.is_boolean(column.type):
        return pc.utf8_capitalize(column.cast(pa.string()))
    if pa.types.is_floating(column.type):  # Arrow would spell a large whole number with an exponent.
        cells = ["" if value != value or value is None else value for value in column.to_pylist()]
        return column_of([str(cell).removesuffix(".0") for cell in cells])
    text = column.cast(pa.string())
    content = np.frombuffer(text.buffers()[2] or b"", np.uint8)
    if not len(content) or 32 < content.min() <= content.max() < 128:
        return text
    return pc.utf8_normalize(pc.utf8_trim_whitespace(text), "NFC")


def is_blank(column: Column) -> Array:
    if pa.types.is_string(column.type):
        return np.asarray(values_of(pc.binary_length(column), np.int32, null=0) == 0)
    return flags(column.is_null())


def strings(column: Column) -> Array:
    """Return a text column as NumPy text, with "" where it has no value."""
    cells = column.to_pylist()
    return np.array([cell or "" for cell in cells] if column.null_count else cells, dtype="T")


def are_integers(column: Column) -> bool:
    """Tell whether every cell of a text column is spelled as an integer prints: "7", but not "007"."""
    return not column.null_count and all(
        pc.all(pc.match_substring_regex(part, f"^({PLAIN_INTEGER.pattern})$"), min_count=0).as_py()
        for part in (column[:16], column)
    )

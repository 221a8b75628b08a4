"""When two labels are the same, and in which order classes stand."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count, groupby, repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polyfuse.core.codes import MISSING, Array, code_dtype
from polyfuse.core.names import NUMERAL, UNKNOWN, likeness, spelling
from polyfuse.storage import limits
from polyfuse.storage.formats.text import PLAIN_INTEGER, Column, are_integers, as_text, column_of, values_of

_RESPELLED = re.compile(r"\n(?:[-+]|\d+[.,]|\d+e[-+]|true\n|false\n)", re.I)
_MANY = 100


def _key(name: str) -> str:
    """Python, spreadsheets and databases each spell true and false in their own letter case."""
    return name.lower() if name in ("True", "False", "TRUE", "FALSE") else name


def _are_plain(cells: list[str]) -> bool:
    """Tell whether cells are distinct, and each surely its own `spelling` and `_key`."""
    text = "\n".join(["", *cells, ""])
    return text.isascii() and not _RESPELLED.search(text) and len(set(cells)) == len(cells)


class Vocabulary:
    """Gives each label a code, in order of first appearance."""

    def __init__(self, limit: limits.Limit = limits.IDENTITIES, where: object = "The data") -> None:
        self.names: list[str] = []
        self._codes = {"": MISSING}
        self._limit, self._where = limit, where

    def codes(self, cells: Iterable[str]) -> Array:
        cells, known = list(cells), self._codes
        found = np.fromiter(map(known.get, cells, repeat(UNKNOWN)), np.int32, len(cells))
        unknown = np.flatnonzero(found == UNKNOWN)
        new = [cells[at] for at in unknown.tolist()]
        limits.LABEL_CHARACTERS.check(max(map(len, new), default=0), self._where)
        if len(new) > _MANY and _are_plain(new):  # A gallery's million names need no step each.
            found[unknown] = np.arange(len(self.names), len(self.names) + len(new))
            known.update(zip(new, count(len(self.names))))
            self.names += new
        else:
            found[unknown] = list(map(self._add, new))
        self._limit.check(len(self.names), self._where)
        return found

    def find(self, names: Iterable[str]) -> Array:
        """Return the code of each name, or UNKNOWN. Nothing is added."""
        return np.fromiter(map(self._codes.get, map(_key, names), repeat(UNKNOWN)), np.int32)

    def encode(self, column: Column) -> Array:
        """Return the code of each cell, and MISSING for an empty one."""
        return self._encode([column])[0].astype(np.int32, copy=False)

    def encode_columns(self, columns: Sequence[Column]) -> Array:
        """Return codes[row, column]. Neighbours of one type share a pass, so that width costs nothing."""
        runs = groupby(columns, lambda column: column.type)
        return np.array([codes for _, run in runs for codes in self._encode(list(run))]).T

    def _encode(self, columns: list[Column]) -> list[Array]:
        cells = pa.chunked_array(columns)
        coded = (cells.cast(pa.float32()) if cells.type == pa.float16() else cells).dictionary_encode().chunks
        if not coded:
            return [np.empty(0, np.int32)] * len(columns)
        codes = self.codes(cell or "" for cell in as_text(coded[0].dictionary).to_pylist())
        codes = codes.astype(code_dtype(len(self.names)))
        table = column_of(codes)
        return [values_of(table.take(part.indices), codes.dtype, null=MISSING) for part in coded]

    def _add(self, cell: str) -> int:
        name = spelling(cell)
        code = self._codes.setdefault(_key(name), len(self.names))
        if code == len(self.names):
            self.names.append(name)
        self._codes[cell] = code
        return code


def _value(name: str) -> float:
    return float(name) if NUMERAL.fullmatch(name) and "," not in name else np.inf


def typed_names(names: Sequence[str]) -> Array:
    """Return names as numbers if that changes no spelling, and else as text."""
    if names and PLAIN_INTEGER.fullmatch(names[0]) and are_integers(column := column_of(names)):
        return values_of(column.cast(pa.int64()), np.int64).copy()
    if names and all(name != "inf" and repr(_value(name)).removesuffix(".0") == name for name in names):
        return np.array(list(map(float, names)))
    return np.array(names, dtype="T")


def sorted_names(names: Sequence[str]) -> tuple[Array, Array]:
    """Return the names in order, numbers first and by value, and the place of each name in that order.

    >>> sorted_names(["10", "9", "-1"])
    (array([-1,  9, 10]), array([2, 1, 0], dtype=int32))
    """
    typed = typed_names(names)
    if typed.dtype.kind == "T":
        order = values_of(pc.sort_indices(column_of(names)), np.uint64).astype(np.intp)
        values = np.array([_value(name) if name[:1] <= "9" else np.inf for name in names])
        order = order[np.argsort(values[order], kind="stable")]
    else:
        order = np.argsort(typed)
    places = np.empty(len(names), np.int32)
    places[order] = np.arange(len(names))
    return typed[order], places


def near_twins(names: Sequence[str]) -> list[str]:
    """Return the names that differ from another only in letter case, width or a last full stop."""
    keys = list(map(likeness, names))
    counts = Counter(keys)
    return [name for name, key in zip(names, keys, strict=True) if counts[key] > 1]

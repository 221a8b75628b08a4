"""When two labels are the same, and in which order classes stand."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import count, groupby, repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polyfuse.core.codes import MISSING, REJECTED, Array, code_dtype
from polyfuse.storage import limits
from polyfuse.storage.formats.text import (
    ABSENT_WORDS,
    PLAIN_INTEGER,
    THOUSANDS,
    Column,
    are_integers,
    as_text,
    column_of,
    composed,
    values_of,
)

UNKNOWN = -3  # What `match_labels` and `match_names` give for a name that they cannot place.

# An exponent needs its sign, and a number no leading zero: "12E3" and "007" are names.
_NUMERAL = re.compile(r"[-+]?(0|[1-9]\d*)([.,]\d+|\.)?(?P<exponent>[eE][-+]\d{1,2})?", re.A)
_RESPELLED = re.compile(r"\n(?:[-+]|\d+[.,]|\d+e[-+]|true\n|false\n)", re.I)
_MANY = 100


def spelling(cell: str) -> str:
    """Return the one spelling of a label. Fractions keep their digits: 1.1 and 1.10 may be two codes.

    >>> [spelling(cell) for cell in ("1.0", "+1", "1,0", "1.000e+00", "007", "0,5", "1.10")]
    ['1', '1', '1', '1', '007', '0.5', '1.10']
    """
    if cell.isalnum() or not (numeral := _NUMERAL.fullmatch(cell)) or THOUSANDS.fullmatch(cell):
        return composed(cell)
    cell = cell.replace(",", ".")
    if (value := Decimal(cell)) == value.to_integral_value():
        return f"{value.to_integral_value():f}" if value else "0"
    return repr(float(cell)) if numeral["exponent"] else cell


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
    return float(name) if _NUMERAL.fullmatch(name) and "," not in name else np.inf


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


def names_of(labels: Array | Sequence[object]) -> list[str]:
    """Return stored labels as text again."""
    return [spelling(str(label)) for label in (labels.tolist() if isinstance(labels, np.ndarray) else labels)]


def match_names(names: Array | Sequence[str], known: Array | Sequence[str]) -> Array:
    """Return the place of each name in `known`, or UNKNOWN. Letter case counts only where it must."""
    given, wanted = ([composed(str(name)) for name in part] for part in (names, known))
    exact = {name: place for place, name in enumerate(wanted)}
    if all(name in exact for name in given):
        return np.array([exact[name] for name in given], np.int32)
    loose: dict[str, int] = {}
    for name in exact.keys() - set(given):
        loose[name.casefold()] = UNKNOWN if name.casefold() in loose else exact[name]
    return np.array(
        [exact[name] if name in exact else loose.pop(name.casefold(), UNKNOWN) for name in given], np.int32
    )


def match_labels(labels: Array | Sequence[str], known: Array | Sequence[str]) -> Array:
    """Return the place of each label in `known`; else MISSING for a word such as NA; else UNKNOWN.

    >>> match_labels(["p_dog", "p_cat"], ["cat", "dog"]), match_labels(["1.0", "NA", "5"], np.arange(2))
    (array([1, 0], dtype=int32), array([ 1, -2, -3], dtype=int32))
    """
    names, wanted = names_of(labels), names_of(known)
    places = match_names(names, wanted)
    if len(names) > 1 and (places == UNKNOWN).all():  # Class columns often share a prefix.
        prefix = os.path.commonprefix(names)  # noqa: RUF071 (these are no paths)
        for cut in range(1, len(prefix) + 1):
            bare = match_names(names_of([name[cut:] for name in names]), wanted)
            if (bare != UNKNOWN).all() and any(map(str.isalpha, prefix[:cut])):
                return bare
    for position in np.flatnonzero(places == UNKNOWN):
        if names[position].lower() in ABSENT_WORDS:
            places[position] = MISSING
    return places


def near_twins(names: Sequence[str]) -> list[str]:
    """Return the names that differ from another only in letter case, width or a last full stop."""
    keys = [unicodedata.normalize("NFKC", name).casefold().rstrip(".") for name in names]
    counts = Counter(keys)
    return [name for name, key in zip(names, keys, strict=True) if counts[key] > 1]


def recode(codes: Array, new_codes: Array) -> Array:
    """Return new_codes[codes], where REJECTED and MISSING stay what they are."""
    table = np.concatenate([new_codes, np.array([MISSING, REJECTED], new_codes.dtype)])
    return table.take(codes.T).T if codes.flags.f_contiguous else table.take(codes)

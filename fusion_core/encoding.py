"""Turns users' labels, of any type, into codes."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from polyfuse.core.codes import MISSING, REJECTED, Array, code_dtype
from polyfuse.core.compiled import kernel
from polyfuse.core.errors import InputError, listing
from polyfuse.core.reduction import slices

_PART = 2**17
_MOST_HASHED = 2**15
_MOST_OTHERS = 30_000


@dataclass(frozen=True)
class Encoded:
    labels: Array  # [sample, member]: codes into `classes`, then into `others`.
    truth: Array  # Codes into `classes`; MISSING where there is no label.
    classes: Array  # The truth's labels, sorted.
    others: Array  # Labels that only members give.


def encode(outputs: Any, truth: Any, *, reject_label: Any = None) -> Encoded:
    """Encode members' outputs[sample, member] and the truth together. None and NaN are missing.

    >>> coded = encode([["cat", "fox"], ["dog", None]], ["dog", "cat"])
    >>> coded.labels.tolist(), coded.truth.tolist(), coded.others.tolist()
    ([[0, 2], [1, -2]], [1, 0], ['fox'])
    """
    codes, names = _factorize_outputs(outputs)
    truth, classes = encode_truth(truth, len(codes))
    labels, others = _among(codes, names, classes, reject_label)
    return Encoded(labels, truth, classes, others)


def encode_truth(truth: Any, n_rows: int) -> tuple[Array, Array]:
    """Return the codes of the true labels of so many rows, and the classes."""
    array = _as_array(truth)
    if array.shape[1:] not in ((), (1,)) or not array.ndim:
        raise InputError(f"The truth must have one label per sample, but its shape is {array.shape}.")
    if len(array) != n_rows:
        raise InputError(f"The outputs have {n_rows:,} rows, and the truth has {len(array):,}.")
    return factorize(array.ravel())


def encode_labels(outputs: Any, classes: Array, reject_label: Any = None) -> tuple[Array, Array]:
    """Return the codes of outputs[sample, member], and the labels among them that are no class."""
    return _among(*_factorize_outputs(outputs), classes, reject_label)


def _among(codes: Array, names: Array, classes: Array, reject_label: Any) -> tuple[Array, Array]:
    known = {*classes.tolist(), reject_label}
    others = names[np.array([name not in known for name in names.tolist()], bool)]
    if len(others) > _MOST_OTHERS:
        raise InputError(
            f"The outputs hold {len(others):,} labels that the truth never has, such as "
            f"{listing(others, 3)}, and the limit is {_MOST_OTHERS:,}. Are they scores?"
        )
    return _recode(codes, names, [*classes.tolist(), *others.tolist()], reject_label), others


def encode_as(outputs: Any, classes: Array, others: Array, *, reject_label: Any = None) -> Array:
    """Encode new outputs as earlier ones were. A label in neither list is refused."""
    return _recode(*_factorize_outputs(outputs), [*classes.tolist(), *others.tolist()], reject_label)


def as_outputs(outputs: Any) -> Array:
    array = _as_array(outputs)
    if array.ndim != 2:
        raise InputError(f"Outputs must be labels[sample, member], but their shape is {array.shape}.")
    return array


def _factorize_outputs(outputs: Any) -> tuple[Array, Array]:
    columns = outputs.dtypes if hasattr(outputs, "select_dtypes") else []  # pandas is never imported here.
    numeric = all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in columns)
    return factorize(as_outputs(outputs)) if numeric else _factorize_frame(outputs)


def _factorize_frame(frame: Any) -> tuple[Array, Array]:
    """pandas codes a column of text or categories without making a Python object of each cell."""
    columns = [column.factorize() for _, column in frame.items()]
    shared, names = _factorize_objects(np.concatenate([np.asarray(own, object) for _, own in columns]))
    tables = np.split(shared, np.cumsum([len(own) for _, own in columns])[:-1])
    gap = shared.dtype.type(MISSING)  # Last in a table, since pandas codes a gap as -1.
    by_member = [
        looked_up(np.append(table, gap), codes) for table, (codes, _) in zip(tables, columns, strict=True)
    ]
    return np.stack(by_member).T.copy(), names


def factorize(values: Array) -> tuple[Array, Array]:
    """Return codes, and the sorted labels that they stand for.

    >>> [part.tolist() for part in factorize(np.array([1, -1, np.nan, 1]))]
    [[1, 0, -2, 1], [-1.0, 1.0]]
    """
    if np.isfortran(values):  # As from a DataFrame.
        codes, names = factorize(values.T)
        return np.ascontiguousarray(codes.T), names
    flat = values.ravel()
    codes, names = _factorize_small(flat) or _factorize_bytes(flat) or _factorize_objects(flat)
    return codes.reshape(values.shape), names


def _factorize_small(values: Array) -> tuple[Array, Array] | None:
    """Whole numbers of 16 bits, the usual case, take one vectorised pass over the input."""
    if values.dtype.char not in "?bBhHiIlLqQfd" or not values.dtype.isnative or not len(values):
        return None
    for dtype in (np.int8, np.int16):
        narrow, gap = np.empty(len(values), dtype), np.iinfo(dtype).min
        fits, low, high = _narrow(values, narrow, gap)
        if fits:
            break
    else:
        return None
    present = np.zeros(2**16, bool)  # Negative numbers wrap around.
    for part in slices(len(narrow), _PART):
        _mark(narrow[part], present)
        if part.start == 0 and present[np.arange(low, high + 1)].all():
            break
    names = low + np.flatnonzero(present[np.arange(low, high + 1)])
    names = names[names != gap]
    if low != 0 or len(names) != high + 1:
        table = np.full(2**16, MISSING, code_dtype(len(names)))
        table[names] = np.arange(len(names))
        narrow = looked_up(table, narrow)
    return narrow, names.astype(values.dtype)


def _factorize_bytes(values: Array) -> tuple[Array, Array] | None:
    """Fixed-width text is told apart by its bytes, without making a Python string of each."""
    if values.dtype.kind != "U" or not values.nbytes:
        return None
    codes, firsts = np.empty(len(values), np.int32), np.full(2 * _MOST_HASHED, -1)
    if not _hash_rows(values.view(np.uint32).reshape(len(values), -1), codes, firsts):
        return None
    slots = np.flatnonzero(firsts >= 0)
    slots = slots[np.argsort(values[firsts[slots]])]
    table = np.zeros(len(firsts), code_dtype(len(slots)))
    table[slots] = np.arange(len(slots))
    return looked_up(table, codes), values[firsts[slots]]


def _factorize_objects(values: Array) -> tuple[Array, Array]:
    seen: defaultdict[Any, int] = defaultdict(count().__next__)
    try:
        codes = np.fromiter(map(seen.__getitem__, values.tolist()), np.int32, len(values))
        present = sorted((label for label in seen if not _is_missing(label)), key=_numbers_first)
    except TypeError as error:
        raise InputError(f"A label must be one number or one string ({error}).") from None
    table = np.full(len(seen), MISSING, code_dtype(len(present)))
    table[[seen[label] for label in present]] = np.arange(len(present))
    return table[codes], np.fromiter(present, values.dtype, len(present))


def looked_up(table: Array, codes: Array) -> Array:
    """Return table[codes], without NumPy's copy of the codes at 8 bytes each."""
    found = np.empty(codes.shape, table.dtype)
    _look_up(table, codes.ravel(), found.ravel())
    return found


@kernel
def _look_up(table: Array, codes: Array, found: Array) -> None:
    for at in range(len(codes)):
        found[at] = table[codes[at]]


@kernel
def _narrow(values: Array, narrow: Array, gap: int) -> tuple[bool, int, int]:
    """Copy into a smaller type, with `gap` for NaN. Return whether that lost nothing, and the extremes."""
    low, high = -gap, gap
    for first in range(0, len(values), _PART):
        source, target, fits = values[first : first + _PART], narrow[first : first + _PART], True
        for at in range(len(source)):
            value = source[at]
            inside = (value > gap) & (value < -gap)
            small = np.int32(value) if inside else np.int32(gap)
            target[at] = small
            fits &= (inside & (small == value)) | (value != value)
        if not fits:
            return False, low, high
        least = most = target[0]
        for at in range(len(target)):
            least, most = min(least, target[at]), max(most, target[at])
        low, high = min(low, least), max(high, most)
    return True, low, high


@kernel
def _mark(values: Array, present: Array) -> None:
    for at in range(len(values)):
        present[np.uint16(values[at])] = True


@kernel
def _hash_rows(rows: Array, slots: Array, firsts: Array) -> bool:
    """Give equal rows the same slot, and note each slot's first row. Return False if there are too many."""
    n_distinct = 0
    for at in range(len(rows)):
        mixed = np.uint64(0)
        for letter in range(rows.shape[1]):
            mixed = mixed * np.uint64(1_000_003) + rows[at, letter]
        slot = np.int64(mixed * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32))
        while True:
            slot = (slot + 1) & (len(firsts) - 1)
            if firsts[slot] < 0:
                firsts[slot] = at
                n_distinct += 1
            first, differs = firsts[slot], False
            for letter in range(rows.shape[1]):
                differs |= rows[at, letter] != rows[first, letter]
            if not differs:
                break
        slots[at] = slot
        if n_distinct > _MOST_HASHED:
            return False
    return True


def _as_array(values: Any) -> Array:
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError("Every row of labels must have the same length.") from None
    # NumPy would spell a list's NaN as the label "nan", and its 1 as "1".
    return np.array(values, object) if array.dtype.kind in "US" and array is not values else array


def _is_missing(label: Any) -> bool:
    return label is None or str(label == label) != "True"  # NaN is unequal to itself; pandas' NA is neither.


def _numbers_first(label: Any) -> tuple[bool, Any]:
    return isinstance(label, str), label


def _recode(codes: Array, names: Array, vocabulary: list[Any], reject_label: Any) -> Array:
    code_of = {label: code for code, label in enumerate(vocabulary)} | {reject_label: REJECTED}
    if unknown := [name for name in names.tolist() if name not in code_of]:
        raise InputError(
            f"The labels {listing(unknown)} were not there at fitting. Known: {listing(vocabulary)}."
        )
    table = np.array([*map(code_of.get, names.tolist()), MISSING, REJECTED], code_dtype(len(vocabulary)))
    unchanged = table.dtype == codes.dtype and (table[:-2] == np.arange(len(names))).all()
    return codes if unchanged else looked_up(table, codes)

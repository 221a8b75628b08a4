"""Turns users' labels, of any type, into codes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from polyfuse.core.codes import MISSING, REJECTED, Array, code_dtype
from polyfuse.core.errors import InputError, listing

_DENSE = 2**16  # Whole numbers in a range this narrow are looked up in a table instead of being sorted.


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
    truth, classes = factorize(as_truth(truth))
    codes, names = factorize(as_outputs(outputs, len(truth)))
    known = {*classes.tolist(), reject_label}
    others = names[np.array([name not in known for name in names.tolist()], bool)]
    labels = _recode(codes, names, [*classes.tolist(), *others.tolist()], reject_label)
    return Encoded(labels, truth, classes, others)


def encode_as(outputs: Any, classes: Array, others: Array, *, reject_label: Any = None) -> Array:
    """Encode new outputs as earlier ones were. A label in neither list is refused."""
    return _recode(*factorize(as_outputs(outputs)), [*classes.tolist(), *others.tolist()], reject_label)


def as_truth(truth: Any) -> Array:
    truth = _as_array(truth)
    if truth.shape[1:] not in ((), (1,)) or not truth.ndim:
        raise InputError(f"The truth must have one label per sample, but its shape is {truth.shape}.")
    return truth.ravel()


def as_outputs(outputs: Any, n_samples: int | None = None) -> Array:
    outputs = _as_array(outputs)
    if outputs.ndim != 2:
        raise InputError(f"Outputs must be labels[sample, member], but their shape is {outputs.shape}.")
    if n_samples not in (None, len(outputs)):
        raise InputError(f"The outputs have {len(outputs):,} rows, and the truth has {n_samples:,}.")
    return outputs


def factorize(values: Array) -> tuple[Array, Array]:
    """Return codes, and the sorted labels that they stand for. The codes may be `values` itself.

    >>> [part.tolist() for part in factorize(np.array([1, -1, np.nan, 1]))]
    [[1, 0, -2, 1], [-1.0, 1.0]]
    """
    if values.dtype.kind in "biuf" and values.size:
        low, high = np.fmin.reduce(values, axis=None).item(), np.fmax.reduce(values, axis=None).item()
        if (
            high - low < _DENSE
            and max(-low, high) < 2**24
            and (found := _factorize_dense(values, int(low), int(high)))
        ):
            return found
    flat = values.ravel().tolist()
    try:
        distinct = dict.fromkeys(flat, MISSING)
    except TypeError as error:
        raise InputError(f"A label must be one number or one string ({error}).") from None
    present = sorted((label for label in distinct if not _is_missing(label)), key=_numbers_first)
    distinct.update(zip(present, range(len(present)), strict=True))
    codes = np.fromiter(map(distinct.__getitem__, flat), code_dtype(len(present)), len(flat))
    return codes.reshape(values.shape), np.fromiter(present, values.dtype, len(present))


def _factorize_dense(values: Array, low: int, high: int) -> tuple[Array, Array] | None:
    gaps = np.isnan(values) if values.dtype.kind == "f" else np.False_
    whole = np.where(gaps, low, values) if gaps.any() else values
    offsets = whole.astype(np.intp) - low
    if values.dtype.kind == "f" and (offsets + low != whole).any():
        return None
    present = np.bincount(offsets.ravel(), minlength=high - low + 1) > 0
    codes = (np.cumsum(present) - 1).astype(code_dtype(int(present.sum())))[offsets]
    codes[gaps] = MISSING
    return codes, (np.flatnonzero(present) + low).astype(values.dtype)


def _as_array(values: Any) -> Array:
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    array = np.asarray(values)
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
    return codes if unchanged else table[codes]

"""What the columns of a plain table of outputs hold: labels, or the probability of one of two classes."""

import re
from numbers import Real
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.names import match_labels, names_of

_NEGATIVE_AND_POSITIVE = {
    ("0", "1"),
    ("-1", "1"),
    ("false", "true"),
    ("no", "yes"),
    ("neg", "pos"),
    ("negative", "positive"),
}
GENERIC_HEADING = re.compile(r"^(y_?)?(p|(pred|prob)[a-z]*|score|output)([_ .]|$)", re.I)  # No member's name.
LABELS = -1  # In place of a class: this column holds labels.

_OVERSHOOT = 1e-4  # A computed probability may pass 0 or 1 by so much.
_ROUNDING = 0.006  # A probability may be given to two decimals.


def named_positive(classes: Array | list[str], named: str | None) -> int | None:
    """Return the one of two classes that was named, or else the second of a pair such as no and yes."""
    if named is not None:
        if (place := int(match_labels([named.strip()], classes)[0])) < 0:
            raise InputError(f"`positive` is {named!r}, and the classes are {listing(classes)}.")
        return place
    spelt = [name.lower() for name in names_of(classes)]
    return next((at for at in (0, 1) if (spelt[1 - at], spelt[at]) in _NEGATIVE_AND_POSITIVE), None)


def as_numbers(table: Array) -> Array:
    """Return the table as floats, with NaN for whatever is no number."""
    if table.dtype.kind in "biuf":
        return table if table.dtype.kind == "f" else table.astype(float)
    cells = (cell if isinstance(cell, Real) else np.nan for cell in table.ravel().tolist())
    return np.fromiter(cells, float, table.size).reshape(table.shape)


def are_probabilities(numbers: Array, axis: int | None = None) -> Array:
    """Tell whether all numbers lie from 0 to 1. NaN is missing."""
    return np.asarray(~(np.abs(numbers - 0.5) > 0.5 + _OVERSHOOT).any(axis))


def add_up_by_member(numbers: Array, n_classes: int, rounding: float) -> bool:
    """Tell whether the columns are each member's probabilities of all classes, member after member."""
    if numbers.shape[1] % n_classes or not are_probabilities(numbers):
        return False
    totals = numbers.reshape(len(numbers), -1, n_classes).sum(2)
    return not (np.abs(totals - 1) > rounding).any()


def class_columns(numbers: Array, classes: Array, headings: list[str]) -> Array | None:
    """If the table has a column for each member and class, return them with the classes in sorted order.

    >>> class_columns(np.array([[0.2, 0.8]]), np.array(["cat", "dog"]), ["svm_dog", "svm_cat"]).tolist()
    [1, 0]
    """
    if np.isnan(numbers).all(0).any() or not add_up_by_member(
        numbers, len(classes), _ROUNDING * len(classes)
    ):
        return None
    columns = np.arange(len(headings)).reshape(-1, len(classes))
    ends = [re.compile(rf"(^|[_ .:]){re.escape(name)}$", re.I) for name in _spelt(classes.tolist())]
    for own in columns:
        named = [at for end in ends for at in own if end.search(headings[at])]
        if sorted(named) == own.tolist():
            own[:] = named
    return columns.ravel()


def probability_columns(numbers: Array, classes: Array, headings: list[str], positive: Any) -> Array:
    """Return the class whose probability each column holds, or LABELS.

    >>> probability_columns(np.array([[0.2, 1, 0.9]]), np.array([-1, 1]), ["a", "b", "p_-1"], None).tolist()
    [1, -1, 0]
    """
    found = np.full(numbers.shape[1], LABELS)
    no_class = ~np.isnan(numbers) & ~np.isin(numbers, as_numbers(classes))
    if len(classes) == 2 and are_probabilities(numbers[no_class]):
        # With the classes 0 and 1, a column of labels is one of sure probabilities, as a tree gives them.
        numeric = ~np.isnan(numbers) if classes.tolist() == [0, 1] else no_class
        for column in np.flatnonzero(numeric.any(0) & are_probabilities(numbers, axis=0)):
            found[column] = _class_of(headings[column], classes.tolist(), positive)
    return found


def _spelt(classes: list[Any]) -> list[str]:
    return [f"{name:g}" if isinstance(name, float) else str(name).lower() for name in classes]


def _class_of(heading: str, classes: list[Any], positive: Any) -> int:
    if (named := GENERIC_HEADING.sub("", heading).lower()) in (spelt := _spelt(classes)):
        return spelt.index(named)
    if positive is not None:
        if positive not in classes:
            raise InputError(f"positive is {positive!r}, and the classes are {listing(classes)}.")
        return classes.index(positive)
    if (second := named_positive(spelt, None)) is not None:
        return second
    raise InputError(
        f"X has the probability of one class, which may be either of {listing(classes)}. "
        "Name it with `positive`."
    )

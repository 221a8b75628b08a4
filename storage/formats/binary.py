"""Members that give one number a sample: the probability of one of two classes."""

from collections.abc import Callable

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.columns import GENERIC_HEADING, named_positive
from polyfuse.core.errors import InputError, listing
from polyfuse.core.names import match_labels, names_of
from polyfuse.storage.formats.labels import sorted_names
from polyfuse.storage.formats.tables import Table
from polyfuse.storage.formats.text import is_number, number
from polyfuse.storage.reading import Reading

_ROUNDING = 0.1
SLACK = 1e-5  # How far sums in float32 may take a probability beyond 0 or 1.


def are_members(table: Table, columns: list[int], classes: set[str]) -> bool:
    """Tell whether columns of scores are each a member's, and not all one member's, by class."""
    names = table.names_of(columns)
    if not 0 < len(classes) <= 2 or set(names) <= classes:
        return False
    if len(names) == 1:
        return not GENERIC_HEADING.match(names[0])
    numbered = all(map(is_number, names))
    if numbered and len(names) == 2 and table.is_text and table.has_header:
        return False
    if not (numbered or all(any(name.lower().endswith(own.lower()) for name in names) for own in classes)):
        return True
    return any(abs(sum(number(row[at]) for at in columns) - 1) > _ROUNDING for row in table.head)


def both_classes(
    probabilities: Array, table: Table, columns: list[int], name_row: Callable[[int], str]
) -> Array:
    """Turn probabilities[row, member] into [row, member, class], the other class first."""
    for row, member in np.argwhere(np.abs(probabilities - 0.5) > 0.5 + SLACK)[:1]:
        raise InputError(
            f"{table}, {name_row(row)}: {probabilities[row, member]:.7g} in column "
            f"{table.names[columns[member]]!r} is no probability. Give a member one column of labels or of "
            "probabilities, or a column for each class. If the column is no member's, name it with --id, "
            "--group or --ignore."
        )
    probabilities = probabilities.clip(0, 1)
    return np.stack([1 - probabilities, probabilities], axis=2)


def name_classes(heading: str, truth: list[str], reading: Reading, where: object) -> list[str]:
    """Return the other class, and the one whose probability stands under this heading.

    >>> name_classes("p_0", ["0", "1"], Reading(), ""), name_classes("score", ["Yes", "No"], Reading(), "")
    (['1', '0'], ['No', 'Yes'])
    """
    classes = names_of(sorted_names(names_of(reading.classes) or truth)[0])
    if not classes:
        raise InputError(
            f"{where} has one number a sample for a member, and nothing names the two classes. "
            "Pass --truth, or give the files to apply as they are."
        )
    if len(classes) != 2:
        raise InputError(
            f"{where} has one number a sample for a member, which takes a truth of two classes, not "
            f"{listing(classes)}. Give a member one column of labels, or a column for each "
            "class, named after it. Leave other columns out with --ignore."
        )
    named = match_labels([heading, GENERIC_HEADING.sub("", heading)], classes).max()
    positive = named if named >= 0 else named_positive(classes, reading.positive)
    if positive is None:
        raise InputError(
            f"{where} has the probability of one class, which may be either of {listing(classes)}. "
            "Name it with --positive."
        )
    return classes[::-1] if positive == 0 else classes

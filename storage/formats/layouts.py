"""The ways in which a table can hold members' outputs."""

from dataclasses import dataclass, field

import numpy as np

from polyfuse.core.errors import InputError
from polyfuse.storage.formats.labels import match_labels, spelling
from polyfuse.storage.formats.roles import Roles, has_fractions
from polyfuse.storage.formats.tables import Table
from polyfuse.storage.formats.text import is_number
from polyfuse.storage.reading import Reading

_OUTPUT_NAMES = ("prediction", "predicted", "pred", "y_pred", "predicted_label", "output")


@dataclass(frozen=True)
class Layout:
    """Either `labels` or `scores` has columns."""

    members: list[str]  # One for each column of labels, or one for all scores; none in a long table.
    labels: list[int] = field(default_factory=list)
    scores: list[int] = field(default_factory=list)
    member_column: int | None = None  # In a long table, it names each row's member.


def lay_out(
    table: Table, name: str, roles: Roles, reading: Reading, *, alone: bool, classes: list[str]
) -> Layout:
    """Tell a wide table, a long table and one member's file apart. A `label` that is an output leaves `roles`.

    Only a file that is given `alone` can be wide. `classes` are those of the truth, if it is known yet.
    """
    member_column = table.find("member")
    if member_column not in roles.data:
        member_column = None
    data = [at for at in roles.data if at != member_column]
    if alone and member_column is None and data and not _are_scores(table, roles, data, classes):
        return Layout([table.names[at] if table.has_header else str(n) for n, at in enumerate(data)], data)
    members = [name] if member_column is None else []
    own = table.find(*_OUTPUT_NAMES)
    if own in data:
        data.remove(own)
    elif roles.label is not None and _label_is_output(table, roles.label, data, reading):
        own, roles.label = roles.label, None
    else:
        own = None
    if len(data) > 1 or (data and own is None and _are_scores(table, roles, data, classes)):
        return Layout(members, scores=data, member_column=member_column)
    if own is None and not data:
        raise InputError(f"{table} has no column of outputs. Pass --delimiter if its columns were not split.")
    if own is not None and data:
        roles.notes.append(
            f"Column {table.names[data[0]]!r} was left out: {table.names[own]!r} is the output."
        )
    return Layout(members, data if own is None else [own], member_column=member_column)


def _are_scores(table: Table, roles: Roles, columns: list[int], classes: list[str]) -> bool:
    """Fractions are scores, unless they are classes."""
    if not has_fractions(table, columns) or not all(
        is_number(cell) or not cell for cell in table.first_cells(columns[-1])[:3]
    ):
        return False
    known = {*classes, *map(spelling, table.first_cells(roles.label) if roles.label is not None else [])}
    return not any(
        "." in cell and spelling(cell) in known and "." in spelling(cell)
        for cell in table.first_cells(columns[0])
    )


def _label_is_output(table: Table, label: int, data: list[int], reading: Reading) -> bool:
    """In a member's file, `label` is what the member said, unless other columns say that."""
    if reading.label is not None and reading.truth is None:
        return False
    if len(data) <= 1:
        return not data or has_fractions(table, data)
    if reading.truth is not None:
        return True
    scores = np.array(
        [
            [float(row[at].replace(",", ".")) if is_number(row[at]) else -np.inf for at in data]
            for row in table.head
        ]
    )
    cells = sorted(set(table.first_cells(label)))
    places = dict(zip(cells, match_labels(cells, [table.names[at] for at in data]), strict=True))
    return all(
        places[row[label]] >= 0 and found[places[row[label]]] == found.max()
        for row, found in zip(table.head, scores, strict=True)
    )

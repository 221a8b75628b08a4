"""The ways in which a table can hold members' outputs."""

from dataclasses import dataclass, field

from polyfuse.core.errors import InputError
from polyfuse.core.names import match_labels, spelling
from polyfuse.storage.formats.binary import are_members
from polyfuse.storage.formats.roles import Roles, has_fractions, set_aside_counter
from polyfuse.storage.formats.tables import Table
from polyfuse.storage.formats.text import number
from polyfuse.storage.reading import Reading

_OUTPUT_NAMES = ("prediction", "predicted", "pred", "y_pred", "predicted_label", "output")


@dataclass(frozen=True)
class Layout:
    """Either `labels` or `scores` has columns."""

    members: list[str]  # One for each column, or one for all columns of classes; none in a long table.
    labels: list[int] = field(default_factory=list)
    scores: list[int] = field(default_factory=list)
    member_column: int | None = None  # In a long table, it names each row's member.

    @property
    def is_binary(self) -> bool:
        """Whether each member has one column of scores: the probability of one of two classes."""
        return len(self.scores) == max(len(self.members), 1)


def lay_out(
    table: Table, name: str, roles: Roles, reading: Reading, *, alone: bool, classes: list[str]
) -> Layout:
    """Tell a wide table, a long table and one member's file apart, and correct `roles` to suit.

    Only a file that is given `alone` can be wide. `classes` are those of the truth, if it is known yet.
    """
    known = {*classes, *map(spelling, [] if roles.label is None else table.first_cells(roles.label))}
    if known and roles.data and table.head[-1][roles.data[0]] not in known:
        set_aside_counter(table, roles)
    member_column = table.find("member") if table.find("member") in roles.data else None
    data = [at for at in roles.data if at != member_column]
    if alone and member_column is None and data:
        if not _are_scores(table, data, known, reading):
            return Layout(table.names_of(data), data)
        if are_members(table, data, known - {""}):
            return Layout(table.names_of(data), scores=data)
    members = [name] if member_column is None else []
    own = table.find(*_OUTPUT_NAMES)
    if own in data and (data[1:] or not _are_scores(table, [own], known, reading)):
        data.remove(own)
    elif own not in data and roles.label is not None and _label_is_output(table, roles.label, data, reading):
        own, roles.label = roles.label, None
    else:
        own = None
    if own is not None and not data and classes and _are_scores(table, [own], set(classes), reading):
        # Probabilities under the truth's heading, as Kaggle has them.
        return Layout(members, scores=[own], member_column=member_column)
    if len(data) > 1 or (data and own is None and _are_scores(table, data, known, reading)):
        return Layout(members, scores=data, member_column=member_column)
    if own is None and not data:
        raise InputError(f"{table} has no column of outputs. Pass --delimiter if its columns were not split.")
    if own is not None and data:
        roles.notes.append(
            f"Column {table.names[data[0]]!r} was left out: {table.names[own]!r} is the output."
        )
    return Layout(members, data if own is None else [own], member_column=member_column)


def _are_scores(table: Table, columns: list[int], classes: set[str], reading: Reading) -> bool:
    """Fractions are scores, unless they are classes. Where probabilities are expected, so are 0 and 1."""
    cells = [cell for cell in table.first_cells(columns[0]) if cell]
    no_labels = reading.positive is not None and classes.isdisjoint(map(spelling, cells))
    if (reading.binary or no_labels) and all(0 <= number(cell) <= 1 for cell in cells):
        return True
    are_classes = any(number(cell) % 1 > 0 and spelling(cell) in classes for cell in cells)
    return not are_classes and has_fractions(table, columns)


def _label_is_output(table: Table, label: int, data: list[int], reading: Reading) -> bool:
    """In a member's file, `label` is what the member said, unless other columns say that."""
    named = reading.label is not None or reading.roles.get(table.names[label]) == "label"
    if named and reading.truth is None:
        return False
    if len(data) <= 1:
        return not data or (reading.positive is None and has_fractions(table, data))
    if reading.truth is not None:
        return True
    cells = sorted(set(table.first_cells(label)))
    places = dict(zip(cells, match_labels(cells, table.names_of(data)), strict=True))
    return min(places.values()) >= 0 and not any(
        number(row[at]) > number(row[data[places[row[label]]]]) for row in table.head for at in data
    )

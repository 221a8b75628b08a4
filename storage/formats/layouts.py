"""The ways in which a table can hold members' outputs."""

from dataclasses import dataclass, field

from polyfuse.core.errors import InputError
from polyfuse.core.names import match_labels, spelling
from polyfuse.storage.formats.binary import SLACK, are_members
from polyfuse.storage.formats.roles import Roles, has_fractions, holds_numbers
from polyfuse.storage.formats.tables import Table
from polyfuse.storage.formats.text import number
from polyfuse.storage.reading import Reading

OUTPUT_NAMES = ("prediction", "predicted", "pred", "y_pred", "predicted_label", "output")
_MEMBER_NAMES = ("worker", "annotator", "rater", "labeler", "labeller", "judge", "model", "classifier")
_SAMPLE_NAMES = ("task", "item", "question", "sample", "example", "image", "file", "filename")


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

    def __str__(self) -> str:
        said = "labels" if self.labels else "one probability" if self.is_binary else "a score for each class"
        if self.member_column is not None:
            return f"a row per sample and member, with {said}"
        return f"a column per member, with {said}" if self.members[1:] else f"one member, with {said}"


def lay_out(
    table: Table, name: str, roles: Roles, reading: Reading, *, alone: bool, classes: list[str]
) -> Layout:
    """Tell a wide table, a long table and one member's file apart, and correct `roles` to suit.

    Only a file that is given `alone` can be wide. `classes` are those of the truth, if it is known yet.
    """
    known = {*classes, *map(spelling, [] if roles.label is None else table.first_cells(roles.label))}
    member_column = _member_column(table, roles, known, alone)
    data = list(roles.data)
    if alone and member_column is None and data:
        if not _are_scores(table, data, known, reading):
            return Layout(table.names_of(data), data)
        if are_members(table, data, known - {""}):
            return Layout(table.names_of(data), scores=data)
    members = [name] if member_column is None else []
    own = table.find(*OUTPUT_NAMES)
    if own in data and (data[1:] or not _are_scores(table, [own], known, reading)):
        data.remove(own)
    elif own not in data and roles.label is not None and _label_is_output(table, roles.label, data, reading):
        own = roles.columns.pop("label")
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
        note = f"Column {table.names[data[0]]!r} was left out: {table.names[own]!r} is the output."
        roles.notes.append(note)
        roles.witnesses += [] if holds_numbers(table, data[0]) else data
    return Layout(members, data if own is None else [own], member_column=member_column)


def _member_column(table: Table, roles: Roles, classes: set[str], alone: bool) -> int | None:
    """Find the column of a long table that names members. In a wide table, `judge` may be a member."""

    def names_members(column: int) -> bool:
        cells = list(map(spelling, table.first_cells(column)))
        ids = [] if roles.id is None else table.first_cells(roles.id)
        is_output = has_fractions(table, [column]) or 2 * sum(cell in classes for cell in cells) >= len(cells)
        return (alone or len(set(cells)) > 1) and (
            len(set(ids)) < len(ids) or (bool(classes) and not is_output)
        )

    roles.give_by_name(table, {"member": ["member"]})
    roles.give_by_name(table, {"member": _MEMBER_NAMES}, names_members)
    if (column := roles.columns.get("member")) is not None:
        roles.give_by_name(table, {"id": _SAMPLE_NAMES}, lambda at: not has_fractions(table, [at]))
        roles.named[table.names[column]] = "member"
    return column


def _are_scores(table: Table, columns: list[int], classes: set[str], reading: Reading) -> bool:
    """Fractions are scores, unless they are classes. Where probabilities are expected, so are 0 and 1."""
    cells = [cell for cell in table.first_cells(columns[0]) if cell]
    no_labels = reading.positive is not None and classes.isdisjoint(map(spelling, cells))
    if (reading.binary or no_labels) and all(abs(number(cell) - 0.5) <= 0.5 + SLACK for cell in cells):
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

"""The ways in which a table can hold members' outputs."""

import re
from dataclasses import dataclass, field

from polyfuse.core.errors import InputError
from polyfuse.core.names import match_labels, spelling
from polyfuse.storage.formats.binary import SLACK, are_members
from polyfuse.storage.formats.roles import (
    MEMBER_NAMES,
    SAMPLE_NAMES,
    Roles,
    distinct_cells,
    has_fractions,
    holds_numbers,
    word,
)
from polyfuse.storage.formats.tables import Table
from polyfuse.storage.formats.text import number
from polyfuse.storage.reading import Reading

OUTPUT_NAMES = ("prediction", "predicted", "pred", "y_pred", "predicted_label", "output")
_CONFIDENCE_NAMES = ("confidence", "conf", "certainty", "confidencescore")
_LOOSER_NAMES = ("score", "probability", "prob", "proba", "logprob")  # These need a label beside them.
_OF_A_MEMBER = re.compile(r"(.+?)[-_ .](confidence|conf|label)", re.I)


@dataclass(frozen=True)
class Layout:
    """Either `labels` or `scores` has columns."""

    members: list[str]  # One for each column, or one for all columns of classes; none in a long table.
    labels: list[int] = field(default_factory=list)
    scores: list[int] = field(default_factory=list)
    member_column: int | None = None  # In a long table, it names each row's member.
    confidences: list[int | None] = field(default_factory=list)  # If any, one for each of `labels`.

    @property
    def numbers(self) -> list[int]:
        return self.scores or [at for at in self.confidences if at is not None]

    @property
    def is_binary(self) -> bool:
        """Whether each member has one column of scores: the probability of one of two classes."""
        return len(self.scores) == max(len(self.members), 1)

    def __str__(self) -> str:
        said = "labels" if self.labels else "one probability" if self.is_binary else "a score for each class"
        said += " and confidences" * bool(self.confidences)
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
    data, members = list(roles.data), [name] if member_column is None else []
    if pair := _with_confidence(table, roles, reading):
        return Layout(members, [pair[0]], member_column=member_column, confidences=[pair[1]])
    if alone and member_column is None and data:
        if wide := _wide_with_confidences(table, data):
            return wide
        if not _are_scores(table, data, known, reading):
            return Layout(table.names_of(data), data)
        if are_members(table, data, known - {""}):
            return Layout(table.names_of(data), scores=data)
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
    if own is not None and data and _confidence_among(table, data, _LOOSER_NAMES) is not None:
        return Layout(members, [own], member_column=member_column, confidences=[*data])
    if own is not None and data:
        note = f"Column {table.names[data[0]]!r} was left out: {table.names[own]!r} is the output."
        roles.notes.append(note)
        roles.witnesses += [] if holds_numbers(table, data[0]) else data
    return Layout(members, data if own is None else [own], member_column=member_column)


def _confidence_among(table: Table, columns: list[int], names: tuple[str, ...]) -> int | None:
    return next((at for at in columns if word(table.names[at]) in names and holds_numbers(table, at)), None)


def _with_confidence(table: Table, roles: Roles, reading: Reading) -> tuple[int, int] | None:
    """Return the columns of a label and its `confidence`. Others, such as a model's reasons, are left out."""
    if (sure := _confidence_among(table, roles.data, _CONFIDENCE_NAMES)) is None or reading.binary:
        return None
    others, own = [at for at in roles.data if at != sure], table.find(*OUTPUT_NAMES, "answer")
    if sum(has_fractions(table, [at]) for at in others) > 1:  # Scores for the classes.
        return None
    if own not in others and roles.label is not None:
        may_be_truth = not (reading.truth or reading.classes) and (others or reading.positive is not None)
        if may_be_truth or not _label_is_output(table, roles.label, [], reading):
            return None
        own = roles.columns.pop("label")
    elif own not in others:
        own = others[0] if len(others) == 1 else None
    if own is None:
        return None
    for at in (at for at in others if at != own):
        roles.notes.append(f"Column {table.names[at]!r} was left out: {table.names[own]!r} is the output.")
    return own, sure


def _wide_with_confidences(table: Table, columns: list[int]) -> Layout | None:
    """Find members such as `a`, or `a_label`, beside an `a_confidence`."""
    said, sure = dict[str, int](), dict[str, int]()
    for at in columns:
        found = _OF_A_MEMBER.fullmatch(table.names[at])
        member, kind = found.groups() if found else (table.names[at], "label")
        if (said if kind.lower() == "label" else sure).setdefault(member, at) != at:
            return None
    if not sure or not sure.keys() <= said.keys():
        return None
    return Layout(list(said), list(said.values()), confidences=list(map(sure.get, said)))


def _member_column(table: Table, roles: Roles, classes: set[str], alone: bool) -> int | None:
    """Find the column of a long table that names members. In a wide table, `judge` may be a member."""

    def names_members(column: int) -> bool:
        cells = list(map(spelling, table.first_cells(column)))
        ids = [] if roles.id is None else table.first_cells(roles.id)
        is_output = has_fractions(table, [column]) or 2 * sum(cell in classes for cell in cells) >= len(cells)
        return (alone or len(set(cells)) > 1) and (
            len(set(ids)) < len(ids) or (bool(classes) and not is_output) or _repeats_samples(table, roles)
        )

    roles.give_by_name(table, {"member": ["member"]})
    roles.give_by_name(table, {"member": MEMBER_NAMES}, names_members)
    if (column := roles.columns.get("member")) is not None:
        _drop_answer_ids(table, roles)
        roles.give_by_name(table, {"id": SAMPLE_NAMES}, lambda at: not has_fractions(table, [at]))
        roles.named[table.names[column]] = "member"
    return column


def _repeats_samples(table: Table, roles: Roles) -> bool:
    """Tell whether a narrow table names some sample twice, as its first rows may not show."""
    if len(roles.data) > 3:
        return False
    named = [at for at in roles.data if word(table.names[at]) in SAMPLE_NAMES]
    n_rows, distinct = distinct_cells(table, named[:1] if roles.id is None else [roles.id])
    return any(len(cells) < n_rows for cells in distinct.values())


def _drop_answer_ids(table: Table, roles: Roles) -> None:
    """In `id,task,worker,label`, an id that never repeats names the answer and not its sample."""
    tasks = [at for at in roles.data if word(table.names[at]) in SAMPLE_NAMES][:1]
    if tasks and roles.id is not None and table.names[roles.id] not in roles.options:
        n_rows, distinct = distinct_cells(table, [roles.id, *tasks])
        if len(distinct[roles.id]) == n_rows > len(distinct[tasks[0]]):
            roles.notes.append(
                f"Column {table.names[roles.columns.pop('id')]!r} names the answers, and was left out."
            )


def _are_scores(table: Table, columns: list[int], classes: set[str], reading: Reading) -> bool:
    """Fractions are scores, unless they are classes. Where probabilities are expected, so are 0 and 1."""
    cells = [cell for cell in table.first_cells(columns[0]) if cell]
    no_labels = reading.positive is not None and classes.isdisjoint(map(spelling, cells))
    if (reading.binary or no_labels) and all(abs(number(cell) - 0.5) <= 0.5 + SLACK for cell in cells):
        return True
    are_classes = any(number(cell) % 1 > 0 and spelling(cell) in classes for cell in cells)
    return (not are_classes and has_fractions(table, columns)) or _are_one_hot(table, columns, classes)


def _are_one_hot(table: Table, columns: list[int], classes: set[str]) -> bool:
    """A sure member's scores, as a decision tree gives them. No set of members answers like that."""
    one_hot = [0] * (len(columns) - 1) + [1]
    return (
        len(classes - {""}) > 2
        and classes - {""} <= set(map(spelling, table.names_of(columns)))
        and all(sorted(number(row[at]) for at in columns) == one_hot for row in table.head)
    )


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

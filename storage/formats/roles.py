"""Which of a table's columns is which. Options decide first, then known names, and then the data."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa

from polyfuse.core.errors import InputError, listing
from polyfuse.core.names import ABSENT_WORDS, spelling
from polyfuse.storage.formats.tables import Table
from polyfuse.storage.formats.text import Column, is_blank, is_number, number
from polyfuse.storage.reading import Reading

Names = Mapping[str, Sequence[str]]  # For each role, its headings as `word` gives them, the best first.

ROW_NUMBERS = re.compile(
    r"(unnamed: ?\d+(\.\d+)?|index|idx|level_0|__index_level_\d+__|row|rowid|no\.|#)?", re.I
)
IDENTIFIER = re.compile(r"(?i:id\d?|id[-_ .][a-z]+|.*[-_ .](id|uuid))|.*[a-z]I[dD]")
_OPTIONS = ("label", "id", "group", "member", "by", "time")  # Each of these roles has an option of its name.
MEMBER_NAMES = ("worker", "annotator", "rater", "labeler", "labeller", "judge", "model", "classifier")
SAMPLE_NAMES = ("task", "item", "question", "sample", "example", "image", "file", "filename")
_QUANTITY = re.compile(r"\W*[\d.,' ]+[^\w-]*|\W*\d+(\.\d+ ?| )[^\d.]{1,4}")  # Such as $5, (0.2) or 3 kg.
_FEW_ROWS = 10  # Fewer rows may rise, or all differ, by chance.
_MOST_KEYS = 3  # More columns of numbers that all differ are measurements.
_UNLIKELY_TIES = 10  # Measurements that should tie so often never all differ.


@dataclass
class Roles:
    """A table's columns, by position."""

    columns: dict[str, int] = field(default_factory=dict)  # By role.
    data: list[int] = field(default_factory=list)  # Those that have no role, and are not left out.
    witnesses: list[int] = field(default_factory=list)  # No ids, but they show whether rows line up.
    notes: list[str] = field(default_factory=list)
    options: set[str] = field(default_factory=set)  # What the options named and this table has.
    named: dict[str, str] = field(default_factory=dict)  # Roles that tomorrow's headings will not show.

    @property
    def label(self) -> int | None:
        return self.columns.get("label")

    @property
    def id(self) -> int | None:
        return self.columns.get("id")

    def give(self, role: str, column: int) -> None:
        self.data.remove(column)
        self.columns[role] = column

    def give_by_name(self, table: Table, names: Names, fits: Callable[[int], bool] = lambda _: True) -> None:
        """Fill the roles that are still open."""
        headed = defaultdict(list)
        for at in self.data if table.has_header else ():
            headed[word(table.names[at])].append(at)
        for role, headings in names.items():
            for heading in headings:
                if role not in self.columns and (found := [at for at in headed[heading] if fits(at)]):
                    exact = table.find(heading)
                    self.give(role, exact if exact in found else found[0])
                    headed[heading].remove(self.columns[role])

    def leave_out(self, column: int, note: str) -> None:
        self.data.remove(column)
        self.witnesses.append(column)
        self.notes.append(note)


def word(cell: str) -> str:
    """Return a name or a label without letter case and punctuation.

    >>> word("Non-Mated"), word("-1.0")
    ('nonmated', '-1')
    """
    return spelling(cell) if is_number(cell) else re.sub(r"[\W_]", "", cell).casefold()


def roles_by_option(table: Table, reading: Reading, *, is_truth: bool = False) -> Roles:
    """Place what the options name, today's before remembered ones. Not every file need have the column."""
    taken = {wanted: table.lookup(wanted) for wanted in reading.ignore}
    given = {at: "ignore" for at in taken.values() if at is not None}
    for role in _OPTIONS:
        if (wanted := getattr(reading, role)) is None:
            continue
        if role == "label" and reading.truth and not is_truth and is_number(wanted):
            continue  # A position is the truth file's.
        if (found := taken.setdefault(wanted, table.lookup(wanted))) is not None:
            if found in given:
                raise InputError(f"{table}: column {table.names[found]!r} is given more than one role.")
            given[found] = role
    # Beside a truth file, a member's file may use the truth's heading for its output.
    named = {table.names[at]: role for at, role in given.items() if not (role == "label" and reading.truth)}
    for name, role in reading.roles.items():
        if (found := table.find(name)) is not None and (role == "ignore" or role not in given.values()):
            given.setdefault(found, role)
    return Roles(
        {role: at for at, role in given.items() if role != "ignore"},
        [at for at in range(len(table.names)) if at not in given],
        notes=list(table.notes),
        options={wanted for wanted, found in taken.items() if found is not None},
        named=named if table.has_header else {},
    )


def check_options(reading: Reading, found: set[str], table: Table) -> None:
    """Refuse an option that named a column of no file."""
    in_data = [role for role in _OPTIONS if not (role == "by" and reading.subjects)]
    for wanted in (*(getattr(reading, role) for role in in_data), *reading.ignore):
        if wanted is not None and wanted not in found:
            table.column(wanted)


def assign_roles(
    table: Table,
    reading: Reading,
    *,
    is_truth: bool = False,
    id_headings: Collection[str] = (),
    classes: Collection[str] | None = None,
) -> Roles:
    """Settle a table with a row a sample. `id_headings` head the ids of other files.

    `classes` are given for outputs, whose columns of labels must not pass for ids.
    """
    named = ("label", "id", reading.label, reading.id, *reading.roles, *id_headings)
    keys = [name for name in named if name and not is_number(name)]
    surely_headed = not table.is_text or any(name.casefold() in table.folded_names for name in keys)
    if not surely_headed:
        _check_title(table, keys)
    roles = roles_by_option(table, reading, is_truth=is_truth)
    roles.give_by_name(table, {"label": ["label"], "id": ["id"]})
    roles.give_by_name(table, {"group": ["group"]}, lambda at: not has_fractions(table, [at]))  # Or a class.
    # What was a feature when a fuser was fitted stays one, and a class may be called so too.
    if "time" not in (classes or ()) and (
        classes is not None or is_truth or "roles" not in reading.remembered
    ):
        roles.give_by_name(table, {"time": ["time"]})
    if "time" in roles.columns and table.has_header:
        roles.named[table.names[roles.columns["time"]]] = "time"
    if reading.id is not None and roles.id is None and table.has_header:
        table.column(reading.id)  # Else this file would join by position, unnoticed.
    roles.give_by_name(table, {"id": list(map(word, id_headings))})
    if is_truth and len(roles.data) > (roles.label is None):  # Too few rows may not show it.
        roles.give_by_name(table, {"id": SAMPLE_NAMES}, lambda at: _all_differ(table.first_cells(at)))
    _identify_by_name(table, roles)
    if table.has_header and not surely_headed and not any(not table.names[at] for at in roles.witnesses):
        _check_header(table, roles)
    _identify_by_content(table, roles, reading, is_truth, classes)
    return roles


def _all_differ(cells: Sequence[str]) -> bool:
    return len(set(cells)) == len(cells)


def has_fractions(table: Table, columns: Sequence[int]) -> bool:
    return any(number(row[at]) % 1 > 0 for row in table.head for at in columns if not row[at].isalnum())


def holds_numbers(table: Table, column: int) -> bool:
    if all(is_number(row[column]) for row in table.head[:_FEW_ROWS]):  # Spares a wide matrix the rest.
        return True
    cells = [cell for cell in table.first_cells(column) if cell.lower() not in ABSENT_WORDS]
    return 2 * sum(map(is_number, cells)) >= len(cells)  # The reader names a stray word and its line.


def counts_up(cells: list[str]) -> bool:
    """Tell whether cells are 0, 1, 2, ... or 1, 2, 3, ..."""
    return any(cells == list(map(str, range(first, first + len(cells)))) for first in (0, 1))


def rises(cells: Sequence[str]) -> bool:
    """Tell whether cells are whole numbers that only rise, as those of rows do when some rows are gone."""
    return len(cells) >= _FEW_ROWS and all(
        left < right and left % 1 == 0 for left, right in pairwise(map(number, cells))
    )


def distinct_cells(table: Table, columns: Sequence[int]) -> tuple[int, dict[int, Column]]:
    """Return the number of rows, and each column's different cells in their order. This reads all rows."""
    n_rows, parts = 0, [list[Column]() for _ in columns]
    for block in table.blocks(columns) if columns else ():
        n_rows += len(block)
        for found, cells in zip(parts, block.text, strict=True):
            found.append(cells.unique())
    return n_rows, {at: pa.concat_arrays(found).unique() for at, found in zip(columns, parts, strict=True)}


def _identify_by_name(table: Table, roles: Roles) -> None:
    """An id or a row number among the data would leak the order of the rows, and with it often the class."""
    for at in list(roles.data):
        name = table.names[at]
        if not ((is_index := ROW_NUMBERS.fullmatch(name)) or IDENTIFIER.fullmatch(name)):
            continue
        cells = table.first_cells(at)
        distinct = _all_differ(cells)
        is_all_there_is = len(roles.data) == 1 and roles.label is None
        if is_all_there_is or has_fractions(table, [at]) or (is_index and at > 0 and not distinct):
            continue
        if roles.id is None and distinct and not (is_index and all(map(is_number, cells))):
            _take_ids(table, roles, at)
        elif is_index:
            roles.leave_out(at, f"Column {name or at!r} is a row index, and was left out.")
        else:
            roles.leave_out(
                at, f"Column {name!r} was left out as ids. For subjects, pass --group; for data, rename it."
            )


def _identify_by_content(
    table: Table, roles: Roles, reading: Reading, is_truth: bool, classes: Collection[str] | None
) -> None:
    """Find ids and row numbers under any heading."""
    of_features = classes is None and not is_truth
    spare = len(roles.data) - (roles.label is None or of_features)  # Something must be left to read.
    # What was a feature when a fuser was fitted stays one, however tomorrow's rows are sorted.
    is_settled = of_features and "roles" in reading.remembered and table.has_header
    found = [at for at in roles.data if _may_identify(table, at, roles.id is None)]
    if len(found) > _MOST_KEYS:
        found = [at for at in found if not holds_numbers(table, at) or rises(table.first_cells(at))]
    if is_settled or len(found) > min(spare, _MOST_KEYS + 1):
        first = [at for at in found[:spare] if at == roles.data[0]]
        found = [at for at in first if counts_up(table.first_cells(at)) or not holds_numbers(table, at)]
    labels = [] if classes is None or roles.label is None or not found else [roles.label]
    n_rows, distinct = distinct_cells(table, found + labels)
    known = {*(classes or ()), *(spelling(cell or "") for at in labels for cell in distinct[at].to_pylist())}
    for at in found:
        cells = distinct[at].to_pylist()
        if len(cells) < n_rows or is_blank(distinct[at]).any():
            continue
        if known and 2 * sum(spelling(cell) in known for cell in cells) > n_rows:
            continue
        is_index = rises(cells) and not is_truth
        if not (is_index or is_truth or known or _differ_by_design(cells)):
            roles.witnesses.append(at)
        elif roles.id is None and not is_index:
            _take_ids(table, roles, at)
        else:
            roles.leave_out(at, f"Column {table.names[at]!r} numbers the rows, and was left out.")
        if table.has_header and at not in roles.data:
            roles.named[table.names[at]] = "id" if at == roles.id else "ignore"


def _may_identify(table: Table, column: int, as_text: bool) -> bool:
    """Tell whether the first cells all differ, and are whole numbers or else all names."""
    seen = set()
    for row in table.head:
        if (cell := row[column]) in seen or number(cell) % 1 > 0:
            return False
        seen.add(cell)
    if all(map(is_number, seen)):
        return len(seen) >= _FEW_ROWS
    is_plain = as_text and not holds_numbers(table, column) and not all(map(_QUANTITY.fullmatch, seen))
    return is_plain and len(seen) >= _FEW_ROWS


def _differ_by_design(cells: list[str]) -> bool:
    """Tell whether distinct cells are names, or whole numbers that lie too close to differ by chance."""
    values = np.array(list(map(number, cells)))
    if np.isnan(values).any():
        return bool(2 * np.isnan(values).sum() > len(values))
    expected_ties = len(values) ** 2 / (2 * (np.ptp(values) + 1))
    return bool((values % 1 == 0).all() and values.min() >= 0 and expected_ties >= _UNLIKELY_TIES)


def _take_ids(table: Table, roles: Roles, column: int) -> None:
    roles.give("id", column)
    roles.notes.append(f"Column {table.names[column] or column!r} was read as the samples' ids.")


def _check_title(table: Table, keys: list[str]) -> None:
    """Refuse a table whose real header was read as a row."""
    wanted = set(map(str.casefold, keys))
    for position, row in enumerate(table.head[:10]):
        for at, cell in enumerate(row):
            # Among labels, "id" is Indonesian.
            if cell.casefold() in wanted and (
                cell != "id" or len(set(table.first_cells(at))) == len(table.head)
            ):
                remedy = "Pass --skip-rows." if table.has_header or position else "Leave out --no-header."
                raise InputError(
                    f"{table}: a row of data holds {cell!r}, and looks like the header. {remedy}"
                )


def _check_header(table: Table, roles: Roles) -> None:
    """Refuse a table whose first sample was read as the header."""
    columns = roles.data or [at for at in (roles.label,) if at is not None]
    names = [table.names[at] for at in columns]
    by_pandas = (counts_up(table.names) and table.names[0] == "0") or (len(names) > 2 and counts_up(names))
    wavelengths = len(names) > 8 and all(left < right for left, right in pairwise(map(number, names)))
    like_data = sum(is_number(table.names[at]) or table.names[at] in table.first_cells(at) for at in columns)
    if like_data >= max(len(names) - 1, 1) and not by_pandas and not wavelengths:
        raise InputError(
            f"{table}: the first row ({listing(table.names)}) looks like data, not like column names. "
            "Pass --no-header, or --skip-rows if it is a title, or name a column 'id' or 'label'."
        )

"""Which of a table's columns hold labels, ids, groups and data."""

import re
from dataclasses import dataclass, field
from itertools import pairwise

from polyfuse.core.errors import InputError, listing
from polyfuse.storage.formats.tables import Table
from polyfuse.storage.formats.text import is_number, number
from polyfuse.storage.reading import Reading

ROW_NUMBERS = re.compile(
    r"(unnamed: ?\d+(\.\d+)?|index|idx|level_0|__index_level_\d+__|row|rowid|no\.|#)?", re.I
)
_IDENTIFIER = re.compile(r"(?i:id|id[-_ .][a-z]+|.*[-_ .](id|uuid))|.*[a-z]I[dD]")
_ROLES = ("label", "id", "group")
_COUNTED_ROWS = 10  # Fewer rows may count up by chance.


@dataclass
class Roles:
    label: int | None = None
    id: int | None = None
    group: int | None = None
    index: int | None = None  # Row numbers. They say too little to join by.
    data: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    options: set[str] = field(default_factory=set)  # What the options named and this table has.
    named: dict[str, str] = field(default_factory=dict)  # Those columns' roles, by their names.


def assign_roles(table: Table, reading: Reading, *, is_truth: bool = False) -> Roles:
    """Place the columns that options or the header name, and set aside those that only number the rows."""
    named = ("label", "id", reading.label, reading.id, *reading.roles)
    keys = [name for name in named if name and not is_number(name)]
    surely_headed = not table.is_text or any(name.casefold() in table.folded_names for name in keys)
    if not surely_headed:
        _check_title(table, keys)
    roles = _named_roles(table, reading, is_truth)
    _set_aside_identifiers(table, roles)
    if table.has_header and not surely_headed and roles.index is None:
        _check_header(table, roles)
    return roles


def _named_roles(table: Table, reading: Reading, is_truth: bool) -> Roles:
    """An option may name a column that only some of the files have."""
    taken = {wanted: table.lookup(wanted) for wanted in reading.ignore}
    places: dict[str, int | None] = {}
    for role in _ROLES:
        if (wanted := getattr(reading, role)) is not None:
            elsewhere = role == "label" and reading.truth and not is_truth  # A position is the truth file's.
            found = None if elsewhere and is_number(wanted) else table.lookup(wanted)
            if found is not None and found in taken.values():
                raise InputError(f"{table}: column {table.names[found]!r} is given more than one role.")
            places[role] = taken[wanted] = found
    used = set(taken.values())
    named = {table.names[at]: "ignore" for at in used if at is not None}
    named |= {table.names[at]: role for role, at in places.items() if at is not None}
    for name, role in reading.roles.items():
        if (found := table.find(name)) is not None and found not in used and places.get(role) is None:
            places |= {role: found} if role in _ROLES else {}
            used.add(found)
    for role in _ROLES:
        if places.get(role) is None and (found := table.find(role)) is not None and found not in used:
            is_class = role == "group" and has_fractions(table, [found])  # A column of scores.
            places[role] = None if is_class else found
    if reading.id is not None and places.get("id") is None and table.has_header:
        table.column(reading.id)  # Else this file would join by position, unnoticed.
    used.update(places.values())
    data = [at for at in range(len(table.names)) if at not in used]
    options = {wanted for wanted, found in taken.items() if found is not None}
    roles = Roles(places.get("label"), places.get("id"), places.get("group"), data=data, options=options)
    if table.has_header:  # Beside a truth file, a member's file may use the truth's heading for its output.
        roles.named = {name: role for name, role in named.items() if not (role == "label" and reading.truth)}
    return roles


def check_options(reading: Reading, found: set[str], table: Table) -> None:
    """Refuse an option that named a column of no file."""
    for wanted in (reading.label, reading.id, reading.group, *reading.ignore):
        if wanted is not None and wanted not in found:
            table.column(wanted)


def has_fractions(table: Table, columns: list[int]) -> bool:
    return any(number(row[at]) % 1 > 0 for row in table.head for at in columns if not row[at].isalnum())


def counts_up(cells: list[str]) -> bool:
    """Tell whether cells are 0, 1, 2, ... or 1, 2, 3, ..."""
    return any(cells == list(map(str, range(first, first + len(cells)))) for first in (0, 1))


def _set_aside_identifiers(table: Table, roles: Roles) -> None:
    """An id or a row number among the data would leak the order of the rows, and with it often the class."""
    for at in list(roles.data):
        name = table.names[at]
        if not ((is_index := ROW_NUMBERS.fullmatch(name)) or _IDENTIFIER.fullmatch(name)):
            continue
        cells = table.first_cells(at)
        distinct = len(set(cells)) == len(cells)
        is_all_there_is = len(roles.data) == 1 and roles.label is None
        if is_all_there_is or has_fractions(table, [at]) or (is_index and at > 0 and not distinct):
            continue
        roles.data.remove(at)
        if roles.id is None and distinct and not (is_index and all(map(is_number, cells))):
            roles.id = at
            roles.notes.append(f"Column {name or at!r} was read as the samples' ids.")
        elif is_index:
            roles.index = at
            roles.notes.append(f"Column {name or at!r} is a row index, and was left out.")
        else:
            roles.notes.append(
                f"Column {name!r} was left out as ids. For subjects, pass --group; for data, rename it."
            )


def set_aside_counter(table: Table, roles: Roles) -> None:
    """Leave out a first column that counts the rows, whatever its name."""
    first = roles.data[0]
    cells = table.first_cells(first)
    if roles.data[1:] and len(cells) >= _COUNTED_ROWS and counts_up(cells):
        roles.index = roles.data.pop(0)
        roles.notes.append(f"Column {table.names[first]!r} is a row index, and was left out.")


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

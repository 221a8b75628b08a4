"""Which of a table's columns hold labels, ids, groups and data."""

import re
from dataclasses import dataclass, field
from itertools import pairwise

from polyfuse.core.errors import InputError, listing
from polyfuse.storage.formats.tables import Table
from polyfuse.storage.formats.text import is_number
from polyfuse.storage.reading import Reading

_ROW_NUMBERS = re.compile(
    r"(unnamed: ?\d+(\.\d+)?|index|idx|level_0|__index_level_\d+__|row|rowid|no\.|#)?", re.I
)
_IDENTIFIER = re.compile(r"(?i:id|id[-_ .].*|.*[-_ .](id|uuid))|.*[a-z]I[dD]")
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


def assign_roles(table: Table, reading: Reading, *, is_truth: bool = False) -> Roles:
    """Place the columns that options or the header name, and set aside those that only number the rows."""
    _check_title(table, reading)
    roles = Roles()
    ignored = {_given(table, wanted, roles) for wanted in reading.ignore}
    for role in ("label", "id", "group"):
        wanted, found = getattr(reading, role), None
        if wanted is not None:  # With a truth file, a label's position is its position there.
            found = _given(
                table, wanted, roles, by_name=role == "label" and bool(reading.truth) and not is_truth
            )
        if found is not None and found in ignored:
            raise InputError(f"{table}: column {table.names[found]!r} is given more than one role.")
        setattr(roles, role, found)
        ignored |= {found}
    for role in ("label", "id", "group"):
        if getattr(roles, role) is None:
            found = table.find(role)
            setattr(roles, role, None if found in ignored else found)
    if reading.id is not None and roles.id is None and table.has_header:
        table.column(reading.id)
    ignored |= {roles.label, roles.id, roles.group}
    roles.data = [at for at in range(len(table.names)) if at not in ignored]
    _set_aside_identifiers(table, roles)
    _check_header(table, reading, roles)
    return roles


def check_options(reading: Reading, found: set[str], table: Table) -> None:
    """Refuse an option that named a column of no file."""
    for wanted in (reading.label, reading.id, reading.group, *reading.ignore):
        if wanted is not None and wanted not in found:
            table.column(wanted)


def _given(table: Table, wanted: str, roles: Roles, *, by_name: bool = False) -> int | None:
    found = table.find(wanted) if by_name else table.lookup(wanted)
    if found is not None:
        roles.options.add(wanted)
    return found


def _is_fraction(cell: str) -> bool:
    return is_number(cell) and float(cell.replace(",", ".")) % 1 > 0


def has_fractions(table: Table, columns: list[int]) -> bool:
    return any(_is_fraction(row[at]) for row in table.head for at in columns)


def counts_up(cells: list[str]) -> bool:
    """Tell whether cells are 0, 1, 2, ... or 1, 2, 3, ..."""
    return any(cells == list(map(str, range(first, first + len(cells)))) for first in (0, 1))


def _set_aside_identifiers(table: Table, roles: Roles) -> None:
    """An id or a row number among the data would leak the order of the rows, and with it often the class."""
    for at in [
        at
        for at in roles.data
        if _ROW_NUMBERS.fullmatch(table.names[at]) or _IDENTIFIER.fullmatch(table.names[at])
    ]:
        name, cells = table.names[at], table.first_cells(at)
        distinct, is_index = len(set(cells)) == len(cells), _ROW_NUMBERS.fullmatch(name)
        if (
            has_fractions(table, [at])
            or (len(roles.data) == 1
            and roles.label is None)
            or (is_index and not distinct and at > 0)
        ):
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
                f"Column {name!r} holds ids, and was left out. If they are subjects, pass --group."
            )


def set_aside_counter(table: Table, roles: Roles) -> None:
    """Leave out a first column that counts the rows, whatever its name."""
    first = roles.data[0]
    cells = table.first_cells(first)
    if roles.data[1:] and len(cells) >= _COUNTED_ROWS and counts_up(cells):
        roles.index = roles.data.pop(0)
        roles.notes.append(f"Column {table.names[first]!r} is a row index, and was left out.")


def _check_title(table: Table, reading: Reading) -> None:
    """Refuse a table whose real header was read as a row."""
    wanted = {
        name.casefold() for name in ("label", "id", reading.label, reading.id) if name and not is_number(name)
    }
    if table.has_header and wanted & {name.casefold() for name in table.names}:
        return
    for number, row in enumerate(table.head[:10]):
        if found := wanted.intersection(map(str.casefold, row)):
            remedy = "Pass --skip-rows." if table.has_header or number else "Leave out --no-header."
            raise InputError(
                f"{table}: a row of data holds {listing(found)}, and looks like the header. {remedy}"
            )


def _check_header(table: Table, reading: Reading, roles: Roles) -> None:
    """Refuse a table whose first sample was read as the header."""
    if not table.has_header or not table.is_text or roles.index is not None:
        return
    if any(
        table.find(name) is not None
        for name in ("label", "id", reading.label, reading.id)
        if name and not is_number(name)
    ):
        return
    columns = roles.data or [at for at in (roles.label,) if at is not None]
    names = [table.names[at] for at in columns]
    if (counts_up(table.names) and table.names[0] == "0") or (len(names) > 2 and counts_up(names)):
        return  # As pandas names columns.
    if all(map(is_number, names)) and len(names) > 8:
        if all(float(a.replace(",", ".")) < float(b.replace(",", ".")) for a, b in pairwise(names)):
            return  # Wavelengths, say.
    like_data = sum(is_number(table.names[at]) or table.names[at] in table.first_cells(at) for at in columns)
    if names and like_data >= max(len(names) - 1, 2 if names[1:] else 1):
        raise InputError(
            f"{table}: the first row ({listing(table.names)}) looks like data, not like column names. "
            "Pass --no-header, or name a column 'id' or 'label'."
        )

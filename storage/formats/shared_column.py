"""A column that any of several files may have, and on which all must agree."""

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.names import ABSENT_WORDS, recode
from polyfuse.storage import limits
from polyfuse.storage.formats.labels import Vocabulary
from polyfuse.storage.formats.roles import distinct_cells
from polyfuse.storage.formats.tables import Table
from polyfuse.storage.formats.text import Column, is_blank, is_number
from polyfuse.storage.spill import Rows

_MANY_NAMES = 2**18


class SharedColumn:
    def __init__(self, what: str, limit: limits.Limit = limits.IDENTITIES) -> None:
        self.what, self.vocabulary = what, Vocabulary(limit, f"The column of {what}s")
        self.is_given = False
        self._limit, self._is_counted = limit, False
        self._codes = np.empty(0, np.int32)

    def first(self, n_rows: int) -> Array:
        if n_rows > len(self._codes):
            more = max(n_rows - len(self._codes), len(self._codes) // 2)
            self._codes = np.append(self._codes, np.full(more, MISSING, np.int32))
        return self._codes[:n_rows]

    def count_ahead(self, table: Table, column: int) -> None:
        """Naming millions of classes is slow and counting them is quick, so too many are refused first."""
        if len(self.vocabulary.names) > _MANY_NAMES and not self._is_counted:
            self._is_counted, cells = True, distinct_cells(table, [column])[1][column]
            self._limit.check(int(np.sum(~is_blank(cells))), f"{table}, column {table.names[column]!r},")

    def update(self, rows: Rows, column: Column) -> tuple[int, str] | None:
        """Take over the cells that are not empty. Return the first row that disagrees, and how."""
        self.is_given = True
        new = self.vocabulary.encode(column)
        rows = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        codes, filled = self.first(rows.max() + 1), new != MISSING
        rows, new = rows[filled], new[filled]
        unset = codes[rows] == MISSING
        codes[rows[unset]] = new[unset]
        for at in np.flatnonzero(codes[rows] != new)[:1]:
            names = self.vocabulary.names
            return rows[at], f"the {self.what} {names[new[at]]!r}, and elsewhere {names[codes[rows[at]]]!r}"
        return None

    def used(self, kept: Array) -> tuple[list[str], Array]:
        """Return the names that these rows have, and the rows' codes into them."""
        codes, names = self.first(len(kept))[kept], self.vocabulary.names
        used = np.bincount(codes[codes >= 0], minlength=len(names)) > 0
        absent = [at for at, name in enumerate(names) if name.lower() in ABSENT_WORDS]
        n_numbers = sum(is_number(name) and name.lower() != "nan" for name in names) if absent else 0
        if n_numbers + len(absent) == len(names):
            used[absent] = False  # Among numbers, NA is no name.
        places = np.where(used, np.cumsum(used) - 1, MISSING).astype(np.int32)
        return [names[at] for at in np.flatnonzero(used)], recode(codes, places)

"""CSV and its relatives. Python decodes the text, and DuckDB parses it in the dialect that it sniffed."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from threading import Thread
from typing import IO

import duckdb
import numpy as np
import pyarrow as pa

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.names import ABSENT_WORDS
from polyfuse.storage import limits
from polyfuse.storage.formats import dialect
from polyfuse.storage.formats.decoding import Text
from polyfuse.storage.formats.tables import HEAD_ROWS, Table, matrix, refusing
from polyfuse.storage.formats.text import Column, as_text, column_of, is_blank, is_number
from polyfuse.storage.reading import Reading
from polyfuse.storage.spill import SpillFolder

_PIPES = "/dev/fd"  # Where DuckDB can open a pipe by name.
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_QUOTED = re.compile(r'(?<![^\n,;\t|])"(?:[^"]++|"")*+"')
_ONLY_SPACES = re.compile(r'((?<![^\n,;\t|"])"[^"]*")|^ +$', re.M)  # A quoted cell is matched to be kept.

# The csv module would refuse a long cell among the first rows. It has no limit but the process's own.
csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.ROW_BYTES.most))


def read_tables(path: Path, reading: Reading) -> list[Table]:
    return [Delimited(path, reading)]


def _without_empty_rows(batch: Column) -> Column:
    empty = np.ones(len(batch), bool)
    for column in batch:
        empty &= is_blank(as_text(column) if pa.types.is_string(column.type) else column)
        if not empty.any():
            return batch
    return batch.take(column_of(np.flatnonzero(~empty)))


class Delimited(Table):
    """A text file. Columns go by position in every query, so no name in a file ever becomes SQL."""

    is_text = True

    def __init__(self, path: Path, reading: Reading, copy: SpillFolder | None = None) -> None:
        """`copy` holds the content of `path` as text, under the same name."""
        self.path, self.has_header = path, reading.header
        if not os.path.isdir(_PIPES):
            raise InputError(
                f"{path}: CSV and Excel files need Linux or macOS. On Windows, use WSL or Parquet."
            )
        self._copy = copy
        self._text = Text(copy.path / path.name, "utf-8", path) if copy else Text(path, reading.encoding)
        self.notes = self._text.notes
        self._skip = reading.skip_rows or 0
        lines = self._first_lines()
        with refusing(path, csv.Error):
            self._delimiter = self._delimiter_of(lines[self._skip :], reading)
            self._lay_out(io.StringIO(self._trimmed("".join(lines))), find_title=reading.skip_rows is None)
        can_vary = self._delimiter != "," or any('"' in line for line in lines[1:])
        self._decimal = (reading.decimal or dialect.decimal_of(self.head)) if can_vary else "."

    def _first_lines(self) -> list[str]:
        rest = self._text.lines()
        lines = list(islice(rest, self._skip))
        size = filled = quotes = 0
        for line in rest:
            lines.append(line)
            size, quotes = size + max(len(line), 16), quotes + line.count('"')
            if quotes % 2 and size < 2**23:  # Within a quoted cell.
                continue
            filled += bool(line.strip(" \t\n,;|"))
            enough = 2**13 if filled > 24 else 2**23  # Of wide rows, fewer will do.
            if filled > HEAD_ROWS or size > enough:
                break
        return lines

    def _delimiter_of(self, lines: list[str], reading: Reading) -> str:
        if (given := reading.delimiter) is not None:
            given = _DELIMITER_NAMES.get(given.lower(), given)
            if len(given) != 1 or given in '"\r\n\0':
                raise InputError("--delimiter takes one character, 'tab' or 'space'.")
            if any(given in line for line in lines):  # Else it was meant for another of the files.
                return given
        text = _QUOTED.sub(lambda cell: '"text"' if "\n" in cell[0] else cell[0], "".join(lines))
        lines = [line for line in io.StringIO(text) if line.strip()]
        if reading.decimal == "," and all(is_number(line.strip()) for line in lines[1:]):
            return ";"  # One column of numbers.
        found = dialect.delimiter_of(lines, self.path) if lines else ","
        return "," if given and found == " " else found

    def _trimmed(self, text: str) -> str:
        """DuckDB takes a line of spaces for a row, and each space of a run for a column."""
        if self._delimiter == " ":
            return dialect.single_spaced(text)
        return _ONLY_SPACES.sub(r"\1", text) if " " in text and " \n" in text + "\n" else text

    def _lay_out(self, lines: IO[str], *, find_title: bool) -> None:
        """Find the header and the first row of data, and leave out columns with no name and no content."""
        parser = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)
        numbered = islice(enumerate(parser, 1), self._skip, None)  # DuckDB skips rows, not lines.
        rows = [(end, list(map(str.strip, row))) for end, row in numbered if any(map(str.strip, row))]
        self.names, self.head = [], []
        if not rows:
            return
        width = Counter(len(row) for _, row in reversed(rows)).most_common(1)[0][0]
        limits.COLUMNS.check(width, self)
        filled = max(len(row) - row.count("") for _, row in rows)
        while find_title and rows[1:] and self._is_title(rows[0][1], rows[1][1], width, filled):
            self._skip = rows.pop(0)[0]
        names = [""] * width
        if self.has_header:
            (self._skip, names), *rows = rows
            names = [names[0].removeprefix("# "), *names[1:]]  # As NumPy writes a header.
            names = names[1:] if names[0] == "#" and len(names) > width else names
        body = [(row + [""] * width)[:width] for _, row in rows]
        if len(names) == width - 1 and body:  # Rows end in a delimiter, or start with R's row names.
            if not any(row[-1] for row in body):
                names = [*names, ""]
            elif len({row[0] for row in body}) == len(body) and (width > 2 or not is_number(body[0][0])):
                names = ["", *names]
        if len(names) < width or any(names[width:]):
            raise InputError(
                f"{self}: line {self._skip} has {len(names)} columns, and the rows below it have {width}. "
                "Pass --skip-rows if it is a title, or --delimiter and --decimal if rows are split wrongly."
            )
        self._width = width
        self._places = [at for at in range(width) if names[at] or any(row[at] for row in body)]
        if self._places and not self.has_header:  # Columns go by position, so only the margins may go.
            self._places = list(range(self._places[0], self._places[-1] + 1))
        self.names = [names[at] if self.has_header else str(n) for n, at in enumerate(self._places)]
        self.head = body if len(self._places) == width else [[row[at] for at in self._places] for row in body]

    def _is_title(self, row: list[str], below: list[str], width: int, filled: int) -> bool:
        """The sniffer would skip short rows of data too, and would keep a title that a spreadsheet padded."""
        cells = [cell for cell in row if cell]
        if not self.has_header:
            alone = len(cells) == 1 < filled and not is_number(cells[0])
            if cells[0].startswith("# ") or (alone and len(row) == 1):
                return True
            if alone and row[0] and not is_number(below[0]):
                raise InputError(
                    f"{self}: {row[0]!r} may be a title or a sample. Pass --skip-rows (0 keeps it)."
                )
            return alone and bool(row[0]) and row[0].lower() not in ABSENT_WORDS
        if cells[0].startswith("#") and below[0].startswith("#"):
            return True
        if len(row) < width - 1 or (len(cells) == 1 and filled > 2):
            return True
        has_gaps = len(row) != width or len(cells) + (not row[0]) < filled  # An index has no name.
        return (
            has_gaps and bool({"id", "label"} & set(map(str.lower, below))) and not any(map(is_number, below))
        )

    def _read(
        self, cells: Sequence[int], numbers: Sequence[int], step: int, keep_empty: bool
    ) -> Iterator[tuple[list[Column], Array]]:
        for at in numbers:
            if "_" in self.head[0][at]:  # DuckDB would read 1_2 as twelve.
                self._parse(column_of(self.first_cells(at)), at, 0)
        margins = sorted(set(range(self._width)).difference(self._places))
        places = [self._places[at] for at in (*cells, *numbers)]
        done = 0
        for batch in self._batches([*margins, *places[: len(cells)]], places[len(cells) :], step):
            for at, margin in enumerate(margins):
                if not is_blank(as_text(batch.column(at))).all():
                    raise InputError(
                        f"{self}: column {margin} has no name and starts empty, but holds values. "
                        "Name it in a header."
                    )
            batch = batch.select(range(len(margins), batch.num_columns))
            batch = batch if keep_empty else _without_empty_rows(batch)
            rest = batch.select(range(len(cells), batch.num_columns))
            if numbers and pa.types.is_string(rest.column(0).type):
                values = np.column_stack(
                    [self._parse(*pair, done) for pair in zip(rest, numbers, strict=True)]
                )
            else:
                values = matrix(rest, len(batch))
            yield batch.select(range(len(cells))).columns, values
            done += len(batch)

    def _batches(
        self, cells: Sequence[int], numbers: Sequence[int], step: int, done: int = 0
    ) -> Iterator[Column]:
        """Yield the rows after the first `done`. Here a column's position counts the empty ones too."""
        try:
            for batch in self._scan(cells, numbers, step, done):
                yield batch
                done += len(batch)
        except (duckdb.Error, OSError) as error:
            if "Out of Memory" in str(error):
                raise MemoryError(f"{self} could not be parsed.") from error
            if not numbers or "Conversion Error" not in str(error):
                raise InputError(self._explain(str(error))) from error
            # A word among numbers. DuckDB can be told that NA is empty only if a label NA is empty too.
            yield from self._batches([*cells, *numbers], [], step, done)

    def _scan(self, cells: Sequence[int], numbers: Sequence[int], step: int, offset: int) -> Iterator[Column]:
        """DuckDB reads the decoded text from a pipe, so it sees what the first lines showed."""
        numeric = set(numbers)
        types = ", ".join(f"c{at}: '{'DOUBLE' if at in numeric else 'VARCHAR'}'" for at in range(self._width))
        outlet, inlet = os.pipe()
        query = f"""
            SELECT {", ".join(f"c{at}" for at in (*cells, *numbers))} FROM read_csv(
                '{_PIPES}/{outlet}', {dialect.FIXED_OPTIONS}, auto_detect=false, columns={{{types}}},
                skip={self._skip}, delim={dialect.literal(self._delimiter)},
                decimal_separator='{self._decimal}'
            ) {f"OFFSET {offset}" if offset else ""}"""
        faults: list[Exception] = []
        Thread(target=self._feed, args=(inlet, faults), daemon=True).start()
        try:
            with dialect.database().cursor() as cursor:
                yield from cursor.sql(query).to_arrow_reader(step)
        finally:
            os.close(outlet)
            if faults:
                raise faults[0]

    def _feed(self, inlet: int, faults: list[Exception]) -> None:
        with suppress(BrokenPipeError), open(inlet, "wb") as pipe:
            try:
                with suppress(BrokenPipeError):  # The reader has stopped.
                    pipe.writelines(self._trimmed(text).encode() for text in self._text.lines(2**18))
            except Exception as fault:  # Noted before the pipe closes, which looks like the file's end.
                faults.append(fault)

    def _remedy(self, cell: str, row: int) -> str:
        if re.search(r"\d[;\t| ]+[-+.\d]", cell):
            return "Pass --delimiter if the columns are split wrongly."
        if re.fullmatch(r"[-+\d.,']*\d\s?%?", cell) and re.search(r"[.,']", cell):
            return f"The decimal mark is {self._decimal!r}: pass --decimal, and use no thousands separator."
        return "Pass --skip-rows if the table starts lower down. " * (row < 10) + super()._remedy(cell, row)

    def _explain(self, error: str) -> str:
        line = re.search(r"Error on Line: (\d+)", error)
        where = f"{self}, line {line[1]}" if line else str(self)
        if counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", error):
            return (
                f"{where}: there are {'more' if int(counts[2]) > int(counts[1]) else 'fewer'} cells than the "
                f"table's {counts[1]} columns. Mend that line, or pass --delimiter or --skip-rows."
            )
        if "Maximum line size" in error:
            limits.ROW_BYTES.check(limits.ROW_BYTES.most + 1, where)
        cause = "a quotation mark is left open." if "quote" in error else error.partition("\n")[0]
        return f"{where}: {cause}"

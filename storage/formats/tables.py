"""A table in any file format: its column names, its first rows, and all its rows a block at a time."""

import errno
import os
import re
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError, listing
from polyfuse.storage.formats.text import Column, as_text, column_of, numbers_of
from polyfuse.storage.in_memory import InMemory
from polyfuse.storage.reading import Reading

Source = Path | InMemory

HEAD_ROWS = 100
_BLOCK_CELLS = 2**21
# Each module has `read_tables(path, reading)`, and loads only when a file needs it.
_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".gz"), "delimited"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".npy", ".npz"), "npy"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".feather", ".arrow", ".ipc"), "feather"),
    ".xlsx": "workbook",
}
_NO_TABLE = re.compile(r"(readme|licen[cs]e)\.\w+|(readme.*|licen[cs]e)([-.].*)?\.txt|.*\.json(\.gz)?", re.I)
# As Spark, Dask, Arrow and Hugging Face's datasets name them.
_PART = re.compile(
    r"part-([mr]-)?\d{5}\b.*|(part[-.]\d+|[0-9a-f]{32}-\d+|.*-\d{5}-of-\d{5})\.(parquet|arrow)"
)
_MOST_NAMED = 50


@dataclass(frozen=True)
class Block:
    """Consecutive rows of the columns that were asked for."""

    text: list[Column]
    numbers: Array  # [row, column]: uint8, float32 or float64, with NaN for an empty cell.
    labels: list[Column]  # In the file's own type, which a `Vocabulary` encodes faster than text.

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, chosen: Array) -> "Block":
        rows = column_of(np.flatnonzero(chosen))
        text, labels = ([column.take(rows) for column in part] for part in (self.text, self.labels))
        return Block(text, self.numbers[chosen], labels)


class Table(ABC):
    path: Source
    part = ""  # Which of a file's tables this is, if it has several.
    names: list[str]  # Without a header, the positions.
    has_header: bool
    is_text = False  # Only in text can a header and a row be mistaken for each other.
    head: list[list[str]]  # The first rows that are not empty.
    notes: Sequence[str] = ()  # What was assumed or skipped in reading it.
    _decimal = "."

    def __str__(self) -> str:
        return str(self.path)

    @cached_property
    def folded_names(self) -> list[str]:
        return [name.casefold() for name in self.names] if self.has_header else []

    def find(self, *names: str) -> int | None:
        """Return the position of the first of these columns that the header has, in any letter case."""
        for name in names:
            count = self.folded_names.count(name.casefold())
            if count == 1:
                return self.folded_names.index(name.casefold())
            if count and self.names.count(name) == 1:
                return self.names.index(name)
            if count:
                raise InputError(f"{self} has several columns named {name!r}. Rename or remove the others.")
        return None

    def lookup(self, wanted: str) -> int | None:
        """Return the position of a column that an option gives by name or by position."""
        named, width = self.find(wanted.strip()), len(self.names)
        if not re.fullmatch(r"-?[0-9]{1,9}", wanted) or not -width <= int(wanted) < width:
            return named
        placed = int(wanted) % width
        if named is not None and named != placed:
            raise InputError(
                f"{self}: {wanted} is one column's name and another's position. "
                f"Count from the end: {named - width} is the first, and {placed - width} the second."
            )
        return placed

    def column(self, wanted: str) -> int:
        """Like `lookup`, for a column that must be there."""
        if (found := self.lookup(wanted)) is None:
            raise InputError(f"{self} has no column {wanted!r}. Its columns are {listing(self.names, 8)}.")
        return found

    def names_of(self, columns: Sequence[int]) -> list[str]:
        """Return these columns' names. Without a header they are numbered among themselves."""
        return [self.names[at] if self.has_header else str(nth) for nth, at in enumerate(columns)]

    def first_cells(self, column: int) -> list[str]:
        return [row[column] for row in self.head]

    def blocks(
        self,
        text: Sequence[int] = (),
        numbers: Sequence[int] = (),
        labels: Sequence[int] = (),
        *,
        keep_empty: bool = False,
    ) -> Iterator[Block]:
        """Yield the columns at these positions. A text file's empty rows are left out, unless kept."""
        step = min(max(_BLOCK_CELLS // len(self.names), 1), 2**17)
        with refusing(self.path):
            for columns, values in self._read([*text, *labels], numbers, step, keep_empty):
                block = Block(list(map(as_text, columns[: len(text)])), values, columns[len(text) :])
                if len(block):
                    yield block

    @abstractmethod
    def _read(
        self, cells: Sequence[int], numbers: Sequence[int], step: int, keep_empty: bool
    ) -> Iterator[tuple[list[Column], Array]]:
        """Yield about `step` rows at a time: the columns `cells` as they are, and `numbers` as a matrix."""

    def _parse(self, cells: Column, column: int, rows_above: int) -> Array:
        """Return a column's text as numbers, or name the first cell that is none."""

        def fails(n_rows: int) -> bool:
            with suppress(pa.ArrowInvalid):
                numbers_of(cells[:n_rows], self._decimal)
                return False
            return True

        with suppress(pa.ArrowInvalid):
            return numbers_of(cells, self._decimal)
        row = bisect_left(range(len(cells)), True, key=fails) - 1
        cell = cells[row].as_py().strip()[:40]
        raise InputError(
            f"{self}: {cell!r} in column {self.names[column]!r}, row {rows_above + row + 1:,} of the data, "
            f"is not a number. {self._remedy(cell, rows_above + row)}"
        )

    def _remedy(self, cell: str, row: int) -> str:
        return "If the column is not data, name it with --label, --id, --group or --ignore."


def number_dtype(dtypes: Iterable[np.dtype[np.generic]]) -> np.dtype[np.generic]:
    """Return the smallest of three types that holds these. Every further type would cost a compilation."""
    found = set(dtypes)
    fitting = (small for small in (np.uint8, np.float32) if all(np.can_cast(one, small) for one in found))
    return np.dtype(next(fitting, np.float64))


def matrix(batch: Column, n_rows: int) -> Array:
    """Return an Arrow batch of numbers as [row, column], with NaN where it has no value."""
    if not batch.num_columns or not n_rows:
        return np.empty((n_rows, batch.num_columns))
    gaps = any(column.null_count for column in batch.columns)
    return np.asarray(batch.to_tensor(null_to_nan=gaps))


@contextmanager
def refusing(path: Source, *errors: type[Exception]) -> Iterator[None]:
    """Turn what a library says of a damaged file into one message."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (OSError, EOFError, ValueError, pa.ArrowException, *errors) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.ENOMEM):  # No fault of the file.
            raise
        raise InputError(f"{path} cannot be read: {str(error).strip().partition(chr(10))[0]}") from error


def stem(path: Source) -> str:
    """Return a file's name without its format's suffixes.

    >>> stem(Path("svm-0.1.csv.gz"))
    'svm-0.1'
    """
    while isinstance(path, Path) and path.suffix.lower() in _READERS:
        path = path.with_suffix("")
    return path.name


def unique_names(sources: Sequence[Source]) -> list[str]:
    """Name files by their stems, and by their folders too where stems repeat."""
    names = [stem(source) for source in sources]
    paths = [source.absolute() for source in sources if isinstance(source, Path)]
    if len(set(names)) < len(names) == len(paths):
        top = os.path.commonpath([path.parent for path in paths])
        names = [(path.parent / stem(path)).relative_to(top).as_posix() for path in paths]
    check_distinct(names, "Several files")
    return names


def check_distinct(names: Iterable[str], what: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{what} have the same name: {listing(repeated)}. Rename or remove one of each.")


def _source(given: str | Source) -> Source:
    if isinstance(given, InMemory):
        return given
    if "://" in str(given):
        raise InputError("Plain files must be on a local disk. Only stores and runs can be on S3.")
    return Path(given).expanduser()


def _format(path: Path) -> str | None:
    suffix = path.suffix.lower()
    inner = _READERS.get(path.with_suffix("").suffix.lower()) if suffix == ".gz" else None
    return inner if inner == "jsonl" else _READERS.get(suffix)


def _reader(source: Source) -> Any:
    name = "memory" if isinstance(source, InMemory) else "data_set" if source.is_dir() else _format(source)
    return import_module(f"{__package__}.{name or 'delimited'}")


def visible(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if not path.name.startswith((".", "~$"))]


def is_part(path: Path) -> bool:
    """Tell whether a file or a folder is named as a part of a data set."""
    return "=" in path.name[1:] if path.is_dir() else bool(_PART.fullmatch(path.name) and _format(path))


def _is_data_set(folder: Path) -> bool:
    inside = visible(folder)
    if _format(folder) == "parquet":
        return True
    return any(map(is_part, inside)) and not any(not is_part(path) and is_table(path) for path in inside)


def is_table(path: Path) -> bool:
    """Tell whether an entry of a folder is read. A .json file there is more often a model's settings."""
    if path.is_dir():
        return not is_part(path) and _is_data_set(path)
    return bool(_format(path)) and not _NO_TABLE.fullmatch(path.name)


def is_folder(given: str | Source, reading: Reading) -> bool:
    """Tell whether this is a folder, or a dict, of tables that each have their own name."""
    source = _source(given)
    if isinstance(source, InMemory):
        return bool(_reader(source).entries(source, reading))
    return source.is_dir() and not _is_data_set(source)


def list_files(paths: Iterable[str | Source], reading: Reading, notes: list[str]) -> list[Source]:
    """Return what was named, with each folder's tables in its place. What is skipped goes into `notes`."""
    found: list[Source] = []
    for source in map(_source, paths):
        if not is_folder(source, reading):
            found.append(source)
        elif isinstance(source, InMemory):
            found += _reader(source).entries(source, reading)
        else:
            found += _tables_in(source, notes)
    parts = Counter(
        path.parent for path in found if isinstance(path, Path) and path.is_file() and is_part(path)
    )
    for folder in (folder for folder, count in parts.items() if count > 1):
        raise InputError(
            f"{folder} holds the parts of one table. Give them a folder of their own, and name that."
        )
    return found


def _tables_in(folder: Path, notes: list[str]) -> list[Path]:
    inside = sorted(visible(folder), key=stem)
    tables = list(filter(is_table, inside))
    skipped = listing(sorted(path.name for path in set(inside).difference(tables)), _MOST_NAMED)
    if not tables:
        endings = ", ".join(ending for ending in _READERS if ending != ".json")
        raise InputError(
            f"{folder} holds no table{skipped and f', only {skipped}'}. Tables end in {endings}."
        )
    if skipped:
        notes.append(f"Skipped in {folder.name or folder}, as no tables: {skipped}.")
    return tables


def read_source(source: Source, reading: Reading) -> Iterator[Table]:
    """Yield a source's tables, empty ones too. Each is opened only when it is wanted."""
    if isinstance(source, Path) and not (source.is_file() or (source.is_dir() and _is_data_set(source))):
        raise InputError(f"{source} {'is not a regular file' if source.exists() else 'does not exist'}.")
    with refusing(source):
        yield from _reader(source).read_tables(source, reading)


def open_tables(path: str | Source, reading: Reading) -> Iterator[Table]:
    """Open a file's tables. Only NumPy's formats can hold more than one."""
    tables = read_source(_source(path), reading)
    for table in chain([next(tables, None)], tables):
        if not (table and table.names and table.head):
            raise InputError(f"{path} has no rows of data.")
        yield table


def open_table(path: str | Source, reading: Reading) -> Table:
    table, *others = open_tables(path, reading)
    if others:
        raise InputError(f"{path} holds {len(others) + 1} tables, and one is needed here.")
    return table


def named_tables(files: Sequence[Source], reading: Reading) -> Iterator[tuple[str, Table]]:
    """Open the tables of these files one at a time, each with the name of its view or member."""
    for name, path in zip(unique_names(files), files, strict=True):
        for table in open_tables(path, reading):
            yield (f"{name}/{table.part}" if files[1:] else table.part) if table.part else name, table


def without_truth(files: Sequence[Source], reading: Reading) -> tuple[list[Source], Reading]:
    """Take the truth out of a list of files. Among several, one called `truth` needs no option."""
    if reading.truth is None and files[1:]:
        found = next((path for path in files if stem(path).lower() == "truth"), None)
        reading = reading.model_copy(update={"truth": str(found) if isinstance(found, Path) else found})
    truth = reading.truth and _resolved(_source(reading.truth))
    return [path for path in files if _resolved(path) != truth] or list(files), reading


def _resolved(source: Source) -> Source:
    return source.resolve() if isinstance(source, Path) else source

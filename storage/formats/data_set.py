"""A data set folder, as Spark, Dask, polars and Arrow write it: its parts are the rows of one table."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError, listing
from polyfuse.storage.formats.tables import (
    HEAD_ROWS,
    Table,
    is_part,
    is_table,
    read_source,
    refusing,
    visible,
)
from polyfuse.storage.formats.text import Column, column_of
from polyfuse.storage.reading import Reading

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def read_tables(path: Path, reading: Reading) -> list[Table]:
    if (path / "_delta_log").exists():
        raise InputError(f"{path} is a Delta table, whose files hold deleted rows too. Save it as Parquet.")
    return [DataSet(path, reading)]


def _files(folder: Path) -> Iterator[Path]:
    """Yield the files in the order of their numbers, in which part 2 comes before part 10."""
    inside = (path for path in visible(folder) if "=" in path.name or not path.name.startswith("_"))
    for path in sorted(inside, key=lambda path: re.sub(r"\d+", lambda found: found[0].zfill(20), path.name)):
        yield from _files(path) if path.is_dir() else [path]


class DataSet(Table):
    """A folder named `key=value` gives the rows below it a column."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path, self._folder, self._reading = path, path, reading
        files = list(_files(path))
        self._files = [file for file in files if is_part(file) or is_table(file)]
        self.notes, self.names, self.head = [], [], []
        if skipped := sorted(file.name for file in set(files).difference(self._files)):
            self.notes = [f"Skipped in {path.name}, as no tables: {listing(skipped)}."]
        for part, keys in islice(self._parts(), HEAD_ROWS):
            if not self.names:
                self.names, self.notes = [*part.names, *keys], [*self.notes, *part.notes]
                self.has_header, self.is_text = part.has_header, part.is_text
            places, values = self._places(part, keys), list(keys.values())
            self.head += [list(map([*row, *values].__getitem__, places)) for row in part.head]
            if len(self.head) >= HEAD_ROWS or len(part.names) > 1000:  # Of wide rows, fewer will do.
                break

    def _parts(self) -> Iterator[tuple[Table, dict[str, str]]]:
        for file in self._files:
            folders = file.relative_to(self._folder).parent.parts
            pairs = (name.split("=", 1) for name in folders if "=" in name)
            keys = {unquote(key): unquote(value).replace(_NO_VALUE, "") for key, value in pairs}
            for part in read_source(file, self._reading):
                if part.head:
                    yield part, {key: value for key, value in keys.items() if key not in part.names}

    def _places(self, part: Table, keys: dict[str, str]) -> list[int]:
        """Return where a part has each column of the whole."""
        names = [*part.names, *keys]
        if names == self.names:
            return list(range(len(names)))
        if sorted(names) != sorted(set(self.names)):
            hint = " Pass --no-header if the parts have none." if part.is_text else ""
            raise InputError(
                f"The parts of {self} are one table, but {part.path.name} differs from the first in the "
                f"columns {listing(sorted(set(names) ^ set(self.names)))}.{hint}"
            )
        return list(map({name: at for at, name in enumerate(names)}.__getitem__, self.names))

    def _read(
        self, cells: Sequence[int], numbers: Sequence[int], step: int, keep_empty: bool
    ) -> Iterator[tuple[list[Column], Array]]:
        dtype = None
        for part, keys in self._parts():
            places, width = self._places(part, keys), len(part.names)
            constants = {at: column_of([value]) for at, value in enumerate(keys.values(), width)}
            own_cells, own_numbers = (
                [places[at] for at in some if places[at] < width] for some in (cells, numbers)
            )
            wanted = own_cells or ([0] if part.is_text else [])  # A query needs some column.
            with refusing(part.path):
                for columns, values in part._read(wanted, own_numbers, step, keep_empty):
                    found = dict(zip(own_cells, columns, strict=False))
                    found |= {at: pa.repeat(value[0], len(values)) for at, value in constants.items()}
                    if own_numbers and values.dtype == np.uint8:  # Another part may have gaps.
                        values = values.astype(np.float32)
                    for nth, at in enumerate(numbers):
                        if places[at] >= width:
                            values = np.insert(values, nth, self._parse(constants[places[at]], at, 0), axis=1)
                    dtype = dtype or values.dtype
                    if not np.can_cast(values.dtype, dtype):
                        raise InputError(f"{part} has numbers of another type than the parts before it.")
                    yield [found[places[at]] for at in cells], values.astype(dtype, copy=False)

"""Feather files, which are Arrow's own format, and Arrow's streams."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

from polyfuse.storage.formats.arrow import ArrowTable, with_range_index
from polyfuse.storage.formats.tables import Table
from polyfuse.storage.formats.text import Column
from polyfuse.storage.reading import Reading


def read_tables(path: Path, reading: Reading) -> list[Table]:
    return [ArrowTable(path, partial(_batches, path), reading)]


def _batches(path: Path, step: int) -> Iterator[Column]:
    with pa.OSFile(str(path)) as source:
        if source.read_at(6, 0) == b"ARROW1":
            file = pa.ipc.open_file(source)
            batches = map(file.get_batch, range(file.num_record_batches))
        else:
            source.seek(0)
            batches = file = pa.ipc.open_stream(source)
        for batch in with_range_index(batches, file.schema):
            batch.validate(full=True)  # Arrow trusts a file's offsets, and damaged ones would crash it.
            yield batch

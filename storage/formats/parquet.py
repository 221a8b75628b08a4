"""Parquet files."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from polyfuse.storage import limits
from polyfuse.storage.formats.arrow import ArrowTable, with_range_index
from polyfuse.storage.formats.tables import Table
from polyfuse.storage.formats.text import Column
from polyfuse.storage.reading import Reading


def read_tables(path: Path, reading: Reading) -> list[Table]:
    return [ArrowTable(path, partial(_batches, path), reading)]


def _batches(path: Path, step: int) -> Iterator[Column]:
    with pa.OSFile(str(path)) as source:
        file = pq.ParquetFile(source, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True)
        limits.COLUMNS.check(file.metadata.num_columns, path)
        yield from with_range_index(file.iter_batches(step, use_threads=False), file.schema_arrow)

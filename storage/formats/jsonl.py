"""JSON Lines: an object a row. A key may be absent from some rows, so a first pass learns the columns."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from polyfuse.core.errors import InputError
from polyfuse.storage import limits
from polyfuse.storage.formats.arrow import ArrowTable
from polyfuse.storage.formats.decoding import Text
from polyfuse.storage.formats.tables import Table
from polyfuse.storage.formats.text import Column
from polyfuse.storage.reading import Reading

_CHUNK_CHARACTERS = 2**19
_TEXT_OR_NAN = re.compile(rb'("(?:[^"\\]++|\\.)*+")|NaN')


def read_tables(path: Path, reading: Reading) -> list[Table]:
    text = Text(path, reading.encoding)

    def chunks(schema: Column = None) -> Iterator[Column]:
        for content in map(str.encode, text.lines(_CHUNK_CHARACTERS)):
            if b"NaN" in content:  # Python writes it, though JSON has no such number.
                content = _TEXT_OR_NAN.sub(lambda found: found[1] or b"null", content)
            yield pyarrow.json.read_json(
                pa.BufferReader(content),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1),
                pyarrow.json.ParseOptions(explicit_schema=schema),
            )

    schema, n_rows, long_ids = pa.schema([]), 0, set[str]()
    try:
        for chunk in chunks():
            schema = pa.unify_schemas([schema, _as_written(chunk.schema)], promote_options="permissive")
            limits.COLUMNS.check(len(schema), path)
            long_ids.update(name for name in chunk.schema.names if _is_unsigned(chunk[name]))
            n_rows += len(chunk)
    except pa.ArrowException as error:
        raise InputError(
            f"{path} is not JSON Lines, with an object on each line, one type for each key and no Infinity: "
            f"{str(error).partition(' in row')[0]}"
        ) from error
    if n_rows == 1 and path.suffix.lower() == ".json" and all(map(pa.types.is_nested, schema.types)):
        raise InputError(f"{path} is one JSON object. Save it as JSON Lines, with an object for each sample.")
    schema = pa.schema(field.with_type(pa.uint64()) if field.name in long_ids else field for field in schema)
    table = ArrowTable(
        path, lambda _: (rows for part in chunks(schema) for rows in part.to_batches()), reading
    )
    table.notes = text.notes
    return [table]


def _as_written(schema: Column) -> Column:
    """Arrow would take an id or a label such as "2024-01-31" for a time, and spell it anew."""
    return pa.schema(
        field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field for field in schema
    )


def _is_unsigned(column: Column) -> bool:
    """Arrow would round a 64-bit hash to a float."""
    return pa.types.is_floating(column.type) and 2**63 <= (pc.max(column).as_py() or 0) <= 2**64

"""Feature tables: each file is one view of the same samples."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.dataset import block_rows
from polyfuse.core.members.family import View
from polyfuse.core.reduction import slices
from polyfuse.storage import limits
from polyfuse.storage.formats.roles import Roles, check_options
from polyfuse.storage.formats.samples import Samples
from polyfuse.storage.formats.tables import Block, Source, Table, list_files, named_tables, without_truth
from polyfuse.storage.reading import Reading
from polyfuse.storage.spill import Spill
from polyfuse.storage.store import Store, StoreWriter

_LARGEST = 1e30  # Beyond it, a value is a code for "no data", and sums of it overflow.


class _Written(NamedTuple):
    seen: Array  # The samples that have the view, if some may not.
    n_rows: int
    dtype: np.dtype[Any]


def ingest_features(paths: Sequence[str | Source], reading: Reading, writer: StoreWriter) -> Store:
    skipped: list[str] = []
    files, reading = without_truth(list_files(paths, reading, skipped), reading)
    limits.VIEWS.check(len(files), "The data")
    samples, views, features = Samples(reading, limits.IDENTITIES), list[View](), set[str]()
    gaps, seen = reading.may_lack_views and len(files) > 1, list[_Written]()
    for name, table in named_tables(files, reading):
        roles = samples.roles_of(table)
        if len(files) == 1 and reading.truth is None:
            check_options(reading, roles.options, table)  # Before a mistyped label is taken for a feature.
        if "member" in roles.columns:
            raise InputError(
                "--member is for long tables of outputs or scores. Pass --kind, or leave it out."
            )
        if not roles.data:
            raise InputError(
                f"{table} has no column of features. Pass --delimiter if its columns were not split."
            )
        features.update(table.names[at] for at in roles.data)
        seen.append(_write_view(table, roles, samples, writer, len(views), gaps))
        views.append(View(name, len(roles.data)))
    if gaps:
        _mark_gaps(seen, views, samples, writer)
    samples.join_truth()
    samples.write(writer, np.ones(samples.n_rows, bool))
    notes = list(dict.fromkeys(skipped + samples.notes))
    habits = {"roles": {name: role for name, role in samples.roles.items() if name not in features}}
    return writer.publish("features", views=list(map(asdict, views)), notes=notes, reading=habits)


def _write_view(
    table: Table, roles: Roles, samples: Samples, writer: StoreWriter, view: int, gaps: bool
) -> _Written:
    """With `gaps`, a sample may lack the view, and then gets zeros."""
    name, dimensions = f"features_{view}", ["sample", f"feature_{view}"]
    columns = table.names_of(roles.data)
    writer.put(dimensions[1], np.array(columns, "T"), dimensions[1:])
    n_written, n_read, seen = 0, 0, [np.empty(0, np.int64)]
    with Spill[None]() as spill:
        for rows, block in samples.join(
            table, roles, roles.data, extra="add" if gaps else "refuse", partial=gaps
        ):
            if gaps:
                empty = np.asarray(np.isnan(block.numbers).all(1))
                block = replace(block, numbers=np.where(empty[:, None], 0, block.numbers))
                seen.append(np.r_[rows][~empty])
            _check_finite(table, roles, block, n_read)
            n_read += len(block)
            if isinstance(rows, slice) and rows.start == n_written:
                writer.append(name, block.numbers, dimensions)
                n_written = rows.stop
            else:
                spill.add(None, rows, block.numbers)
        dtype = block.numbers.dtype
        for wanted in slices(samples.n_rows, block_rows([len(columns)], dtype), n_written):
            ordered = np.zeros((wanted.stop - wanted.start, len(columns)), dtype)
            for _, rows, (values,) in spill.within(wanted):
                ordered[rows] = values
            writer.append(name, ordered, dimensions)
    return _Written(np.concatenate(seen), samples.n_rows, dtype)


def _mark_gaps(seen: list[_Written], views: list[View], samples: Samples, writer: StoreWriter) -> None:
    has_view = np.zeros((samples.n_rows, len(views)), bool)
    for at, ((rows, n_rows, dtype), view) in enumerate(zip(seen, views, strict=True)):
        has_view[rows, at] = True
        later = np.zeros((samples.n_rows - n_rows, view.width), dtype)  # Samples that a later file brought.
        writer.append(f"features_{at}", later, ["sample", f"feature_{at}"])
    if len(bare := np.flatnonzero(~has_view.any(1))):
        raise InputError(f"{len(bare):,} samples have none of the views: {samples.listing(bare)}.")
    if not has_view.all():
        writer.put("has_view", has_view, ["sample", "view"])


def _check_finite(table: Table, roles: Roles, block: Block, rows_above: int) -> None:
    values = block.numbers
    if values.dtype.kind != "f" or -_LARGEST < values.min() <= values.max() < _LARGEST:
        return
    row, column = np.argwhere(~(np.abs(values) < _LARGEST))[0]
    value = values[row, column]
    named = f" (id {block.text[0][row].as_py()!r})" if roles.id is not None else ""
    raise InputError(
        f"{table}: column {table.names[roles.data[column]]!r}, row {rows_above + row + 1:,} of the data"
        f"{named}, is {'empty or NaN' if np.isnan(value) else value}. Features must be finite numbers "
        f"below {_LARGEST:g}: fill the cell in, remove the row, or leave the column out with --ignore."
    )

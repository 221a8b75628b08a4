"""Lines up the rows of several files, by id or by position, and gathers their truth and groups."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polyfuse.core.codes import MISSING, Array, code_dtype
from polyfuse.core.errors import InputError, listing
from polyfuse.core.names import recode
from polyfuse.core.reduction import slices
from polyfuse.storage import limits
from polyfuse.storage.formats.by_column import by_title, look_up, write_by
from polyfuse.storage.formats.labels import near_twins, sorted_names
from polyfuse.storage.formats.roles import (
    ROW_NUMBERS,
    Roles,
    assign_roles,
    check_options,
    holds_numbers,
)
from polyfuse.storage.formats.shared_column import SharedColumn
from polyfuse.storage.formats.tables import Block, Table, open_table
from polyfuse.storage.formats.text import (
    Column,
    are_integers,
    column_of,
    flags,
    is_blank,
    strings,
    values_of,
)
from polyfuse.storage.formats.times import as_seconds
from polyfuse.storage.reading import Reading
from polyfuse.storage.spill import Rows
from polyfuse.storage.store import StoreWriter

Extra = Literal["add", "skip", "refuse"]  # What becomes of an id that no earlier file has.

_SAME_SAMPLES = "All files must be about the same samples. If that column holds no ids, pass --ignore."
_LOOKUP_BYTES = 2**26  # Every lookup hashes all ids anew, so one serves many blocks.
_ID_ROWS = 2**17
_FEW_COLUMNS = 20
_PADDING = r"^0+|\.0$"
_SUMMARY = re.compile("(grand )?totals?|sum|mean|average", re.I)


class Samples:
    """The samples that the files so far have named. The first file gives their order."""

    def __init__(self, reading: Reading, most_classes: limits.Limit) -> None:
        self.n_rows = 0
        self.notes: list[str] = []
        self.roles: dict[str, str] = {}  # Of the columns that options named, for tomorrow's files.
        self.truth, self._groups = SharedColumn("label", most_classes), SharedColumn("group")
        self._by, self._times = SharedColumn(by_title(reading)), SharedColumn("time")
        self._reading = reading
        self._first: Table | None = None
        self._ids: Column = None
        self._id_headings: dict[str, None] = {}
        self._witnesses: dict[object, Column] = {}
        self._options: set[str] = set()
        self._by_position: Table | None = None
        self._reordered: Table | None = None
        self._truth: tuple[Table, Roles] | None = None
        if reading.truth is not None:  # Settled first, since its ids' heading helps to find the others'.
            table = open_table(reading.truth, reading)
            self._truth = table, self.roles_of(table, is_truth=True)

    def roles_of(
        self, table: Table, classes: Collection[str] | None = None, *, is_truth: bool = False
    ) -> Roles:
        """Settle a table's columns. What heads the ids of one file heads those of the next."""
        roles = assign_roles(
            table, self._reading, is_truth=is_truth, id_headings=self._id_headings, classes=classes
        )
        if roles.id is not None and table.has_header and not ROW_NUMBERS.fullmatch(table.names[roles.id]):
            self._id_headings[table.names[roles.id]] = None
        return roles

    @property
    def truth_column(self) -> tuple[Table, int] | None:
        """Return the truth file, if there is one, and its column of labels."""
        if self._truth is None:
            return None
        table, roles = self._truth
        if roles.label is None:
            if len(roles.data) != 1:
                raise InputError(
                    f"{table} has the columns {listing(table.names)}. Name the truth with --label."
                )
            roles.give("label", roles.data[0])
        return table, roles.columns["label"]

    def name(self, row: int) -> str:
        return f"id {self._ids[row].as_py()!r}" if self._ids is not None else f"row {row + 1:,}"

    def listing(self, rows: Array) -> str:
        return listing(row + 1 if self._ids is None else self._ids[row].as_py() for row in rows[:6])

    def check_no_near_ids(self, unanswered: Array) -> None:
        """A truth may lack samples. One that spells their ids another way must not pass for such a one."""
        unlabelled = np.flatnonzero(self.truth.first(self.n_rows) == MISSING)
        if self._ids is None or not len(unlabelled):
            return
        bare = pc.replace_substring_regex(pc.utf8_lower(self._ids), _PADDING, "")
        twins = pc.index_in(*(bare.take(column_of(rows)) for rows in (unanswered, unlabelled)))
        found = values_of(twins, np.int32, null=-1)
        for at in np.flatnonzero(found >= 0)[:1]:
            raise InputError(
                f"{self._first} has {self.name(unanswered[at])}, and the members have "
                f"{self.name(unlabelled[found[at]])}. Ids are compared as text: spell them alike."
            )

    def join_truth(self) -> None:
        if self._truth is None or self.truth_column is None:
            return
        table, roles = self._truth
        roles.witnesses += [
            at for at in roles.data if at not in roles.witnesses and not holds_numbers(table, at)
        ]
        for _ in self.join(table, roles, extra="skip"):
            pass

    def join(
        self,
        table: Table,
        roles: Roles,
        numbers: Sequence[int] = (),
        labels: Sequence[int] = (),
        *,
        extra: Extra = "refuse",
        partial: bool = False,
        long: bool = False,
    ) -> Iterator[tuple[Rows, Block]]:
        """Yield each block of a table, with the samples that its rows belong to.

        A `partial` table may lack samples or have nothing to say on one. A `long` one repeats its ids.
        """
        self.notes += roles.notes
        self._options |= roles.options
        self.roles |= roles.named
        targets = {"label": self.truth, "group": self._groups, "by": self._by, "time": self._times}
        shared = [(roles.columns[role], target) for role, target in targets.items() if role in roles.columns]
        by_id = roles.id is not None and (long or self._ids is not None)
        key = [at for at in (roles.id, *(() if by_id else roles.witnesses)) if at is not None]
        gaps = table.is_text and partial and not key and not shared
        blocks = table.blocks(key, numbers, [*labels, *(at for at, _ in shared)], keep_empty=gaps)
        if long and self._first is None:
            self._first, self._ids = table, column_of([])
        if long and (roles.id is None or self._ids is None):
            raise InputError(
                f"{table} has a row per sample and member, so it and the truth need ids. Pass --id."
            )
        if by_id:
            placed = self._by_id(table, blocks, extra, partial, long)
        else:
            placed = self._in_order(
                table, key, roles.id, _without_last_gap(blocks, self.n_rows) if gaps else blocks
            )
        may_count = len(table.names) <= _FEW_COLUMNS and not (by_id and extra == "skip")
        for rows, block in placed:
            for column, (at, target) in zip(block.labels[len(labels) :], shared, strict=True):
                if may_count:
                    target.count_ahead(table, at)
                if conflict := target.update(rows, column):
                    hint = " If that is the member's output, --ignore its other column." * (
                        0 < len(labels) <= 2
                    )
                    raise InputError(
                        f"{table} does not line up with {self._first}: at {self.name(conflict[0])} it has "
                        f"{conflict[1]}.{hint} Files join by their 'id' column, or else by position."
                    )
            yield rows, block
        self._check_no_second_header(table, roles)
        if self._by_position and self._reordered:
            raise InputError(
                f"{self._by_position} has no ids, and {self._reordered} has its rows in another order than "
                "other files, so they cannot be lined up. Give every file an 'id' column."
            )

    def _check_no_second_header(self, table: Table, roles: Roles) -> None:
        """Files that were pasted together repeat their header, which would pass for a sample."""
        heading = "" if roles.label is None else table.names[roles.label]
        if heading.lower() == "label" and heading in self.truth.vocabulary.names:
            raise InputError(f"{table} repeats its header among the rows. Remove the copy.")

    def _in_order(
        self, table: Table, key: list[int], ids: int | None, blocks: Iterable[Block]
    ) -> Iterator[tuple[Rows, Block]]:
        n_rows, parts = 0, [list[Column]() for _ in key]
        for block in blocks:
            rows = slice(n_rows, n_rows + len(block))
            n_rows = rows.stop
            for found, cells in zip(parts, block.text, strict=True):
                found.append(pa.concat_arrays([cells]))  # A copy, which frees the block.
            limits.SAMPLES.check(n_rows, table)
            if self._first is None or n_rows <= self.n_rows:
                yield rows, block
        if self._first is not None and n_rows != self.n_rows:
            raise InputError(
                f"{table} has {n_rows:,} rows of data, and {self._first} has {self.n_rows:,}. Files without "
                "ids join by position: give them the same rows, or an 'id' column."
            )
        if not n_rows:
            raise InputError(f"{table} has no rows of data.")
        self._first, self.n_rows = self._first or table, n_rows
        for column, found in zip(key, parts, strict=True):
            self._check_witness(table, column, pa.concat_arrays(found))
        if ids is None:
            self._by_position = table
            return
        self._ids = _whole_ids(table, parts[0])
        if not _are_distinct(self._ids):
            counted = self._ids.value_counts()
            self._refuse_repeats(table, counted.field(0), values_of(counted.field(1), np.int64))

    def _check_witness(self, table: Table, column: int, cells: Column) -> None:
        """Refuse a join by position if an earlier file has these cells in another order, or other text."""
        name, ends = table.names[column], tuple(pc.min_max(cells).as_py().values())
        if ends[0] == ends[1]:  # It says nothing about single rows.
            return
        alike: Column = self._witnesses.setdefault(ends, cells)
        is_text = table.has_header and not ROW_NUMBERS.fullmatch(name) and not holds_numbers(table, column)
        namesake = self._witnesses.setdefault(name.casefold(), cells) if is_text else cells
        if not cells.equals(namesake) or (not cells.equals(alike) and cells.sort().equals(alike.sort())):
            raise InputError(
                f"{table}: column {name or column!r} shows other rows than an earlier file's, or another "
                f"order. Pass --id {name or column} to join by it, or --ignore {name or column} to join by "
                "position."
            )

    def _by_id(
        self, table: Table, blocks: Iterable[Block], extra: Extra, partial: bool, long: bool
    ) -> Iterator[tuple[Rows, Block]]:
        n_known, n_read, skipped = self.n_rows, 0, []
        seen = np.zeros(n_known, np.int32)
        for batch in _batched(blocks):
            ids = _whole_ids(table, [block.text[0] for block in batch])
            if ids.equals(self._ids[n_read : n_read + len(ids)]):
                seen[n_read : n_read + len(ids)] += 1
                for block in batch:
                    yield slice(n_read, n_read := n_read + len(block)), block
                continue
            self._reordered, n_read = table, n_read + len(ids)
            rows = self._locate(table, ids, extra)
            counts = np.bincount(rows[rows >= 0], minlength=self.n_rows)
            seen = np.append(seen, np.zeros(self.n_rows - len(seen), np.int32)) + counts
            skipped.append(ids.take(column_of(np.flatnonzero(rows < 0))))
            for block, part in zip(
                batch, np.split(rows, np.cumsum([len(b) for b in batch])[:-1]), strict=True
            ):
                if (known := part >= 0).any():
                    yield part[known], block if known.all() else block.take(known)
        if not long:
            self._refuse_repeats(table, self._ids, seen)
        absent = np.flatnonzero(seen == 0)
        if len(absent) and (not partial or len(absent) == n_known):
            raise InputError(
                f"{table} lacks {len(absent):,} of the ids in {self._first}: {self.listing(absent)}. "
                f"Its own ids start with {listing(ids[:3].to_pylist()) if n_read else 'nothing'}. "
                + _SAME_SAMPLES
            )
        if unused := sum(map(len, skipped)):
            names = listing(pa.concat_arrays(skipped)[:6].to_pylist())
            self.notes.append(f"{unused:,} ids of {table.path.name} are not in the data: {names}.")

    def _locate(self, table: Table, ids: Column, extra: Extra) -> Array:
        """Return each id's row, or -1 for one that is skipped."""
        found = pc.index_in(ids, self._ids)
        if not found.null_count or extra == "skip":
            return values_of(found, np.int32, null=-1)
        new = ids.filter(found.is_null()).dictionary_encode()
        if extra == "refuse":
            raise InputError(
                f"{table} has ids that {self._first} lacks: {listing(new.dictionary[:6].to_pylist())}. "
                f"Ids are compared as text. {_SAME_SAMPLES}"
            )
        rows = values_of(found, np.int32, null=-1)
        rows[rows < 0] = self.n_rows + values_of(new.indices, np.int32)
        self._ids = pa.concat_arrays([self._ids, new.dictionary])
        self.n_rows = len(self._ids)
        return rows

    @staticmethod
    def _refuse_repeats(table: Table, ids: Column, counts: Array) -> None:
        if len(repeated := np.flatnonzero(counts > 1)):
            raise InputError(
                f"{table} has duplicate ids: {listing(ids[at].as_py() for at in repeated[:6])}. Each sample "
                "needs an id of its own. If the column names subjects, pass it as --group."
            )

    def write(self, writer: StoreWriter, kept: Array, classes: Sequence[str] = ()) -> Array:
        """Write the ids, truth and groups of the `kept` rows. Return the sorted classes, these included."""
        assert self._first is not None
        check_options(self._reading, self._options, self._first)
        if self._ids is not None:
            _write_ids(writer, self._ids if kept.all() else self._ids.take(column_of(np.flatnonzero(kept))))
            if self._by_position:
                self.notes.append(f"{self._by_position.path.name} has no ids, and was joined by position.")
        names, truth = self.truth.used(kept)
        is_unique = truth[-1] == MISSING or truth[-1] not in truth[:-1]
        if self._ids is not None and is_unique and _SUMMARY.fullmatch(self._ids[-1].as_py()):
            raise InputError(f"{self._first} ends in a row of totals, with {self.name(-1)}. Remove that row.")
        ordered, places = sorted_names(list(dict.fromkeys([*names, *classes])))
        writer.put("class", ordered, ["class"])
        if names:
            writer.put("truth", recode(truth, places.astype(code_dtype(len(ordered)))), ["sample"])
            if len(names) <= limits.CLASSES.most and (twins := near_twins(names)):
                self.notes.append(f"These classes look alike, and were kept apart: {listing(twins)}.")
            if len(unlabelled := np.flatnonzero(kept)[truth == MISSING]):
                self.notes.append(f"{len(unlabelled):,} samples have no label ({self.listing(unlabelled)}).")
        if self._groups.is_given:
            names, groups = self._groups.used(kept)
            if len(alone := np.flatnonzero(kept)[groups == MISSING]):
                raise InputError(f"{len(alone):,} samples have no group: {self.listing(alone)}. Fill it in.")
            ordered_groups, places = sorted_names(names)
            writer.put("group_name", ordered_groups, ["group_name"])
            writer.put("group", places[groups], ["sample"])
        if self._times.is_given:
            names, times = self._times.used(kept)
            writer.put("time", np.append(as_seconds(names), [np.nan] * 2)[times], ["sample"])
        if self._reading.subjects or self._by.is_given:
            write_by(writer, self._by.what, *self._values_by(kept), self.notes)
        return ordered

    def _values_by(self, kept: Array) -> tuple[list[str], Array]:
        """Without groups, each sample is a subject of its own."""
        if not self._reading.subjects:
            return self._by.used(kept)
        if self._groups.is_given:
            return look_up(self._reading, *self._groups.used(kept))
        return look_up(
            self._reading, [] if self._ids is None else self._ids.to_pylist(), np.flatnonzero(kept)
        )


def _whole_ids(table: Table, parts: list[Column]) -> Column:
    ids = pa.concat_arrays(parts)
    if (blank := is_blank(ids)).any():
        before = ids[max(blank.argmax() - 1, 0)].as_py()
        raise InputError(f"{table}: {f'the row after id {before!r}' if before else 'a row'} has no id.")
    return ids


def _are_distinct(ids: Column) -> bool:
    """Ids that rise, as most do, need no hash table."""
    longer = np.diff(values_of(pc.binary_length(ids), np.int32))
    rising = (longer > 0) | ((longer == 0) & flags(pc.less(ids[:-1], ids[1:])))
    return bool(rising.all()) or len(ids.unique()) == len(ids)


def _write_ids(writer: StoreWriter, ids: Column) -> None:
    if are_integers(ids):
        return writer.put("id", values_of(ids.cast(pa.int64()), np.int64), ["sample"])
    for rows in slices(len(ids), _ID_ROWS):
        writer.append("id", strings(ids[rows]), ["sample"])
    return None


def _batched(blocks: Iterable[Block]) -> Iterator[list[Block]]:
    batch, size = [], 0
    for block in blocks:
        batch.append(block)
        size += block.numbers.nbytes + sum(column.nbytes for column in (*block.text, *block.labels))
        if size > _LOOKUP_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _without_last_gap(blocks: Iterable[Block], n_expected: int) -> Iterator[Block]:
    """An empty row is a sample that nobody answered, unless only empty rows follow and none is expected."""
    held: list[Block] = []
    n_read = 0
    for block in blocks:
        filled = np.flatnonzero(~np.all([*np.isnan(block.numbers.T), *map(is_blank, block.labels)], axis=0))
        cut = max(filled[-1] + 1 if len(filled) else 0, min(n_expected - n_read, len(block)))
        n_read += len(block)
        if cut:
            yield from held
            held = []
            yield block if cut == len(block) else block.take(np.arange(len(block)) < cut)
        if cut < len(block):
            held.append(block.take(np.arange(len(block)) >= cut))

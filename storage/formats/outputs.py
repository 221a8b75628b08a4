"""Members' outputs: labels or class scores, from a wide table, a long table or a file per member."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from polyfuse.core.codes import MISSING, REJECTED, Array, code_dtype, partly_scored
from polyfuse.core.crowd.answers import is_crowd
from polyfuse.core.errors import InputError, listing
from polyfuse.core.interfaces.dataset import block_rows
from polyfuse.core.names import UNKNOWN, match_labels, match_names, match_outputs, names_of, recode, spelling
from polyfuse.core.reduction import slices
from polyfuse.storage import limits
from polyfuse.storage.formats.binary import SLACK, both_classes
from polyfuse.storage.formats.class_columns import Header, name_class_columns
from polyfuse.storage.formats.labels import Vocabulary, sorted_names
from polyfuse.storage.formats.layouts import Layout, lay_out
from polyfuse.storage.formats.member_parts import Parts
from polyfuse.storage.formats.samples import Samples
from polyfuse.storage.formats.sparse_answers import BLOCK_ANSWERS, in_order, is_sparse, write_answers
from polyfuse.storage.formats.tables import (
    Block,
    Source,
    Table,
    check_distinct,
    is_folder,
    list_files,
    named_tables,
    without_truth,
)
from polyfuse.storage.formats.text import as_text, is_blank, values_of
from polyfuse.storage.reading import Reading
from polyfuse.storage.spill import Rows, Spill
from polyfuse.storage.store import Store, StoreWriter

_NOTED_MEMBERS = 5
_HABITS = {"reject_label", "failure_code", "positive"}


@dataclass
class _Source:
    """What one table gave."""

    header: Header
    members: slice | None  # None if each row names its member.
    confident: bool  # Its labels come with confidences.
    classes: Array | None = None  # Where those go, once all classes are known.


def ingest_outputs(paths: Sequence[str | Source], reading: Reading, writer: StoreWriter) -> Store:
    skipped: list[str] = []
    files, reading = without_truth(list_files(paths, reading, skipped), reading)
    several = bool(files[1:]) or any(is_folder(path, reading) for path in paths)
    limits.MEMBERS.check(len(files), "The data")
    with Spill[_Source]() as spill:
        outputs = _Outputs(reading, spill)
        outputs.samples.notes += skipped
        outputs.samples.join_truth()
        for name, table in named_tables(files, reading):
            outputs.read(name, table, alone=not (several or table.part))
        return outputs.write(writer)


def best_classes(scores: Array) -> Array:
    """Return the first best class of scores[row, class]; REJECTED if all are equal, MISSING if all are NaN.

    >>> best_classes(np.array([[1, 3, 3], [2, 2, np.nan], [np.nan] * 3, [np.nan, 0, np.nan]]))
    array([ 1, -1, -2,  1])
    """
    best, rows = scores.argmax(1), np.arange(len(scores))
    top = scores[rows, best]
    doubtful = np.flatnonzero(np.isnan(top) | ((best == 0) & (top == scores[:, -1])))
    if len(doubtful):
        scores = scores[doubtful]
        is_top = scores == np.fmax.reduce(scores, axis=1, keepdims=True)
        n_given, n_top = (~np.isnan(scores)).sum(1), is_top.sum(1)
        undecided = np.where(n_given == 0, MISSING, REJECTED)
        best[doubtful] = np.where((n_top < n_given) | (n_given == 1), is_top.argmax(1), undecided)
    return best  # type: ignore[no-any-return]


def _confidences(block: Block, layout: Layout) -> Array:
    """Return confidences[row, member]."""
    found = np.full((len(block), len(layout.labels)), np.nan, np.float32)
    found[:, [at is not None for at in layout.confidences]] = block.numbers.astype(float).clip(-1e30, 1e30)
    return found


class _Outputs:
    """Collects tables, and writes them as [sample, member] once all samples and classes are known."""

    def __init__(self, reading: Reading, spill: Spill[_Source]) -> None:
        self.samples = Samples(reading, limits.CLASSES)
        self._reading, self._spill = reading, spill
        self._earlier = names_of(reading.classes)
        self._members: dict[str, int] = {}
        self._sources: list[_Source] = []
        self._said = Vocabulary(limits.CLASSES)
        self._answered = np.zeros(0, bool)
        self._read_as: dict[str, list[str]] = {}
        self._parts = Parts()
        self._may_be_sparse, self._n_answers = True, 0
        self._lowest, self._highest = np.inf, -np.inf

    def read(self, name: str, table: Table, *, alone: bool) -> None:
        classes = [*self.samples.truth.vocabulary.names, *self._earlier]
        roles = self.samples.roles_of(table, classes)
        layout = lay_out(table, name, roles, self._reading, alone=alone, classes=classes)
        self._read_as.setdefault(str(layout), []).append(table.path.name)
        long = layout.member_column is not None
        check_distinct([*layout.members, *(self._members.keys() & layout.members)], f"Members in {table}")
        self._may_be_sparse &= long and not layout.scores
        first = len(self._members)
        self._add_members(layout.members, table)
        headings = tuple(table.names_of(layout.scores))
        if layout.is_binary and (layout.members[1:] or not table.has_header or table.part):
            headings = ("",)  # They name no class.
        source = _Source(
            Header(table.path, headings, table.has_header and not table.part),
            None if long else slice(first, len(self._members)),
            bool(layout.confidences),
        )
        self._sources.append(source)
        cells = layout.labels if layout.member_column is None else [*layout.labels, layout.member_column]
        for rows, block in self.samples.join(
            table, roles, layout.numbers, cells, extra="add", partial=True, long=long
        ):
            values = (
                self._scores(block, layout, table, rows) if layout.scores else self._labels(block, layout)
            )
            named = [self._members_of(block, layout, table)] if long else []
            sure = [_confidences(block, layout)] if layout.confidences else []
            self._spill.add(source, rows, values, *named, *sure)
            self._mark_answered(rows)
            self._n_answers += len(values)
            if not long:
                self._parts.add(name, rows)
            limits.SCORES_PER_SAMPLE.check(len(self._members) * len(headings), "The data")

    def _add_members(self, names: list[str], table: Table) -> list[int]:
        places = [self._members.setdefault(name, len(self._members)) for name in names]
        (limits.CROWD if self._may_be_sparse else limits.MEMBERS).check(len(self._members), table)
        return places

    def _members_of(self, block: Block, layout: Layout, table: Table) -> Array:
        names = as_text(block.labels[len(layout.labels)])
        if is_blank(names).any():
            raise InputError(f"{table} has a row that names no member.")
        coded = names.dictionary_encode()
        places = np.array(self._add_members(coded.dictionary.to_pylist(), table), np.int32)
        return places[values_of(coded.indices, np.int32)]

    def _labels(self, block: Block, layout: Layout) -> Array:
        return self._said.encode_columns(block.labels[: len(layout.labels)])

    def _scores(self, block: Block, layout: Layout, table: Table, rows: Rows) -> Array:
        """Return scores[row, member, class]."""

        def name_row(row: int) -> str:
            return self.samples.name(rows.start + row if isinstance(rows, slice) else rows[row])

        given = block.numbers
        if self._reading.failure_code:
            given = np.where(np.isin(given, self._reading.failure_code), np.nan, given)
        with np.errstate(over="ignore"):
            scores = (
                both_classes(given, table, layout.scores, name_row) if layout.is_binary else given[:, None]
            ).astype(np.float32)
        self._lowest = np.fmin(self._lowest, np.fmin.reduce(scores, axis=None))
        self._highest = np.fmax(self._highest, np.fmax.reduce(scores, axis=None))
        return scores

    def _mark_answered(self, rows: Rows) -> None:
        stop = rows.stop if isinstance(rows, slice) else rows.max() + 1
        if stop > len(self._answered):
            self._answered = np.append(self._answered, np.zeros(stop, bool))
        self._answered[rows] = True

    def write(self, writer: StoreWriter) -> Store:
        samples = self.samples
        self._parts.check()
        kept = np.append(self._answered, np.zeros(samples.n_rows, bool))[: samples.n_rows]
        if len(silent := np.flatnonzero(~kept)):
            samples.check_no_near_ids(silent)
            samples.notes.append(
                f"{len(silent):,} ids of the truth are in no member's file, and were left out: "
                f"{samples.listing(silent)}."
            )
        known = samples.truth.used(kept)[0]
        headers = [source.header for source in self._sources]
        columns = name_class_columns(headers, known, self._reading, samples.notes)
        classes = samples.write(writer, kept, [name for names in columns.values() for name in names])
        places = {headings: match_labels(names, classes) for headings, names in columns.items()}
        for source in self._sources:
            source.classes = places.get(source.header.headings)
        n_scores = len(classes) if columns else 0
        limits.SCORES_PER_SAMPLE.check(len(self._members) * n_scores, "The data")
        others, codes = self._code_labels(classes, len(known), int(kept.sum()))
        polarity = self._polarity()
        writer.put("member", np.array(list(self._members), "T"), ["member"])
        writer.put("polarity", polarity, ["member"])
        writer.put("other_label", others, ["other_label"])
        probabilities = bool(-SLACK <= self._lowest <= self._highest <= 1 + SLACK and (polarity == 1).all())
        if self._may_be_sparse and is_sparse(self._n_answers, int(kept.sum()), len(self._members)):
            write_answers(writer, self._sparse_blocks(kept, codes))
            if any(source.confident for source in self._sources):
                samples.notes.append(
                    "The confidences were left out: a large sparse crowd is fused by its labels."
                )
            gaps: dict[str, Any] = {"has_missing": True, "whole_scores": True}
        else:
            gaps = self._write_outputs(writer, kept, codes, polarity, n_scores, probabilities)
        writer.details["read_as"] = [
            f"{listing(files, 3)}: read as {layout}{', in each file' * (len(files) > 1)}."
            for layout, files in self._read_as.items()
        ]
        notes = list(dict.fromkeys(samples.notes))
        habits = self._reading.model_dump(include=_HABITS, exclude_defaults=True) | {"roles": samples.roles}
        habits["binary"] = all(len(header.headings) == 1 for header in headers)
        return writer.publish("outputs", probabilities=probabilities, **gaps, notes=notes, reading=habits)

    def _polarity(self) -> Array:
        places = match_names(self._reading.distance, list(self._members))
        for at in np.flatnonzero(places < 0):
            raise InputError(
                f"--distance {self._reading.distance[at]!r} is none of {listing(self._members)}."
            )
        polarity = np.ones(len(self._members), np.int8)
        polarity[places] = -1
        return polarity

    def _code_labels(self, classes: Array, n_true: int, n_rows: int) -> tuple[Array, Array]:
        """Return the labels that are no class, and the stored code of everything that members said."""
        said, notes = self._said.names, self.samples.notes
        codes = match_outputs(said, classes) if len(classes) else np.full(len(said), UNKNOWN, np.int32)
        if self._reading.reject_label is not None:
            rejection = spelling(self._reading.reject_label.strip())
            if rejection in names_of(classes):
                raise InputError(
                    f"--reject-label {rejection!r} is also a class. Give rejections another value."
                )
            codes[[name == rejection for name in said]] = REJECTED
        if absent := [name for name, code in zip(said, codes, strict=True) if code == MISSING]:
            notes.append(f"These outputs were read as missing: {listing(absent)}.")
        spelled = names_of(classes)
        if renamed := [
            name for name, code in zip(said, codes, strict=True) if code >= 0 and name != spelled[code]
        ]:
            notes.append(
                f"These outputs were taken for the class that is spelled almost so: {listing(renamed)}."
            )
        strange = np.flatnonzero(codes == UNKNOWN)
        others, places = sorted_names([said[at] for at in strange])
        if n_true and len(others) > max(n_true, 0.9 * n_rows, 10):
            raise InputError(
                f"The outputs hold {len(others):,} labels that are no class, such as {listing(others)}. "
                "If a column holds ids, row numbers or scores, name it with --id or --ignore."
            )
        if n_true and len(others):
            notes.append(f"Members output labels that the truth never has: {listing(others)}.")
        codes[strange] = len(classes) + places
        return others, codes.astype(code_dtype(len(classes) + len(others)))

    def _sparse_blocks(self, kept: Array, codes: Array) -> Iterator[tuple[Array, Array, Array]]:
        for wanted in slices(len(kept), max(BLOCK_ANSWERS * len(kept) // self._n_answers, 1)):
            pieces = [
                (np.r_[rows], members, recode(values[:, 0], codes))
                for _, rows, (values, members, *_) in self._spill.within(wanted)
            ]
            if pieces:
                rows, members, labels = in_order(pieces, partial(self._twice, "The data", wanted.start))
                yield np.bincount(rows, minlength=len(kept[wanted]))[kept[wanted]], members, labels

    def _twice(self, where: object, first_row: int, row: int, member: int) -> str:
        return (
            f"{where} has duplicate rows for {self.samples.name(first_row + row)} and "
            f"member {list(self._members)[member]!r}."
        )

    def _write_outputs(
        self, writer: StoreWriter, kept: Array, codes: Array, polarity: Array, n_scores: int, clip: bool
    ) -> dict[str, Any]:
        """Return what the manifest says of missing labels and scores."""
        n_members, has_missing, whole = len(self._members), False, True
        step = (
            block_rows([n_members, n_scores], np.dtype(np.float32))
            if n_scores
            else block_rows([n_members], codes.dtype)
        )
        n_absent, examples = np.zeros(n_members, np.int64), dict[int, Array]()
        for wanted in slices(len(kept), step):
            labels, scores, confidences = self._assemble(wanted, codes, polarity, n_scores)
            if not kept[wanted].all():
                labels, scores = labels[kept[wanted]], scores[kept[wanted]]
            if confidences is not None:
                writer.append("confidences", confidences[kept[wanted]], ["sample", "member"])
            if labels.size and labels.min() == UNKNOWN:
                absent = labels == UNKNOWN
                labels[absent] = MISSING
                n_absent += absent.sum(0)
                for member in np.flatnonzero(absent.any(0))[:_NOTED_MEMBERS]:
                    examples.setdefault(
                        member, (wanted.start + np.flatnonzero(kept[wanted]))[absent[:, member]][:6]
                    )
            has_missing = has_missing or bool(labels.size and labels.min() == MISSING)
            writer.append("labels", labels, ["sample", "member"])
            if n_scores:
                whole = whole and not partly_scored(scores).any()
                writer.append(
                    "scores", scores.clip(0, 1, out=scores) if clip else scores, ["sample", "member", "class"]
                )
        if is_crowd(kept.sum() - n_absent, kept.sum()):  # Then gaps are nothing to remark on.
            examples, n_absent = {}, n_absent[:0]
        for member, rows in sorted(examples.items())[:_NOTED_MEMBERS]:
            self.samples.notes.append(
                f"Member {list(self._members)[member]!r} has no row for {n_absent[member]:,} ids, "
                f"which count as missing outputs: {self.samples.listing(rows)}."
            )
        if (more := np.count_nonzero(n_absent) - _NOTED_MEMBERS) > 0:
            self.samples.notes.append(f"{more:,} more members lack some ids.")
        return {"has_missing": has_missing, "whole_scores": whole}

    def _assemble(
        self, wanted: slice, codes: Array, polarity: Array, n_scores: int
    ) -> tuple[Array, Array, Array | None]:
        """Return labels[row, member], UNKNOWN where a member has no row; scores; and any confidences."""
        labels = np.full((wanted.stop - wanted.start, len(self._members)), UNKNOWN, codes.dtype)
        scores = np.full((*labels.shape, n_scores), np.nan, np.float32)
        confident = any(source.confident for source in self._sources)
        confidences = np.full(labels.shape, np.nan, np.float32) if confident else None
        for source, rows, (values, *named) in self._spill.within(wanted):
            where: tuple[Rows, Rows]
            if source.members is None:
                rows = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
                self._check_single(source, labels, rows, named[0], wanted.start)
                where = rows[:, None], named[0][:, None]
            else:
                where = rows, source.members
            if confidences is not None and source.confident:
                confidences[where] = named[-1]
            if source.classes is None:
                labels[where] = recode(values, codes)
                continue
            if not np.array_equal(source.classes, np.arange(n_scores)):
                values, given = np.full((*values.shape[:2], n_scores), np.nan, np.float32), values
                values[:, :, source.classes] = given
            scores[where] = values
            signs = polarity[where[1], None]
            oriented = values if signs.min() == 1 else values * signs
            labels[where] = best_classes(oriented.reshape(-1, n_scores)).reshape(values.shape[:2])
        return labels, scores, confidences

    def _check_single(
        self, source: _Source, labels: Array, rows: Array, members: Array, first_row: int
    ) -> None:
        """Refuse a long table that gives one member's output on one sample twice."""
        cells = np.sort(rows.astype(np.int64) * labels.shape[1] + members)
        twice = np.append(cells[1:][cells[1:] == cells[:-1]], cells[labels.ravel()[cells] != UNKNOWN])
        for row, member in (divmod(cell, labels.shape[1]) for cell in twice[:1]):
            raise InputError(self._twice(source.header.path, first_row, row, member))

"""Reads the truth about scores: a key that labels pairs or trials, or each probe's mate or subject."""

from dataclasses import replace

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.names import spelling
from polyfuse.storage.formats.labels import Vocabulary
from polyfuse.storage.formats.roles import has_fractions, holds_numbers, word
from polyfuse.storage.formats.score_cells import NONE, Cells, check_filled, read_columns
from polyfuse.storage.formats.score_columns import DistinctCells, name_list_columns
from polyfuse.storage.formats.score_layouts import ScoreLayout
from polyfuse.storage.formats.score_sheets import Names, Sheet, turn_to_suit
from polyfuse.storage.formats.score_subjects import add_truth
from polyfuse.storage.formats.score_trials import are_aligned
from polyfuse.storage.formats.score_words import are_kinds

Links = list[tuple[Array, Array]]  # Probes, and references that are their mates.


def trial_words(truth: ScoreLayout) -> set[str]:
    """Return the first labels of a truth that has one column of ids at most, if they are kinds of trial."""
    table = truth.table
    columns = [set(map(word, table.first_cells(at))) for at, name in enumerate(table.names) if name]
    labels = [words for words in columns if are_kinds(words)]
    return labels[-1] if labels and len(columns) - len(labels) <= 1 else set()


def read_truth(
    truth: ScoreLayout, sheets: list[Sheet], names: Names, mates: Links, notes: list[str]
) -> list[Sheet]:
    """Return the sheets with the labels of a key. Add to `mates` and `names` what it says of subjects."""
    if not _settle_key(truth, names):
        mates += add_truth(_as_mates(truth), names)
        return sheets
    columns = read_columns(truth)[0]
    check_filled(truth, columns)
    if strange := columns["label"].strange():
        raise InputError(
            f"{truth.table}: a label is 1, 0, target, nontarget, spoof or the like; it has "
            f"{listing(strange)}. If another column holds the labels, name it with --label."
        )
    if columns.keys() >= {"id", "reference"}:
        turn_to_suit(truth, columns, sheets[0], names, ())
    key = _Key(truth, columns, names, sheets, notes)
    if len(key.ids) == 2:
        mates.append((key.ids["probes"][key.mated == 1], key.ids["references"][key.mated == 1]))
        if (key.mated == 1).all():  # A list of mates, which leaves out all other pairs.
            return sheets
    return [key.label(sheet) for sheet in sheets]


def _settle_key(truth: ScoreLayout, names: Names) -> bool:
    """Tell whether a truth is a key. If so, find its labels, and the columns that hold the scores' ids."""
    table, roles = truth.table, truth.roles
    name_list_columns(table, roles)
    sides = {"id": names.probe, "reference": names.reference}
    named = {side: roles.columns[side] for side in sides if side in roles.columns}
    free = [
        at
        for at in roles.data
        if table.names[at] and not (holds_numbers(table, at) and has_fractions(table, [at]))
    ]
    survey = DistinctCells(table, [*free, *named.values(), *([] if roles.label is None else [roles.label])])
    labels = survey.labels(free) if roles.label is None else [roles.label]
    if not labels or not (are_kinds(survey.words[labels[0]]) or survey.clarity(labels[0]) or len(named) == 2):
        return False
    free = [at for at in (*named.values(), *free) if at not in labels[:1]]
    found: dict[str, int] = {}
    shares = {
        (side, at): _share(survey, at, known) + (named.get(side) == at)
        for side, known in sides.items()
        for at in free
        if known.names and _share(survey, at, known)
    }
    for side, at in sorted(shares, key=lambda option: -shares[option]):
        if side not in found and at not in found.values():
            found[side] = at
    n_sides = 2 if names.reference.names else len(names.probe.names[:1])
    if (
        len(found) < n_sides == 2
        and (len(free) < 2 or named.keys() == {"id"})
        and not survey.clarity(labels[0])
    ):
        return False  # Its labels may be mates that are called 0 and 1.
    one_will_do = any(survey.counts[at] == survey.n_rows for at in found.values())
    if len(found) < min(len(free), n_sides) and not one_will_do:
        against = f" against {listing(names.reference.names, 2)}" if names.reference.names else ""
        raise InputError(
            f"{table} does not name the comparisons that were scored. Its first row is "
            f"{listing(table.head[0], 8)}, and the scores are of {listing(names.probe.names, 2)}{against}."
        )
    channel = {role: at for role, at in roles.columns.items() if role in ("channel", "by")}
    roles.columns = found | channel | {"label": labels[0]}
    return True


def _share(survey: DistinctCells, column: int, known: Vocabulary) -> float:
    """Return how far a column's cells are the known ids, from 0 to 1."""
    cells = survey.cells[column].to_pylist()
    common = np.count_nonzero(known.find(spelling(cell or "") for cell in cells) >= 0)
    return float(common / (len(cells) + len(known.names) - common))


def _as_mates(truth: ScoreLayout) -> ScoreLayout:
    table, given = truth.table, truth.roles.columns
    others = [at for at in truth.roles.data if table.names[at]]
    named = [given[role] for role in ("label", "group", "reference") if role in given]
    if len(others) + ("id" in given) + bool(named) > 2 and not (named and "id" in given):
        raise InputError(
            f"{table} has the columns {listing(table.names)}. A truth needs ids and labels: name them with "
            "--id and --label."
        )
    label = named[0] if named else others.pop() if others else given.pop("id")
    by = {role: at for role, at in given.items() if role == "by"}
    probe = dict(zip(["id"], [given["id"]] if "id" in given else others, strict=False))
    return replace(truth, roles=replace(truth.roles, columns=probe | {"group": label} | by))


class _Key:
    """Labels, each for the trials that have its ids: on both sides, on one, or in the same position."""

    def __init__(
        self,
        truth: ScoreLayout,
        columns: dict[str, Cells],
        names: Names,
        sheets: list[Sheet],
        notes: list[str],
    ) -> None:
        self._table, self._names, self._notes = truth.table, names, notes
        sides = {"probes": ("id", names.probe), "references": ("reference", names.reference)}
        self.ids = {
            side: columns[role].found_in(known) for side, (role, known) in sides.items() if role in columns
        }
        self.mated, spoof = columns["label"].kinds()
        self._by = np.append(columns["by"].coded_in(names.by), MISSING) if "by" in columns else NONE
        self._spoof = spoof if len(spoof) else np.zeros(len(self.mated), bool)
        if not self.ids:
            if not are_aligned(sheets) or sheets[0].scores.shape != self.mated.shape:
                raise InputError(
                    f"{truth.table} and the scores share no ids, so each file must have its "
                    f"{len(self.mated):,} rows in the same order."
                )
            return
        known = np.all([codes >= 0 for codes in self.ids.values()], axis=0)
        self._numbers = np.where(known, self._number(self.ids), -1)
        self._order = np.argsort(self._numbers)
        self._check_agreement()
        scored = [self._number(vars(sheet)) for sheet in sheets if not sheet.is_matrix]
        found = np.isin(self._numbers, np.concatenate(scored)) if len(scored) == len(sheets) else known
        if len(unscored := np.flatnonzero(~found)) and not any(sheet.listed for sheet in sheets):
            cells = [columns[role] for role in ("id", "reference") if role in columns]
            rows = listing(
                " against ".join(own.names[own.codes[row]] for own in cells) for row in unscored[:6]
            )
            if not found.any():
                raise InputError(
                    f"{truth.table} has none of the comparisons that were scored. It has {rows}."
                )
            notes.append(f"{len(unscored):,} trials of the key have no score, and were left out: {rows}.")

    def label(self, sheet: Sheet) -> Sheet:
        if sheet.is_matrix:
            sheet = self._trials_of(sheet)
        rows = np.arange(len(self.mated))
        if self.ids:
            wanted = self._number(vars(sheet))
            if len(self.ids) == 1 and sheet.has_pairs and np.bincount(wanted).max() > 1:
                raise InputError(
                    f"{self._table} names one side of each pair in {sheet.source}. It needs both."
                )
            rows = self._order[np.searchsorted(self._numbers[self._order], wanted).clip(max=len(rows) - 1)]
            rows[self._numbers[rows] != wanted] = -1
        mated, spoof = np.append(self.mated, np.int8(MISSING))[rows], np.append(self._spoof, False)[rows]
        if len(sheet.mated):
            if clashes := np.count_nonzero(
                (mated != sheet.mated) & (mated != MISSING) & (sheet.mated != MISSING)
            ):
                raise InputError(
                    f"{self._table} and {sheet.source} disagree on whether {clashes:,} comparisons are "
                    "mated. Leave the scores' own labels out with --ignore."
                )
            mated = np.maximum(mated, sheet.mated)
        if len(unknown := np.flatnonzero(mated == MISSING)) and len(sheet.probes):
            pairs = self._names.pairs(sheet.probes, sheet.references)[unknown]
            self._notes.append(
                f"The truth does not cover {len(unknown):,} comparisons, which no figure counts: "
                f"{self._names.listing(pairs)}."
            )
        spoof |= sheet.spoof if len(sheet.spoof) else False
        return replace(
            sheet,
            mated=mated,
            spoof=spoof if spoof.any() else NONE,
            by=self._by[rows] if len(self._by) else sheet.by,
        )

    def _number(self, ids: dict[str, Array]) -> Array:
        return (
            self._names.pairs(ids["probes"], ids["references"])
            if len(self.ids) == 2
            else ids[next(iter(self.ids))]
        )

    def _check_agreement(self) -> None:
        numbers, kinds = self._numbers[self._order], (self.mated + 2 * self._spoof)[self._order]
        for at in np.flatnonzero((np.diff(numbers) == 0) & (np.diff(kinds) != 0) & (numbers[1:] >= 0))[:1]:
            first, second = np.sort(self._order[at : at + 2]) + 1
            raise InputError(
                f"{self._table}: rows {first:,} and {second:,} of the data give one trial two labels. "
                "The key and the scores must name trials by the same ids."
            )

    def _trials_of(self, matrix: Sheet) -> Sheet:
        """Take from a matrix the pairs that the key labels."""
        pairs = self._names.pairs(matrix.probes[:, None], matrix.references).ravel()
        probes, references = np.divmod(pairs, len(self._names.reference.names))
        trials = replace(matrix, scores=matrix.scores.ravel(), probes=probes, references=references)
        return trials.take(np.flatnonzero(np.isin(self._number(vars(trials)), self._numbers)))

"""Joins matchers' score files by their ids, into a store of searches or of separate trials.

| Array | Dimensions | In a store of kind "scores" | In a store of kind "trials" |
|---|---|---|---|
| `scores` | sample, member(, class) | a row a probe; float64, NaN if missing | a row a comparison |
| `class` | class | the references' ids | "non-mated", "mated" |
| `truth` | sample | a mate's column; REJECTED if not enrolled | 0 or 1 |
| `group`, `reference_group` | sample; class or sample | the subjects, codes into `group_name` | the same |
| `itself` | sample | the column that holds the same sample, if any | |
| `probe`, `reference` | sample | | codes into `probe_name`, `reference_name` |
| `failure_code` | member | what looks like an undeclared code, or NaN | the same |

`truth` is MISSING where it is unknown.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from polyfuse.core.codes import MISSING, REJECTED, Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.interfaces.dataset import chunk_shape
from polyfuse.core.reduction import slices
from polyfuse.storage import limits
from polyfuse.storage.formats.labels import typed_names
from polyfuse.storage.formats.score_checks import check_polarity, clean, polarities
from polyfuse.storage.formats.score_layouts import Layout, lay_out, lay_out_truth
from polyfuse.storage.formats.score_sheets import NONE, Names, Sheet, blank, read_sheets, read_trials
from polyfuse.storage.formats.score_subjects import Subjects, add_truth, find_subjects
from polyfuse.storage.formats.tables import Source, list_files, open_table, without_truth
from polyfuse.storage.reading import Reading
from polyfuse.storage.store import Store, StoreWriter

_DENSE = 2 / 3  # A long table with this share of all pairs holds searches. Half of them is a list of pairs.
_SAMPLE = 2**15  # Non-mated scores for the polarity check.
_ORDER_MEMBERS = 4


def ingest_scores(paths: Sequence[str | Source], reading: Reading, writer: StoreWriter) -> Store:
    names = Names()
    notes: list[str] = []
    layouts, truths = _layouts(paths, reading, notes)
    sheets = read_sheets(layouts, reading, names)
    polarity = polarities([sheet.member for sheet in sheets], reading)
    keys = [sheet for layout in truths if "label" in layout.roles for sheet in read_trials(layout, names)]
    mates = [link for layout in truths if "label" not in layout.roles for link in add_truth(layout, names)]
    subjects = find_subjects(names, sheets + keys, mates, notes)

    searches = _are_searches(sheets, keys, names, subjects, reading)
    sheets = [_as_matrix(sheet, names) for sheet in sheets] if searches else sheets
    codes = np.array([clean(sheet, reading, notes) for sheet in sheets])
    survey = _Survey(polarity, codes, subjects)
    if searches:
        _write_searches(sheets, names, subjects, survey, writer, notes)
    else:
        _write_trials(sheets, keys, names, subjects, survey, writer, notes)
    members = [sheet.member for sheet in sheets]
    if guessing := [
        name for at, name in enumerate(members) if check_polarity(name, polarity[at], *survey.examples(at))
    ]:
        notes.append(f"No better than chance: {listing(guessing)}. Do the ids mean the same as the truth's?")
    writer.put("member", np.array(members, "T"), ["member"])
    writer.put("polarity", polarity, ["member"])
    writer.put("failure_code", codes, ["member"])
    habits = {"probes": reading.probes, "failure_code": reading.failure_code, "trials": not searches}
    return writer.publish("scores" if searches else "trials", notes=notes, reading=habits)


class _Survey:
    """Watches the scores on their way into the store."""

    def __init__(self, polarity: Array, codes: Array, subjects: Subjects | None) -> None:
        self._polarity, self._codes = polarity, codes
        self._examples: list[list[Array]] = [[np.empty((0, len(codes)))] for _ in range(2)]
        self._best = np.full(
            (len(subjects.names) if subjects else 0, 2, len(codes[:_ORDER_MEMBERS])), -np.inf
        )

    def add(self, scores: Array, mated: Array, non_mated: Array, subjects: Array, total: int) -> None:
        """Take scores[row, member, column], and which of [row, column] are of each kind."""
        for kind, chosen in enumerate((mated, non_mated)):
            places = np.flatnonzero(chosen)[:: total // _SAMPLE | 1 if kind else 1]
            rows, columns = np.divmod(places, chosen.shape[1])
            self._examples[kind].append(scores[rows, :, columns])
            for member in range(self._best.shape[2] if len(subjects) else 0):
                oriented = np.where(chosen, scores[:, member] * self._polarity[member], np.nan)
                np.fmax.at(self._best[:, kind, member], np.maximum(subjects, 0), np.fmax.reduce(oriented, 1))

    def examples(self, member: int) -> list[Array]:
        found = [np.concatenate([block[:, member] for block in blocks]) for blocks in self._examples]
        return [scores[scores != self._codes[member]] for scores in found]

    def write_subjects(
        self, writer: StoreWriter, names: list[str], probes: Array, references: Array, axis: str
    ) -> None:
        """Number the subjects by their best scores: then neither names nor row order change a split."""
        order = np.lexsort(self._best.reshape(len(names), -1).T)
        used = np.zeros(len(names), bool)
        used[probes[probes >= 0]] = used[references] = True
        order = order[used[order]]
        codes = np.full(len(names) - MISSING, MISSING, np.int32)
        codes[order] = np.arange(len(order))
        writer.put("group", codes[probes], ["sample"])
        writer.put("reference_group", codes[references], [axis])
        writer.put("group_name", typed_names([names[subject] for subject in order]), ["group_name"])


def _layouts(
    paths: Sequence[str | Source], reading: Reading, notes: list[str]
) -> tuple[list[Layout], list[Layout]]:
    files, reading = without_truth(list_files(paths, reading, notes), reading)
    found = lay_out(files, reading)
    if not any(layout.scores for layout in found):
        raise InputError(f"{listing(paths)} holds no scores.")
    truths = [lay_out_truth(open_table(reading.truth, reading), reading)] if reading.truth else []
    return [layout for layout in found if layout.scores], truths + [one for one in found if not one.scores]


def _pairs(sheet: Sheet, names: Names) -> Array:
    """Return a number for each trial's pair of ids, or nothing if trials are known only by their position."""
    if not len(sheet.probes):
        return NONE
    pairs = sheet.probes.astype(np.int64) * max(len(names.reference.names), 1)
    pairs += sheet.references if sheet.has_pairs else 0
    ordered = np.sort(pairs)
    twice = ordered[1:][ordered[1:] == ordered[:-1]]
    if len(twice) and not sheet.repeats:
        raise InputError(f"{sheet.source} has more than one score for {_named(np.unique(twice), names)}.")
    return NONE if len(twice) else pairs


def _listed(ids: list[str], codes: Array) -> str:
    return listing(ids[code] for code in codes)


def _named(pairs: Array, names: Names) -> str:
    probes, references = np.divmod(pairs[:6], max(len(names.reference.names), 1))
    against = [f" against {names.reference.names[at]}" if names.reference.names else "" for at in references]
    return listing(names.probe.names[probe] + rest for probe, rest in zip(probes, against, strict=True))


def _are_searches(
    sheets: list[Sheet], keys: list[Sheet], names: Names, subjects: Subjects | None, reading: Reading
) -> bool:
    obstacle = None
    for sheet in (sheet for sheet in sheets + keys if not sheet.is_matrix):
        if not len(_pairs(sheet, names)) or not sheet.has_pairs:
            obstacle = f"{sheet.source} does not tell its comparisons apart by probe and reference"
        elif subjects and len(sheet.mated):
            same = subjects.of_probe[sheet.probes] == subjects.of_reference[sheet.references]
            if (same & (sheet.mated == 0)).any() or (sheet.mated == MISSING).any():
                obstacle = f"the labels in {sheet.source} do not give each probe one subject"
    matrices = [sheet.source for sheet in sheets if sheet.is_matrix]
    if matrices and obstacle:
        raise InputError(f"The files cannot be joined: {matrices[0]} is a matrix, and {obstacle}.")
    n_pairs = len(names.probe.names) * len(names.reference.names)
    dense = not reading.trials and any(sheet.scores.size >= _DENSE * n_pairs for sheet in sheets)
    dense |= any(sheet.listed for sheet in sheets)
    return bool(matrices) or (not obstacle and dense and len(names.reference.names) > 1)


def _as_matrix(sheet: Sheet, names: Names) -> Sheet:
    if sheet.is_matrix:
        return sheet
    shape = len(names.probe.names), len(names.reference.names)
    limits.SAMPLES.check(shape[0] * shape[1], f"As a matrix of probes and references, {sheet.source}")
    scores = blank(shape, np.float64)
    scores.fill(np.nan)
    scores[sheet.probes, sheet.references] = sheet.scores
    rows, columns = (np.flatnonzero(np.bincount(codes)) for codes in (sheet.probes, sheet.references))
    scores = scores if (len(rows), len(columns)) == shape else scores[np.ix_(rows, columns)]
    return replace(sheet, scores=scores, probes=rows, references=columns)


def _places(
    sheets: list[Sheet],
    codes: list[Array],
    size: int,
    what: str,
    notes: list[str],
    name: Callable[[Array], str],
) -> list[Array]:
    """Return where each sheet has each of `size` things, or -1, and name those that a sheet lacks."""
    places = [np.full(size, -1) for _ in sheets]
    for place, own in zip(places, codes, strict=True):
        place[own] = np.arange(len(own))
    holders = np.bincount(np.concatenate(codes), minlength=size)
    for sheet, place, own in zip(sheets, places, codes, strict=True):
        if len(lacking := np.flatnonzero(place < 0)):
            if (holders[own] == 1).all():
                raise InputError(
                    f"{sheet.source} shares no {what} with the other files: it has {name(own)}, and they "
                    f"have {name(lacking)}. Each file is one matcher, on the same comparisons."
                )
            notes.append(f"{sheet.member} has no scores for {len(lacking):,} {what}: {name(lacking)}.")
    return places


def _write_searches(
    sheets: list[Sheet],
    names: Names,
    subjects: Subjects | None,
    survey: _Survey,
    writer: StoreWriter,
    notes: list[str],
) -> None:
    probes, references = names.probe.names, names.reference.names
    limits.SCORES_PER_SAMPLE.check(len(sheets) * len(references), "The data")
    rows, columns = (
        _places(
            sheets, [getattr(sheet, side) for sheet in sheets], len(ids), side, notes, partial(_listed, ids)
        )
        for side, ids in (("probes", probes), ("references", references))
    )
    if names.by_position and len({sheet.scores.shape for sheet in sheets}) > 1:
        raise InputError("The matrices differ in size, and have no ids by which to join them.")
    truth = np.empty(len(probes), np.int32)
    for block in slices(len(probes), chunk_shape((len(sheets), len(references)), np.dtype(np.float64))[0]):
        scores = np.empty((block.stop - block.start, len(sheets), len(references)))
        for member, (sheet, down, across) in enumerate(zip(sheets, rows, columns, strict=True)):
            scores[:, member] = sheet.scores[down[block]].take(across, 1)
            scores[down[block] < 0, member] = scores[:, member, across < 0] = np.nan
        if subjects:
            own, itself = subjects.of_probe[block], subjects.itself[block]
            same = own[:, None] == subjects.of_reference
            non_mated = ~same & (own != MISSING)[:, None]
            twins = np.flatnonzero(itself >= 0)
            same[twins, itself[twins]], scores[twins, :, itself[twins]] = False, np.nan
            truth[block] = np.where(same.any(1), same.argmax(1), np.where(own == MISSING, MISSING, REJECTED))
            survey.add(scores, same, non_mated, own, len(probes) * len(references))
        writer.append("scores", scores, ["sample", "member", "class"])
    writer.put("id", typed_names(probes), ["sample"])
    writer.put("class", typed_names(references), ["class"])
    if not subjects:
        return
    writer.put("truth", truth, ["sample"])
    survey.write_subjects(writer, subjects.names, subjects.of_probe, subjects.of_reference, "class")
    if (subjects.itself >= 0).any():
        writer.put("itself", subjects.itself, ["sample"])
        notes.append("Comparisons of a sample with itself are left out.")
    if len(strangers := np.flatnonzero(truth == REJECTED)):
        who = _listed(probes, strangers)
        notes.append(f"{len(strangers):,} probes have no mate in the gallery, so are not enrolled: {who}.")


def _write_trials(
    sheets: list[Sheet],
    keys: list[Sheet],
    names: Names,
    subjects: Subjects | None,
    survey: _Survey,
    writer: StoreWriter,
    notes: list[str],
) -> None:
    probes, references, places = _join_trials(sheets + keys, names, notes)
    truth = np.full(len(places[0]), MISSING, np.int8)
    for sheet, place in zip(sheets + keys, places, strict=True):
        if len(sheet.mated):
            labels = np.append(sheet.mated, np.int8(MISSING))[place]
            if (clash := (labels != truth) & (labels != MISSING) & (truth != MISSING)).any():
                raise InputError(
                    f"{sheet.source} and an earlier file disagree on whether {clash.sum():,} comparisons are "
                    f"mated, first in row {place[clash.argmax()] + 1:,}. Without ids, the order must agree."
                )
            np.maximum(truth, labels, out=truth)
    left = right = NONE
    if subjects and len(probes):
        left = right = subjects.of_probe[probes]
        if len(references):
            right = subjects.of_reference[references]
            if (truth == MISSING).all():
                truth[:] = np.where(left == MISSING, MISSING, left == right)
            truth[subjects.itself[probes] == references] = MISSING
    for block in slices(len(truth), chunk_shape((len(sheets),), np.dtype(np.float64))[0]):
        scores = np.stack(
            [
                np.where(at[block] < 0, np.nan, sheet.scores[at[block]])
                for sheet, at in zip(sheets, places, strict=False)
            ],
            1,
        )
        kinds = truth[block, None]
        survey.add(scores[..., None], kinds == 1, kinds == 0, left[block], len(truth))
        writer.append("scores", scores, ["sample", "member"])
    writer.put("class", np.array(["non-mated", "mated"], "T"), ["class"])
    if (truth != MISSING).any():
        writer.put("truth", truth, ["sample"])
    if subjects and len(left):
        survey.write_subjects(writer, subjects.names, left, right, "sample")
    if len(probes) and not len(references) and not sheets[0].repeats:
        writer.put("id", typed_names(names.probe.names)[probes], ["sample"])
    for side, codes, vocabulary in (
        ("probe", probes, names.probe),
        ("reference", references, names.reference),
    ):
        if len(probes) and len(references):
            writer.put(side, codes.astype(np.int32), ["sample"])
            writer.put(f"{side}_name", typed_names(vocabulary.names), [f"{side}_name"])


def _join_trials(sheets: list[Sheet], names: Names, notes: list[str]) -> tuple[Array, Array, list[Array]]:
    """Return each trial's probe and reference, in the order first seen, and its row in each sheet."""
    first = sheets[0]
    aligned = all(
        len(sheet.scores) == len(first.scores)
        and np.array_equal(sheet.probes, first.probes)
        and np.array_equal(sheet.references, first.references)
        for sheet in sheets[1:]
    )
    if aligned:
        return first.probes, first.references, [np.arange(len(first.scores))] * len(sheets)
    pairs = [_pairs(sheet, names) for sheet in sheets]
    for sheet, own in zip(sheets, pairs, strict=True):
        if not len(own) or sheet.has_pairs != first.has_pairs:
            sizes = ", ".join(f"{one.member} has {len(one.scores):,}" for one in sheets[:5])
            raise InputError(
                f"{sheet.source} has no ids that tell its comparisons apart, so every file must list the "
                f"same comparisons in the same way and order ({sizes})."
            )
    distinct, firsts, inverse = np.unique(np.concatenate(pairs), return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    codes = np.split(np.argsort(order)[inverse], np.cumsum([len(sheet.scores) for sheet in sheets[:-1]]))
    distinct = distinct[order]
    places = _places(
        sheets, codes, len(distinct), "comparisons", notes, lambda at: _named(distinct[at[:6]], names)
    )
    probes, references = np.divmod(distinct, max(len(names.reference.names), 1))
    return probes, references if first.has_pairs else NONE, places

"""Joins matchers' score files by their ids, into a store of searches or of separate trials.

| Array | Dimensions | In a store of kind "scores" | In a store of kind "trials" |
|---|---|---|---|
| `scores` | sample, member(, class) | a row a probe; float64, NaN if missing | a row a comparison |
| `class` | class | the references' ids | "non-mated", "mated" |
| `truth` | sample | a mate's column; REJECTED if not enrolled | 0 or 1 |
| `spoof` | sample | | whether it is an attack; then `truth` is 0. Absent if none is |
| `group`, `reference_group` | sample; class or sample | the subjects, codes into `group_name` | the same |
| `itself` | sample | the column that holds the same sample, if any | |
| `probe`, `reference` | sample | | codes into `probe_name`, `reference_name` |
| `quality` | sample, quality(, class) | as `scores`, named by `quality_name`; absent without any | the same |
| `failure_code` | member | what looks like an undeclared code, or NaN | the same |

`truth` is MISSING where it is unknown. The manifest says `subjects_linked` if only the mated pairs of a
list show who is who: a sparse one may then break a subject into several.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from polyfuse.core.codes import MISSING, REJECTED, Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.interfaces.dataset import chunk_shape
from polyfuse.core.reduction import slices
from polyfuse.storage import limits
from polyfuse.storage.formats.by_column import by_title, look_up, write_by
from polyfuse.storage.formats.labels import typed_names
from polyfuse.storage.formats.member_parts import Parts
from polyfuse.storage.formats.roles import check_options
from polyfuse.storage.formats.score_by import by_probe, by_trial, one_by_probe
from polyfuse.storage.formats.score_cells import NONE
from polyfuse.storage.formats.score_checks import check_polarity, clean, polarities
from polyfuse.storage.formats.score_layouts import ScoreLayout, check_probes, lay_out, with_roles
from polyfuse.storage.formats.score_lists import as_matrix, complete_lists, with_unlisted_mates
from polyfuse.storage.formats.score_sheets import Names, Sheet, read_sheets
from polyfuse.storage.formats.score_subjects import Subjects, find_subjects
from polyfuse.storage.formats.score_trials import check_repeats, join_trials, places_of
from polyfuse.storage.formats.score_truth import read_truth, trial_words
from polyfuse.storage.formats.subject_ids import stated_subjects, take_usual_subjects
from polyfuse.storage.formats.tables import Source, list_files, open_table, without_truth
from polyfuse.storage.reading import Reading
from polyfuse.storage.store import Store, StoreWriter

_DENSE = 2 / 3  # A long table with this share of all pairs holds searches. Half of them is a list of pairs.
_SAMPLE = 2**15  # Non-mated scores for the polarity check.
_ORDER_MEMBERS = 4


def ingest_scores(paths: Sequence[str | Source], reading: Reading, writer: StoreWriter) -> Store:
    names = Names()
    notes: list[str] = []
    layouts, truths, reading = _layouts(paths, reading, notes)
    sheets = read_sheets(layouts, reading, names, notes)
    sheets = [check_repeats(sheet, names, notes) for sheet in sheets]
    _check_parts(layouts, sheets, names)
    members = [sheet.member for sheet in sheets if not sheet.quality]
    if not members:
        raise InputError("Every column or file is named by `quality`, so there is no matcher.")
    polarity = polarities(members, reading)
    mates: list[tuple[Array, Array]] = []
    for truth in truths:
        sheets = read_truth(truth, sheets, names, mates, notes)
    subjects = stated_subjects(layouts, sheets, names, mates, reading, notes)

    searches = _are_searches(sheets, names, subjects, reading)
    searches = searches and _know_their_probes(layouts, names, subjects, notes)
    linked = not (searches or names.probe_subjects or names.reference_subjects)
    if linked and take_usual_subjects(names, sheets, notes):
        subjects, linked = find_subjects(names, sheets, mates, notes), False
    if searches:
        names.probe_by += [(sheet.probes, sheet.by) for sheet in sheets if len(sheet.by)]
    short = [searches and sheet.listed and not sheet.quality for sheet in sheets]
    if any(short) and subjects:
        subjects = with_unlisted_mates(subjects, sheets, names, notes)
    codes = np.empty(len(members))
    for at, sheet in enumerate(sheets):
        sheets[at] = as_matrix(sheet, names) if searches and not short[at] else sheet
        if sheet.quality:
            sheets[at].scores[np.isinf(sheets[at].scores)] = np.nan
            continue
        codes[at] = clean(sheets[at], reading, notes)
        sheets[at] = complete_lists(sheet, names, polarity[at], codes[at], notes) if short[at] else sheets[at]
    survey = _Survey(polarity, codes, subjects)
    by, owners = (_write_searches if searches else _write_trials)(
        sheets, names, subjects, survey, writer, notes
    )
    if reading.subjects:
        write_by(
            writer, by_title(reading), *look_up(reading, subjects.names if subjects else [], owners), notes
        )
    elif names.by.names:
        write_by(writer, by_title(reading), names.by.names, by, notes)
    if qualities := [sheet.member for sheet in sheets if sheet.quality]:
        writer.put("quality_name", np.array(qualities, "T"), ["quality_name"])
    if linked and subjects and any(len(sheet.mated) for sheet in sheets):
        writer.details["subjects_linked"] = True
    writer.details |= reading.model_dump(include={"subject_pattern"}, exclude_none=True)
    writer.details["read_as"] = _read_as(layouts, truths, names, subjects, reading)
    if guessing := [
        name for at, name in enumerate(members) if check_polarity(name, polarity[at], *survey.examples(at))
    ]:
        _check_not_ids([sheet for sheet in sheets if sheet.member in guessing], layouts, reading)
        notes.append(f"No better than chance: {listing(guessing)}. Do the ids mean the same as the truth's?")
    writer.put("member", np.array(members, "T"), ["member"])
    writer.put("polarity", polarity, ["member"])
    writer.put("failure_code", codes, ["member"])
    habits = {
        "probes": reading.probes or _probes_named(layouts),
        "failure_code": reading.failure_code,
        "trials": not searches,
        **({"quality": list(dict.fromkeys(reading.quality + qualities))} if qualities else {}),
        "roles": {name: role for layout in layouts for name, role in layout.roles.named.items()},
    }
    return writer.publish(
        "scores" if searches else "trials", notes=list(dict.fromkeys(notes)), reading=habits
    )


def _write_scores(writer: StoreWriter, scores: Array, n_members: int) -> None:
    """The qualities follow the matchers."""
    for name, axis, own in (
        ("scores", "member", scores[:, :n_members]),
        ("quality", "quality", scores[:, n_members:]),
    ):
        if own.size:
            writer.append(name, own, ["sample", axis, "class"][: own.ndim])


class _Survey:
    """Watches the scores on their way into the store."""

    def __init__(self, polarity: Array, codes: Array, subjects: Subjects | None) -> None:
        self._polarity, self._codes, self.n_members = polarity, codes, len(codes)
        self._examples: list[list[Array]] = [[np.empty((0, len(codes)))] for _ in range(2)]
        self._best = np.full(
            (len(subjects.names) if subjects else 0, 2, len(codes[:_ORDER_MEMBERS])), -np.inf
        )

    def add(self, scores: Array, mated: Array, non_mated: Array, subjects: Array, total: int) -> None:
        """Take scores[row, member, column], and which of [row, column] are of each kind."""
        for kind, chosen in enumerate((mated, non_mated)):
            places = np.flatnonzero(chosen)[:: total // _SAMPLE | 1 if kind else 1]
            rows, columns = np.divmod(places, chosen.shape[1])
            self._examples[kind].append(scores[rows, : self.n_members, columns])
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
) -> tuple[list[ScoreLayout], list[ScoreLayout], Reading]:
    """Return the files of scores, those of truth, and the options with the truth that a folder holds."""
    files, reading = without_truth(list_files(paths, reading, notes), reading)
    truths = [with_roles(open_table(reading.truth, reading), reading, is_truth=True)] if reading.truth else []
    found = lay_out(files, reading, trial_words(truths[0]) if truths else ())
    check_options(reading, {name for one in found + truths for name in one.roles.options}, found[0].table)
    layouts = [layout for layout in found if layout.scores]
    if not layouts:
        table = found[0].table
        raise InputError(f"{table} has no column of scores. Its columns are {listing(table.names, 8)}.")
    check_probes(layouts, reading)
    notes += [note for layout in layouts for note in layout.roles.notes]
    notes += [note for layout in truths + found for note in layout.table.notes]
    return layouts, truths + [layout for layout in found if not layout.scores], reading


def _read_as(
    layouts: list[ScoreLayout],
    truths: list[ScoreLayout],
    names: Names,
    subjects: Subjects | None,
    reading: Reading,
) -> list[str]:
    """Say in a line how each kind of file was read, and what said which comparisons are mated."""
    roles = {role for layout in layouts for role in layout.roles.columns}
    evidence = {
        " and ".join(truth.table.path.name for truth in truths): truths,
        "the files' names": any(layout.kind is not None for layout in layouts),
        "the label": "label" in roles,
        "the subjects": names.probe_subjects,
        "the diagonal" if names.by_position else "equal ids": subjects,
    }
    mated = next((f"; mated by {what}" for what, found in evidence.items() if found), "")
    matrix = f"a matrix with probes in the {'columns' if reading.probes == 'columns' else 'rows'}"
    files: dict[str, list[str]] = {}
    for layout in layouts:
        files.setdefault(matrix if layout.is_matrix else str(layout), []).append(layout.table.path.name)
    return [f"{listing(own, 3)}: read as {columns}{mated}." for columns, own in files.items()]


def _probes_named(layouts: list[ScoreLayout]) -> str | None:
    """Where --id or another file put the probes second, tomorrow's lists have them there too."""
    places = [one.roles.columns for one in layouts if one.roles.columns.keys() >= {"id", "reference"}]
    by_position = not any(one.table.has_header or "group" in one.roles.columns for one in layouts)
    return (
        "second" if by_position and places and all(own["id"] > own["reference"] for own in places) else None
    )


def _check_parts(layouts: list[ScoreLayout], sheets: list[Sheet], names: Names) -> None:
    parts, files = Parts(), {str(layout.table): layout.name for layout in layouts if layout.kind is None}
    for source, sheet in {sheet.source: sheet for sheet in sheets}.items():
        if source in files and len(sheet.probes) and not sheet.repeats and len(files) > 1:
            parts.add(
                files[source],
                sheet.probes if sheet.is_matrix else names.pairs(sheet.probes, sheet.references),
            )
    parts.check()


def _check_not_ids(guessing: list[Sheet], layouts: list[ScoreLayout], reading: Reading) -> None:
    """Whole numbers under an unknown heading are taken for scores. If they tell nothing, they may be ids."""
    shared = {str(layout.table) for layout in layouts if len(layout.scores) > 1 and not reading.matcher}
    for sheet in guessing:
        if sheet.source in shared and not sheet.has_pairs and not (sheet.scores % 1 > 0).any():
            raise InputError(
                f"{sheet.source}: {sheet.member!r} holds whole numbers that are no better than chance, and "
                "may be ids. Name each column of scores with --matcher."
            )


def _listed(ids: list[str], codes: Array) -> str:
    return listing(ids[code] for code in codes)


def _are_searches(sheets: list[Sheet], names: Names, subjects: Subjects | None, reading: Reading) -> bool:
    obstacle = None
    for sheet in (sheet for sheet in sheets if not sheet.is_matrix):
        if sheet.repeats or not sheet.has_pairs:
            obstacle = f"{sheet.source} does not tell its comparisons apart by probe and reference"
        elif len(sheet.spoof):
            obstacle = f"{sheet.source} has spoofs"
        elif len(sheet.by) and by_probe(names, [sheet]) is None:
            obstacle = f"in {sheet.source} the column named by `by` changes within a probe"
        elif subjects and len(sheet.mated):
            same = subjects.of_probe[sheet.probes] == subjects.of_reference[sheet.references]
            if (same & (sheet.mated == 0)).any() or (not sheet.listed and (sheet.mated == MISSING).any()):
                obstacle = f"the labels for {sheet.source} do not give each probe one subject"
    matrices = [sheet.source for sheet in sheets if sheet.is_matrix]
    if matrices and obstacle:
        raise InputError(f"The files cannot be joined: {matrices[0]} is a matrix, and {obstacle}.")
    n_pairs = len(names.probe.names) * len(names.reference.names)
    dense = not reading.trials and any(sheet.scores.size >= _DENSE * n_pairs for sheet in sheets)
    dense |= any(sheet.listed for sheet in sheets)
    return bool(matrices) or (not obstacle and dense and len(names.reference.names) > 1)


def _know_their_probes(
    layouts: list[ScoreLayout], names: Names, subjects: Subjects | None, notes: list[str]
) -> bool:
    """Kaldi puts the model first. Searched from there, a list has many mates to find, and looks too good."""
    if not subjects or not all(one.is_guessed and "rank" not in one.roles.columns for one in layouts):
        return True
    if any(layout.kind is not None for layout in layouts):  # Files of mated and of non-mated trials.
        return False
    n_mates = np.bincount(subjects.of_reference, minlength=len(subjects.names))
    is_symmetric = set(names.probe.names) == set(names.reference.names)
    if is_symmetric or n_mates[subjects.of_probe[subjects.of_probe >= 0]].max(initial=0) <= 1:
        return True
    notes.append(
        "The first ids have several mates each, so they may be the references. For rank-1, say which ids are "
        "the probes: pass --probes first or --probes second."
    )
    return False


def _write_searches(
    sheets: list[Sheet],
    names: Names,
    subjects: Subjects | None,
    survey: _Survey,
    writer: StoreWriter,
    notes: list[str],
) -> tuple[Array, Array]:
    """Return each probe's value of `by`, and its subject."""
    probes, references = names.probe.names, names.reference.names
    limits.SCORES_PER_SAMPLE.check(len(sheets) * len(references), "The data")
    rows, columns = (
        places_of(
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
        _write_scores(writer, scores, survey.n_members)
    writer.put("id", typed_names(probes), ["sample"])
    writer.put("class", typed_names(references), ["class"])
    if not subjects:
        return one_by_probe(names), np.full(len(probes), MISSING)
    writer.put("truth", truth, ["sample"])
    survey.write_subjects(writer, subjects.names, subjects.of_probe, subjects.of_reference, "class")
    if (subjects.itself >= 0).any():
        writer.put("itself", subjects.itself, ["sample"])
        notes.append("Comparisons of a sample with itself are left out.")
    if len(strangers := np.flatnonzero(truth == REJECTED)):
        who = _listed(probes, strangers)
        notes.append(f"{len(strangers):,} probes have no mate in the gallery, so are not enrolled: {who}.")
    return one_by_probe(names), subjects.of_probe


def _write_trials(
    sheets: list[Sheet],
    names: Names,
    subjects: Subjects | None,
    survey: _Survey,
    writer: StoreWriter,
    notes: list[str],
) -> tuple[Array, Array]:
    """Return each trial's value of `by`, and the subject that it claims."""
    probes, references, places, truth, spoof = join_trials(sheets, names, notes)
    left = right = NONE
    if subjects and len(probes):
        left = right = subjects.of_probe[probes]
        if len(references):
            right = subjects.of_reference[references]
            if (truth == MISSING).all():
                truth[:] = np.where(left == MISSING, MISSING, left == right)
            truth[subjects.itself[probes] == references] = MISSING
    if spoof.any():
        truth[spoof] = 0
        writer.put("spoof", spoof, ["sample"])
        notes.append(f"{spoof.sum():,} trials are spoofs, which count as non-mated.")
    for block in slices(len(truth), chunk_shape((len(sheets),), np.dtype(np.float64))[0]):
        scores = np.stack(
            [
                np.where(at[block] < 0, np.nan, sheet.scores[at[block]])
                for sheet, at in zip(sheets, places, strict=True)
            ],
            1,
        )
        kinds = truth[block, None]
        survey.add(scores[..., None], kinds == 1, kinds == 0, left[block], len(truth))
        _write_scores(writer, scores, survey.n_members)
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
    return by_trial(names, sheets, probes, places), right if len(right) else np.full(len(truth), MISSING)

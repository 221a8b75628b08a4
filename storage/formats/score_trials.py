"""Lines up the comparisons of several files, by their ids or else by position."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.errors import InputError
from polyfuse.storage.formats.score_cells import NONE
from polyfuse.storage.formats.score_sheets import Names, Sheet


def check_repeats(sheet: Sheet, names: Names, notes: list[str]) -> Sheet:
    """Leave out rows that are copies, as some published lists have. `repeats` stays only where it is true."""
    if sheet.is_matrix or not len(sheet.probes):
        return sheet
    pairs = names.pairs(sheet.probes, sheet.references)
    if np.diff(np.sort(pairs)).all():
        return replace(sheet, repeats=False)
    if sheet.repeats:
        return sheet
    order = np.argsort(pairs, kind="stable")
    twice = np.flatnonzero(np.diff(pairs[order]) == 0)
    earlier, later = order[twice], order[twice + 1]
    differ = np.nan_to_num(sheet.scores[earlier]) != np.nan_to_num(sheet.scores[later])
    if len(sheet.mated):
        differ |= sheet.mated[earlier] != sheet.mated[later]
    if differ.any() or not sheet.has_pairs:
        raise InputError(
            f"{sheet.source} has more than one score for {names.listing(np.unique(pairs[later]))}. "
            "If a column names the matchers, pass it as --member. Name ids with --id, and other columns "
            "with --ignore."
        )
    notes.append(f"{len(later):,} rows repeat others, and were left out: {names.listing(pairs[later])}.")
    return sheet.take(np.delete(np.arange(len(pairs)), later))


def join_trials(
    sheets: list[Sheet], names: Names, notes: list[str]
) -> tuple[Array, Array, list[Array], Array, Array]:
    """Return each trial's probe, reference, row in each sheet, label, and whether it is a spoof."""
    probes, references, places = _line_up(sheets, names, notes)
    truth, spoof = np.full(len(places[0]), MISSING, np.int8), np.zeros(len(places[0]), bool)
    for sheet, place in zip(sheets, places, strict=True):
        if len(sheet.spoof):
            spoof |= np.append(sheet.spoof, False)[place]
        if len(sheet.mated):
            labels = np.append(sheet.mated, np.int8(MISSING))[place]
            if (clash := (labels != truth) & (labels != MISSING) & (truth != MISSING)).any():
                raise InputError(
                    f"{sheet.source} and an earlier file disagree on whether {clash.sum():,} comparisons are "
                    f"mated, first in row {place[clash.argmax()] + 1:,}. Without ids, the order must agree."
                )
            np.maximum(truth, labels, out=truth)
    return probes, references, places, truth, spoof


def are_aligned(sheets: list[Sheet]) -> bool:
    """Tell whether all sheets list the same comparisons in the same order, as far as they show."""
    first, witnesses = sheets[0], [sheet.witness for sheet in sheets if len(sheet.witness)]
    return all(np.array_equal(witness, witnesses[0]) for witness in witnesses) and all(
        len(sheet.scores) == len(first.scores)
        and np.array_equal(sheet.probes, first.probes)
        and np.array_equal(sheet.references, first.references)
        for sheet in sheets[1:]
    )


def _line_up(sheets: list[Sheet], names: Names, notes: list[str]) -> tuple[Array, Array, list[Array]]:
    """Trials stand in the order in which they are first seen."""
    first = sheets[0]
    if are_aligned(sheets):
        return first.probes, first.references, [np.arange(len(first.scores))] * len(sheets)
    for sheet in sheets:
        if sheet.repeats or not len(sheet.probes) or sheet.has_pairs != first.has_pairs:
            sizes = ", ".join(f"{one.member} has {len(one.scores):,}" for one in sheets[:5])
            raise InputError(
                f"{sheet.source} has no ids that tell its comparisons apart, so every file must list the "
                f"same comparisons in the same way and order ({sizes}). Pass --ignore for a column of text "
                "that may differ."
            )
    pairs = np.concatenate([names.pairs(sheet.probes, sheet.references) for sheet in sheets])
    distinct, firsts, inverse = np.unique(pairs, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    codes = np.split(np.argsort(order)[inverse], np.cumsum([len(sheet.scores) for sheet in sheets[:-1]]))
    distinct = distinct[order]
    places = places_of(
        sheets, codes, len(distinct), "comparisons", notes, lambda at: names.listing(distinct[at[:6]])
    )
    probes, references = np.divmod(distinct, max(len(names.reference.names), 1))
    return probes, references if first.has_pairs else NONE, places


def places_of(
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

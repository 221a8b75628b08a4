"""Settles, from the data, the columns of a list of comparisons that neither options nor names settle."""

import math
from itertools import chain

from polyfuse.core.errors import InputError, listing
from polyfuse.storage.formats.roles import (
    IDENTIFIER,
    Roles,
    distinct_cells,
    has_fractions,
    holds_numbers,
    rises,
    word,
)
from polyfuse.storage.formats.score_words import (
    LIST_LABELS,
    LIST_NAMES,
    NAMES,
    PLAIN_KINDS,
    SCORE_NAMES,
    SPOOF_KINDS,
    are_kinds,
)
from polyfuse.storage.formats.tables import Table
from polyfuse.storage.reading import Reading

_BOB = {3: ("reference_subject", "group", "id"), 4: ("reference_subject", "reference", "group", "id")}
_MOST_WORDS = 64  # A column with more different cells holds neither labels nor attacks.
_FEW_IDS, _FEW_ROWS = 4, 20


class DistinctCells:
    """The different cells of some columns. Lists are sorted, so their first rows would mislead."""

    def __init__(self, table: Table, columns: list[int]) -> None:
        self.n_rows, self.cells = distinct_cells(table, columns)
        self.counts = {at: len(cells) for at, cells in self.cells.items()}
        self.words = {
            at: {word(cell or "") for cell in cells.to_pylist()} if len(cells) <= _MOST_WORDS else set()
            for at, cells in self.cells.items()
        }

    def labels(self, columns: list[int]) -> list[int]:
        """Return the columns that hold kinds of trial, the most telling first."""
        found = [
            at for at in columns if at in self.words and (are_kinds(self.words[at]) or self.clarity(at) > 1)
        ]
        return sorted(found, key=lambda at: (-self.clarity(at), -at))

    def overlap(self, left: int, right: int) -> bool:
        return not set(self.cells[left].to_pylist()).isdisjoint(self.cells[right].to_pylist())

    def clarity(self, column: int) -> int:
        """Return 2 for words such as "target", 1 for "spoof", and 0 for those that could mean anything."""
        words = self.words[column]
        return 2 if words & PLAIN_KINDS.keys() else int(bool(words & SPOOF_KINDS.keys()))


def name_list_columns(table: Table, roles: Roles) -> None:
    roles.give_by_name(table, LIST_NAMES, lambda at: not has_fractions(table, [at]))
    roles.give_by_name(table, {"label": LIST_LABELS}, lambda at: are_kinds(map(word, table.first_cells(at))))


def settle_list(
    table: Table, roles: Roles, reading: Reading, *, is_half: bool, alone: bool
) -> tuple[list[int], bool]:
    """Complete `roles`. Return the columns of scores, and whether only their order tells the ids apart."""
    scores = _named_scores(table, roles, reading)
    name_list_columns(table, roles)
    given, n_text = roles.columns, sum(not holds_numbers(table, at) for at in roles.data)
    if given.keys() >= {"rank", "label"} and "reference" not in given and not roles.data:
        given["reference"] = given.pop("label")  # As `identify` lists its candidates.
    if (
        n_text > 1
        and reading.id is None
        and _is_plain_id(table, roles)
        and rises(table.first_cells(given["id"]))
    ):
        del given["id"]  # Each file may number its rows in its own way.
    open_columns = [at for at in roles.data if not has_fractions(table, [at]) or not holds_numbers(table, at)]
    is_settled = given.keys() >= {"id", "reference"} and ("label" in given or reading.truth)
    known = [given[role] for role in _BOB[4] if role in given]
    survey = DistinctCells(table, open_columns + known if open_columns and not is_settled else [])
    if not is_half and roles.label is None:
        _find_label(table, roles, survey, bool(scores), alone)
    scores = scores or _find_scores(table, roles, reading, is_half)
    if not scores:  # It may be a truth.
        return [], False
    is_guessed = _find_ids(table, roles, survey, scores, is_half)
    if given.keys() >= {"id", "reference"} and reading.probes in ("first", "second"):
        if is_guessed or "probes" not in reading.remembered:
            _choose_probes(table, roles, reading)
        return scores, False
    return scores, is_guessed


def _is_plain_id(table: Table, roles: Roles) -> bool:
    return roles.id is not None and word(table.names[roles.id]) == "id"


def _named_scores(table: Table, roles: Roles, reading: Reading) -> list[int]:
    """A fuser remembers its matchers, but then any further column of scores is a mistake to report."""
    by_user = set() if "matcher" in reading.remembered else set(map(word, reading.matcher))
    for names in (by_user, SCORE_NAMES) if table.has_header else ():
        if scores := [at for at in roles.data if word(table.names[at]) in names]:
            roles.data = [at for at in roles.data if at not in scores]
            return scores
    return []


def _find_label(table: Table, roles: Roles, survey: DistinctCells, has_scores: bool, alone: bool) -> None:
    """Words such as "target" are labels anywhere. But 0 and 1 may be decisions, scores or ids."""
    for at in survey.labels(roles.data)[:1]:
        others = [other for other in roles.data if other != at]
        numeric = [other for other in others if holds_numbers(table, other)]
        if survey.clarity(at) or not (table.has_header or holds_numbers(table, at)):
            roles.give("label", at)
        elif not (has_scores or numeric):
            if not alone:  # Beside scores, this file is a key.
                roles.give("label", at)
        elif table.has_header:
            roles.notes.append(f"If column {table.names[at]!r} says which are mated, pass it as --label.")
        elif _is_no_id(table, survey, at, others, numeric):
            roles.give("label", at)


def _is_no_id(
    table: Table, survey: DistinctCells, column: int, others: list[int], numeric: list[int]
) -> bool:
    """Tell whether a column of 0 and 1 in a list without a header is its label."""
    score = next((at for at in reversed(numeric) if has_fractions(table, [at])), numeric[-1])
    ids = [at for at in others if at != score and at in survey.counts]
    if len(ids) == 1:
        return survey.counts[ids[0]] == survey.n_rows >= _FEW_ROWS
    if ids and column == len(table.names) - 1 and not has_fractions(table, [score]):
        # In bob's files the two subjects would share names, and this column would hold the scores.
        return len(table.names) == 4 and {0, 1} <= survey.counts.keys() and not survey.overlap(0, 1)
    return set(ids).isdisjoint(numeric) or score != len(table.names) - 1


def _find_scores(table: Table, roles: Roles, reading: Reading, is_half: bool) -> list[int]:
    numeric = [at for at in roles.data if holds_numbers(table, at)]
    if table.has_header:
        never, known = {"", *chain(*NAMES.values())}, set(map(word, reading.matcher))
        numeric = [at for at in numeric if word(table.names[at]) not in never]
        scores = [at for at in numeric if word(table.names[at]) in known or not _looks_like_ids(table, at)]
        scores = scores or numeric[-1:]
    else:
        fractional = [at for at in numeric if has_fractions(table, [at])]
        scores = roles.data[-1:] if is_half else fractional or numeric[-1:]
    roles.data = [at for at in roles.data if at not in scores]
    return scores


def _looks_like_ids(table: Table, column: int) -> bool:
    is_named_so = IDENTIFIER.fullmatch(table.names[column]) and not has_fractions(table, [column])
    return bool(is_named_so) or rises(table.first_cells(column))


def _find_ids(table: Table, roles: Roles, survey: DistinctCells, scores: list[int], is_half: bool) -> bool:
    """Take for ids the columns that vary most. Return whether both sides of the pairs were guessed."""
    counts, given = survey.counts, roles.columns
    found = [at for at in roles.data if at in counts]
    if not is_half and _is_bob(table, roles, survey, found, scores):
        given |= {role: at for at, role in enumerate(_BOB[len(table.names) - 1])}
        return False
    found = [at for at in found if table.names[at] or not holds_numbers(table, at)]  # Else a row index.
    found = [at for at in found if not _names_attacks(survey, at)]
    found = [at for at in found if not (len(found) > 2 and rises(table.first_cells(at)))]
    found.sort(key=lambda at: -counts[at])
    sides: list[str] = []
    for side, owner in (("id", "group"), ("reference", "reference_subject")):
        n_subjects = counts.get(given.get(owner, -1), 0)
        if side not in given and found[len(sides) :] and counts[found[len(sides)]] >= n_subjects:
            sides.append(side)
    chosen = _identifying(table, roles, survey, found[: len(sides)], is_half or "label" in given)
    for side, at in zip(sides, sorted(chosen), strict=False):
        roles.give(side, at)
    if roles.id is None:
        roles.witnesses = [at for at in found if at in roles.data and counts[at] > 1]
    return len(chosen) == 2


def _identifying(
    table: Table, roles: Roles, survey: DistinctCells, columns: list[int], labelled: bool
) -> list[int]:
    """Return those of one or two columns that help to tell rows apart. The others describe them."""
    named = [roles.columns[side] for side in ("id", "reference") if side in roles.columns]
    sizes = [survey.counts[at] for at in (*named, *columns)] if columns else []
    if labelled and not named and math.prod(sizes) < survey.n_rows:
        return []
    if len(sizes) == 2 and sizes[0] == survey.n_rows:
        is_trait = labelled and sizes[1] < _FEW_IDS and survey.n_rows >= _FEW_ROWS
        return columns[:-1] if is_trait or _is_plain_id(table, roles) else columns
    return columns


def _names_attacks(survey: DistinctCells, column: int) -> bool:
    """Lists of spoofs name each trial's attack, and write "-" or "bonafide" where there is none."""
    few = survey.counts[column] <= _MOST_WORDS
    return few and not {"-", "bonafide", "spoof"}.isdisjoint(survey.cells[column].to_pylist())


def _is_bob(table: Table, roles: Roles, survey: DistinctCells, found: list[int], scores: list[int]) -> bool:
    """bob writes `claimed [model] real probe score`, and each real subject has probes of its own."""
    width = len(table.names)
    if table.has_header or width - 1 not in _BOB or scores != [width - 1]:
        return False
    places = {role: at for at, role in enumerate(_BOB[width - 1])}
    if len(found) + len(roles.columns) < width - 1 or not roles.columns.items() <= places.items():
        return False
    claimed, real, probe = (places[role] for role in ("reference_subject", "group", "id"))
    return survey.counts[probe] >= survey.counts[real] or survey.overlap(claimed, real)


def _choose_probes(table: Table, roles: Roles, reading: Reading) -> None:
    given = roles.columns
    if (given["id"] < given["reference"]) == (reading.probes == "first"):
        return
    if reading.id is not None and "probes" not in reading.remembered:
        raise InputError(
            f"--id {reading.id} and --probes {reading.probes} name different columns of {table}, whose "
            f"columns are {listing(table.names, 8)}."
        )
    given["id"], given["reference"] = given["reference"], given["id"]

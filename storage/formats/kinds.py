"""What plain files hold when nobody says: features, unless their columns show otherwise."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.names import match_labels, spelling
from polyfuse.storage import limits
from polyfuse.storage.formats.layouts import OUTPUT_NAMES
from polyfuse.storage.formats.roles import (
    MEMBER_NAMES,
    SAMPLE_NAMES,
    Roles,
    distinct_cells,
    has_fractions,
    holds_numbers,
    word,
)
from polyfuse.storage.formats.samples import Samples
from polyfuse.storage.formats.score_words import NAMES
from polyfuse.storage.formats.tables import Source, Table, list_files, named_tables, without_truth
from polyfuse.storage.formats.text import is_number, number
from polyfuse.storage.reading import Kind, Reading

_TABLES, _COLUMNS = 3, 50  # No more need be looked at.
_ALIKE = 0.5  # Members correlate more than this, as all answer one question. Features seldom all do.
_FEW_ROWS = 20
_ROUNDING = 0.02


def guess_kind(paths: Sequence[str | Source], reading: Reading) -> Kind:
    """Refuse what may be features as well as outputs: the wrong one would give a confident wrong answer."""
    files, reading = without_truth(list_files(paths, reading, []), reading)
    tables = [table for _, table in islice(named_tables(files, reading), _TABLES)]
    if _lists_comparisons(tables[0]):
        return "scores"
    samples, kinds = Samples(reading, limits.IDENTITIES), dict[Kind | None, Table]()
    parts = [(table, samples.roles_of(table)) for table in tables]
    is_member = len(files) > 1 and (reading.truth is not None or all(_only_answers(*part) for part in parts))
    for table, roles in parts:
        kinds.setdefault(_kind_of(table, roles, samples.truth_column, is_member), table)
    if len(kinds) == 1 and (kind := next(iter(kinds))):
        return kind
    raise InputError(
        f"{kinds.get(None) or kinds['outputs']} may hold features, or the outputs of members. "
        "Pass --kind features or --kind outputs."
    )


def _only_answers(table: Table, roles: Roles) -> bool:
    return {table.names[at].casefold() for at in roles.data} <= {*OUTPUT_NAMES, "confidence"}


def outputs_or_scores(source: str | Source, reading: Reading) -> Kind:
    """For data that is known to come from members."""
    tables = named_tables(list_files([source], reading, []), reading)
    return "scores" if _lists_comparisons(next(tables)[1]) else "outputs"


def _lists_comparisons(table: Table) -> bool:
    headings = set(map(word, table.folded_names))
    return "score" in headings and all(headings.intersection(NAMES[side]) for side in ("id", "reference"))


def _kind_of(table: Table, roles: Roles, truth: tuple[Table, int] | None, may_be_member: bool) -> Kind | None:
    headings, first = [table.names[at] for at in roles.data], roles.data[:_COLUMNS]
    text = {word(table.names[at]) for at in first if not holds_numbers(table, at)}
    words = set(map(word, table.names))  # Workers may have numbers, and a car has a model.
    is_long = len(headings) <= 3 and all(
        words & {*own} - {"model"} for own in (MEMBER_NAMES, ("id", *SAMPLE_NAMES))
    )
    if "member" in roles.columns or text & {"member", "worker"} or is_long:
        return "outputs"
    if may_be_member and _only_answers(table, roles):
        return "outputs"
    cells = {spelling(row[at]) for row in table.head for at in first} - {""}
    in_unit_range = all(0 <= number(cell) <= 1 for cell in cells)
    may_be_answers = in_unit_range or not has_fractions(table, first)  # One label or probability a member.
    are_alike = may_be_answers and not text and (_are_alike(table, first) if first[1:] else may_be_member)
    are_shares = in_unit_range and np.allclose(_first_rows(table, roles).sum(1), 1, atol=_ROUNDING)
    may_peak = table.has_header and _may_peak_at_truth(table, roles)
    are_codes = may_be_answers and not in_unit_range and len(cells) <= _FEW_ROWS  # 0 and 1 may be anything.
    if not (text or are_alike or are_codes or are_shares or may_peak):
        return "features"  # This spares most tables of features a pass over their labels.
    classes = _classes(*truth or (table, roles.label))
    are_few = len(cells) <= _FEW_ROWS and not has_fractions(table, first)
    if not classes and len(first) > 1 and (len(text) == len(first) or are_few):
        return "outputs"  # Features have no use without a truth, and answers have.
    n_named = np.count_nonzero(match_labels(headings, classes) >= 0) if table.has_header else 0
    are_words = not all(map(is_number, classes))  # pandas calls features 0, 1, ..., and people f0, f1, ...
    if len(headings) == len(classes) > 1 and (are_shares or n_named == len(classes)):
        return "outputs" if n_named == len(classes) and (are_shares or are_words) else None
    if 2 * n_named > len(headings) > 1 and (are_shares or (are_words and n_named == len(classes))):
        return None
    if len(text) == len(first) and not cells.isdisjoint(classes) and not cells <= {"True", "False"}:
        return "outputs"
    are_answers = cells <= set(classes) or (len(classes) == 2 and in_unit_range)
    return None if (are_alike and are_answers) or (are_codes and cells == set(classes)) else "features"


def _classes(table: Table, column: int | None) -> list[str]:
    """Return enough of the classes: where there are more than outputs may have, these are features."""
    if column is None:
        return []
    cells = distinct_cells(table, [column])[1][column].drop_null()[: limits.CLASSES.most + 1]
    return list(set(map(spelling, cells.to_pylist())) - {""})


def _first_rows(table: Table, roles: Roles) -> Array:
    return np.array([[number(row[at]) for at in roles.data] for row in table.head[:_FEW_ROWS]])


def _may_peak_at_truth(table: Table, roles: Roles) -> bool:
    """Tell whether rows are mostly highest under their own class, or else have no label to show it."""
    if roles.label is None or not roles.data:
        return True
    best = (word(table.names[roles.data[at]]) for at in _first_rows(table, roles).argmax(1))
    labels = map(word, table.first_cells(roles.label))
    hits = [heading.endswith(label) for heading, label in zip(best, labels, strict=False)]
    return bool(np.mean(hits) > 0.5)


def _are_alike(table: Table, columns: list[int]) -> bool:
    values = next(table.blocks(numbers=columns)).numbers.astype(float)
    values = values[np.isfinite(values).all(1)]
    if len(values) < _FEW_ROWS or (values := values[:, values.std(0) > 0]).shape[1] < 2:
        return False
    return bool(np.median(np.corrcoef(values.T)[np.triu_indices(values.shape[1], 1)]) > _ALIKE)

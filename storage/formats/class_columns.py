"""Which class each column of a member's scores is about."""

from collections.abc import Iterable
from typing import NamedTuple

from polyfuse.core.errors import InputError, listing
from polyfuse.core.names import match_labels, names_of, spelling
from polyfuse.storage.formats.binary import name_classes
from polyfuse.storage.formats.labels import sorted_names
from polyfuse.storage.formats.roles import counts_up
from polyfuse.storage.formats.tables import Source, check_distinct
from polyfuse.storage.formats.text import is_number
from polyfuse.storage.reading import Reading


class Header(NamedTuple):
    path: Source
    headings: tuple[str, ...]  # Of its class columns. One alone stands for two classes.
    is_named: bool


def name_class_columns(
    headers: Iterable[Header], truth: list[str], reading: Reading, notes: list[str]
) -> dict[tuple[str, ...], list[str]]:
    """Return the classes under each distinct header, spelled as the truth or an earlier file does."""
    named: dict[tuple[str, ...], list[str]] = {}
    earlier = names_of(reading.classes)
    expected = list(dict.fromkeys([*earlier, *truth]))
    known = expected.copy()
    for path, headings, is_named in headers:
        if not headings or headings in named:
            continue
        if len(headings) == 1:
            names = named[headings] = name_classes(headings[0], truth, reading, path)
            notes.append(f"Single probabilities were read as those of class {names[1]!r}.")
            continue
        names = list(map(spelling, headings))
        if not is_named and len(names) in (len(earlier), len(truth)):
            names = names_of(sorted_names(earlier if len(names) == len(earlier) else truth)[0])
            notes.append("Class columns without names were taken to be in sorted order.")
        places = match_labels(names, known)
        names = [known[place] if place >= 0 else name for name, place in zip(names, places, strict=True)]
        check_distinct(names, f"Class columns in {path}")
        if truth and (strange := _without_samples(names, expected, path)):
            notes.append(f"No sample is of these classes, which have scores: {listing(strange)}.")
        named[headings] = names
        known += [name for name, place in zip(names, places, strict=True) if place < 0]
    return named


def _without_samples(names: list[str], truth: list[str], path: Source) -> list[str]:
    """Return the classes that the truth lacks, unless the columns seem to be about no classes at all."""
    classes = set(truth)
    strange = [name for name in names if name not in classes]
    by_position = counts_up(names) and len(names) == len(truth)
    not_numbers = all(map(is_number, truth)) and not all(map(is_number, strange))
    if strange and (strange == names or by_position or not_numbers):
        raise InputError(
            f"{path} has scores in the columns {listing(names)}, but the classes are "
            f"{listing(sorted_names(truth)[0])}. Give a member one column of labels, or a column for "
            "each class, named after it. Leave other columns out with --ignore."
        )
    return strange

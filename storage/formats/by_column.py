"""The column that figures are broken down by: in the data itself, or in a table of its subjects."""

from collections.abc import Sequence

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.names import match_names, recode
from polyfuse.storage import limits
from polyfuse.storage.formats.labels import Vocabulary, sorted_names
from polyfuse.storage.formats.roles import word
from polyfuse.storage.formats.tables import open_table
from polyfuse.storage.reading import Reading
from polyfuse.storage.store import StoreWriter

_KEYS = ("subject", "subjectid", "group", "id")


def write_by(writer: StoreWriter, title: str, names: Sequence[str], codes: Array, notes: list[str]) -> None:
    """Write each sample's value, given as a code into `names`, or MISSING."""
    used = np.unique(codes[codes >= 0])
    limits.BY_VALUES.check(len(used), f"Column {title!r}")
    if blank := np.count_nonzero(codes < 0):
        notes.append(f"{blank:,} samples have no {title}, and are left out of the figures by it.")
    if len(used):
        ordered, places = sorted_names([names[code] for code in used])
        writer.put("by", recode(np.where(codes < 0, codes, np.searchsorted(used, codes)), places), ["sample"])
        writer.put("by_name", ordered, ["by_name"])
        writer.details["by"] = title


def by_title(reading: Reading) -> str:
    """Return the column's name, which may be that of earlier files."""
    return reading.by or next((name for name, role in reading.roles.items() if role == "by"), "group")


def look_up(reading: Reading, subjects: Sequence[str], owners: Array) -> tuple[list[str], Array]:
    """Return the values in the table of subjects, and that of each sample's owner. Owners may be MISSING."""
    assert reading.subjects is not None
    if reading.by is None:
        raise InputError("`subjects` needs `by`, which names the column of that table to use.")
    table = open_table(reading.subjects, Reading(encoding=reading.encoding))
    column, headings = table.column(reading.by), list(map(word, table.names))
    key = next((headings.index(name) for name in _KEYS if name in headings and headings[column] != name), 0)
    known, values = Vocabulary(where=table), Vocabulary(where=table)
    blocks = table.blocks(labels=[key, column])
    rows = np.hstack([[known.encode(block.labels[0]), values.encode(block.labels[1])] for block in blocks])
    keys, codes = np.unique(rows[:, (rows >= 0).all(0)], axis=1)
    if len(twice := keys[1:][np.diff(keys) == 0]):
        raise InputError(
            f"{table} gives {listing(known.names[at] for at in twice)} more than one {reading.by}."
        )
    places = match_names(subjects, [known.names[at] for at in keys])
    if (places < 0).all():
        found = f"the data's are {listing(subjects)}" if len(subjects) else "the data names none"
        raise InputError(
            f"{table} has the subjects {listing(known.names)}, and {found}. Name the data's subjects with "
            "`group`, or for scores with `subject_pattern`."
        )
    return values.names, recode(owners, np.where(places < 0, MISSING, codes[np.maximum(places, 0)]))

"""Turns the cells of a time column into numbers that sort as the times do."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.storage.formats.text import is_number, number

_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?))?(.*)")
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})(.*)")
_REMEDY = "Write numbers, or dates such as 2024-03-31 14:05. If the column is no time, pass --ignore."


def as_seconds(cells: Sequence[str]) -> Array:
    """Return numbers as they are, and dates as seconds since 1970.

    >>> np.diff(as_seconds(["31/01/2024", "1/2/2024 12:00"])) / 3600
    array([36.])
    """
    if all(map(is_number, cells)):
        return np.array(list(map(number, cells)))
    day_first = _dates(cells, day_first=True)
    month_first = _dates(cells, day_first=False) if any(map(_YEAR_LAST.fullmatch, cells)) else day_first
    readings = [times for times in (day_first, month_first) if not np.isnan(times).any()]
    if not readings:
        raise InputError(f"The time {cells[int(np.isnan(day_first).argmax())]!r} cannot be read. {_REMEDY}")
    if (readings[0] != readings[-1]).any():
        doubtful = cells[int((readings[0] != readings[-1]).argmax())]
        raise InputError(f"In the time {doubtful!r}, the day or the month may come first. {_REMEDY}")
    return readings[0]


def _dates(cells: Sequence[str], *, day_first: bool) -> Array:
    return np.array([_seconds(cell, day_first) for cell in cells])


def _seconds(cell: str, day_first: bool) -> float:
    if found := _YEAR_LAST.fullmatch(cell):
        cell = "-".join(found.group(3, 2, 1) if day_first else found.group(3, 1, 2)) + found[4]
    if found := _YEAR_FIRST.fullmatch(cell):
        clock = re.sub(r"^ +(?=\d:)", " 0", found[4])
        cell = f"{found[1]}-{int(found[2]):02}-{int(found[3] or 1):02}{clock}"
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        return np.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

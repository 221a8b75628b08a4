"""Ask DuckDB's sniffer for a text file's delimiter and decimal mark, and check what it answers."""

import csv
import io
import os
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import chain

import duckdb

from polyfuse.core.errors import InputError
from polyfuse.core.names import ABSENT_WORDS, THOUSANDS
from polyfuse.storage import limits
from polyfuse.storage.formats.text import is_number, without_percent

FIXED_OPTIONS = f"""header=false, quote='"', escape='"', comment='', hive_partitioning=false,
    max_line_size={limits.ROW_BYTES.most}, buffer_size={4 * limits.ROW_BYTES.most}"""
_MOST_THREADS = 4  # Each holds buffers of its own, and more would outrun the writer.


@cache
def database() -> duckdb.DuckDBPyConnection:
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    connection = duckdb.connect(
        config={**offline, "temp_directory": "", "threads": min(os.cpu_count() or 1, _MOST_THREADS)}
    )
    connection.execute("SET enable_progress_bar = false")
    return connection


def literal(text: str) -> str:
    """Quote text for DuckDB. A bound parameter would make it import pandas."""
    return "'" + text.replace("'", "''") + "'"


def _sniff(lines: Iterable[str], options: str) -> tuple[str, list[str]]:
    """Return the delimiter and the columns' types. There are no columns if the options do not fit."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as sample, suppress(duckdb.Error):
        sample.writelines(lines)
        sample.flush()
        query = f"FROM sniff_csv({literal(sample.name)}, {FIXED_OPTIONS}, {options})"
        delimiter, columns = database().cursor().sql(f"SELECT Delimiter, Columns {query}").fetchall()[0]
        return delimiter if columns[1:] else ",", [column["type"] for column in columns]
    return ",", []


def _has_decimal_commas(rows: list[list[str]]) -> bool:
    """Tell whether columns that are numbers only with a comma are as many as those that need a point."""
    if not any("," in cell for cell in chain(*rows)):
        return False
    text = io.StringIO()
    cells = (["0" if cell.lower() in ABSENT_WORDS else without_percent(cell) for cell in row] for row in rows)
    csv.writer(text, delimiter=";", lineterminator="\n").writerows(cells)
    options = "delim=';', auto_type_candidates=['DOUBLE'], decimal_separator="
    point, comma = (
        {at for at, kind in enumerate(_sniff([text.getvalue()], f"{options}'{mark}'")[1]) if kind == "DOUBLE"}
        for mark in ".,"
    )
    return bool(comma - point) and len(comma) >= len(point)


def decimal_of(rows: list[list[str]]) -> str:
    """Cells like 1,234 prove nothing. Under the point they are refused when they are read as numbers."""
    numbers = (cell for cell in chain(*rows) if "," in cell and is_number(cell))
    return "," if _has_decimal_commas(rows) and not all(map(THOUSANDS.fullmatch, numbers)) else "."


def delimiter_of(lines: list[str], path: object) -> str:
    """Return the delimiter of a file that starts with these lines, none of them empty."""
    lower = lines[max(min(len(lines) // 2, len(lines) - 2), 0) :]  # A title would mislead the sniffer.
    lower = lines if "".join(lower).count('"') % 2 else lower
    found, columns = _sniff(lower, "all_varchar=true, null_padding=true")
    if len(columns) < 2 and lines[0].strip().lower() != "label":
        spaced = _sniff(map(single_spaced, lower), "all_varchar=true, delim=' ', skip=0")[1]
        found = " " if len(spaced) > 1 else ","
    rivals = [mark for mark in ";\t|" if found == "," and all(mark in line for line in lower)]
    for rival in rivals:  # The sniffer splits 1,5;2,5 at its commas.
        rows = list(csv.reader(lower, delimiter=rival))
        if len(rows[-1]) > 1 and _has_decimal_commas(rows[len(rows) > 1 :]):
            found = rival
    unquoted = re.sub('"[^"]*"', "", "".join(lines)).splitlines()
    for other in ",;\t|".replace(found, ""):
        counts = {line.count(other) for line in unquoted}
        if len(counts) == 1 and counts != {0} and (found == "," or found not in lines[0]):
            raise InputError(
                f"{path}: either {found!r} or {other!r} separates its columns. Pass --delimiter."
            )
    return found


def single_spaced(text: str) -> str:
    """Leave one space between words, and none at the ends of lines."""
    text = re.sub("  +", " ", text.replace("\t", " "))
    return text.replace("\n ", "\n").replace(" \n", "\n").strip(" ")

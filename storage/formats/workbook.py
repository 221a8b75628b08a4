"""Excel workbooks. calamine reads the sheet, and from there it is read like any text table."""

import csv
import zipfile
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from polyfuse.core.errors import InputError, listing
from polyfuse.storage import limits
from polyfuse.storage.formats.delimited import Delimited
from polyfuse.storage.formats.tables import Table, refusing
from polyfuse.storage.reading import Reading
from polyfuse.storage.spill import SpillFolder


def read_tables(path: Path, reading: Reading) -> list[Table]:
    with refusing(path, CalamineError, zipfile.BadZipFile):
        with zipfile.ZipFile(path) as archive:
            limits.WORKBOOK_BYTES.check(sum(part.file_size for part in archive.infolist()), path)
        with CalamineWorkbook.from_path(path) as workbook:
            wanted = [name for name in workbook.sheet_names if reading.sheet in (None, name)]
            sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in wanted]
            sheets = [sheet for sheet in sheets if sheet.height]
            sheets = [sheet for sheet in sheets if min(sheet.width, sheet.height) > 1] or sheets  # Not notes.
            if len(sheets) > 1 or not wanted:
                raise InputError(
                    f"{path} has the sheets {listing(workbook.sheet_names)}. Name one with --sheet."
                )
            rows = sheets[0].to_python(skip_empty_area=False) if sheets else []
    copy = SpillFolder()
    with (copy.path / path.name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter="\t", lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return [Delimited(path, reading.model_copy(update={"delimiter": "\t"}), copy)]


def _cell(value: object) -> object:
    """A spreadsheet has no integers: the id 7 arrives as 7.0."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e18 else value

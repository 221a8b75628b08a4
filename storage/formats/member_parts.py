"""Notices files that are parts of one member's table. As members, each would lack most of its outputs."""

import re
from collections import defaultdict

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError, listing
from polyfuse.storage.spill import Rows

_LAST_WORD = re.compile(r"(\d+|[^\W\d_]+)$")


class Parts:
    """Files are parts if their names differ only in the last word or number, and no two share a sample."""

    def __init__(self) -> None:
        self._files: dict[str, dict[str, list[Array]]] = defaultdict(dict)  # By the start of their names.
        self._overlapping: set[str] = set()

    def add(self, name: str, rows: Rows) -> None:
        family = _LAST_WORD.sub("", name)
        if family in self._overlapping:
            return
        files = self._files[family]
        if name not in files and len(files) & (len(files) - 1) == 0 and _overlap(files):
            self._overlapping.add(family)  # Looked for now and then, so that few files' rows are held.
            del self._files[family]
            return
        files.setdefault(name, []).append(np.r_[rows])

    def check(self) -> None:
        for files in self._files.values():
            if len(files) > 1 and not _overlap(files):
                raise InputError(
                    f"{listing(files)} have no sample in common, and look like parts of one table. Each "
                    "file is one member: put a member's rows in one file, and give all members the same ids."
                )


def _overlap(files: dict[str, list[Array]]) -> bool:
    if len(files) < 2:
        return False
    rows = np.sort(np.concatenate([rows for own in files.values() for rows in own]))
    return bool((rows[1:] == rows[:-1]).any())

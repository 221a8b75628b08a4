"""A run's folder. Work happens in a hidden subfolder; `summary.json`, written last, publishes it."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from polyfuse.core.errors import InputError
from polyfuse.storage.arrays import FORMAT_VERSION, Arrays
from polyfuse.storage.claim import claim
from polyfuse.storage.folder import Folder

SUMMARY, REPORT, RESULTS, FUSER = "summary.json", "report.html", "results.zarr", "fuser.zarr"
_PRODUCTS = (SUMMARY, REPORT, RESULTS, FUSER, "candidates.csv")
_WORK = ".partial"


class Run:
    """A run while it is being written."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._work = folder / _WORK
        self.inputs = self._work / "inputs"  # For plain files, once ingested. Never published.
        self.products = self._work / "products"  # All that is in here is published.
        self.scratch = self._work / "scratch"  # Outlives an interruption. Never published.
        self.results = Arrays(self.products / RESULTS)
        self.fuser = Arrays(self.products / FUSER)

    def resume(self, key: str) -> None:
        """Keep an interrupted run's work only if it had the same key: a hash of inputs and parameters."""
        if self._work.get("key") != key.encode():
            for name in ("key", "scratch", "products"):
                self._work.remove(name)
            self._work.put("key", key.encode())

    def publish(self, summary: dict[str, Any], report: str) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION, **summary}, indent=1, allow_nan=False)
        self.results.seal()
        self.products.put(REPORT, report.encode())
        self._work.remove("key")  # From here on the work is no longer whole.
        fresh = self.products.names()
        for name in (*_PRODUCTS, *fresh):
            self.folder.remove(name)
        for name in fresh:
            self.products.move(name, self.folder)
        self.folder.put(SUMMARY, text.encode())
        self.folder.remove(_WORK)


@contextmanager
def write_run(folder: Folder, *, overwrite: bool) -> Iterator[Run]:
    """Claim a run's folder. An earlier run there stays whole until the new one is published."""
    with claim(folder, overwrite=overwrite, is_leftover=_WORK.__eq__):
        try:
            yield Run(folder)
        except InputError:
            if (folder / _WORK / "scratch").names() == []:  # Else a mistyped rerun would cost finished work.
                folder.remove(_WORK)
            raise


def read_summary(folder: Folder) -> dict[str, Any]:
    """Return a finished run's summary, and refuse anything else."""
    text = folder.get(SUMMARY)
    if text is None:
        raise InputError(f"{folder} is not a finished run: it has no {SUMMARY}.")
    try:
        return dict(json.loads(text))
    except ValueError as error:
        raise InputError(f"{folder}/{SUMMARY} is damaged.") from error


def plain(value: Any) -> Any:
    """Return a value in JSON's own types, with None for what is undefined.

    >>> plain({"rates": np.array([0.5, np.nan])})
    {'rates': [0.5, None]}
    """
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value

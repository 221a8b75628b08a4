"""A run's folder. Work happens in a hidden subfolder; `summary.json`, written last, publishes it."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from polyfuse.core.errors import InputError
from polyfuse.storage.arrays import FORMAT_VERSION, Arrays
from polyfuse.storage.claim import lock, require_empty
from polyfuse.storage.folder import Folder

SUMMARY, REPORT, RESULTS, FUSER = "summary.json", "report.html", "results.zarr", "fuser.zarr"
_PRODUCTS = (SUMMARY, REPORT, RESULTS, FUSER, "candidates.csv")
WORK = ".partial"
_KEY = "key"  # Names the work that may be resumed.
_CLEARING = "clearing"  # While it exists, what is in the run's folder belongs to the earlier run.


class Run:
    """A run while it is being written."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.work = folder / WORK
        self.inputs = self.work / "inputs"  # For plain files, once ingested. Never published.
        self._place("unkeyed")

    def _place(self, key: str) -> None:
        # A killed run's last tasks may still be writing, so work with another key goes to other folders.
        self._key = key
        self.products = self.work / "products" / key  # All that is in here is published.
        self.scratch = self.work / "scratch" / key  # Outlives an interruption. Never published.
        self.results = Arrays(self.products / RESULTS)
        self.fuser = Arrays(self.products / FUSER)

    def resume(self, key: str) -> None:
        """Keep an interrupted run's work only if it had the same key: a hash of inputs and parameters."""
        if self.work.get(_KEY) != key.encode():
            for name in (_KEY, "scratch", "products"):
                self.work.remove(name)
            self.work.put(_KEY, key.encode())
        self._place(key)

    def publish(self, summary: dict[str, Any], report: str) -> None:
        """Write all that is left to write, and only then touch the earlier run."""
        text = json.dumps({"format_version": FORMAT_VERSION, **summary}, indent=1, allow_nan=False)
        self.results.seal()
        self.products.put(REPORT, report.encode())
        self.work.put(_KEY, self._key.encode())
        self.work.put(_CLEARING, b"")
        self.folder.put(f"{WORK}/{SUMMARY}", text.encode())  # From here on the run counts as finished.
        _move_in(self.folder)


def _move_in(folder: Folder) -> None:
    """Put a finished run in its place. Wherever this is cut short, calling it again completes it."""
    work = folder / WORK
    if work.get(SUMMARY) is None:
        return
    if key := work.get(_KEY):
        products = work / "products" / key.decode()
        if work.get(_CLEARING) is not None:
            for name in (*_PRODUCTS, *products.names()):
                folder.remove(name)
            work.remove(_CLEARING)
        for name in products.names():
            products.move(name, folder)
        work.remove(_KEY)
    work.move(SUMMARY, folder)
    folder.remove(WORK)


@contextmanager
def write_run(folder: Folder, *, overwrite: bool) -> Iterator[Run]:
    """Claim a run's folder. An earlier run there stays whole until the new one is complete."""
    with lock(folder):
        _move_in(folder)
        if not overwrite:
            require_empty(folder, WORK.__eq__)
        try:
            yield Run(folder)
        except BaseException:
            with suppress(Exception):  # The first failure is the one to report.
                _move_in(folder)
                if (folder / WORK).get(_KEY) is None or not (folder / WORK / "scratch").names():
                    folder.remove(WORK)  # There is nothing to resume.
            raise


def read_summary(folder: Folder) -> dict[str, Any]:
    """Return a finished run's summary, and refuse anything else."""
    text = folder.get(SUMMARY)
    if text is None and (folder / WORK).get(SUMMARY):  # Its writer was killed while moving it in.
        with lock(folder):
            _move_in(folder)
        text = folder.get(SUMMARY)
    if text is None:
        raise InputError(f"{folder} is not a finished run: it has no {SUMMARY}.")
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError) as error:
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

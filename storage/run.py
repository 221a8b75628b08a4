"""A run's folder. Work happens in a hidden subfolder; `summary.json`, written last, publishes it."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from polyfuse.core.errors import InputError
from polyfuse.storage import disk
from polyfuse.storage.arrays import FORMAT_VERSION, Arrays
from polyfuse.storage.folder import WORK, Folder
from polyfuse.storage.guard import FolderKind, Inputs, claim
from polyfuse.storage.parts import FUSER as FUSER
from polyfuse.storage.parts import REPORT as REPORT
from polyfuse.storage.parts import RESULTS as RESULTS
from polyfuse.storage.parts import SUMMARY as SUMMARY
from polyfuse.storage.parts import own_attributes, run_parts
from polyfuse.storage.swap import KEY, PRODUCTS, finish_swap, recover, swap

_RUN = FolderKind("a run", run_parts, SUMMARY)


class Run:
    """A run while it is being written."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.work = folder / WORK
        self.inputs = self.work / "inputs"  # For plain files, once ingested. Never published.
        self.is_new = False  # Whether its work began here, and not in a run that was interrupted.
        self._place("unkeyed")

    def _place(self, key: str) -> None:
        # A killed run's last tasks may still be writing, so work with another key goes to other folders.
        self._key = key
        self.products = self.work / PRODUCTS / key  # All that is in here is published.
        self.scratch = self.work / "scratch" / key  # Outlives an interruption. Never published.
        self.results = Arrays(self.products / RESULTS)
        self.fuser = Arrays(self.products / FUSER)

    def resume(self, key: str) -> None:
        """Keep an interrupted run's work only if it had the same key: a hash of inputs and parameters."""
        if self.work.get(KEY) != key.encode():
            for name in (KEY, "scratch", PRODUCTS):
                self.work.remove(name)
            self.work.put(KEY, key.encode())
            self.is_new = True
        self._place(key)

    def publish(self, summary: dict[str, Any], report: str, *, templates: bool = True) -> None:
        """Write all that is left to write, and only then touch the earlier run.

        `templates` says that the fuser was made from features, which makes it private.
        """
        text = json.dumps({"format_version": FORMAT_VERSION, **summary}, indent=1, allow_nan=False)
        self.products.put(REPORT, report.encode())
        self.results.seal(files=sorted({*self.products.names(), RESULTS}), templates=templates)
        if (new := self.products.local) and (old := self.folder.local):
            # If earlier templates are open to others, their owner has opened them.
            closing = templates and not own_attributes(self.folder / RESULTS).get("templates")
            for name in self.products.names():
                private = name == FUSER and templates and (closing or not (old / name).exists())
                disk.settle(new / name, old / name, disk.templates_mask() if private else 0)
        swap(self.folder, self._key, SUMMARY, text.encode(), run_parts(self.folder))


@contextmanager
def write_run(folder: Folder, *, overwrite: bool, inputs: Inputs = ()) -> Iterator[Run]:
    """Claim a run's folder. An earlier run there stays whole until the new one is complete."""
    with claim(folder, _RUN, overwrite=overwrite, inputs=inputs):
        run = Run(folder)
        try:
            if folder.local:
                disk.close_folder(folder.local / WORK)  # It may hold a copy of the input.
            yield run
        except InputError:
            if run.is_new:  # Resuming would only meet the same refusal.
                run.work.remove("scratch")
            raise
        finally:
            with suppress(Exception):  # The first failure is the one to report.
                finish_swap(folder, SUMMARY)
                if (folder / WORK).get(KEY) is None or not (folder / WORK / "scratch").names():
                    folder.remove(WORK)  # There is nothing to resume.


def read_summary(folder: Folder) -> dict[str, Any]:
    """Return a finished run's summary, and refuse anything else."""
    if (text := folder.get(SUMMARY)) is None:
        recover(folder, SUMMARY)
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

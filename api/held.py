"""Reads what a Python program holds, with the readers that the command uses."""

import os
from typing import Any

import numpy as np

from polyfuse.core.errors import InputError
from polyfuse.flows.jobs.inputs import open_store, read_files
from polyfuse.flows.jobs.parameters import validated
from polyfuse.flows.report.escaping import with_keywords
from polyfuse.storage.formats.kinds import outputs_or_scores
from polyfuse.storage.in_memory import InMemory
from polyfuse.storage.memory_writer import MemoryWriter
from polyfuse.storage.reading import Reading
from polyfuse.storage.store import Store, is_store

_COLUMNS = ("id", "group", "time", "by")  # Options that name a column, or give its values.
_LISTS = ("ignore", "distance", "matcher", "failure_code", "quality")
_OF_STORES = ("by", "quality", "subject_pattern")


def split_options(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the options on how to read, and the others."""
    reading = {name: value for name, value in options.items() if name in Reading.model_fields}
    return reading, {name: value for name, value in options.items() if name not in reading}


def read_held(data: Any, truth: Any, options: dict[str, Any], habits: dict[str, Any] | None = None) -> Store:
    """Read data in memory, or at a path. `habits` say how earlier data was read."""
    if _is_path(data) and is_store(os.fspath(data)):
        return open_store(os.fspath(data), _reading({k: v for k, v in options.items() if k in _OF_STORES}))
    given = {name: value for name, value in options.items() if name in _COLUMNS and np.ndim(value)}
    if given and (truth is None or _is_path(truth) or np.ndim(truth) != 1):
        raise InputError(f"With values for `{next(iter(given))}`, pass the true classes as a vector too.")
    named = {name: value for name, value in options.items() if name not in given}
    named |= {"by": "by"} if "by" in given else {}
    if truth is not None:
        named["truth"] = _source("truth", {"label": truth, **given} if given else truth)
    reading = _reading(named).after(habits or {})
    source = _source("data", data)
    try:
        if reading.kind is None:
            kind = outputs_or_scores(source, reading.model_copy(update={"kind": "outputs"}))
            reading = reading.model_copy(update={"kind": kind})
        return read_files([source], reading, MemoryWriter(), None)
    except InputError as error:
        raise InputError(with_keywords(str(error))) from None


def _reading(options: dict[str, Any]) -> Reading:
    return Reading(**validated(Reading, {name: _as_option(name, value) for name, value in options.items()}))


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _source(name: str, value: Any) -> str | InMemory:
    return os.fspath(value) if _is_path(value) else InMemory(name, value)


def _as_option(name: str, value: Any) -> Any:
    """Return a value as the command line would give it."""
    value = value.item() if isinstance(value, np.generic) else value
    if name == "subjects" and value is not None:
        return _source(name, value)
    if name in _LISTS and not np.ndim(value):
        return [value]
    return str(value) if name in ("positive", "reject_label") and value is not None else value

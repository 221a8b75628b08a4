"""Dataclasses, lists and dicts as JSON beside named arrays: how they are stored with no pickle."""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.reduction import State


def to_plain(value: Any, arrays: State) -> Any:
    """Describe a value in JSON's types. Its arrays are added to `arrays`."""
    if is_dataclass(value):
        parts = {field.name: to_plain(getattr(value, field.name), arrays) for field in fields(value)}
        return {"type": type(value).__name__, **parts}
    if isinstance(value, np.ndarray):
        name = f"model_{len(arrays)}"
        arrays[name] = value
        return {"array": name}
    if isinstance(value, dict):  # As pairs, because JSON's keys must be text.
        return {"pairs": [[key, to_plain(item, arrays)] for key, item in value.items()]}
    if isinstance(value, list):
        return [to_plain(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def from_plain(value: Any, read: Callable[[str], Array], types: Sequence[type]) -> Any:
    """Undo `to_plain`. Only the given types are ever built."""
    if isinstance(value, list):
        return [from_plain(item, read, types) for item in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return read(value["array"])
    if "pairs" in value:
        return {key: from_plain(item, read, types) for key, item in value["pairs"]}
    parts = {name: from_plain(item, read, types) for name, item in value.items() if name != "type"}
    return {kind.__name__: kind for kind in types}[value["type"]](**parts)

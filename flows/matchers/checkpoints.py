"""Keeps finished figures in the run's scratch folder, so that an interrupted run resumes from them."""

import json
from collections.abc import Callable
from dataclasses import astuple
from typing import Any

import numpy as np

from polyfuse.core.matchers.det import OperatingPoint
from polyfuse.flows.matchers.figures import Figures
from polyfuse.storage.folder import Folder


def resuming(
    folder: Folder, task: Callable[[list[Any]], dict[Any, Figures]], items: list[Any]
) -> dict[Any, Figures]:
    """Run the task on those rules or members that have no figures yet."""
    kept = {item: folder.get(f"{item}.json") for item in items}
    left = [item for item in items if kept[item] is None]
    fresh = task(left) if left else {}
    for item, figures in fresh.items():
        folder.put(f"{item}.json", json.dumps(_encode(vars(figures))).encode())
    return {
        item: Figures(**_decode(json.loads(text))) if text else fresh[item] for item, text in kept.items()
    }


def _encode(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {"array": value.tolist()}
    if isinstance(value, OperatingPoint):
        return {"point": astuple(value)}
    return [[key, _encode(item)] for key, item in value.items()] if isinstance(value, dict) else value


def _decode(value: Any) -> Any:
    if isinstance(value, dict):
        return np.array(value["array"]) if "array" in value else OperatingPoint(*value["point"])
    return {key: _decode(item) for key, item in value} if isinstance(value, list) else value

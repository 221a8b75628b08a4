"""Saves and loads every kind of model."""

import os
import time
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.model import Model
from polyfuse.core.interfaces.saving import Deferred, from_plain, to_plain
from polyfuse.storage import disk
from polyfuse.storage.arrays import MANIFEST, Arrays
from polyfuse.storage.folder import Folder
from polyfuse.storage.migrations import from_format_1
from polyfuse.storage.run import FUSER, read_summary
from polyfuse.storage.series import run_at

Result = TypeVar("Result")
Manifest = dict[str, Any]

_GRACE_SECONDS = 600  # For a search under way, while users are only added.


def save_model(model: Model, target: Arrays) -> None:
    target.seal(**_write(model, target, "model")[0])


def _write(model: Model, target: Arrays, stem: str) -> tuple[Manifest, set[str]]:
    """Write the arrays that are not there yet. Return the manifest, and the names of all."""
    arrays: dict[str, Array | Deferred] = {}
    description = to_plain(model, arrays, stem)
    for name, values in arrays.items():
        if not isinstance(values, Deferred):
            target.put(name, values)
        elif values.group != target:
            target.put(name, values.read())
    return {"kind": model.kind, "rule": model.rule_name, "model": description}, set(arrays)


def change_model(folder: Folder, change: Callable[[Model, Arrays], Model], *, forget: bool) -> Model:
    """Replace a run's model where it is, and write only what is new. The caller holds the run's lock.

    New arrays get new names and the manifest changes in one step, so a kill leaves the old model or the new
    one. Deferred arrays that are no longer needed stay for a while, unless the change is to `forget` them.
    """
    target = Arrays(folder)
    saved = target.attributes()
    if "arrays" in saved:  # What a killed change left goes first, even if this one is refused.
        _keep_only(folder, {*saved["arrays"], *saved["superseded"]})
    before, old = set(folder.names()), load_model(target, saved)
    try:
        model = change(old, target)
        manifest, used = _write(model, target, f"model-{uuid.uuid4().hex[:12]}")
    except BaseException:
        _keep_only(folder, before)
        raise
    if folder.local:
        for name in used - before:
            disk.settle(folder.local / name, folder.local)
        folder.flush()
    earlier: dict[str, Array | Deferred] = {}
    to_plain(old, earlier)
    now = time.time()
    since = {name: now for name, array in earlier.items() if isinstance(array, Deferred) and name not in used}
    since |= {name: then for name, then in saved.get("superseded", {}).items() if now - then < _GRACE_SECONDS}
    superseded = {} if forget else since
    target.seal(**manifest, arrays=sorted(used), superseded=superseded)
    _keep_only(folder, {*used, *superseded})
    return model


def _keep_only(folder: Folder, names: set[str]) -> None:
    for name in set(folder.names()) - names - {MANIFEST}:
        folder.remove(name)
    folder.flush()


def on_one_version(folder: Folder, work: Callable[[Arrays, Manifest], Result]) -> Result:
    """Do work on the model that a manifest describes, and start again if a change took its arrays away."""
    while True:
        arrays = Arrays(folder)
        saved = arrays.attributes()
        try:
            return work(arrays, saved)
        except InputError:
            if Arrays(folder).attributes() == saved:
                raise


def load_model(arrays: Arrays, saved: Manifest | None = None) -> Model:
    saved = saved or arrays.attributes()
    with arrays.refusing_damage("its model"):
        model: Model = (
            from_plain(saved["model"], arrays.read, arrays)
            if "model" in saved
            else from_format_1(saved, arrays)
        )
    return model


def habits_of(arrays: Arrays) -> dict[str, Any]:
    """Return a model's `habits`, if possible without reading its arrays."""
    saved = arrays.attributes()
    if "model" not in saved:
        return on_one_version(arrays.folder, load_model).habits
    with arrays.refusing_damage("its model"):
        return dict(from_plain(saved["model"]["habits"], arrays.read))


def model_in(run: str | os.PathLike[str]) -> Arrays:
    """Return where a finished run keeps its model."""
    folder = run_at(Folder.at(run))
    summary, arrays = read_summary(folder), Arrays(folder / FUSER)
    if (job := summary.get("job")) and FUSER not in folder.names():
        raise InputError(
            f"{folder} is a run of '{job}' and holds no fuser. Apply a run of evaluate or identify."
        )
    # Format 1 has no checksum that would show an edit.
    if summary.get("format_version") == 1 and arrays.attributes().get("rule") != summary.get("recommended"):
        raise InputError(f"{folder} is damaged: its fuser and summary differ in the rule. Write it again.")
    return arrays

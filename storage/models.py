"""Saves and loads every kind of model."""

import os

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.model import Model
from polyfuse.core.interfaces.saving import Deferred, from_plain, to_plain
from polyfuse.storage.arrays import Arrays
from polyfuse.storage.folder import Folder
from polyfuse.storage.migrations import from_format_1
from polyfuse.storage.run import FUSER, read_summary
from polyfuse.storage.series import run_at


def save_model(model: Model, target: Arrays) -> None:
    arrays: dict[str, Array | Deferred] = {}
    description = to_plain(model, arrays)
    for name, values in arrays.items():
        if not isinstance(values, Deferred):
            target.put(name, values)
        elif values.group != target:
            target.put(name, values.read())
    target.seal(kind=model.kind, rule=model.rule_name, model=description)


def load_model(arrays: Arrays) -> Model:
    saved = arrays.attributes()
    with arrays.refusing_damage("its model"):
        model: Model = (
            from_plain(saved["model"], arrays.read, arrays)
            if "model" in saved
            else from_format_1(saved, arrays)
        )
    return model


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

"""A fitted model for Python programs. Loading one imports no Dask, Prefect or DuckDB."""

import os
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from polyfuse.core.applying import Application, joined
from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.model import PROBABILITIES, Columns, Model
from polyfuse.core.interfaces.runner import Runner


class Decisions(SimpleNamespace):
    """The columns that `polyfuse apply` writes, as attributes. An empty cell is None.

    For one sample given as a dict they are plain values, and otherwise arrays. `vars` gives them as a dict.
    """

    id: Any
    label: Any
    confidence: Any
    rejected: Any
    reason: Any
    best_guess: Any
    members_used: Any


class Fuser:
    """Decides on new data as `polyfuse apply` does. Threads may share it.

    Each method takes many samples as `polyfuse.evaluate` does, or one as a dict by member. Only the kept
    members are needed. `options` are those of `apply`, such as `accept_unlike=True`.
    """

    def __init__(self, model: Model) -> None:
        self.model = model

    @property
    def classes_(self) -> Array:
        return _as_users_have(self.model.labels)

    @property
    def kept(self) -> list[str]:
        return self.model.kept_names

    def decide(self, data: Any, *, probabilities: bool = False, **options: Any) -> Decisions:
        """Return the decisions, with their confidence. `probabilities` adds one for each of `classes_`."""
        columns, alone = self._columns(data, probabilities, options)
        if alone:
            return Decisions(**{name: column.tolist()[0] for name, column in columns.items()})
        return Decisions(**{name: _as_users_have(column) for name, column in columns.items()})

    def predict(self, data: Any, **options: Any) -> Array:
        """Return a class for each sample. Under a promise, it is None for a sample that is not covered."""
        columns, _ = self._columns(data, False, options)
        labels, open_ = columns["label"], columns["rejected"]
        if self.model.abstains or not open_.any():
            return _as_users_have(labels)
        likeliest = self.classes_[self.predict_proba(data, **options).argmax(1)]
        return np.where(open_, likeliest, _as_users_have(np.ma.getdata(labels)))

    def predict_proba(self, data: Any, **options: Any) -> Array:
        """Return calibrated probabilities[sample, class], in the order of `classes_`."""
        return np.asarray(self._columns(data, True, options)[0][PROBABILITIES])

    def ask(self, call: Callable[[str], Any], *, probabilities: bool = False) -> Decisions:
        """Decide on one sample. `call(member)` returns that member's answer, such as (label, confidence).

        A cascade calls only the members that it needs, and any other fuser its kept ones. If a call raises
        or returns None, the others decide. The result also lists the members that were `asked`, and has
        the error of each that `failed`.
        """
        answers, failed = dict[str, Any](), dict[str, Exception]()

        def answer(member: str) -> Any:
            try:
                answers[member] = call(member)
            except Exception as error:
                answers[member], failed[member] = None, error
            return answers[member]

        if (columns := self.model.ask(answer, failed, probabilities)) is None:
            found = vars(self.decide({name: answer(name) for name in self.kept}, probabilities=probabilities))
        else:
            found = {"id": 0, **{name: column.tolist()[0] for name, column in columns.items()}}
        return Decisions(**found, asked=list(answers), failed=failed)

    def __repr__(self) -> str:
        return f"<polyfuse.Fuser: {self.model.rule_name} on {self.model.n_kept:,} kept>"

    def _columns(self, data: Any, probabilities: bool, options: dict[str, Any]) -> tuple[Columns, bool]:
        """Return the decisions, and whether the data was one sample's dict."""
        model = self.model
        alone = isinstance(data, Mapping)
        if not options and (sample := self._only_row(data)) and (block := model.block_of(sample)) is not None:
            return {"id": np.zeros(1, int), **model.decide(block, probabilities)}, alone
        from polyfuse.held import read_held, split_options

        reading, others = split_options(options)
        accept_unlike = others.pop("accept_unlike", False)
        if others:
            raise InputError(f"`{next(iter(others))}` is no option.")
        held = read_held(self._by_name(data), reading.pop("truth", None), reading, model.habits)
        applied = Application(model, held, Runner(), model, probabilities, accept_unlike)
        return joined(applied.blocks()), alone and held.n_rows == 1 and not any(map(np.ndim, data.values()))

    def _only_row(self, data: Any) -> Mapping[str, Any] | None:
        """Return data that may be a single sample, as a dict."""
        if isinstance(data, Mapping):
            return data
        if isinstance(data, list | np.ndarray) and len(data) == 1 and isinstance(data[0], list | np.ndarray):
            names = self.model.names_for(len(data[0]))
            return dict(zip(names, data[0], strict=True)) if names else None
        return None

    def _by_name(self, data: Any) -> Any:
        """An array's columns have no names, so they are taken in the evaluation's order."""
        if (
            not isinstance(data, np.ndarray)
            or data.ndim < 2
            or not (names := self.model.names_for(data.shape[1]))
        ):
            return data
        return {name: data[:, place] for place, name in enumerate(names)}


def load(run: str | os.PathLike[str]) -> Fuser:
    """Load the fuser or the gallery that a run saved."""
    from polyfuse.storage.models import load_model, model_in, on_one_version

    folder = model_in(run).folder
    model = on_one_version(folder, load_model)
    if model.kind != "gallery":
        return Fuser(model)
    from polyfuse.saved_gallery import Gallery

    return Gallery.of(model, folder)


def _as_users_have(column: Array) -> Array:
    """Return text as NumPy's usual strings, which scikit-learn takes, and empty cells as None."""
    if np.ma.is_masked(column):
        return np.array(column.tolist(), object)
    column = np.ma.getdata(column)
    return np.array(column.tolist(), str) if column.dtype.kind == "T" else column

"""What a run leaves to decide on new data: a fuser of classifiers or of matchers, or a gallery."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Mapping
from functools import partial
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.runner import Pending, Runner

Columns = dict[str, Array]  # A row a sample. Masked entries are empty.

BASE_COLUMNS = ("id", "label", "confidence", "rejected", "reason", "best_guess", "members_used")
MOST_MISTAKES = 100_000  # In mistakes.csv.
PROBABILITIES = "probabilities"  # The one column with two dimensions: [row, label].


class Reader(Protocol):
    """New data, lined up with what a model was fitted on. It is small, since tasks take it."""

    @property
    def blocks(self) -> list[slice]: ...

    def read(self, model: Any, rows: slice) -> Any:
        """Return these rows as `Model.decide` takes them."""


class Appraisal(Protocol):
    """Judges decisions on new data that has true labels."""

    needs_probabilities: bool

    def add(self, rows: slice, decisions: Columns) -> None: ...

    def figures(self) -> dict[str, dict[str, Any]]:
        """Return each figure's `value` and, where they are known, what was `expected` and its `interval`."""


class Model(ABC):
    """A frozen dataclass of arrays and plain values, which `saving` can store and threads can share."""

    kind: ClassVar[str]
    habits: dict[str, Any]  # How new files are read: see `Dataset.habits`.

    @property
    @abstractmethod
    def rule_name(self) -> str: ...

    @property
    @abstractmethod
    def kept_names(self) -> list[str]:
        """The members, or views, that a complete sample has."""

    @property
    def n_kept(self) -> int:
        return len(self.kept_names)

    @property
    def n_expected(self) -> int:
        """With fewer members, a sample counts as incomplete."""
        return self.n_kept

    @property
    @abstractmethod
    def labels(self) -> Array:
        """What a decision may name."""

    @property
    def abstains(self) -> bool:
        """Whether it rejects on purpose, as under a promise, and not only where it cannot tell."""
        return True

    @abstractmethod
    def reader(self, data: Dataset) -> Reader:
        """Line new data up with this model, or refuse it."""

    @abstractmethod
    def decide(self, block: Any, probabilities: bool = False) -> Columns:
        """Return `BASE_COLUMNS` but for `id`, the model's own columns and, if asked, `PROBABILITIES`."""

    def block_of(self, sample: Mapping[str, Any]) -> Any | None:
        """Return one sample as `decide` takes it, or None to leave it to the readers, which are slower."""
        return None

    def ask(
        self, call: Callable[[str], Any], failed: dict[str, Exception], probabilities: bool
    ) -> Columns | None:
        """Decide on one sample, calling only the members that it needs; or return None, if it needs all.

        An answer that cannot be read is noted in `failed`.
        """
        return None

    def names_for(self, n_columns: int) -> list[str] | None:
        """Return the members that so many unnamed columns stand for: all of them, or the kept ones."""
        return None

    def unlike(self, data: Dataset, runner: Runner, shared: Pending) -> str | None:
        """Say in a clause how the data differs, if no mix of the evaluated classes explains it."""
        return None

    def unpromised(self) -> Self:
        """Return this model without its promise."""
        return self

    def appraisal(self, data: Dataset) -> Appraisal | None:
        return None

    def stream(
        self, data: Dataset, runner: Runner, shared: Pending, probabilities: bool = False
    ) -> Iterator[Columns]:
        """Yield the decisions in the data's order. `shared` stands for this model in the runner's tasks."""
        reader = self.reader(data)
        return runner.map(partial(_decide_rows, data, reader, probabilities), reader.blocks, shared)


def _decide_rows(data: Dataset, reader: Reader, probabilities: bool, rows: slice, model: Model) -> Columns:
    return {"id": data.ids(rows), **model.decide(reader.read(model, rows), probabilities)}


def first_columns(guesses: Array, confidence: Array, rejected: Array, reasons: Array) -> Columns:
    """Return the columns that all decisions begin with. A rejected row has a reason, and no label."""
    return {
        "label": blank(guesses, rejected),
        "confidence": confidence,
        "rejected": rejected,
        "reason": blank(reasons, ~rejected),
    }


def require_known(rule: str, rules: Container[str]) -> None:
    if rule not in rules:
        raise InputError(f"The fuser's rule, {rule!r}, is unknown. It is damaged, or from a newer polyfuse.")


def blank(values: Array, where: Array) -> Array:
    """Return a column that is empty in these rows. A masked array is slow to make, so only then is it one."""
    return np.ma.array(values, mask=where) if where.any() else values

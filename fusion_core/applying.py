"""Runs any model over new data: for `apply`, and for a fuser in Python."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.model import PROBABILITIES, Columns, Model
from polyfuse.core.interfaces.runner import Pending, Runner


@dataclass
class Application:
    """The fields from `counts` on are filled in as `blocks` is read."""

    model: Model
    data: Dataset
    runner: Runner
    shared: Pending  # Stands for the model in the runner's tasks.
    probabilities: bool = False
    accept_unlike: bool = False
    counts: dict[str, int] = field(
        default_factory=lambda: dict.fromkeys(("samples", "rejected", "incomplete"), 0)
    )
    cost: float | None = None  # Of all the answers that a cascade used.
    unlike: str | None = None  # How the data differs from the evaluated data, if the user accepted that.
    figures: dict[str, dict[str, Any]] = field(default_factory=dict)  # See `Appraisal.figures`.

    def blocks(self) -> Iterator[Columns]:
        """Yield the decisions in the data's order, and then a rejected row for each failure to acquire."""
        model, data, shared = self.model, self.data, self.shared
        self.unlike = model.unlike(data, self.runner, shared)
        if self.unlike and not self.accept_unlike:
            raise InputError(
                f"The data is unlike what was evaluated: {self.unlike}. Give it as it was then, or evaluate "
                "again. With `accept_unlike` it is decided all the same, and no promise holds."
            )
        if self.unlike:
            model, shared = model.unpromised(), self.runner.submit(type(model).unpromised, shared)
        appraisal = model.appraisal(data) if "truth" in data else None
        wanted = self.probabilities or bool(appraisal and appraisal.needs_probabilities)
        blocks = model.stream(data, self.runner, shared, wanted)
        for block in with_failures(blocks, data.manifest.get("failures", [])):
            rows = slice(self.counts["samples"], self.counts["samples"] + len(block["id"]))
            if appraisal and rows.start < data.n_rows:
                appraisal.add(rows, block)
            self.counts["samples"] = rows.stop
            self.counts["rejected"] += int(block["rejected"].sum())
            self.counts["incomplete"] += _n_incomplete(block, model.n_expected)
            if "cost" in block:
                self.cost = (self.cost or 0.0) + float(block["cost"].sum())
            yield {
                name: column for name, column in block.items() if self.probabilities or name != PROBABILITIES
            }
        self.figures = appraisal.figures() if appraisal else {}


def _n_incomplete(block: Columns, n_expected: int) -> int:
    """A cascade lacks only an answer that it asks for."""
    if "next" in block:
        return int(np.ma.count(block["next"]))
    return int(np.ma.filled(block["members_used"] < n_expected, False).sum())


def with_failures(blocks: Iterable[Columns], failures: list[dict[str, Any]]) -> Iterator[Columns]:
    """Add a rejected row, at the end, for each image that gave no features."""
    last: Columns = {}
    for last in blocks:
        yield last
    if size := len(failures):
        empty = {
            name: np.ma.array(np.zeros((size, *column.shape[1:]), column.dtype), mask=True)
            for name, column in last.items()
        }
        ids, reasons = (np.array([failure[name] for failure in failures], "T") for name in ("id", "reason"))
        confidence = np.zeros(size, last["confidence"].dtype)
        yield empty | {
            "id": ids,
            "confidence": confidence,
            "rejected": np.ones(size, bool),
            "reason": reasons,
        }


def joined(blocks: Iterable[Columns]) -> Columns:
    first, *others = blocks
    join: Any = np.ma.concatenate
    return {name: join([first[name], *(b[name] for b in others)]) for name in first} if others else first

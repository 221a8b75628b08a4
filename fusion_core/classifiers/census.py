"""What the labelled rows are like, and what the user wants of them."""

from dataclasses import dataclass

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.columns import named_positive
from polyfuse.core.errors import InputError, listing
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.metrics import METRICS, metric_of
from polyfuse.core.metrics.metric import Goal
from polyfuse.core.names import match_labels
from polyfuse.core.request import Request


@dataclass(frozen=True)
class Census:
    """What the labelled rows are like."""

    class_sizes: Array
    n_units: int  # Groups if there are any, else samples.
    grouped: bool

    @property
    def rarest(self) -> int:
        return int(np.where(self.class_sizes > 0, self.class_sizes, np.inf).argmin())

    @property
    def n_rows(self) -> int:
        return int(self.class_sizes.sum())

    @classmethod
    def of(cls, data: Dataset, *, copies: bool = False) -> "Census":
        """With `copies`, the groups also hold copies together."""
        truth = data.read("truth")
        sizes = np.bincount(truth[truth >= 0], minlength=data.shape("class")[0])
        if np.count_nonzero(sizes) < 2:
            raise InputError("The labelled samples have only one class: at least two are needed.")
        if sizes.max() < 2:
            raise InputError(
                "Every class has one sample, so none can be held out. Is `label` the right column?"
            )
        if "group" not in data:
            return cls(sizes, int(sizes.sum()), False)
        groups, truth = data.read("group")[truth >= 0], truth[truth >= 0]
        one_group = np.zeros(len(sizes), groups.dtype)
        one_group[truth] = groups
        if (one_group[truth] == groups).all():
            raise InputError(
                "The samples of each class are copies of one, so none can be held out."
                if copies
                else "Each class lies within one group, so a held-out group's class would never be "
                "trained on. Group by something else, such as the sitting, or leave the groups out."
            )
        return cls(sizes, int(np.count_nonzero(np.bincount(groups))), True)

    @property
    def unit(self) -> str:
        return "groups" if self.grouped else "samples"


def goal_of(data: Dataset, census: Census, request: Request) -> Goal:
    classes = data.read("class")
    name = request.metric or ("cost" if request.error_costs else "accuracy")
    if name not in METRICS:
        raise InputError(
            f"{name!r} is no metric for classifiers. Choose from {listing(METRICS, len(METRICS))}."
        )
    costs = _cost_matrix(classes, request.error_costs) if request.error_costs else None
    positive = None
    if len(classes) == 2 and (positive := named_positive(classes, data.habits.get("positive"))) is None:
        positive = int(census.class_sizes[1] <= census.class_sizes[0])
    goal = Goal(len(classes), name, positive, costs)
    if obstacle := metric_of(goal).obstacle():
        raise InputError(f"The metric '{name}' does not apply: {obstacle}.")
    return goal


def _cost_matrix(classes: Array, costs: dict[tuple[str, str], float]) -> Array:
    """An error that is not listed costs 1, and a right decision nothing."""
    names = sorted({name for pair in costs for name in pair})
    places = dict(zip(names, match_labels(names, classes).tolist(), strict=True))
    if unknown := [name for name, place in places.items() if place < 0]:
        raise InputError(
            f"`error_costs` names {listing(unknown)}, and the classes are {listing(classes, 12)}."
        )
    matrix = 1 - np.eye(len(classes))
    for (true, decided), cost in costs.items():
        matrix[places[true], places[decided]] = cost
    if not matrix.any():
        raise InputError("With these `error_costs`, no decision costs anything.")
    return matrix

"""What a user asks of an evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from polyfuse.core.errors import InputError

# What can be promised, and of which kinds of data.
_CLASSIFIERS, _MATCHERS = ("features", "outputs"), ("scores", "trials")
_PROMISES = {"accuracy": _CLASSIFIERS, "recall": _CLASSIFIERS, "precision": _CLASSIFIERS, "fmr": _MATCHERS}
# Options that only some kinds of data have a use for.
_USES: dict[str, tuple[str, ...]] = dict.fromkeys(
    ("stratify", "no_time", "members", "subspace", "rank_edges"), _CLASSIFIERS
)
_USES |= {"prior": _MATCHERS, "costs": ("outputs",), "budget": ("outputs",)}


@dataclass(frozen=True)
class Request:
    """The options of `polyfuse evaluate` that decide its result. None leaves a choice to the evaluation."""

    rules: Sequence[str] = ()
    keep: int | None = None
    promise: str | None = None
    replicates: int | None = None
    folds: int | None = None
    stratify: bool = True
    members: int = 100
    subspace: int | None = None
    rank_edges: Sequence[int] = (1, 2)
    seed: int = 0
    metric: str | None = None
    no_time: bool = False
    prior: Sequence[float] = ()
    error_costs: dict[tuple[str, str], float] | None = None  # By true class and decision.
    costs: dict[str, float] | None = None  # By member.
    budget: float | None = None

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        return cls(**{field.name: values[field.name] for field in fields(cls)})

    def promised(self, kind: str) -> tuple[str, float] | None:
        """Return the promise's measure and rate, or refuse one that does not suit this kind of data."""
        if not self.promise:
            return None
        measure, rate = parse_promise(self.promise)
        if kind not in _PROMISES[measure]:
            suitable = " or ".join(name for name, kinds in _PROMISES.items() if kind in kinds)
            raise InputError(f"On {kind}, a promise is about {suitable}, not {measure}.")
        return measure, rate

    def parameters(self, kind: str) -> dict[str, Any]:
        """Return the options that have a bearing on this kind of data, or refuse one that was set in vain."""
        useless = [name for name, kinds in _USES.items() if kind not in kinds]
        for name in useless:
            if not np.array_equal(getattr(self, name), getattr(Request, name)):
                raise InputError(f"`{name}` is for {' or '.join(_USES[name])}, and the data holds {kind}.")
        idle = [
            *useless,
            "replicates" if self.folds else "folds",
            *(() if kind == "features" else ("members", "subspace")),
        ]
        costs = [[*pair, cost] for pair, cost in (self.error_costs or {}).items()] or None
        return {
            name: value for name, value in (vars(self) | {"error_costs": costs}).items() if name not in idle
        }


def parse_promise(text: str) -> tuple[str, float]:
    """Return a promise's measure and rate.

    >>> parse_promise("Accuracy = 99.5%")
    ('accuracy', 0.995)
    """
    measure, _, value = (part.strip() for part in text.lower().partition("="))
    try:
        rate = float(value[:-1]) / 100 if value.endswith("%") else float(value)
    except ValueError:
        rate = 0
    if measure not in _PROMISES or not 0 < rate < 1:
        raise InputError(
            "write accuracy=0.995, recall=0.9, precision=0.9 or fmr=1e-3, with a rate between 0 and 1"
        )
    return measure, rate

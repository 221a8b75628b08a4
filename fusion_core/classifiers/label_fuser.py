"""What the fusers of classifiers and of crowds have in common: named members, whose answers are labels."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from polyfuse.core.codes import REJECTED, Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.model import Model
from polyfuse.core.names import match_labels, match_outputs


@dataclass(frozen=True, kw_only=True)
class LabelFuser(Model):
    kind = "classifier"

    name: str  # The rule's.
    classes: Array
    other_labels: Array
    members: Array  # The names of all members that were evaluated.
    polarity: Array
    habits: dict[str, Any]

    @property
    def rule_name(self) -> str:
        return self.name

    @property
    def labels(self) -> Array:
        return self.classes

    @property
    def known_labels(self) -> list[Any]:
        """In the order of their codes."""
        return [*self.classes.tolist(), *self.other_labels.tolist()]

    @cached_property
    def codes(self) -> dict[Any, int]:
        """By label, the classes first."""
        codes = {label: code for code, label in enumerate(self.known_labels)}
        rejection = self.habits.get("reject_label")
        return codes if rejection is None else codes | {rejection: REJECTED}

    def match_labels(self, data: Dataset) -> tuple[Array, Array]:
        """Return the data's labels, and this fuser's code for each, which may be UNKNOWN."""
        classes, others = (data.read(name).tolist() for name in ("class", "other_label"))
        codes = match_labels(classes, self.known_labels), match_outputs(others, self.known_labels)
        return np.array([*classes, *others], object), np.concatenate(codes)

    def unknown(self, labels: Iterable[Any]) -> InputError:
        return InputError(
            f"Unknown class {listing(labels)}. The fuser knows {listing(self.classes, 12)}. "
            "If it means rejection, pass `reject_label`; if it is a new class, evaluate again."
        )

"""A gallery's templates, in blocks of whole users that are read one at a time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from polyfuse.core.interfaces.dataset import ArrayGroup
from polyfuse.core.interfaces.saving import Deferred
from polyfuse.core.reduction import State


@dataclass(frozen=True)
class Shelf:
    """It says only where its arrays are, so tasks take it as an argument. They are never changed."""

    n_users: int
    n_templates: int
    block: dict[str, Deferred]  # What the matcher searches.
    originals: dict[str, Deferred]  # The templates as they were given.

    @classmethod
    def at(cls, home: ArrayGroup, name: str, n_users: int, n_templates: int, block: list[str]) -> Self:
        return cls(n_users, n_templates, {part: Deferred(home, f"{name}_{part}") for part in block}, {})

    def read(self) -> State:
        return {name: array.read() for name, array in self.block.items()}

    @cached_property
    def held(self) -> State:
        """The block, kept in memory from its first search on."""
        return self.read()

"""Data that a Python program already holds, to be read in place of a file."""

from dataclasses import dataclass, field


@dataclass(frozen=True, eq=False)
class InMemory:
    """A data frame, a series, an array, a list, or a dict of those. `name` serves as a file's name does."""

    name: str
    data: object = field(repr=False)

    def __str__(self) -> str:
        return self.name

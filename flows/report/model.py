"""A report as plain data. Every string in it is text, never markup; each renderer escapes for its medium."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from polyfuse.core.codes import Array

Findings = dict[str, Any]  # What summary.json holds, and a report is made from.
Scale = Literal["linear", "log", "probit"]

_FIGURE = re.compile(r"[-+<>≤≥±~ ]*\.?\d.{0,24}|n/a|-?")


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    highlight: int | None = None  # The row that the verdict is about.

    @property
    def numeric(self) -> list[bool]:
        """Whether each column holds figures, which line up on the right. The first holds names."""
        return [
            column > 0 and all(_FIGURE.fullmatch(row[column]) for row in self.rows)
            for column in range(len(self.columns))
        ]


@dataclass(frozen=True)
class Axis:
    title: str
    scale: Scale = "linear"
    percent: bool = False  # Values are fractions, shown as percentages.


@dataclass(frozen=True)
class Curves:
    """Named lines, each a pair of x and y values. Points that are not finite on the axes are left out."""

    x: Axis
    y: Axis
    lines: dict[str, tuple["Array", "Array"]]


@dataclass(frozen=True)
class Distributions:
    """One row per name, showing how its values spread."""

    axis: Axis
    samples: dict[str, "Array"]


@dataclass(frozen=True)
class HeatMap:
    """values[row, column], coloured from `low` to `high`. NaN is shown as undefined."""

    values: "Array"
    rows: Sequence[str]
    columns: Sequence[str]
    row_title: str
    column_title: str
    value_title: str
    low: float = 0.0
    high: float = 1.0


Chart = Curves | Distributions | HeatMap
Block = str | Table | Chart  # A string is a paragraph.


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    headline: bool = False  # Its tables are also printed in the terminal.


@dataclass(frozen=True)
class Report:
    title: str
    verdict: str  # One sentence.
    details: Sequence[str] = ()  # What backs the verdict.
    warnings: Sequence[str] = ()  # Shown right under the verdict.
    sections: Sequence[Section] = ()
    provenance: dict[str, str] = field(default_factory=dict)


def percent(value: float | None, digits: int = 1) -> str:
    """Format a fraction.

    >>> percent(0.9661), percent(float("nan"))
    ('96.6%', 'n/a')
    """
    return "n/a" if value is None or value != value else f"{value:.{digits}%}"


def span(interval: Sequence[float | None], digits: int = 1) -> str:
    return f"{percent(interval[0], digits)} to {percent(interval[1], digits)}"


def points(difference: float) -> str:
    """Format a difference of two fractions, in percentage points."""
    return f"{100 * difference:+z.1f}"


def some_names(names: list[str], most: int = 12, between: str = ", ") -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return between.join(names[:most]) + more

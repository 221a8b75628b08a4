"""A report as plain data. Every string in it is text, never markup; each renderer escapes for its medium."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from polyfuse.core.codes import Array

Findings = dict[str, Any]  # What summary.json holds, and a report is made from.
Scale = Literal["linear", "log", "probit"]

_FIGURE = re.compile(r"[-+<>≤≥±~ ]*\.?\d.{0,28}|n/a|-?")
_MOST_DIGITS = 6
_ROUNDING_NOISE = 1e-12


@dataclass(frozen=True)
class ReportTable:
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    highlight: int | None = None  # The row that the verdict is about.
    leading: Collection[int] | None = None  # The rows that matter, if not all do. The others fold away.

    def leads(self, row: int) -> bool:
        return self.leading is None or row in self.leading or row == self.highlight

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
    """Named lines, each a pair of x and y values.

    NaN is left out. A value beyond a log or probit scale, such as a rate of 0, is drawn on the axis's edge.
    """

    x: Axis
    y: Axis
    lines: dict[str, tuple["Array", "Array"]]
    highlight: str | None = None  # The line or point that the verdict is about.
    points: dict[str, tuple[float, float]] = field(default_factory=dict)  # Single points, each (x, y).
    x_marks: dict[str, float] = field(default_factory=dict)  # Upright lines, such as a budget.
    y_marks: dict[str, float] = field(default_factory=dict)  # Level lines, such as a promised rate.
    diagonal: str | None = None  # The name of the line y = x, to have it drawn.


@dataclass(frozen=True)
class Distributions:
    """One row per name, showing how its values spread."""

    axis: Axis
    samples: dict[str, "Array"]
    highlight: str | None = None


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
Block = str | ReportTable | Chart  # A string is a paragraph.


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    headline: bool = False  # It is open on the page, and its tables are also printed in the terminal.
    unfolded: bool = False  # It is open on the page, though no headline.


@dataclass(frozen=True)
class Report:
    title: str
    verdict: str  # One sentence.
    details: Sequence[str] = ()  # What backs the verdict.
    warnings: Sequence[str] = ()  # Shown right under the verdict.
    sections: Sequence[Section] = ()
    provenance: dict[str, str] = field(default_factory=dict)


def percent(value: float | None, digits: int = 1) -> str:
    """Format a fraction, with more digits where it would otherwise pass for none or all.

    >>> percent(0.9661), percent(0.99967), percent(0.0004), percent(1), percent(float("nan"))
    ('96.6%', '99.97%', '0.04%', '100.0%', 'n/a')
    """
    if value is None or value != value:
        return "n/a"
    if min(abs(value), abs(1 - value)) < _ROUNDING_NOISE:
        return f"{value:z.{digits}%}"
    for enough in range(digits, max(digits, _MOST_DIGITS) + 1):
        if float((text := f"{value:.{enough}%}")[:-1]) not in (0, 100):
            return text
    least = 10.0 ** -(_MOST_DIGITS + 2)
    return f"<{least:.{_MOST_DIGITS}%}" if value < 0.5 else f">{1 - least:.{_MOST_DIGITS}%}"


def span(interval: Sequence[float | None], digits: int = 1) -> str:
    return f"{percent(interval[0], digits)} to {percent(interval[1], digits)}"


def points(difference: float) -> str:
    """Format a difference of two fractions, in percentage points."""
    return f"{100 * difference:+z.1f}"


def some_names(names: list[str], most: int = 12, between: str = ", ") -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return between.join(names[:most]) + more

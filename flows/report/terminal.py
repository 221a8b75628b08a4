"""Shows a job in a terminal: progress on standard error, results on standard output."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from polyfuse.core.errors import counted
from polyfuse.core.interfaces.progress import Result
from polyfuse.flows.report.document import Report, ReportTable
from polyfuse.flows.report.escaping import printable
from polyfuse.flows.report.observer import Observer

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID


_MOST_ROWS = 30
_WIDEST_CELL = 32  # A longer cell wraps before a column is given up.
_GAP = 2
_UNLIMITED = 10_000


class TerminalObserver(Observer):
    """Use it as a context manager. Bars appear only on a real terminal, so logs and pipes stay clean."""

    def __init__(self) -> None:
        self._bars: Progress | None = None
        self._stages: list[TaskID] = []

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._bars = _progress_bars()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bars:
            self._bars.stop()
        self._bars = None

    def run_stage(self, title: str, work: Callable[[], Result]) -> Result:
        if (bars := self._bars) is None:
            return work()
        bars.start()
        self._stages.append(bars.add_task(printable(title), total=None))
        try:
            result = work()
            bars.update(self._stages[-1], completed=1, total=1)
            return result
        finally:
            bars.stop_task(self._stages.pop())

    def progress(self, done: int, total: int) -> None:
        if self._bars and self._stages:
            # One step short of full: rich stops a full bar's clock, and a stage may go on to other work.
            self._bars.update(self._stages[-1], completed=done, total=total + 1)

    def show(self, report: Report, location: str | None = None) -> None:
        if self._bars:
            self._bars.stop()
        console = Console(highlight=False)
        if not console.is_terminal:
            console.width = _UNLIMITED  # A line stays whole for grep.
        console.print(_text(report.verdict, "bold"))
        for detail in report.details:
            console.print(_text(detail))
        for warning in report.warnings:
            console.print(_text("Warning: ", "bold yellow") + _text(warning))
        for section in report.sections:
            tables = [
                block for block in section.blocks if section.headline and isinstance(block, ReportTable)
            ]
            if tables:
                console.print("", _text(section.title, "bold"), sep="\n")
            for table in tables:
                _print_table(console, table, abridge=location is not None and location.endswith(".html"))
        if location:
            kind = "Report" if location.endswith(".html") else "Output"
            console.print("", _text(f"{kind}: {location}"), sep="\n", soft_wrap=True)


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)  # Never a plain string, in which rich would look for markup.


def _progress_bars() -> "Progress":
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=5,
    )


def _print_table(console: Console, table: ReportTable, *, abridge: bool) -> None:
    """With `abridge`, rows and columns that do not fit are left to the report."""
    shown = list(enumerate(table.rows))
    if abridge:
        leading = [(position, row) for position, row in shown if table.leads(position)]
        shown = [each for at, each in enumerate(leading) if at < _MOST_ROWS or each[0] == table.highlight]
    n_columns = _columns_within(table, console.width) if abridge else len(table.columns)
    widths = (max(map(cell_len, column)) for column in zip(table.columns, *table.rows, strict=False))
    crowded = sum(width + _GAP for width in widths) - _GAP > console.width
    grid = Table(box=None, padding=(0, _GAP, 0, 0), header_style="dim", pad_edge=False)
    for position, (title, numeric) in enumerate(zip(table.columns[:n_columns], table.numeric, strict=False)):
        grid.add_column(
            _text(title),
            justify="right" if numeric else "left",
            overflow="fold",
            width=_least_width(table, position) if abridge and crowded else None,
        )
    for position, row in shown:
        style = "bold green" if position == table.highlight else None
        grid.add_row(*map(_text, row[:n_columns]), style=style)
    with console.capture() as captured:
        console.print(grid)
    console.print(Text.from_ansi("\n".join(line.rstrip() for line in captured.get().splitlines())))
    left_out = [*table.columns[n_columns:]]
    if len(shown) < len(table.rows):
        left_out.append(counted(len(table.rows) - len(shown), "more row"))
    if left_out:
        console.print(_text(f"Also in the report: {', '.join(left_out)}.", "dim"))


def _least_width(table: ReportTable, column: int) -> int:
    """A title may wrap between words; a cell should not."""
    texts = [*table.columns[column].split(), *(row[column] for row in table.rows)]
    return min(max((cell_len(printable(text)) for text in texts), default=1), _WIDEST_CELL)


def _columns_within(table: ReportTable, width: int) -> int:
    for column in range(len(table.columns)):
        width -= _least_width(table, column) + _GAP
        if width < -_GAP:
            return max(column, 1)
    return len(table.columns)

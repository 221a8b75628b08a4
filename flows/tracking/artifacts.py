"""A report as Prefect artifacts: the verdict, each headline table, and each section that has plots."""

import re

from prefect.artifacts import create_markdown_artifact, create_table_artifact

from polyfuse.flows.report.charts import chart_uri
from polyfuse.flows.report.model import Block, Chart, Report, Section, Table
from polyfuse.flows.report.text import printable

_MOST_ROWS = 100
_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
_LINK_START = re.compile(r"(?<=:)(?=//)|(?<=www)(?=\.)|(?=@)", re.IGNORECASE)


def publish(job: str, report: Report, location: str | None) -> None:
    """A key is the same in every run of a job, so the UI lists an artifact's history."""
    create_markdown_artifact(verdict_markdown(report, location), f"{job}-verdict", "The verdict")
    for section in report.sections:
        key = "-".join([job, *re.findall(r"[a-z0-9]+", section.title.lower())])
        tables = [block for block in section.blocks if isinstance(block, Table) and section.headline]
        for number, table in enumerate(tables, 1):
            rows = [dict(zip(table.columns, map(printable, row), strict=False)) for row in _shown(table)]
            create_table_artifact(rows, f"{key}-{number}" if tables[1:] else key, as_text(section.title))
        if any(isinstance(block, Chart) for block in section.blocks):
            create_markdown_artifact(section_markdown(section), f"{key}-plots", as_text(section.title))


def as_text(text: str) -> str:
    r"""Escape for Markdown. An invisible word joiner keeps an address from becoming a link.

    >>> print(as_text("<b>*a*|"))
    \<b\>\*a\*\|
    """
    return _PUNCTUATION.sub(r"\\\g<0>", _LINK_START.sub("\u2060", printable(text).strip()))


def verdict_markdown(report: Report, location: str | None) -> str:
    parts = [f"## {as_text(report.verdict)}", *map(as_text, report.details)]
    parts += [f"> **Warning:** {as_text(warning)}" for warning in report.warnings]
    parts += [section_markdown(section, charts=False) for section in report.sections if section.headline]
    return "\n\n".join([*parts, f"Written to {as_text(location)}"] if location else parts)


def section_markdown(section: Section, *, charts: bool = True) -> str:
    blocks = [block for block in section.blocks if charts or not isinstance(block, Chart)]
    return "\n\n".join([f"### {as_text(section.title)}", *map(_block_markdown, blocks)])


def _block_markdown(block: Block) -> str:
    if isinstance(block, str):
        return as_text(block)
    if not isinstance(block, Table):
        return f"![Plot]({chart_uri(block)})"
    rule = ["--:" if numeric else ":--" for numeric in block.numeric]
    lines = [list(map(as_text, block.columns)), rule, *(list(map(as_text, row)) for row in _shown(block))]
    table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    more = len(block.rows) - _MOST_ROWS
    return f"{table}\n\nThe report has {more:,} more rows." if more > 0 else table


def _shown(table: Table) -> list[list[str]]:
    return [list(row) for row in table.rows[:_MOST_ROWS]]

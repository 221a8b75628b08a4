"""A report as Prefect artifacts: the verdict, each headline table, and each section that has plots."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit
from uuid import UUID

from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.client.orchestration import get_client

from polyfuse.flows.report.charts import chart_uri
from polyfuse.flows.report.document import Block, Chart, Report, ReportTable, Section
from polyfuse.flows.report.escaping import printable

_MOST_ROWS = 100
_UPPER_HALF, _MOST_DRAWS = range(2**127, 2**128), 30
_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
_LINK_START = re.compile(r"(?<=:)(?=//)|(?<=www)(?=\.)|(?=@)", re.IGNORECASE)


def publish(job: str, report: Report, location: str | None, link: str | None) -> None:
    """A key is the same in every run of a job, so the UI lists an artifact's history."""
    verdict = verdict_markdown(report, location, link)
    # The UI sorts cards by falling id, and ids are random. So each is drawn until the verdict's is highest.
    first = _created(create_markdown_artifact, verdict, f"{job}-verdict", report.verdict, _UPPER_HALF)
    after = range(first.int)
    for section in report.sections:
        key = "-".join([job, *re.findall(r"[a-z0-9]+", section.title.lower())])
        tables = [block for block in section.blocks if isinstance(block, ReportTable) and section.headline]
        for number, table in enumerate(tables, 1):
            rows = [dict(zip(table.columns, map(printable, row), strict=False)) for row in _shown(table)]
            _created(
                create_table_artifact, rows, f"{key}-{number}" if tables[1:] else key, section.title, after
            )
        if any(isinstance(block, Chart) for block in section.blocks):
            _created(
                create_markdown_artifact, section_markdown(section), f"{key}-plots", section.title, after
            )


def _created(create: Callable[..., Any], content: object, key: str, title: str, ids: range) -> UUID:
    made: UUID = create(content, key, as_text(title))
    for _ in range(_MOST_DRAWS):
        if made.int in ids or made.version != 4:
            break
        with get_client(sync_client=True) as client:
            client.delete_artifact(made)
        made = create(content, key, as_text(title))
    return made


def as_text(text: str) -> str:
    r"""Escape for Markdown. An invisible word joiner keeps an address from becoming a link.

    >>> print(as_text("<b>*a*|"))
    \<b\>\*a\*\|
    """
    return _PUNCTUATION.sub(r"\\\g<0>", _LINK_START.sub("\u2060", printable(text).strip()))


def verdict_markdown(report: Report, location: str | None, link: str | None) -> str:
    parts = [f"## {as_text(report.verdict)}"]
    if link:  # Without the host and port, which may change.
        parts.append(f"**[Open the report]({urlsplit(link).path})**")
    parts += map(as_text, report.details)
    parts += [f"> **Warning:** {as_text(warning)}" for warning in report.warnings]
    parts += [section_markdown(_in_brief(section)) for section in report.sections if section.headline]
    return "\n\n".join([*parts, f"Written to {as_text(location)}"] if location else parts)


def _in_brief(section: Section) -> Section:
    def leading(table: ReportTable) -> ReportTable:
        return ReportTable(table.columns, [row for at, row in enumerate(table.rows) if table.leads(at)])

    blocks = (block for block in section.blocks if not isinstance(block, Chart))
    return Section(
        section.title, [leading(block) if isinstance(block, ReportTable) else block for block in blocks]
    )


def section_markdown(section: Section) -> str:
    return "\n\n".join([f"### {as_text(section.title)}", *map(_block_markdown, section.blocks)])


def _block_markdown(block: Block) -> str:
    if isinstance(block, str):
        return as_text(block)
    if not isinstance(block, ReportTable):
        return f"![Plot]({chart_uri(block)})"
    rule = ["--:" if numeric else ":--" for numeric in block.numeric]
    lines = [list(map(as_text, block.columns)), rule, *(list(map(as_text, row)) for row in _shown(block))]
    table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    more = len(block.rows) - _MOST_ROWS
    return f"{table}\n\nThe report has {more:,} more rows." if more > 0 else table


def _shown(table: ReportTable) -> list[list[str]]:
    return [list(row) for row in table.rows[:_MOST_ROWS]]

"""Finds probes that are copies of enrolled templates, which any rule gets right."""

from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.identification.enrolment import Roster, owners_of, spread
from polyfuse.core.identification.template_source import TemplateSource
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.interfaces.runner import Runner

_MOST_CHECKED, _MOST_VALUES = 4096, 2**22


@stage("Checking the probes")
def count_copied_probes(
    runner: Runner,
    gallery: TemplateSource,
    roster: Roster,
    probes: TemplateSource,
    mates: Array,
    ranks: Array,
) -> dict[str, Any]:
    """Check a sample of the probes of the gallery's first block, so the cost does not grow with either."""
    block = roster.blocks(gallery.width)[0]
    rows = np.flatnonzero((mates >= 0) & (mates < len(block)))
    rows = rows[spread(len(rows), int(np.clip(_MOST_VALUES // gallery.width, 1, _MOST_CHECKED)))]
    copied = np.zeros(0, bool)
    if len(rows):
        enrolled = np.sort(block.rows[np.isin(owners_of(block.starts), mates[rows])])
        copied = runner.run(_copied, gallery, enrolled, probes, rows)
    others = ranks[rows[~copied]]
    return {
        "checked": len(rows),
        "found": int(copied.sum()),
        "accuracy_without": (others == 1).mean() if len(others) else None,
    }


def _copied(gallery: TemplateSource, enrolled: Array, probes: TemplateSource, rows: Array) -> Array:
    known = set(_keys(gallery.read(enrolled)))
    return np.array([key in known for key in _keys(probes.read(rows))])


def _keys(views: list[Array]) -> list[bytes]:
    """In float32, so that a template is the same in a typed file as in text."""
    return [row.tobytes() for row in np.hstack(views, dtype=np.float32)]

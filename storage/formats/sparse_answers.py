"""Writes a large crowd's answers one after another, without the gaps between them."""

from collections.abc import Callable, Iterable

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.errors import InputError
from polyfuse.storage import limits
from polyfuse.storage.store import StoreWriter

BLOCK_ANSWERS = 2**20
_FEWEST_MEMBERS, _FULLEST = 256, 1 / 8  # An answer takes five bytes, and a gap in a table one.

Cells = tuple[Array, Array, Array]  # The row, the member and the label of each answer.


def is_sparse(n_answers: int, n_rows: int, n_members: int) -> bool:
    thin = n_members > _FEWEST_MEMBERS and n_answers < _FULLEST * n_rows * n_members
    return thin or n_members > limits.MEMBERS.most


def in_order(pieces: Iterable[Cells], name_twice: Callable[[int, int], str]) -> Cells:
    """Sort answers by row and member. `name_twice` words the refusal of a second answer."""
    rows, members, labels = map(np.concatenate, zip(*pieces, strict=True))
    order = np.argsort(cells := rows.astype(np.int64) << 32 | members, kind="stable")
    for at in order[1:][np.diff(cells[order]) == 0][:1]:
        raise InputError(name_twice(rows[at], members[at]))
    order = order[labels[order] != MISSING]
    return rows[order], members[order], labels[order]


def write_answers(writer: StoreWriter, blocks: Iterable[tuple[Array, Array, Array]]) -> None:
    """Each block has its samples' numbers of answers, and then the members and labels of those."""
    n_written = 0
    for sizes, members, labels in blocks:
        writer.append("answer_end", n_written + sizes.cumsum(dtype=np.int64), ["sample"])
        writer.append("answer_member", members.astype(np.int32), ["answer"])
        writer.append("answer_label", labels, ["answer"])
        n_written += len(labels)

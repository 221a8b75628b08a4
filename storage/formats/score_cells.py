"""The columns of one score file, read whole: its scores, and codes for its ids and labels."""

import math
import tempfile
from dataclasses import dataclass
from itertools import compress

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.errors import InputError
from polyfuse.core.names import recode
from polyfuse.storage.formats.labels import Vocabulary
from polyfuse.storage.formats.roles import word
from polyfuse.storage.formats.score_layouts import ScoreLayout
from polyfuse.storage.formats.score_words import KINDS, NON_MATED, SPOOF

NONE = np.empty(0, np.int8)
_SPILL_BYTES = 2**27


@dataclass(frozen=True)
class Cells:
    """A column of one file: its different cells, and each row's place among them."""

    names: list[str]
    codes: Array

    def coded_in(self, vocabulary: Vocabulary) -> Array:
        return recode(self.codes, vocabulary.codes(self.names))

    def found_in(self, vocabulary: Vocabulary, rows: slice = slice(None)) -> Array:
        """Return each row's code, or a negative one where the vocabulary lacks its name."""
        if rows.step:
            return vocabulary.find(self.names[code] for code in self.codes[rows])
        return recode(self.codes, vocabulary.find(self.names))

    def kinds(self) -> tuple[Array, Array]:
        """Return whether each row is mated, or MISSING, and whether it is a spoof."""
        kinds = recode(self.codes, np.array([KINDS[word(name)] for name in self.names], np.int8))
        spoof = kinds == SPOOF
        return np.where(spoof, np.int8(NON_MATED), kinds), spoof if spoof.any() else NONE

    def strange(self) -> list[str]:
        return [name for name in self.names if word(name) not in KINDS]

    def without(self, rows: Array) -> "Cells":
        codes = self.codes[~rows]
        used = np.bincount(codes[codes >= 0], minlength=len(self.names)) > 0
        return Cells(list(compress(self.names, used)), recode(codes, np.cumsum(used, dtype=np.int32) - 1))


def check_filled(layout: ScoreLayout, columns: dict[str, Cells]) -> None:
    for role in columns.keys() & {"id", "reference", "member"}:
        if (blank := columns[role].codes == MISSING).any():
            what = role.replace("id", "probe")
            raise InputError(f"{layout.table}: row {blank.argmax() + 1:,} of the data names no {what}.")


def read_columns(layout: ScoreLayout) -> tuple[dict[str, Cells], Array]:
    """Return the columns that have a role, and scores[row, column] with the qualities last."""
    wanted = layout.roles.columns | {f"witness {at}": at for at in layout.roles.witnesses}
    wanted.pop("rank", None)
    vocabularies = [Vocabulary(where=layout.table) for _ in wanted]
    codes: list[list[Array]] = [[] for _ in wanted]
    scores = []
    for block in layout.table.blocks(labels=list(wanted.values()), numbers=layout.scores + layout.qualities):
        scores.append(block.numbers)
        for parts, vocabulary, cells in zip(codes, vocabularies, block.labels, strict=True):
            parts.append(vocabulary.encode(cells))
    if not scores:
        raise InputError(f"{layout.table} has no rows of data.")
    columns = {
        role: Cells(vocabulary.names, _concatenate(parts, np.int32))
        for role, vocabulary, parts in zip(wanted, vocabularies, codes, strict=True)
    }
    if (channels := columns.pop("channel", None)) and "id" in columns:
        columns["id"] = _by_channel(columns["id"], channels)
    return columns, _concatenate(scores, np.float64)


def _by_channel(probes: Cells, channels: Cells) -> Cells:
    """In NIST's lists, side b of a call is another probe than side a."""
    second = recode(channels.codes, np.array([word(name) == "b" for name in channels.names], np.int8)) == 1
    if not second.any():
        return probes
    both = Cells(
        probes.names + [f"{name}:b" for name in probes.names], probes.codes + second * len(probes.names)
    )
    return both.without(np.zeros(len(second), bool))


def room_for(shape: tuple[int, ...], dtype: type) -> Array:
    """Return an array to fill. A large one lives in a temporary file, so many matchers fit."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= _SPILL_BYTES:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


def _concatenate(blocks: list[Array], dtype: type) -> Array:
    whole = room_for((sum(map(len, blocks)), *blocks[0].shape[1:]), dtype)
    np.concatenate(blocks, out=whole)
    blocks.clear()
    return whole

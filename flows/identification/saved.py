"""An enrolled gallery in Zarr: a matcher, and its templates block by block."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.identification.matcher import Matcher
from polyfuse.core.identification.strangers import Gate
from polyfuse.core.interfaces.saving import from_plain, to_plain
from polyfuse.core.members.family import View
from polyfuse.core.reduction import State
from polyfuse.storage.arrays import Arrays


@dataclass(frozen=True)
class Block:
    first_user: int
    n_templates: int
    arrays: list[str]


@dataclass(frozen=True)
class Enrolled:
    """It holds no data, so tasks take it as an argument."""

    arrays: Arrays
    description: dict[str, Any]  # Of the matcher.
    blocks: list[Block]

    @classmethod
    def begin(cls, arrays: Arrays, matcher: Matcher) -> Self:
        state: State = {}
        description = to_plain(matcher, state)
        for name, values in state.items():
            arrays.put(name, values)
        return cls(arrays, description, [])

    def matcher(self) -> Matcher:
        matcher: Matcher = from_plain(self.description, self.arrays.read)
        return matcher

    def write_block(self, index: int, state: State) -> None:
        for name, values in state.items():
            self.arrays.put(f"block_{index}_{name}", values)

    def read_block(self, index: int) -> State:
        return {name: self.arrays.read(f"block_{index}_{name}") for name in self.blocks[index].arrays}


@dataclass(frozen=True)
class SavedGallery:
    """What `apply` searches."""

    enrolled: Enrolled
    gate: Gate
    labels: Array  # [user]
    views: list[View]
    columns: list[list[str]]

    def save(self, reading: dict[str, Any]) -> None:
        arrays = self.enrolled.arrays
        arrays.put("label", self.labels, ["user"])
        arrays.put("stranger_leads", self.gate.strangers)
        for index, names in enumerate(self.columns):
            arrays.put(f"feature_{index}", np.array(names), [f"feature_{index}"])
        arrays.seal(
            kind="gallery",
            reading=reading,
            rule=self.gate.rule,
            threshold=self.gate.threshold,
            matcher=self.enrolled.description,
            blocks=[asdict(block) for block in self.enrolled.blocks],
        )

    @classmethod
    def load(cls, arrays: Arrays) -> Self:
        saved = arrays.attributes()
        try:
            views = from_plain(saved["matcher"]["views"], arrays.read)
            return cls(
                Enrolled(arrays, saved["matcher"], [Block(**block) for block in saved["blocks"]]),
                Gate(saved["rule"], saved["threshold"], arrays.read("stranger_leads")),
                arrays.read("label"),
                views,
                [arrays.read(f"feature_{index}").tolist() for index in range(len(views))],
            )
        except (KeyError, TypeError) as error:
            raise InputError(f"{arrays.folder} is not a whole gallery. Run identify again.") from error

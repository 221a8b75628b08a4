"""Lets the readers fill arrays in memory, in place of a store."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.interfaces.dataset import MemoryGroup
from polyfuse.storage.folder import Folder
from polyfuse.storage.store import Store, StoreWriter


class MemoryWriter(StoreWriter):
    """Publishes the same arrays and digest as a store would hold, and touches no file."""

    arrays: Any

    def __init__(self) -> None:
        super().__init__(Folder("memory"))
        self.arrays = MemoryGroup()
        self._blocks: dict[str, list[Array]] = defaultdict(list)

    def append(self, name: str, block: Array, dimensions: Sequence[str]) -> None:
        self._hash(name, block)
        self._blocks[name].append(block.copy())
        self._declare(name, (sum(map(len, self._blocks[name])), *block.shape[1:]), block.dtype, dimensions)

    def put(self, name: str, values: Array, dimensions: Sequence[str]) -> None:
        super().put(name, values.copy(), dimensions)

    def flush(self) -> None:
        while self._blocks:
            name, blocks = self._blocks.popitem()
            self.arrays.put(
                name, np.ascontiguousarray(np.concatenate(blocks)), self._layout[name]["dimensions"]
            )

    def _commit(self, manifest: dict[str, Any]) -> Store:
        return Store(self.arrays, manifest)

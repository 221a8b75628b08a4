"""Finished work, kept in a run's scratch folder so that an interrupted run resumes from it."""

import io
import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyfuse.core.interfaces.saving import from_plain, to_plain
from polyfuse.core.reduction import State
from polyfuse.storage.arrays import Arrays
from polyfuse.storage.folder import Folder


@dataclass(frozen=True)
class Checkpoints:
    """The core's `Scratch`, in a folder."""

    folder: Folder

    def __truediv__(self, name: str) -> "Checkpoints":
        return Checkpoints(self.folder / name)

    @property
    def arrays(self) -> Arrays:
        return Arrays(self.folder)

    def names(self) -> list[str]:
        return self.folder.names()

    def save(self, name: str, value: Any) -> None:
        arrays: State = {}
        description = json.dumps(to_plain(value, arrays))
        np.savez(file := io.BytesIO(), allow_pickle=False, description=description, **arrays)
        self.folder.put(name, file.getvalue(), flush=True)

    def load(self, name: str) -> Any:
        if (content := self.folder.get(name)) is None:
            return None
        arrays = np.load(io.BytesIO(content), allow_pickle=False)
        return from_plain(json.loads(arrays["description"].item()), arrays.__getitem__)

    def remove(self, name: str) -> None:
        self.folder.remove(name)

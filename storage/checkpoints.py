"""Finished work, kept in a run's scratch folder so that an interrupted run resumes from it."""

import io
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyfuse.core.reduction import State
from polyfuse.storage.folder import Folder
from polyfuse.storage.nesting import from_plain, to_plain


def save(folder: Folder, name: str, value: Any) -> None:
    arrays: State = {}
    description = json.dumps(to_plain(value, arrays))
    np.savez(file := io.BytesIO(), allow_pickle=False, description=description, **arrays)
    folder.put(name, file.getvalue())


def load(folder: Folder, name: str, types: Sequence[type] = ()) -> Any:
    """Return what was saved under this name, or None."""
    if (content := folder.get(name)) is None:
        return None
    arrays = np.load(io.BytesIO(content), allow_pickle=False)
    return from_plain(json.loads(arrays["description"].item()), arrays.__getitem__, types)

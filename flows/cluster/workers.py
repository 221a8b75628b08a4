"""What runs on a worker around each task: the checks that Dask does not make."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from polyfuse.core.errors import RunError
from polyfuse.flows.cluster.failures import explained
from polyfuse.storage.folder import Folder


@cache
def software() -> dict[str, str]:
    """Describe the code that decides a result. A version number would miss an edited checkout."""
    source = hashlib.sha256()
    for package in ("core", "storage", "flows"):
        for path in sorted(Path(str(files(f"polyfuse.{package}"))).rglob("*.py")):
            source.update(path.read_text("utf-8").encode())  # As text, so that line ends do not count.
    return {
        "polyfuse": source.hexdigest()[:12],
        "Python": "{}.{}".format(*sys.version_info),
        **{name: version(name) for name in ("numba", "numpy", "scikit-learn", "scipy", "zarr")},
    }


def require_software(expected: dict[str, str]) -> None:
    found = software()
    if found != expected:
        differences = (
            f"{name} {found.get(name)} in place of {wanted}"
            for name, wanted in expected.items()
            if found.get(name) != wanted
        )
        raise RunError(
            f"A worker runs other code: {', '.join(differences)}. Install the same on every machine, and "
            "restart the workers."
        )


def run_task(expected: dict[str, str], function: Callable[..., Any], *arguments: Any) -> Any:
    """Every task checks the code, since a worker may join at any time."""
    require_software(expected)
    with explained():
        return function(*arguments)


def file_digest(folder: Folder, name: str) -> str | None:
    with explained():
        content = folder.get(name)
    return None if content is None else hashlib.sha256(content).hexdigest()

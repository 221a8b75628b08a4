"""The one check before any output is written: all that it may replace is an earlier output of its kind."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from obstore.exceptions import PermissionDeniedError

from polyfuse.core.errors import InputError, listing
from polyfuse.storage.arrays import ARRAY_CHECKSUMS
from polyfuse.storage.claim import lock
from polyfuse.storage.folder import Folder
from polyfuse.storage.parts import VERSION, own_attributes, run_parts, store_parts
from polyfuse.storage.swap import recover

Inputs = Iterable[object]  # All that a job reads. Whatever is no location, such as None, is passed over.


@dataclass(frozen=True)
class FolderKind:
    name: str
    parts: Callable[[Folder], list[str]]  # The names that belong to an earlier output in a folder.
    mark: str  # The part that is written last.

    def replaced(self, target: Folder) -> list[Folder]:
        recover(target, self.mark)
        parts, names = self.parts(target), [name for name in target.names() if not name.startswith(".")]
        if names and not parts:
            raise _foreign(target, f"holds {listing(names, 3)} and is not {self.name}")
        # Without a manifest, a store's versions are only what an interrupted writer left.
        return [] if all(map(VERSION.fullmatch, parts)) else [target / name for name in parts]


@dataclass(frozen=True)
class FileKind:
    name: str
    recognises: Callable[[BinaryIO], bool]  # It may raise ValueError or OSError in place of saying no.

    def replaced(self, target: Folder) -> list[Folder]:
        if target.local.is_dir() if target.local else target.names():
            raise InputError(f"{target} is a folder, and the output is a file. Choose another output.")
        if not target.exists():
            return []
        if not target.local or target.local.is_file():  # Reading a pipe would wait for ever.
            with target.open() as file, suppress(ValueError, OSError, EOFError):
                if not file.peek(1) or self.recognises(file):
                    return [target]
        raise _foreign(target, f"is not {self.name}")


def guard(target: Folder, kind: FolderKind | FileKind, *, overwrite: bool, inputs: Inputs = ()) -> None:
    """Refuse an output that would destroy an input, a part of another output, or somebody's own data."""
    if target.is_work:
        return
    _require_outside_other_outputs(target)
    sources = list(_sources(inputs)) if not target.local or target.exists() else []
    if any(_is_same(source, target) for source in sources):
        raise InputError(f"{target} is an input, and cannot be the output too. Choose another output.")
    replaced = kind.replaced(target)
    for source in sources:
        if any(_is_same(place, part) for part in replaced for place in (source, *source.parents)):
            raise InputError(f"Writing {target} would destroy the input {source}. Choose another output.")
    if replaced and not overwrite:
        raise already_exists(target)


@contextmanager
def claim(folder: Folder, kind: FolderKind, *, overwrite: bool, inputs: Inputs = ()) -> Iterator[None]:
    """Guard a folder, and keep other writers out of it."""
    guard(folder, kind, overwrite=True, inputs=inputs)  # Not even a lock goes into a folder that is refused.
    with lock(folder):
        guard(folder, kind, overwrite=overwrite)
        folder.parent.flush()
        yield


def already_exists(target: Folder) -> InputError:
    return InputError(f"{target} already exists. Choose another output, or pass --overwrite.")


def _foreign(target: Folder, cause: str) -> InputError:
    return InputError(
        f"{target} already exists, and {cause} from polyfuse. --overwrite replaces only an earlier output of "
        "the same kind. Choose another output."
    )


def _require_outside_other_outputs(target: Folder) -> None:
    for child, parent in zip((target, *target.parents), target.parents, strict=False):
        with suppress(PermissionError, PermissionDeniedError):  # A user need not see the folders above.
            attributes = own_attributes(parent)
            if ARRAY_CHECKSUMS in attributes or "kind" in attributes:
                raise InputError(f"{target} is inside {parent}, which polyfuse wrote. Choose another output.")
            if child.name in run_parts(parent):
                raise InputError(f"{child} is a part of the run {parent}. Choose another output.")


def _sources(inputs: Inputs) -> Iterator[Folder]:
    """Yield what is really read: links are followed, and a folder also stands for the files in it."""
    for location in inputs:
        if not isinstance(location, str | os.PathLike):
            continue
        yield (source := Folder.at(location))
        if parts := run_parts(source) or store_parts(source):
            yield from (source / name for name in parts)
        elif source.local and source.local.is_dir():
            yield from (Folder.at(path) for path in source.local.iterdir() if _is_file_or_link(path))


def _is_file_or_link(path: Path) -> bool:
    return path.is_file() or (path.is_symlink() and path.exists())


def _is_same(first: Folder, second: Folder) -> bool:
    if first.local and second.local:  # Two spellings may name one file: by letter case, or through a mount.
        with suppress(OSError):
            return os.path.samestat(first.local.lstat(), second.local.lstat())
    return first == second

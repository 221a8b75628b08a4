"""Writes one file, on a disk or on S3, so that the earlier one or the new one is always there and whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import obstore
from obstore.exceptions import AlreadyExistsError

from polyfuse.storage import disk
from polyfuse.storage.folder import Folder
from polyfuse.storage.guard import FileKind, already_exists, guard
from polyfuse.storage.temporary import temporary_folder

PART_BYTES = 5 * 2**20  # The least that S3 takes as a part of an upload.
_MOST_PARTS = 9000  # S3 takes 10,000.


@contextmanager
def whole_file(target: Folder, kind: FileKind, *, overwrite: bool, private: bool = False) -> Iterator[Path]:
    """Yield a temporary path, and put its content at `target` once it is complete."""
    guard(target, kind, overwrite=overwrite)
    with temporary_folder(target) as folder:
        draft = Path(folder.uri) / "draft"
        draft.parent.mkdir()
        yield draft
        guard(target, kind, overwrite=overwrite)  # Something may have appeared meanwhile.
        try:
            if path := target.local:
                disk.settle(draft, path, disk.templates_mask() if private and not path.exists() else 0)
                (Path.replace if overwrite else _move_unless_taken)(draft, path)
                disk.flush(path.parent)
            else:
                _upload(draft, target, overwrite)
        except (FileExistsError, AlreadyExistsError):
            raise already_exists(target) from None


def _move_unless_taken(path: Path, target: Path) -> None:
    try:
        target.hardlink_to(path)
    except FileExistsError:
        raise
    except OSError:  # The file system has no links.
        target.touch(exist_ok=False)
        path.replace(target)


def _upload(path: Path, target: Folder, overwrite: bool) -> None:
    """An upload that insists on a free name must be one request, so only a small file gets that."""
    size = path.stat().st_size
    if size <= PART_BYTES and not overwrite:
        obstore.put(*target.locate(), path, mode="create")
    else:
        obstore.put(*target.locate(), path, chunk_size=max(PART_BYTES, size // _MOST_PARTS))

"""One writer at a time, and nothing replaced unless asked."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from polyfuse.core.errors import InputError
from polyfuse.storage.folder import Folder

LOCK = ".lock"


@contextmanager
def claim(folder: Folder, *, overwrite: bool, is_leftover: Callable[[str], bool]) -> Iterator[None]:
    """Hold a folder for writing. What an interrupted writer left behind does not count as an output."""
    if folder.local and folder.local.is_file():
        raise InputError(f"{folder} is a file, and the output is a folder. Choose another output.")
    with _lock(folder):
        if not overwrite and any(name != LOCK and not is_leftover(name) for name in folder.names()):
            raise InputError(f"{folder} already exists. Choose another output, or pass --overwrite.")
        yield


@contextmanager
def _lock(folder: Folder) -> Iterator[None]:
    if folder.local is None:
        yield
        return
    created = not folder.local.exists()
    lock = FileLock(folder.local / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another run is writing to {folder}. Wait for it, or choose another output."
        ) from None
    try:
        yield
    finally:
        folder.remove(LOCK)
        lock.release()
        if created:
            with suppress(OSError):  # Only an empty folder goes.
                folder.local.rmdir()

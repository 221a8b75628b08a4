"""One writer at a time."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import obstore
from filelock import FileLock, Timeout
from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError

from polyfuse.core.errors import InputError, RunError
from polyfuse.storage.folder import FENCES, Folder

LOCK = ".lock"
LEASE_SECONDS = 20.0  # How long a writer on S3 may be silent before another takes its place.


def lock(folder: Folder) -> AbstractContextManager[None]:
    """Keep other writers out of a folder. A writer that dies, however it dies, loses its lock."""
    return _file_lock(folder.local) if folder.local else _Lease(folder).held()


def _taken(folder: Folder | Path) -> InputError:
    return InputError(f"Another run is writing to {folder}. Wait for it, or choose another output.")


@contextmanager
def _file_lock(folder: Path) -> Iterator[None]:
    if blocker := next((path for path in (folder, *folder.parents) if path.is_file()), None):
        raise InputError(f"{blocker} is a file, and the output needs a folder there. Choose another output.")
    created = not folder.exists()
    held = FileLock(folder / LOCK)
    try:
        held.acquire(blocking=False)
    except Timeout:
        raise _taken(folder) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes an open file only on release.
            (folder / LOCK).unlink()
        held.release()
        if created:
            with suppress(OSError):  # Only an empty folder goes.
                folder.rmdir()


class _Lease:
    """S3 has no locks, so the holder keeps rewriting an object, each time only if nobody else has.

    A rival watches that object change or stand still. No two machines' clocks are compared.
    """

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._object = (folder / LOCK).locate()
        self._holder = uuid.uuid4().hex.encode()
        self._tag: str | None = None
        self._turn = threading.Lock()
        self._released = threading.Event()

    @contextmanager
    def held(self) -> Iterator[None]:
        self._acquire()
        renewer = threading.Thread(target=self._keep_alive, daemon=True)
        renewer.start()
        FENCES[self._folder.uri] = self._renew
        try:
            yield
        finally:
            del FENCES[self._folder.uri]
            self._released.set()
            renewer.join()
            with suppress(RunError, BaseError):  # Then it is another's, or it lapses.
                self._renew()
                obstore.delete(*self._object)

    def _acquire(self) -> None:
        if self._write():
            return
        self._tag = first = self._current_tag()
        lapses = time.monotonic() + LEASE_SECONDS
        while self._tag is not None and time.monotonic() < lapses:
            time.sleep(LEASE_SECONDS / 40)
            self._tag = self._current_tag()
            if self._tag not in (first, None):
                raise _taken(self._folder)
        if not self._write():
            raise _taken(self._folder)

    def _current_tag(self) -> str | None:
        try:
            return obstore.head(*self._object)["e_tag"]
        except FileNotFoundError:
            return None

    def _write(self) -> bool:
        """Write the object if it is as last seen, and tell whether it is ours now."""
        content = self._holder + uuid.uuid4().hex.encode()
        try:
            written = obstore.put(
                *self._object, content, mode={"e_tag": self._tag} if self._tag else "create"
            )
            self._tag = written["e_tag"]
        except (AlreadyExistsError, PreconditionError, FileNotFoundError) as error:
            if isinstance(error, FileNotFoundError) and not self._tag:  # There is no such bucket.
                raise
            # A write of our own may have arrived although its answer was lost.
            tag = self._current_tag()
            if not (self._folder.get(LOCK) or b"").startswith(self._holder):
                return False
            self._tag = tag
        return True

    def _renew(self) -> None:
        with self._turn:
            if not self._write():
                raise RunError(
                    f"This run was silent for too long, and another has taken over {self._folder}."
                )

    def _keep_alive(self) -> None:
        while not self._released.wait(LEASE_SECONDS / 10):
            with suppress(RunError, BaseError):  # The fence reports it, before the next change.
                self._renew()

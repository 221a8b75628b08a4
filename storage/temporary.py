"""Private folders for copies of a user's data, which go however the process ends."""

import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from polyfuse.core.errors import InputError
from polyfuse.storage.claim import LOCK, lock
from polyfuse.storage.disk import close_folder
from polyfuse.storage.folder import TEMPORARY, Folder

# Its input ends when this process lets go of it, which even `kill -9` brings about.
_JANITOR = "import sys; sys.stdin.read(); import shutil; shutil.rmtree(sys.argv[1], ignore_errors=True)"


@contextmanager
def temporary_folder(beside: Folder | None = None, *, shared: bool = False) -> Iterator[Folder]:
    """Yield an empty folder next to an output, or else in `TMPDIR`.

    It is on a disk, unless the output is on S3 and the folder must be `shared` with other machines.
    """
    home = beside.parent if beside and (beside.local or shared) else Folder.at(tempfile.gettempdir())
    folder = home / f"{TEMPORARY}{uuid.uuid4().hex}"
    if not (path := folder.local):
        try:
            yield folder
        finally:
            home.remove(folder.name)
        return
    _sweep(path.parent)
    with _janitor(path), lock(folder):
        close_folder(path)
        yield folder / "files"


@contextmanager
def _janitor(path: Path) -> Iterator[None]:
    command = [sys.executable, "-I", "-S", "-c", _JANITOR, str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


def _sweep(home: Path) -> None:
    """Delete what a power cut left, or whatever else ended a process together with its janitor."""
    for path in home.glob(f"{TEMPORARY}*"):
        with suppress(InputError, OSError):  # It is in use, or somebody else's.
            if not path.is_symlink() and (path / LOCK).exists() and (path / "files").exists():
                with lock(Folder(str(path))):
                    Folder(str(path)).remove("files")
                path.rmdir()

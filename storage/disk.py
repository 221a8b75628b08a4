"""What only a local disk needs: permissions, flushing, and swapping two folders in one step."""

import ctypes
import errno
import os
import re
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from polyfuse.core.errors import InputError

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_FLUSHES_AT_ONCE = 16  # The disk serves those that wait together with one write.


def templates_mask() -> int:
    """Return the permissions that biometric templates do not get."""
    text = os.environ.get("POLYFUSE_UMASK") or "077"
    if not re.fullmatch("0{0,2}[0-7]{2}", text):
        raise InputError(f"POLYFUSE_UMASK is {text!r}. Write a umask that spares the owner, such as 027.")
    return int(text, 8)


def close_folder(path: Path) -> None:
    """Make a folder, if need be, that is as private as templates are."""
    path.mkdir(parents=True, exist_ok=True)
    set_access(path, path.stat(), templates_mask())


def set_access(path: Path, model: os.stat_result, mask: int = 0) -> None:
    """Give a file or a folder the group and the mode of `model`, less the permissions in `mask`."""
    mode, own = stat.S_IMODE(model.st_mode) & ~mask, path.stat()
    if own.st_gid != model.st_gid:
        try:
            os.chown(path, -1, model.st_gid)
        except OSError:  # What was meant for one group must not go to another.
            mode &= ~stat.S_IRWXG
    if stat.S_ISDIR(own.st_mode):
        mode |= stat.S_IRWXU  # Or it could never be replaced.
    if mode != stat.S_IMODE(own.st_mode):
        with suppress(PermissionError):  # Some disks have no modes, and a shared folder may be another's.
            path.chmod(mode)


def settle(new: Path, old: Path, mask: int = 0) -> None:
    """Ready a file or a Zarr group to take the place of `old`: give it the same access, and flush it."""
    old_file = old / "zarr.json" if new.is_dir() else old
    file_model = old_file.stat() if old_file.is_file() else None
    folder_model = old.stat() if old.is_dir() else None
    paths = [*(new.rglob("*") if new.is_dir() else ()), new]
    for path in paths:
        set_access(path, (folder_model if path.is_dir() else file_model) or path.stat(), mask)
    with ThreadPoolExecutor(_FLUSHES_AT_ONCE) as pool:
        list(pool.map(flush, paths))


def flush(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, would outlast a power cut."""
    try:
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    except PermissionError:  # Windows opens no folder, and a drop box cannot be read.
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network disks cannot be asked.
            raise
    finally:
        os.close(descriptor)


def exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, if the system can, and tell whether it did."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if os.name == "posix" else None
    if not rename or rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE):
        return False
    flush(second.parent)
    return True

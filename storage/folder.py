"""A folder of files, on a local disk or on S3. Credentials come from the environment and are never held."""

import io
import os
import re
import shutil
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any

import obstore
from obstore.store import LocalStore, S3Store

from polyfuse.core.errors import InputError
from polyfuse.storage import disk

DRAFT = ".draft-"  # Starts the name of a local file until it is whole.
WORK = ".partial"  # In an output's folder: the new output, until it is whole.
TEMPORARY = ".polyfuse-"  # Starts the name of a temporary folder.
# By URI: what raises, before a folder is changed, if this process has lost its claim on the folder.
FENCES: dict[str, Callable[[], None]] = {}

_CREDENTIALS = (
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
)


@lru_cache(maxsize=64)
def _bucket(name: str, prefix: str | None = None) -> S3Store:
    # Given no credentials, obstore asks the instance metadata address. Only the user may decide that.
    if not (
        any(all(map(os.environ.get, variables)) for variables in _CREDENTIALS)
        or os.environ.get("AWS_SKIP_SIGNATURE", "").lower() == "true"
        or os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "false"
    ):
        raise InputError(
            f"There are no credentials for s3://{name}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
            "AWS_EC2_METADATA_DISABLED=false for the machine's own role, or AWS_SKIP_SIGNATURE=true for a "
            "public bucket."
        )
    return S3Store(
        name, prefix=prefix, retry_config={"max_retries": 8, "retry_timeout": timedelta(seconds=60)}
    )


class _Object(io.RawIOBase):
    """An object on S3 as a file. Only what is read is fetched."""

    def __init__(self, store: LocalStore | S3Store, key: str) -> None:
        self._object, self._size, self._place = (store, key), obstore.head(store, key)["size"], 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._size)[whence]
        return self._place

    def readinto(self, buffer: Any) -> int:
        if (length := min(len(buffer), self._size - self._place)) <= 0:
            return 0
        buffer[:length] = bytes(obstore.get_range(*self._object, start=self._place, length=length))
        self._place += length
        return length


@dataclass(frozen=True)
class Folder:
    """Small enough to send to a task. Nothing is created until something is written."""

    uri: str

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Folder":
        text = os.fspath(location).removeprefix("file://")
        if re.fullmatch(r"s3://[\w.-]+(/.*)?", text):
            if re.search(r"/\.{0,2}/|[\x00-\x1f\x7f]", text.removeprefix("s3://").rstrip("/") + "/"):
                raise InputError(
                    f"The path in {text!r} has an empty part, '.', '..' or a control character. "
                    "Write it as s3://BUCKET/FOLDER/NAME."
                )
            return cls(text.rstrip("/"))
        if "://" in text or not text:  # It is not quoted, as it may hold a password.
            raise InputError("A location is a local path, or a URI of the form s3://BUCKET/PATH.")
        return cls(str(Path(text).expanduser().resolve()))

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.uri}/{name}")

    def __str__(self) -> str:
        return self.uri

    @property
    def local(self) -> Path | None:
        return None if self.uri.startswith("s3://") else Path(self.uri)

    @property
    def name(self) -> str:
        return self.local.name if self.local else self.uri.rpartition("/")[2]

    @property
    def parents(self) -> list["Folder"]:
        """The folders above, from the nearest to the root or the bucket."""
        if self.local:
            return [Folder(str(path)) for path in self.local.parents]
        return [Folder(self.uri.rsplit("/", up)[0]) for up in range(1, self.uri.count("/") - 1)]

    @property
    def parent(self) -> "Folder":
        return next(iter(self.parents), self)

    @property
    def is_work(self) -> bool:
        """Whether it lies among polyfuse's unfinished or temporary files, which need no care."""
        return any(name == WORK or name.startswith(TEMPORARY) for name in Path(self.uri).parts)

    def locate(self, name: str = "") -> tuple[LocalStore | S3Store, str]:
        """Return an object store, and the key there of `name`, or else of the folder itself.

        With a name, the store starts at this folder: Zarr writes a group into every folder above a key.
        """
        if self.local:
            return LocalStore(), f"{self.uri}/{name}".strip("/")
        bucket, _, prefix = self.uri.removeprefix("s3://").partition("/")
        return (_bucket(bucket, prefix or None), name) if name else (_bucket(bucket), prefix)

    def exists(self) -> bool:
        """Tell whether there is a file at this very path, or on a disk anything at all."""
        if self.local:
            return self.local.exists()
        try:
            return bool(obstore.head(*self.locate()))
        except FileNotFoundError:
            return False

    def open(self) -> io.BufferedReader:
        """Open the file at this very path."""
        return self.local.open("rb") if self.local else io.BufferedReader(_Object(*self.locate()), 2**18)

    def get(self, name: str) -> bytes | None:
        """Return a file's content, or None if there is no such file."""
        try:
            if self.local:
                return (self.local / name).read_bytes()
            return bytes(obstore.get(*(self / name).locate()).bytes())
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    def put(self, name: str, content: bytes, *, flush: bool = False, like: str | None = None) -> None:
        """Write a file. A reader sees all of it or none.

        It gets the mode of the file that it replaces, or of the one that it is `like`.
        """
        self._check_claim()
        if not self.local:
            obstore.put(*(self / name).locate(), content)
            return
        path = self.local / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(DRAFT + uuid.uuid4().hex)
        try:
            draft.write_bytes(content)
            if (model := self.local / (like or name)).is_file():
                disk.set_access(draft, model.stat())
            if flush:
                disk.flush(draft)
            draft.replace(path)
            if flush:
                disk.flush(path.parent)
        finally:
            draft.unlink(missing_ok=True)

    def flush(self) -> None:
        """Wait until the names in this folder are on the disk. What S3 has accepted is safe already."""
        if self.local and self.local.is_dir():
            disk.flush(self.local)

    def names(self) -> list[str]:
        """Return the files and folders directly inside."""
        if self.local:
            found = os.listdir(self.local) if self.local.is_dir() else []
            return sorted(name for name in found if not name.startswith(DRAFT))
        listed = obstore.list_with_delimiter(*self.locate())
        paths = {*listed["common_prefixes"], *(entry["path"] for entry in listed["objects"])}
        paths.discard(self.locate()[1])  # The empty object by which a console marks a folder.
        return sorted(path.rpartition("/")[2] for path in paths)

    def remove(self, name: str) -> None:
        """Delete a file, or a folder with all that it holds. A link goes, and its target stays."""
        self._check_claim()
        if not self.local:
            obstore.delete(self.locate()[0], self._keys(name))
        elif (path := self.local / name).is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    def move(self, name: str, target: "Folder") -> None:
        """Move a file or a folder into `target`, which is on the same disk or in the same bucket."""
        target._check_claim()
        if self.local and target.local:
            target.local.mkdir(parents=True, exist_ok=True)
            (self.local / name).replace(target.local / name)
            return
        store, prefix = self.locate()
        for key in self._keys(name):
            obstore.rename(store, key, (target / key.removeprefix(prefix).lstrip("/")).locate()[1])

    def _check_claim(self) -> None:
        for uri, fence in FENCES.copy().items():
            if f"{self.uri}/".startswith(f"{uri}/"):
                fence()

    def _keys(self, name: str) -> list[str]:
        store, key = (self / name).locate()
        below = [entry["path"] for entry in obstore.list(store, key).collect()]
        return below or ([key] if name in self.names() else [])

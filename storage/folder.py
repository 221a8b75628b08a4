"""A folder of files, on a local disk or on S3. Credentials come from the environment and are never held."""

import os
import shutil
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import obstore
from obstore.store import LocalStore, S3Store

from polyfuse.core.errors import InputError


@lru_cache(maxsize=16)
def _bucket(name: str) -> S3Store:
    return S3Store(name)


@dataclass(frozen=True)
class Folder:
    """Small enough to send to a task. Nothing is created until something is written."""

    uri: str

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Folder":
        text = os.fspath(location).removeprefix("file://")
        if text.startswith("s3://"):
            return cls(text.rstrip("/"))
        if "://" in text:
            raise InputError("A location is a local path or an s3:// URI.")
        return cls(str(Path(text).expanduser().resolve()))

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.uri}/{name}")

    def __str__(self) -> str:
        return self.uri

    @property
    def local(self) -> Path | None:
        return None if self.uri.startswith("s3://") else Path(self.uri)

    def locate(self, name: str = "") -> tuple[LocalStore | S3Store, str]:
        """Return the object store that holds `name`, and its key there."""
        if self.local:
            return LocalStore(), f"{self.uri}/{name}".strip("/")
        bucket, _, prefix = self.uri.removeprefix("s3://").partition("/")
        return _bucket(bucket), f"{prefix}/{name}".strip("/")

    def get(self, name: str) -> bytes | None:
        """Return a file's content, or None if there is no such file."""
        if self.local:
            path = self.local / name
            return path.read_bytes() if path.is_file() else None
        try:
            return bytes(obstore.get(*self.locate(name)).bytes())
        except FileNotFoundError:
            return None

    def put(self, name: str, content: bytes) -> None:
        """Write a file. A reader sees all of it or none."""
        obstore.put(*self.locate(name), content)

    def names(self) -> list[str]:
        """Return the files and folders directly inside."""
        if self.local:
            return sorted(os.listdir(self.local)) if self.local.is_dir() else []
        found = obstore.list_with_delimiter(*self.locate())
        paths = [*found["common_prefixes"], *(entry["path"] for entry in found["objects"])]
        return sorted(path.rpartition("/")[2] for path in paths)

    def remove(self, name: str) -> None:
        """Delete a file, or a folder with all that it holds."""
        if not self.local:
            obstore.delete(self.locate()[0], self._keys(name))
        elif (self.local / name).is_dir():
            shutil.rmtree(self.local / name)
        else:
            (self.local / name).unlink(missing_ok=True)

    def move(self, name: str, target: "Folder") -> None:
        """Move a file or a folder into `target`, which is on the same disk or in the same bucket."""
        if self.local and target.local:
            (self.local / name).replace(target.local / name)
            return
        store, prefix = self.locate()
        for key in self._keys(name):
            obstore.rename(store, key, target.locate(key.removeprefix(prefix).lstrip("/"))[1])

    def _keys(self, name: str) -> list[str]:
        store, key = self.locate(name)
        below = [entry["path"] for entry in obstore.list(store, key).collect()]
        return below or ([key] if name in self.names() else [])

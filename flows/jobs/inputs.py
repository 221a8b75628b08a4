"""Turns what a user names as data into a store."""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.progress import stage
from polyfuse.storage.folder import Folder
from polyfuse.storage.in_memory import InMemory
from polyfuse.storage.reading import Reading
from polyfuse.storage.store import Store, StoreWriter, is_store, write_store

if TYPE_CHECKING:
    from polyfuse.flows.cluster.executor import Executor

# Each has `ingest_<kind>(paths, reading, writer)` in `storage.formats.<kind>`. Other kinds are images.
TABLE_KINDS = ("features", "outputs", "scores")


def open_data(data: list[str], reading: Reading, scratch: Folder, executor: "Executor") -> Store:
    """Open a store, or ingest plain files into `scratch`."""
    if len(data) == 1 and (data[0].startswith("s3://") or is_store(data[0])):
        return open_store(data[0], reading)
    with write_store(scratch, overwrite=True) as writer:
        return read_files(data, reading, writer, executor)


def open_store(location: str, reading: Reading) -> Store:
    """Refuse an option that asks for more than the store was made with."""
    store = Store.open(location)
    made = store.manifest | {"quality": store.habits.get("quality", [])[: len(reading.quality)]}
    if reading.time and "time" not in store:
        raise InputError(f"{location} is a store, made without `time`. Pass that to ingest.")
    for name in ("by", "quality", "subject_pattern"):
        if name not in reading.remembered and getattr(reading, name) not in (None, made.get(name)):
            raise InputError(f"{location} is a store, made without this `{name}`. Pass that to ingest.")
    return store


def read_files(
    paths: Sequence[str | InMemory],
    reading: Reading,
    writer: StoreWriter,
    executor: "Executor | None",
    **for_images: Any,
) -> Store:
    """Ingest plain files by `reading.kind`. Only images need an executor."""
    for path in paths:
        if isinstance(path, str) and "://" not in path and is_store(path):
            raise InputError(f"{path} is a store. Give one store alone, or only plain files.")
    kind = reading.kind
    if kind is None or kind in TABLE_KINDS:
        return _read_tables(paths, reading, writer)
    from polyfuse.flows.jobs.extraction import ingest_images

    if len(paths) > 1 or executor is None or not isinstance(paths[0], str):
        raise InputError("Images come from one folder, which holds a folder for each identity.")
    return ingest_images(paths[0], kind, writer, executor, **for_images)


@stage("Reading the files")
def _read_tables(paths: Sequence[str | InMemory], reading: Reading, writer: StoreWriter) -> Store:
    from polyfuse.storage.formats.kinds import guess_kind

    for_scores = [name for name in ("quality", "subject_pattern") if getattr(reading, name)]
    kind = reading.kind or ("scores" if for_scores else guess_kind(paths, reading))
    if for_scores and kind != "scores":
        raise InputError(f"`{for_scores[0]}` is for matchers' scores, and the files are read as {kind}.")
    if reading.time and kind == "scores":
        raise InputError("`time` is for features or outputs, and the files are read as scores.")
    ingest = getattr(import_module(f"polyfuse.storage.formats.{kind}"), f"ingest_{kind}")
    store: Store = ingest(paths, reading, writer)
    return store

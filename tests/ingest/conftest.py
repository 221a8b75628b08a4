import itertools

import pytest

from polyfuse.core.errors import InputError
from polyfuse.flows.jobs.ingest import ingest
from polyfuse.storage.reading import Reading
from polyfuse.storage.store import Store


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Write files into a new folder, ingest them, and return the store. Text may separate rows by ' / '."""
    base, numbers = tmp_path_factory.mktemp("ingest"), itertools.count()

    def run(kind, files, *, into=None, **options):
        folder = base / str(next(numbers))
        folder.mkdir()
        files = files if isinstance(files, dict) else {"table.csv": files}
        if "truth" in options:
            files = {**files, "y.csv": options["truth"]}
            options["truth"] = str(folder / "y.csv")
        for name, content in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            if callable(content):
                content(folder / name)
            else:
                text = content if isinstance(content, bytes) else content.replace(" / ", "\n").encode()
                (folder / name).write_bytes(text)
        paths = [str(folder / name) for name in files if name != "y.csv"]
        ingest(kind, paths, str(into or folder / "store"), Reading(**options), append=into is not None)
        return Store.open(into or folder / "store")

    return run


@pytest.fixture
def refused(read):
    def run(message, *arguments, **options):
        with pytest.raises(InputError, match=message):
            read(*arguments, **options)

    return run


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Make small files take the paths of large ones: many blocks, many chunks, and a spill to disk."""
    monkeypatch.setattr("polyfuse.storage.formats.tables._BLOCK_CELLS", 40)
    monkeypatch.setattr("polyfuse.storage.formats.samples._LOOKUP_BYTES", 300)
    monkeypatch.setattr("polyfuse.storage.spill.MEMORY_BYTES", 200)
    monkeypatch.setattr("polyfuse.storage.spill._PAGE_BYTES", 64)
    monkeypatch.setattr("polyfuse.core.interfaces.dataset.CHUNK_BYTES", 128)

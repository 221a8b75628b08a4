import gc
import json
import os
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from polyfuse.core.interfaces.runner import Runner
from polyfuse.flows.cli import main

os.environ.update(
    PREFECT_SERVER_ANALYTICS_ENABLED="false", DO_NOT_TRACK="1", AWS_EC2_METADATA_DISABLED="true"
)
os.environ.pop("PREFECT_API_URL", None)
gc.set_threshold(200_000)  # As in the command: imports and compiled kernels make millions of lasting objects.

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


# The slow files go first, so that quick ones fill the gaps at the end. The first three compile different
# kernels. After them, those that wait for servers take turns with those that compute.
SLOW_FILES = (
    "cluster", "image_commands", "identify", "prefect_ui", "docs", "evaluate", "guarantees", "apply",
    "one_machine", "real_data", "evaluate_matchers", "s3", "install",
)  # fmt: skip


def pytest_collection_modifyitems(items):
    places = {f"test_{name}.py": place for place, name in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: places.get(item.path.name, len(places)))


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """Nothing that this process writes has to outlast a power cut. test_crashes.py checks the flushing."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="session")
def real_data():
    if "POLYFUSE_DATA" not in os.environ:
        pytest.skip("POLYFUSE_DATA does not point at the real data sets")
    return Path(os.environ["POLYFUSE_DATA"])


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The stores, runs and answers that release 0.1.0 wrote. Copy one before changing it."""
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).parent / "released" / "0.1.0.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


class InThisThread(Runner):
    def require(self, *_):
        """There is no worker that could lack a file."""

    def cancel(self):
        """There is no task that has not run."""


@pytest.fixture(autouse=True)
def inline_tasks(request, monkeypatch):
    """Commands run their tasks in this thread, which is far quicker, unless a test is about Dask."""
    if not {"dask", "servers"} & set(request.keywords):
        monkeypatch.setattr("polyfuse.flows.cluster.connecting._start", lambda *_: InThisThread())


@pytest.fixture
def polyfuse(capsys):
    """Run the command line in this process, and expect an exit status."""

    def run(*arguments, status=0):
        arguments = [str(argument) for argument in arguments]
        returned = main(arguments)
        printed = capsys.readouterr()
        assert returned == status, printed.err
        summary = Path(arguments[arguments.index("-o") + 1]) / "summary.json" if "-o" in arguments else None
        found = json.loads(summary.read_text()) if summary and summary.is_file() else None
        return SimpleNamespace(out=printed.out, err=printed.err, summary=found)

    return run

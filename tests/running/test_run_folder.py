"""A run is whole or absent, wherever its writer stops."""

import itertools
import json
from functools import partial

import numpy as np
import pytest
from running.processes import files_in
from running.stopping import is_stopped

from polyfuse.core.errors import InputError
from polyfuse.storage import run as runs
from polyfuse.storage.arrays import Arrays
from polyfuse.storage.folder import Folder
from polyfuse.storage.run import read_summary, write_run


def write(folder, number, *, overwrite=False):
    with write_run(folder, overwrite=overwrite) as run:
        run.resume(f"key{number}")
        run.results.put("value", np.array([number]))
        if number == 1:
            run.products.put("candidates.csv", b"only the first run has this")
        run.publish({"number": number}, f"report {number}")


def number_in(folder):
    """Return which run a folder holds, and check that all its parts agree."""
    number = read_summary(folder)["number"]
    assert folder.get("report.html") == f"report {number}".encode()
    assert Arrays(folder / "results.zarr").read("value").tolist() == [number]
    assert ("candidates.csv" in folder.names()) == (number == 1)
    return number


@pytest.mark.parametrize("killed", [False, True], ids=["interrupted", "killed"])
def test_overwriting_leaves_the_old_run_or_the_new_one_wherever_it_stops(tmp_path, killed):
    outcomes = []
    for stop in itertools.count():
        folder = Folder.at(tmp_path / str(stop))
        write(folder, 1)
        if not is_stopped(partial(write, folder, 2, overwrite=True), stop, killed=killed):
            break
        outcomes.append(number_in(folder))
        write(folder, 3, overwrite=True)
        assert number_in(folder) == 3
        assert folder.names() == ["report.html", "results.zarr", "summary.json"]
    assert outcomes == sorted(outcomes)
    assert min(outcomes.count(1), outcomes.count(2)) > 5


def test_an_existing_run_is_replaced_only_when_asked_and_other_files_never(tmp_path):
    folder = Folder.at(tmp_path)
    write(folder, 1)
    (tmp_path / "notes.txt").write_text("mine")
    before = files_in(tmp_path)
    with pytest.raises(InputError, match="already exists"):
        write(folder, 2)
    assert files_in(tmp_path) == before
    write(folder, 2, overwrite=True)
    assert number_in(folder) == 2
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(("key", "kept"), [("same", True), ("other", False)])
def test_work_is_resumed_only_under_the_same_key(tmp_path, key, kept):
    folder = Folder.at(tmp_path / "run")
    with pytest.raises(KeyboardInterrupt), write_run(folder, overwrite=False) as first:
        first.resume("same")
        first.scratch.put("batch-0", b"done")
        raise KeyboardInterrupt
    with pytest.raises(InputError, match="not a finished run"):
        read_summary(folder)
    with write_run(folder, overwrite=False) as second:
        second.resume(key)
        assert (second.scratch.get("batch-0") == b"done") == kept
        first.scratch.put("batch-1", b"from a task that outlived its run")
        assert ("batch-1" in second.scratch.names()) == kept


def test_a_failure_with_nothing_to_resume_leaves_nothing(tmp_path):
    with pytest.raises(InputError), write_run(Folder.at(tmp_path / "run"), overwrite=False) as run:
        run.inputs.put("chunk", b"personal data")
        raise InputError("bad")
    assert list(tmp_path.iterdir()) == []


def test_a_second_writer_is_refused_even_with_overwrite(tmp_path):
    folder = Folder.at(tmp_path)
    with write_run(folder, overwrite=False):
        for _ in range(2):  # The first refusal must not have freed the lock.
            with pytest.raises(InputError, match="Another run"):
                write(folder, 2, overwrite=True)


@pytest.mark.parametrize("output", ["data.csv", "data.csv/run"])
def test_a_file_in_the_way_is_named_and_kept(tmp_path, output):
    (tmp_path / "data.csv").write_text("kept")
    with pytest.raises(InputError, match=r"data\.csv is a file"):
        write(Folder.at(tmp_path / output), 1, overwrite=True)
    assert (tmp_path / "data.csv").read_text() == "kept"


@pytest.mark.parametrize("name", ["a b", "100%", "take#1", "é?*[x]"])
def test_any_folder_name_works(tmp_path, name):
    write(Folder.at(tmp_path / name), 1)
    assert json.loads((tmp_path / name / runs.SUMMARY).read_text())["number"] == 1

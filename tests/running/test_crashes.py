"""What a kill or a power cut leaves: the old output or the new one, and no copy of the input."""

import itertools
import os
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import xarray
from running.processes import Process, until
from running.stopping import is_stopped

from polyfuse.storage import disk
from polyfuse.storage.decisions import guard_decisions, write_decisions
from polyfuse.storage.folder import Folder
from polyfuse.storage.temporary import temporary_folder

APPLY_AND_HANG = """
import sys, time
from polyfuse.storage import disk
from polyfuse.flows.cli import main
exchange = disk.exchange
def hang(*folders):
    if sys.argv[1] == "new":
        assert exchange(*folders)
    print("hanging", flush=True)
    time.sleep(600)
disk.exchange = hang
main(sys.argv[2:])
"""


def ids_in(path):
    return xarray.open_zarr(path, consolidated=False).load().id.values.tolist()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux exchanges two folders")
@pytest.mark.filterwarnings("ignore:Object at .lock")
@pytest.mark.parametrize(("survivor", "count"), [("old", 48), ("new", 60)])
def test_a_killed_apply_leaves_whole_decisions_and_no_copy(released, tmp_path, survivor, count):
    output = shutil.copytree(released / "decisions/gallery.zarr", tmp_path / "out.zarr")
    command = ["apply", released / "runs/outputs-mean", released / "new/outputs", "-o", output, "--overwrite"]
    with Process(sys.executable, "-c", APPLY_AND_HANG, survivor, *command, TMPDIR=tmp_path) as job:
        job.until(lambda: "hanging" in job.out)
        assert any(tmp_path.rglob("scores"))
        job.popen.kill()
        until(lambda: not job.family())
    assert len(ids_in(output)) == count
    assert not any(tmp_path.rglob("scores"))
    assert not any(tmp_path.glob(".polyfuse-*"))


def test_a_copy_that_outlived_a_power_cut_goes_with_the_next_and_one_in_use_stays(tmp_path):
    output = Folder.at(tmp_path / "out.csv")
    with temporary_folder(output) as first:
        first.put("copy", b"personal")
        stale = shutil.copytree(first.local.parent, tmp_path / ".polyfuse-stale")
        with temporary_folder(output):
            assert (stale.exists(), first.get("copy")) == (False, b"personal")
    assert list(tmp_path.iterdir()) == []


def test_without_an_exchange_the_next_command_finishes_the_swap(tmp_path, monkeypatch):
    def write(path, name):
        write_decisions(str(path), [{"id": np.array([name]), name: np.array([1])}], overwrite=True)

    monkeypatch.setattr(disk, "exchange", lambda *_: False)
    found = []
    for stop in itertools.count():
        path = tmp_path / f"{stop}.zarr"
        write(path, "old")
        (path / ".mine").touch()
        if not is_stopped(partial(write, path, "new"), stop):
            break
        guard_decisions(str(path), overwrite=True, inputs=[])
        shutil.rmtree(path / ".partial", ignore_errors=True)
        (path / ".mine").unlink()
        found += ids_in(path)
        assert set(os.listdir(path)) == {"zarr.json", "id", found[-1]}
    assert [name for name, _ in itertools.groupby(found)] == ["old", "new"]


@pytest.mark.parametrize(
    "command",
    [
        "ingest outputs data/new/outputs -o out",
        "evaluate data/stores/labels --rules vote --replicates 2 -o out",
        "apply data/runs/outputs-mean data/new/outputs -o out.csv",
        "apply data/runs/outputs-mean data/new/outputs -o out.zarr",
    ],
)
def test_all_of_the_new_output_is_flushed_while_all_of_the_old_one_is_there(
    polyfuse, released, tmp_path, monkeypatch, command
):
    def inodes():
        output = Path(command.split()[-1])
        inside = output.rglob("*") if output.is_dir() else [output]
        return {path: (path.stat().st_ino, path.is_file() and path.stat().st_mtime_ns) for path in inside}

    def watch(descriptor):
        if old.items() <= inodes().items():
            flushed.add(os.fstat(descriptor).st_ino)

    monkeypatch.chdir(tmp_path)
    Path("data").symlink_to(released)
    polyfuse(*command.split())
    old, flushed = inodes(), set()
    monkeypatch.setattr(os, "fsync", watch)
    polyfuse(*command.split(), "--overwrite")
    assert inodes() != old
    assert {inode for inode, _ in inodes().values()} <= flushed

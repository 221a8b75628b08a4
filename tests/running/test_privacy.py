"""Templates are their owner's alone unless asked, and a replaced output keeps its mode."""

import os
import shutil
import stat
from pathlib import Path

import pytest

from polyfuse.storage.folder import Folder
from polyfuse.storage.run import write_run
from polyfuse.storage.store import write_store
from polyfuse.storage.temporary import temporary_folder

PRIVATE, GROUP, PUBLIC = {0o600, 0o700}, {0o640, 0o750}, {0o644, 0o755}
INGEST = "ingest features data/inputs/features -o store"
IDENTIFY = "identify data/stores/templates data/new/templates --rules whole-template -o run"
QUICK = "--rules vote --replicates 2 -o run"


@pytest.fixture
def run(polyfuse, released, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("POLYFUSE_UMASK", raising=False)
    Path("data").symlink_to(released)
    umask = os.umask(0o022)
    yield lambda command, **expected: polyfuse(*command.split(), **expected)
    os.umask(umask)


def tree(name):
    return [Path(name), *(Path(name).rglob("*") if Path(name).is_dir() else ())]


def modes(name):
    return {stat.S_IMODE(path.stat().st_mode) for path in tree(name)}


def chmod(name, wanted):
    for path in tree(name):
        path.chmod(max(wanted) if path.is_dir() else min(wanted))


@pytest.mark.parametrize(
    ("command", "part", "expected"),
    [
        (INGEST, "store", PRIVATE),
        ("ingest images data/new/palms --kind palm -o store", "store", PRIVATE),
        (IDENTIFY, "run/fuser.zarr", PRIVATE),
        (f"evaluate data/stores/features --members 4 {QUICK}", "run/fuser.zarr", PRIVATE),
        ("ingest outputs data/new/outputs -o store", "store", PUBLIC),
        (f"evaluate data/stores/labels {QUICK}", "run", PUBLIC),
        ("apply data/runs/gallery data/new/templates -o out.zarr", "out.zarr", PUBLIC),
    ],
)
def test_templates_are_private_and_the_rest_follows_the_umask(run, command, part, expected):
    run(command)
    assert modes(part) == expected


def test_templates_are_shared_on_request(run, monkeypatch):
    monkeypatch.setenv("POLYFUSE_UMASK", "027")
    run(INGEST)
    run(IDENTIFY)
    assert modes("store") == modes("run/fuser.zarr") == GROUP
    assert modes("run/report.html") == {0o644}
    monkeypatch.setenv("POLYFUSE_UMASK", "yes")
    assert "POLYFUSE_UMASK" in run(f"{INGEST} --overwrite", status=2).err


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        ("apply data/runs/gallery data/new/templates -o out.csv", PRIVATE),
        ("apply data/runs/gallery data/new/templates -o out.zarr", PRIVATE),
        ("ingest outputs data/new/outputs -o store", PRIVATE),
        (INGEST, GROUP),
        (IDENTIFY, GROUP),
    ],
)
def test_a_replaced_output_keeps_its_mode(run, command, wanted):
    run(command)
    chmod(output := command.split()[-1], wanted)
    before = modes(output)
    run(f"{command} --overwrite")
    assert modes(output) == before


@pytest.mark.parametrize(("old_run", "old_store"), [("gallery", "features"), ("outputs-mean", "outputs")])
def test_templates_do_not_inherit_a_mode_that_nobody_chose_for_them(run, old_run, old_store):
    for source, name in ((f"data/runs/{old_run}", "run"), (f"data/stores/{old_store}", "store")):
        chmod(shutil.copytree(source, name), PUBLIC)
    run(f"{IDENTIFY} --overwrite")
    run(f"{INGEST} --overwrite")
    assert modes("store") == modes("run/fuser.zarr") == PRIVATE


def test_what_is_being_written_is_closed_to_others(run):
    with (
        write_run(Folder.at("run"), overwrite=False) as writing,
        write_store(Folder.at("store")) as writer,
        temporary_folder() as copy,
    ):
        for folder in (writing.work, writer.arrays.folder, copy.parent):
            assert stat.S_IMODE(folder.local.stat().st_mode) == 0o700

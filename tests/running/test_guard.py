"""An output replaces an earlier one of its kind, and nothing else."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray
import zarr
from PIL import Image

from polyfuse.core.errors import InputError
from polyfuse.storage.contact_sheet import ContactSheet, sheet_tile
from polyfuse.storage.folder import Folder

QUICK = "--rules vote --replicates 2"


@pytest.fixture
def project(released, tmp_path, monkeypatch):
    """A user's folder: their own files, and outputs of the release."""
    monkeypatch.chdir(tmp_path)
    for name, source in {
        "run": "runs/outputs-mean",
        "search": "runs/gallery",
        "models": "new/outputs",
        "probes": "new/templates",
        "new.zarr": "stores/outputs",
        "templates": "stores/templates",
    }.items():
        shutil.copytree(released / source, name)
    Path("proj").mkdir()
    for name in ("proj/candidates.csv", "labels.csv"):
        shutil.copy(released / "new/labels.csv", name)
    Path("proj/.lock").write_text("another program's")
    shutil.copy(released / "answers/outputs-mean.csv", "earlier.csv")
    predictions = pd.DataFrame({"id": ["a"], "label": ["cat"], "confidence": [0.9]})
    for name in ("mine.csv", "mine.csv.gz"):
        predictions.to_csv(name, index=False)
    predictions.to_parquet("mine.parquet")
    zarr.open_group("mine.zarr", mode="w").create_array("label", data=np.arange(3))
    Path("link.csv").symlink_to("models/m0.csv")
    Path("alias").symlink_to("run")
    os.link("models/m1.csv", "twin.csv")
    return tmp_path


def everything_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


REFUSED = {
    "apply run new.zarr -o new.zarr": "is an input",
    "apply run models -o models/m0.csv": "is an input",
    "apply run models -o link.csv": "is an input",
    "apply run models -o twin.csv": "is an input",
    "apply run earlier.csv -o earlier.csv": "is an input",
    "apply run models --truth earlier.csv -o earlier.csv": "is an input",
    "apply run . -o earlier.csv": "is an input",
    "apply run models -o run/fuser.zarr": "a part of the run",
    "apply run models -o alias/results.zarr": "a part of the run",
    "apply run models -o search/decisions.csv": "a part of the run",
    "apply run models -o search/fuser.zarr/deep/out.csv": "inside",
    "apply run models -o new.zarr/out.csv": "inside",
    "apply run models -o new.zarr": "not a Zarr group of decisions",
    "apply run models -o mine.zarr": "not a Zarr group of decisions",
    "apply run models -o mine.csv": "not a file of decisions",
    "apply run models -o mine.csv.gz": "not a file of decisions",
    "apply run models -o mine.parquet": "not a file of decisions",
    "evaluate proj/candidates.csv --kind outputs -o proj": "is not a run",
    "evaluate search/candidates.csv --kind outputs -o search": "would destroy the input",
    "evaluate labels.csv --truth search/decisions.csv -o search": "would destroy the input",
    "evaluate new.zarr -o new.zarr": "is an input",
    "evaluate new.zarr -o .": "is not a run",
    "evaluate new.zarr -o templates": "is not a run",
    "diversity new.zarr -o run/results.zarr": "a part of the run",
    "diversity new.zarr -o new.zarr/diversity": "inside",
    "identify templates probes -o probes": "is an input",
    "ingest outputs models -o models": "is an input",
    "ingest outputs models -o run": "is not a store",
    "ingest outputs models -o mine.zarr": "is not a store",
    "ingest outputs models -o run/fuser.zarr": "a part of the run",
    "ingest images models --kind palm -o palms --contact-sheet palms/sheet.png": "inside the store",
}


def test_what_is_not_an_earlier_output_of_the_kind_is_refused_and_untouched(polyfuse, project):
    before = everything_in(project)
    for command, cause in REFUSED.items():
        for option in ([], ["--overwrite"]):
            assert cause in polyfuse(*command.split(), *option, status=2).err, command
    assert everything_in(project) == before


@pytest.mark.parametrize("ending", ["csv", "csv.gz", "parquet", "zarr"])
@pytest.mark.parametrize("kind", ["features", "trials-logistic", "gallery"])
def test_decisions_of_the_release_are_replaced(polyfuse, released, tmp_path, kind, ending):
    output, old = tmp_path / f"out.{ending}", released / ("answers" if ending == "csv" else "decisions")
    (shutil.copytree if ending == "zarr" else shutil.copy)(old / f"{kind}.{ending}", output)
    command = ["apply", released / "runs/outputs-mean", released / "stores/outputs", "-o", output]
    assert "pass --overwrite" in polyfuse(*command, status=2).err
    polyfuse(*command, "--overwrite")
    readers = {"parquet": pd.read_parquet, "zarr": lambda path: xarray.open_zarr(path, consolidated=False)}
    assert len(readers.get(ending, pd.read_csv)(output)["id"]) == 800
    assert list(tmp_path.iterdir()) == [output]


def test_nothing_of_an_earlier_run_is_left_and_the_users_files_in_it_stay(polyfuse, project):
    evaluate = f"evaluate search/data.csv --kind outputs {QUICK} -o search --overwrite".split()
    identify = "identify templates probes --rules whole-template -o search --overwrite".split()  # noqa: SIM905
    shutil.copy("labels.csv", "search/data.csv")
    for _ in range(2):  # First over the release's search, and then over today's.
        polyfuse(*evaluate)
        assert sorted(os.listdir("search")) == sorted(["data.csv", "mistakes.csv", *os.listdir("run")])
        polyfuse(*identify)

    polyfuse(*evaluate)
    polyfuse("apply", "run", "models", "-o", "search/decisions.csv")
    mine = Path("search/decisions.csv").read_bytes()
    polyfuse(*evaluate)
    assert "'decisions.csv'" in polyfuse(*identify, status=2).err
    assert Path("search/decisions.csv").read_bytes() == mine
    assert polyfuse(*evaluate).summary["job"] == "evaluate"


def test_an_output_may_go_among_the_inputs_or_where_nothing_can_be_lost(polyfuse, project):
    Path("empty").mkdir()
    Path("empty/.gitkeep").touch()
    polyfuse("ingest", "outputs", "models", "-o", "empty")
    Path("made.csv").touch()  # As mktemp does.
    polyfuse("apply", "run", "models", "-o", "made.csv", "--overwrite")
    for _ in range(2):
        polyfuse(*f"evaluate models --kind outputs {QUICK} -o models/run --overwrite".split())
    assert Path("empty/.gitkeep").exists()
    assert len(pd.read_csv("made.csv")) == 60


def test_a_damaged_output_can_be_written_again(polyfuse, project):
    for name in ("run/summary.json", "new.zarr/zarr.json"):
        Path(name).write_text("{")
    polyfuse("ingest", "outputs", "models", "-o", "new.zarr", "--overwrite")
    assert polyfuse(*f"evaluate new.zarr {QUICK} -o run --overwrite".split()).summary["job"] == "evaluate"


@pytest.mark.parametrize("ending", ["png", "jpg"])
def test_a_contact_sheet_replaces_a_sheet_and_no_other_picture(tmp_path, ending):
    path, noise = tmp_path / f"sheet.{ending}", np.random.default_rng(0).integers(256, size=(356, 400, 3))
    for overwrite, image in ((False, noise[:150, :200, 0]), (True, np.zeros((150, 200))), (True, None)):
        sheet = ContactSheet(str(path), overwrite=overwrite)
        sheet.add(
            sheet_tile(image if image is None else image.astype("f4"), {}, "[ÅÉ]" * 9, "blank"), failed=True
        )
        sheet.save()
    assert path.stat().st_mode & 0o077 == 0
    Image.fromarray(noise.astype(np.uint8)).save(path)  # Of just the size of a sheet.
    with pytest.raises(InputError, match="not a contact sheet"):
        ContactSheet(str(path), overwrite=True)


@pytest.mark.parametrize("uri", ["s3://b/a//b", "s3://b//a", "s3://b/a/../c", "s3://b/a/.", "s3://b/a\tb"])
def test_a_path_that_s3_cannot_hold_is_refused(uri):
    with pytest.raises(InputError, match="s3://BUCKET/FOLDER/NAME"):
        Folder.at(uri)

"""What the release wrote still opens, whole, and gives the release's answers. `make.py` made the archive."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

from polyfuse.storage.store import Store

STORES = [
    "features",
    "outputs",
    "labels",
    "binary",
    "searches",
    "trials",
    "templates",
    "palms",
    "eyes",
    "appended",
]
NUMBERS = ["confidence", "score", "lead", "log_likelihood_ratio", "support"]

with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz"), "r|xz") as archive:
    CASES = json.load(archive.extractfile(next(entry for entry in archive if entry.name == "./cases.json")))


@pytest.mark.parametrize("name", STORES)
def test_a_released_store_opens_whole(polyfuse, released, name):
    folder = released / "stores" / name
    assert "Every chunk is present" in polyfuse("inspect", folder).out
    manifest = json.loads((folder / "zarr.json").read_text())["attributes"]
    store = Store.open(folder)
    assert (store.n_rows, store.digest) == (manifest["rows"], manifest["digest"])
    for array in manifest["arrays"]:
        np.testing.assert_array_equal(
            store.read(array), zarr.open_array(folder / manifest["version"] / array)
        )


def assert_released_answers(released, name, decisions):
    expected, found = (
        pd.read_csv(path, dtype=str, keep_default_na=False)
        for path in (released / "answers" / f"{name}.csv", decisions)
    )
    for column in expected:
        if column in NUMBERS:
            numbers = (table[column].replace("", "nan").astype(float) for table in (found, expected))
            np.testing.assert_allclose(*numbers, rtol=1e-4, atol=1e-5, err_msg=column)
        else:
            assert found[column].tolist() == expected[column].tolist(), column


@pytest.mark.parametrize("name", CASES)
def test_a_released_run_gives_the_released_answers(polyfuse, released, tmp_path, name):
    polyfuse("apply", released / "runs" / name, released / CASES[name], "-o", tmp_path / "decisions.csv")
    assert_released_answers(released, name, tmp_path / "decisions.csv")

import csv

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from polyfuse.core.errors import InputError
from polyfuse.storage.decisions import write_decisions

READERS = {
    "csv": lambda path: pd.read_csv(path, dtype={"id": str}),
    "csv.gz": lambda path: pd.read_csv(path, dtype={"id": str}),
    "parquet": pd.read_parquet,
    "zarr": lambda path: xr.open_zarr(path, consolidated=False).to_pandas().replace("", np.nan),
}


def blocks(*ids):
    for name in ids:
        yield {
            "id": np.array([name, f"{name}é"], "T"),
            "label": np.ma.array(["a,b", "c"], mask=[False, True]),
            "confidence": np.array([0.25, np.nan], np.float32),
            "rejected": np.array([False, True]),
            "reason": np.array(["", "tie"], "T"),
        }


def failing():
    yield from blocks("new")
    raise InputError("bad row")


@pytest.mark.parametrize("suffix", READERS)
def test_decisions_come_back(tmp_path, suffix):
    write_decisions(str(tmp_path / f"new/out.{suffix}"), blocks("007", "7"), overwrite=False)
    found = READERS[suffix](tmp_path / f"new/out.{suffix}")
    assert found.id.tolist() == ["007", "007é", "7", "7é"]
    assert found.label.fillna("?").tolist() == ["a,b", "?"] * 2
    assert found.confidence.fillna(-1).tolist() == [0.25, -1] * 2
    assert found.rejected.tolist() == [False, True] * 2


@pytest.mark.parametrize("suffix", READERS)
def test_an_output_is_replaced_only_when_asked_and_only_whole(tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    with pytest.raises(InputError, match="bad row"):
        write_decisions(str(path), failing(), overwrite=False)
    assert not list(tmp_path.iterdir())
    write_decisions(str(path), blocks("old"), overwrite=False)
    for overwrite, message in ((False, "--overwrite"), (True, "bad row")):
        with pytest.raises(InputError, match=message):
            write_decisions(str(path), failing(), overwrite=overwrite)
    assert READERS[suffix](path).id[0] == "old"
    write_decisions(str(path), blocks("new"), overwrite=True)
    assert READERS[suffix](path).id[0] == "new"
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    def racing():
        (tmp_path / "out.csv").write_text("theirs")
        yield from blocks("ours")

    with pytest.raises(InputError, match="already exists"):
        write_decisions(str(tmp_path / "out.csv"), racing(), overwrite=False)
    assert (tmp_path / "out.csv").read_text() == "theirs"


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "=\n1"]
    harmless = ["-1", "+1", "-0.5", "-1e-05", "-", "a=b", 'say "hi"', "line\nbreak"]
    block = {
        "=name": np.array(formulas + harmless),
        "n": np.ma.array(-np.arange(15), mask=np.arange(15) == 0),
    }
    write_decisions(str(tmp_path / "out.csv"), [block], overwrite=False)
    with open(tmp_path / "out.csv", newline="") as file:
        texts, numbers = zip(*csv.reader(file), strict=True)
    assert list(texts) == [f"'{text}" for text in ["=name", *formulas]] + harmless
    assert numbers[:3] == ("n", "", "-1")


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(InputError, match="must end in"):
        write_decisions(str(tmp_path / "out.xlsx"), blocks("a"), overwrite=False)

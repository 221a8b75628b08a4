"""Tomorrow's files, saved in any way, get the decisions that clean ones get."""

import csv

import numpy as np
import pandas as pd
import pytest

from polyfuse.flows.jobs.apply import apply
from polyfuse.flows.jobs.evaluate import evaluate
from polyfuse.storage.reading import Reading

CLASSES = np.array(["-1", "007", "=cat"])
WRITTEN = ["-1", "007", "'=cat"]
SAVED = {
    "clean.csv": lambda frame, path: frame.to_csv(path, index=False),
    "european.csv.gz": lambda frame, path: frame.rename(columns=str.upper).to_csv(
        path, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "reversed.parquet": lambda frame, path: frame.iloc[:, ::-1].to_parquet(path),
}


def frame_of(kind, truth):
    noise = np.random.default_rng(0).normal(0, 0.01, (len(truth), 4))
    values = noise + truth[:, None] if kind == "features" else np.tile(CLASSES[truth, None], 4)
    return pd.DataFrame(values, columns=list("abcd")).assign(id=[f"{row:03}" for row in range(len(truth))])


@pytest.mark.parametrize("kind", ["features", "outputs"])
def test_saved_copies_get_the_same_decisions(tmp_path, kind):
    truth = np.arange(60) % 3
    frame_of(kind, truth).assign(label=CLASSES[truth]).to_csv(tmp_path / "known.csv", index=False)
    run, known = str(tmp_path / "run"), [str(tmp_path / "known.csv")]
    evaluate(known, run, reading=Reading(kind=kind), rules=["vote"], members=3, replicates=5)
    for name, save in SAVED.items():
        save(frame_of(kind, np.array([2, 0, 1])), tmp_path / name)
        apply(run, [str(tmp_path / name)], str(tmp_path / "out.csv"), overwrite=True)
        with open(tmp_path / "out.csv", newline="") as file:
            found = [(row["id"], row["label"]) for row in csv.DictReader(file)]
        assert found == [("000", WRITTEN[2]), ("001", WRITTEN[0]), ("002", WRITTEN[1])], name

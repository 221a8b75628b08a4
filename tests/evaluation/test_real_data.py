"""Fewer replicates than the default keep these quick; `benchmarks/accuracy.py` runs the defaults."""

import pandas as pd
import pytest


@pytest.fixture
def predictions(real_data):
    folder = real_data / "mfeat-predictions"
    return folder / "models", "--kind", "outputs", "--truth", folder / "truth.csv"


def test_mfeats_six_views(evaluate, real_data):
    summary = evaluate(*sorted((real_data / "mfeat").glob("*.csv")), "--rules", "smoothed-bins").summary
    assert summary["estimate"] >= 0.97
    assert len(summary["views"]) == 6


def test_letter(evaluate, real_data):
    arguments = real_data / "letter/letter.dat", "--no-header", "--label", -1, "--rules", "smoothed-bins"
    assert evaluate(*arguments, "--replicates", 4).summary["estimate"] >= 0.935


def test_thirty_models_fuse_well(evaluate, predictions):
    summary = evaluate(*predictions, "--folds", 5).summary
    assert summary["fuse"]
    assert summary["estimate"] >= 0.985
    assert summary["rules"]["best-member"]["accuracy"] == pytest.approx(0.975, abs=0.003)
    assert not any(summary["checks"].values())


def test_five_models_do_nearly_as_well_and_survive_losing_one(evaluate, polyfuse, predictions, tmp_path):
    assert evaluate(*predictions, "--keep", 5).summary["estimate"] >= 0.982

    truth = pd.read_csv(predictions[-1], index_col="id")["label"]
    truth[::2].to_csv(tmp_path / "truth.csv")
    tables = {path.stem: pd.read_csv(path, index_col="id") for path in predictions[0].iterdir()}

    def folder(name, members, ids):
        (tmp_path / name).mkdir()
        for seed, member in enumerate(members):
            shuffled = (
                tables[member]
                .loc[ids]
                .sample(frac=1, random_state=seed)
                .sample(frac=1, axis=1, random_state=seed)
            )
            shuffled.to_csv(tmp_path / name / f"{member}.csv")
        return tmp_path / name

    old = folder("old", tables, truth.index[::2])
    kept = evaluate(
        old, "--kind", "outputs", "--truth", tmp_path / "truth.csv", "--keep", 5, run="half"
    ).summary["kept"]

    def accuracy(absent):
        new = folder(f"without-{absent}", set(kept) - {absent}, truth.index[1::2])
        polyfuse("apply", tmp_path / "half", new, "-o", tmp_path / "decisions.csv", "--overwrite")
        decided = pd.read_csv(tmp_path / "decisions.csv", index_col="id")["label"]
        return (decided == truth[decided.index]).mean()

    whole = accuracy(None)
    assert max(whole - accuracy(member) for member in kept) < 0.01

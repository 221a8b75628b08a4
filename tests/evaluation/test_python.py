"""`polyfuse.evaluate` and `polyfuse.load`, beside the command line."""

import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from simulated import clusters, noisy_labels, noisy_probabilities

import polyfuse as package
from polyfuse.core.interfaces.model import BASE_COLUMNS

NAMES = np.array(["cat", "dog", "fox", "owl"])
BASE_KEYS = {
    "verdict",
    "recommended",
    "fuse",
    "kept",
    "estimate",
    "interval",
    "metric",
    "protocol",
    "rules",
    "tied",
}


def table_of(kind, size=600, seed=0):
    rng = np.random.default_rng(seed)
    if kind == "scores":
        mated = np.arange(size) % 3 == 0
        return (
            pd.DataFrame(rng.normal(size=(size, 3)) + 2 * mated[:, None])
            .add_prefix("m")
            .assign(label=1 * mated)
        )
    if kind == "probabilities":
        shares, truth = noisy_probabilities(rng, size, [2, 1.5, 1.5, 0.2], 2)
        return pd.DataFrame(shares[:, :, 1]).add_prefix("m").assign(label=truth)
    values, truth = (
        clusters(np.random.default_rng(0), size)
        if kind == "features"
        else noisy_labels(rng, size, [0.8, 0.7, 0.7, 0.3])
    )
    return (
        pd.DataFrame(values if kind == "features" else NAMES[values])
        .add_prefix("m")
        .assign(label=NAMES[truth])
    )


def kind_of(name):
    return "outputs" if name in ("labels", "probabilities") else name


def without_execution(summary):
    return {key: value for key, value in summary.items() if key not in ("execution", "format_version")}


@pytest.mark.dask
@pytest.mark.parametrize("name", ["labels", "probabilities", "features", "scores"])
def test_memory_and_the_command_give_the_same_summary_and_decisions(polyfuse, tmp_path, name):
    table, new = table_of(name), table_of(name, 50, seed=1).drop(columns="label")
    table.to_parquet(tmp_path / "data.parquet")
    new.to_parquet(tmp_path / "new.parquet")
    settings = {"kind": kind_of(name), "keep": 2, "seed": 3} | ({"members": 8} if name == "features" else {})
    options = [f"--{option}={value}" for option, value in settings.items()]
    done = polyfuse("evaluate", tmp_path / "data.parquet", *options, "-o", tmp_path / "command")
    result = package.evaluate(table, **settings)
    assert without_execution(result.summary) == without_execution(done.summary)
    assert set(result.summary) >= BASE_KEYS

    result.save(tmp_path / "memory")
    assert {path.name for path in (tmp_path / "memory").iterdir()} == {
        path.name for path in (tmp_path / "command").iterdir()
    }
    assert without_execution(json.loads((tmp_path / "memory/summary.json").read_text())) == without_execution(
        done.summary
    )
    stored = [
        dict(zarr.open_group(tmp_path / run / "results.zarr", mode="r").arrays())
        for run in ("memory", "command")
    ]
    np.testing.assert_equal(*({key: array[...] for key, array in own.items()} for own in stored))

    polyfuse("apply", tmp_path / "memory", tmp_path / "new.parquet", "-o", tmp_path / "decisions.parquet")
    written = pl.read_parquet(tmp_path / "decisions.parquet").to_dict(as_series=False)
    assert set(written) >= set(BASE_COLUMNS)
    for fuser in (result.fuser, package.load(tmp_path / "command")):
        assert {key: column.tolist() for key, column in vars(fuser.decide(new)).items()} == written


@pytest.mark.parametrize("name", ["labels", "probabilities", "features", "scores"])
def test_one_sample_is_decided_as_it_is_among_many(name):
    fuser = package.evaluate(table_of(name), kind=kind_of(name), replicates=4).fuser
    new = table_of(name, 30, 1)
    new = new.drop(columns="label")
    many = vars(fuser.decide(new, probabilities=True))
    samples = new.to_dict("records")
    assert all(fuser.model.block_of(sample) is not None for sample in samples)
    with ThreadPoolExecutor(4) as threads:
        singles = list(threads.map(lambda sample: vars(fuser.decide(sample, probabilities=True)), samples))
    for column in ("label", "rejected", "reason", "members_used"):
        assert [one[column] for one in singles] == many[column].tolist()
    for column in ("confidence", "probabilities"):
        assert_allclose([one[column] for one in singles], many[column], atol=1e-5)
    assert_array_equal(fuser.predict(new.to_numpy()[:1]), fuser.predict(new)[:1])


def test_every_container_gives_the_same_result(rng):
    shares, truth = noisy_probabilities(rng, 400, [2, 1.5, 1.5])
    shares, names = shares.astype(np.float32), NAMES[truth]
    by_member = {str(member): shares[:, member] for member in range(3)}
    frames = {
        name: pd.DataFrame(own, columns=NAMES).sample(frac=1, axis=1, random_state=1)
        for name, own in by_member.items()
    }
    containers = (
        shares,
        by_member,
        frames,
        {name: pl.DataFrame(frame.to_dict("list")) for name, frame in frames.items()},
    )
    results = [
        package.evaluate(data, own, folds=3)
        for data, own in zip(
            containers, (names, list(names), pd.Series(names), pl.Series(names)), strict=True
        )
    ]
    assert all(result.summary["rules"] == results[0].summary["rules"] for result in results)
    fuser = results[0].fuser
    assert fuser.classes_.tolist() == NAMES.tolist()
    for data in containers:
        assert_array_equal(fuser.predict_proba(data), fuser.predict_proba(shares))
    for one in (
        {name: own[0] for name, own in by_member.items()},
        {name: dict(frame.iloc[0]) for name, frame in frames.items()},
    ):
        assert_allclose(fuser.predict_proba(one), fuser.predict_proba(shares)[:1], atol=1e-6)


def test_a_fuser_needs_only_its_kept_members_and_keeps_its_promise():
    table, new = table_of("probabilities", 3000), table_of("probabilities", 2000, 1)
    result = package.evaluate(table, keep=2, promise="accuracy=0.98")
    fuser, kept = result.fuser, result.summary["kept"]
    decided = fuser.decide(new[kept])
    assert_array_equal(decided.label, fuser.decide(new).label)
    assert_array_equal(fuser.predict(new[kept].to_numpy()), decided.label)
    assert 0.02 < decided.rejected.mean() < 0.9
    assert (decided.label == new["label"])[~decided.rejected].mean() > 0.975
    assert fuser.decide({kept[0]: 0.99, kept[1]: None}).reason == "a promised member is missing"
    with pytest.raises(package.InputError, match="Unknown member 'other'"):
        fuser.decide({kept[0]: 0.9, "other": 0.9})


def test_a_list_of_comparisons_needs_no_kind(rng):
    probes, references = np.divmod(np.arange(1600), 40)
    table = pd.DataFrame(
        {
            "probe": probes,
            "reference": references,
            "score": rng.normal(size=1600) + 9 * (probes == references),
        }
    )
    assert package.evaluate(table).summary["rules"]["best-member"]["eer"] == 0


def test_groups_may_be_given_as_values():
    table, groups = table_of("labels"), np.arange(600) // 6
    by_value = package.evaluate(table.drop(columns="label"), table["label"], group=groups, folds=3).summary
    assert by_value["data"]["groups"] == 100
    assert (
        by_value["rules"] == package.evaluate(table.assign(who=groups), group="who", folds=3).summary["rules"]
    )


def test_a_notebook_shows_the_report_and_names_stay_text():
    result = package.evaluate(table_of("labels").rename(columns={"m0": '"><script>alert(1)'}), folds=2)
    page = result._repr_html_()
    assert page.startswith("<iframe") and page.count("<") == 2
    assert result.summary["verdict"] in repr(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kepe": 2}, "`kepe` is no option"),
        ({"keep": 0}, "keep"),
        ({"keep": 9}, "`keep` is 9"),
        ({"distance": "x"}, "`distance` .x. is none"),
    ],
)
def test_bad_options_are_named_as_python_has_them(options, message):
    with pytest.raises(package.InputError, match=message):
        package.evaluate(table_of("labels"), **options)


def test_python_needs_no_dask_prefect_or_duckdb(tmp_path):
    script = f"""
import sys, numpy as np, polyfuse
assert {{"evaluate", "load", "Gallery", "RuleFusion", "BinsFusion", "FusedClassifier"}} <= set(dir(polyfuse))
truth = np.arange(90) % 3
votes = np.column_stack([truth, truth, truth // 2])
polyfuse.evaluate(votes, truth, rules="vote", folds=2).save({str(tmp_path)!r})
assert polyfuse.load({str(tmp_path)!r}).predict(votes).tolist() == truth.tolist()
print([name for name in ("dask", "distributed", "prefect", "duckdb") if name in sys.modules])
"""
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
        == "[]\n"
    )


def test_one_sure_members_scores_are_not_taken_for_members():
    labels, truth = noisy_labels(np.random.default_rng(0), 200, [0.8])
    result = package.evaluate(np.eye(len(NAMES))[labels], truth, rules="best-member", folds=2)
    assert result.summary["data"]["members"] == 1
    assert result.summary["estimate"] == pytest.approx(np.mean(labels[:, 0] == truth), abs=0.01)


def test_an_estimator_is_calibrated_on_the_rows_as_they_were_at_fit():
    labels, truth = noisy_labels(np.random.default_rng(0), 300, [0.8, 0.7, 0.6])
    expected = package.RuleFusion("vote").fit(labels, truth).predict_proba(new := labels.copy())
    fusion = package.RuleFusion("vote").fit(labels, truth)
    labels[:], truth[:] = 0, 0
    for own in (pickle.loads(pickle.dumps(fusion)), fusion):
        np.testing.assert_array_equal(own.predict_proba(new), expected)

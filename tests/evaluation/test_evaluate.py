import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal
from simulated import clusters, noisy_labels, noisy_probabilities, write_members, write_table
from sklearn.datasets import load_digits
from twins.fusion import held_out_accuracy, majority

from polyfuse.core.classifiers import passes as stages
from polyfuse.core.classifiers import source as sources
from polyfuse.core.classifiers import task_plan as plan
from polyfuse.core.rules import plain_rules
from polyfuse.flows.cluster import connecting as cluster
from polyfuse.flows.cluster.executor import Executor

OUTPUTS = ("--kind", "outputs")
PAPER = ("--rules", "vote,bins,smoothed-bins")


def record(run, name="decision"):
    results = zarr.open_group(run / "results.zarr", mode="r")
    return dict(zip(results["candidate"][:].tolist(), results[name][:], strict=True))


@pytest.mark.dask
def test_the_demo_gives_the_known_figures_on_digits(polyfuse, tmp_path):
    done = polyfuse("demo", "-o", tmp_path / "run")
    rules = done.summary["rules"]
    assert (done.summary["protocol"], done.summary["fuse"], len(done.summary["kept"])) == ("oob", True, 100)
    assert rules["smoothed-bins"]["accuracy"] >= 0.96
    assert rules["vote"]["accuracy"] == pytest.approx(0.90, abs=0.02)
    assert rules["bins"]["accuracy"] == pytest.approx(0.06, abs=0.02)
    assert rules["bins"]["apparent"] > 0.99
    assert rules["bins"]["empty_cells"] == pytest.approx(1 - rules["bins"]["coverage"], abs=1e-3)
    assert np.diff(rules["smoothed-bins"]["interval"]) > 0.015
    assert done.summary["verdict"] in done.out

    decisions, truth = record(tmp_path / "run"), load_digits().target
    for name in ("vote", "logistic-stacking"):
        assert rules[name]["accuracy"] == pytest.approx(held_out_accuracy(decisions[name], truth), abs=1e-12)
    voted = [majority(column) for column in decisions["bins"].T.tolist()]
    assert rules["replicate-vote"]["accuracy"] == pytest.approx(held_out_accuracy([voted], truth), abs=1e-12)
    n_splits = rules["vote"]["splits"]
    assert n_splits < rules[done.summary["recommended"]]["splits"] == len(decisions["vote"]) < 200
    assert_array_equal(decisions["vote"][:n_splits] == -3, decisions["smoothed-bins"][:n_splits] == -3)
    assert (decisions["vote"][n_splits:] == -3).all()


@pytest.mark.parametrize("kind", ["features", "outputs"])
@pytest.mark.dask
def test_chunks_plans_and_workers_change_no_decision(evaluate, tmp_path, rng, monkeypatch, kind):
    values, truth = clusters(rng, 3000) if kind == "features" else noisy_labels(rng, 3000, [0.6] * 12)
    path = write_table(tmp_path / "data.csv", values, truth, group=rng.integers(300, size=3000))
    monkeypatch.setattr(sources, "_BLOCK_ROWS", 512)
    arguments = path, "--kind", kind, "--members", 12, "--keep", 9, "--replicates", 2
    arguments += "--rules", "weighted-vote,logistic-stacking,bins,smoothed-bins"
    with monkeypatch.context() as patch:
        patch.setattr(plan, "_FEWEST_PARTS", 1000)
        whole = evaluate(*arguments, "--workers", 1, run="whole").summary

    sized, plans = plan.TaskPlan.of, []

    def cramped(source, candidates, n_splits, executor):
        small = Executor(None, scheduler="", threads=executor.threads, task_bytes=400_000)
        plans.append(sized(source, candidates, n_splits, small))
        return plans[-1]

    monkeypatch.setattr(plan.TaskPlan, "of", cramped)
    monkeypatch.setattr("polyfuse.core.interfaces.dataset.CHUNK_BYTES", 12_000)
    spread = evaluate(*arguments, "--workers", 3, run="spread").summary
    first = next(one for one in plans if one.passes != [[]])
    assert len(first.parts) > 4
    assert first.write_answers == (kind == "features")
    assert any(candidate.partition[1] > 1 for group in first.passes for candidate in group)
    assert spread.pop("execution")["tasks"] > 2 * whole.pop("execution")["tasks"]
    assert spread == whole
    for name in ("decision", "level"):
        np.testing.assert_equal(record(tmp_path / "spread", name), record(tmp_path / "whole", name))


@pytest.mark.dask
def test_an_interrupted_run_resumes_from_its_finished_batches(evaluate, votes_file, monkeypatch):
    arguments = votes_file, *OUTPUTS, *PAPER, "--replicates", 12, "--workers", 1
    expected = evaluate(*arguments, run="straight").summary
    submit, started = plan.TaskPlan.submit, []

    def interrupted(self, executor, batch):
        started.append(batch.splits.numbers[0])
        if started == [0, 3, 6, 9]:
            raise KeyboardInterrupt
        return submit(self, executor, batch)

    monkeypatch.setattr(plan.TaskPlan, "submit", interrupted)
    assert evaluate(*arguments, status=130).summary is None
    assert evaluate(*arguments).summary["rules"] == expected["rules"]
    assert 9 in started[4:]
    assert 0 not in started[4:]


def test_a_job_that_cannot_fit_is_refused_with_figures(evaluate, votes_file, monkeypatch):
    monkeypatch.setattr(plan, "BYTES_PER_ROW", 2**30)
    monkeypatch.setattr(stages.Batch, "run", None)
    assert "needs 819,200 MiB" in evaluate(votes_file, *OUTPUTS, status=2).err


@pytest.mark.dask
def test_a_table_too_large_to_save_is_evaluated_only_beside_another_rule(
    evaluate, tmp_path, rng, monkeypatch
):
    path = write_table(tmp_path / "wide.csv", *noisy_labels(rng, 20_000, [0.6] * 60))
    monkeypatch.setattr(cluster, "MEMORY_LIMIT", 2**21 * cluster._TASK_SHARE)
    arguments = path, *OUTPUTS, "--replicates", 2, "--workers", 1, "--rules"
    assert "Saving the rule 'bins' needs" in evaluate(*arguments, "bins", status=2).err
    assert evaluate(*arguments, "bins,vote").summary["recommended"] == "vote"


def test_features_of_pure_noise_score_at_chance(evaluate, tmp_path, rng):
    path = write_table(tmp_path / "noise.csv", rng.normal(size=(300, 200)), np.arange(300) % 2)
    summary = evaluate(path, "--keep", 10).summary
    assert max(rule["accuracy"] for rule in summary["rules"].values()) < 0.58
    assert summary["rules"]["smoothed-bins"]["apparent"] > 0.7
    assert not summary["fuse"]


def test_groups_are_held_out_whole(evaluate, tmp_path, rng):
    """Each subject has a look of its own and a class at random, so only a leak can beat chance."""
    subjects = np.repeat(np.arange(60), 8)
    features = rng.normal(size=(60, 40))[subjects] + 0.6 * rng.normal(size=(480, 40))  # No near copies.
    path = write_table(tmp_path / "grouped.csv", features, subjects % 2, subject=subjects)
    leaky = evaluate(path, "--ignore", "subject", *PAPER, run="leaky").summary
    grouped = evaluate(path, "--group", "subject", *PAPER).summary
    assert leaky["estimate"] > 0.85
    assert grouped["interval"][0] < 0.5 < grouped["interval"][1]
    assert np.diff(grouped["interval"]) > 0.15
    held_out = record(tmp_path / "run")["vote"].reshape(-1, 60, 8) != -3
    assert_array_equal(held_out.any(2), held_out.all(2))


def test_each_view_is_evaluated_alone_too(evaluate, tmp_path, rng):
    strong, truth = clusters(rng, 400, separation=2)
    paths = (
        write_table(tmp_path / "strong.csv", strong, truth),
        write_table(tmp_path / "noise.csv", rng.normal(size=(400, 5)), truth),
    )
    summary = evaluate(
        *paths, "--folds", 4, "--rules", "vote,rank-bins,smoothed-bins", "--rank-edges", "1,3"
    ).summary
    assert summary["protocol"] == "cv"
    assert summary["views"]["noise"]["vote"]["accuracy"] < 0.35
    assert summary["views"]["strong"]["vote"]["accuracy"] > 0.9
    assert summary["rules"]["vote"]["632_plus"] is None


def test_every_rule_runs_on_probabilities_and_names_change_nothing(evaluate, tmp_path, rng):
    probabilities, truth = noisy_probabilities(rng, 500, [2, 1.5, 1.5])
    found = []
    for number, classes in enumerate(([0, 1, 2, 3], ["007", "cat", "dog", "x 1"])):
        folder = write_members(tmp_path / f"members{number}", probabilities, classes, rng)
        labels = pd.DataFrame(
            {"id": [f"s{row:05d}" for row in range(500)], "label": np.array(classes)[truth]}
        )
        labels.to_csv(tmp_path / "truth.csv", index=False)
        found.append(
            evaluate(folder, *OUTPUTS, "--truth", tmp_path / "truth.csv", run=f"run{number}").summary
        )
    assert set(found[0]["rules"]) == {*plain_rules(), "replicate-vote"}
    assert found[0]["rules"] == found[1]["rules"]
    assert found[0]["rules"]["mean"]["accuracy"] == pytest.approx(
        (probabilities.mean(1).argmax(1) == truth).mean(), abs=0.01
    )


@pytest.mark.parametrize("options", [(), ("--no-stratify",), ("--folds", 5)])
def test_fifteen_identities_of_two_samples(evaluate, tmp_path, rng, options):
    path = write_table(tmp_path / "few.csv", *clusters(rng, 30, n_classes=15, separation=5))
    assert evaluate(path, *options).summary["rules"]["vote"]["accuracy"] > 0.4


def test_unlabelled_samples_and_lone_classes_are_stated(evaluate, tmp_path, rng):
    features, truth = clusters(rng, 200, separation=2)
    truth = np.array([None] * 20 + [9, *truth[21:]])
    done = evaluate(write_table(tmp_path / "gaps.csv", features, truth), *PAPER)
    assert (done.summary["data"]["unlabelled"], done.summary["data"]["classes_of_one"]) == (20, 1)
    assert done.summary["estimate"] > 0.95
    assert "20 samples have no label" in done.out


@pytest.mark.parametrize(
    ("truth", "columns", "options", "message"),
    [
        (np.zeros(40), {}, (), "only one class"),
        (np.arange(40), {}, (), "Every class has one sample"),
        (None, {}, (), "--label"),
        (np.arange(40) % 4, {"group": np.arange(40) % 4}, (), "Each class lies within one group"),
        (np.arange(40) % 4, {"group": np.arange(40) % 3}, ("--folds", 5), "only 3 groups"),
        (np.arange(40) % 4, {}, ("--rules", "mean"), "needs probabilities"),
        (np.arange(40) % 4, {}, ("--rules", "tanh-sum"), "no rule for classifiers"),
        (np.arange(40) % 4, {}, ("--rules", "smooth"), "smoothed-bins"),
        (np.arange(40) % 4, {}, ("--keep", 101), "only 100 members"),
        (np.arange(40) % 4, {}, ("--subspace", 13), "more than 12 features"),
        (np.arange(40) % 4, {}, ("--promise", "accuracy=99"), "between 0 and 1"),
        (np.arange(40) % 4, {}, ("--promise", "fmr=1e-3"), "about accuracy"),
        (np.arange(40) % 4, {}, ("--rank-edges", "2,1"), "rising"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(
    evaluate, tmp_path, rng, truth, columns, options, message
):
    path = write_table(tmp_path / "bad.csv", rng.normal(size=(40, 12)), truth, **columns)
    assert message in evaluate(path, *options, status=2).err
    assert not (tmp_path / "run").exists()

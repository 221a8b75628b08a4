import numpy as np
import pandas as pd
import pytest
import zarr
from simulated import clusters, noisy_labels, noisy_probabilities, write_members, write_table

from polyfuse.core import RuleFusion
from polyfuse.core.classifiers import source as sources
from polyfuse.core.rules import plain_rules
from polyfuse.flows.jobs import apply as job

OUTPUTS = ("--kind", "outputs")


@pytest.fixture
def apply(polyfuse, tmp_path):
    def run(*arguments, status=0):
        output = tmp_path / "decisions.csv"
        done = polyfuse("apply", tmp_path / "run", *arguments, "-o", output, "--overwrite", status=status)
        return done.err if status else pd.read_csv(output)

    return run


def truth_file(tmp_path, truth):
    pd.DataFrame({"id": [f"s{row:05d}" for row in range(len(truth))], "label": truth}).to_csv(
        tmp_path / "truth.csv", index=False
    )
    return "--truth", tmp_path / "truth.csv"


@pytest.mark.parametrize("rule", plain_rules())
def test_the_saved_fuser_decides_as_the_estimator_does(evaluate, apply, tmp_path, rng, rule):
    probabilities, truth = noisy_probabilities(rng, 500, [2, 1.5, 1.5])
    old, new = (
        write_members(tmp_path / name, part, list("abcd"), rng)
        for name, part in (("old", probabilities[:300]), ("new", probabilities[300:]))
    )
    names = np.array(list("abcd"))[truth]
    evaluate(old, *OUTPUTS, *truth_file(tmp_path, names[:300]), "--rules", rule, "--folds", 2)
    expected = (
        RuleFusion(rule, reject_label="").fit(probabilities[:300], names[:300]).predict(probabilities[300:])
    )
    decided = apply(new).sort_values("id")
    assert decided["label"].fillna("").tolist() == expected.tolist()
    assert decided["rejected"].tolist() == (expected == "").tolist()


def test_the_estimate_and_the_confidence_hold_on_new_data(evaluate, apply, tmp_path, rng, monkeypatch):
    accuracies = [0.8, 0.7, 0.6, 0.6, 0.5]
    summary = evaluate(
        write_table(tmp_path / "old.csv", *noisy_labels(rng, 3000, accuracies)), *OUTPUTS
    ).summary
    labels, truth = noisy_labels(rng, 20_000, accuracies)
    ids = [f"{number:06d}" for number in rng.permutation(20_000)]
    monkeypatch.setattr(sources, "_BLOCK_ROWS", 1024)
    decided = apply(write_table(tmp_path / "new.csv", labels, id=ids))
    right = decided["label"] == truth
    assert pd.read_csv(tmp_path / "decisions.csv", dtype=str)["id"].tolist() == ids
    assert summary["interval"][0] < right.mean() < summary["interval"][1]
    bands = (
        pd.DataFrame({"right": right, "confidence": decided["confidence"]})
        .groupby(pd.qcut(decided["confidence"], 4, duplicates="drop"))
        .mean()
    )
    assert np.ptp(bands["confidence"]) > 0.2
    assert np.abs(bands["right"] - bands["confidence"]).max() < 0.04


@pytest.mark.parametrize("rule", ["mean", "product", "vote", "smoothed-bins", "bins", "probability-stacking"])
def test_confidence_holds_when_most_members_are_absent(evaluate, apply, tmp_path, rng, rule):
    probabilities, truth = noisy_probabilities(rng, 7000, [1.2] * 6)
    old = write_members(tmp_path / "old", probabilities[:3000], range(4), rng)
    evaluate(old, *OUTPUTS, *truth_file(tmp_path, truth[:3000]), "--rules", rule)
    decided = apply(write_members(tmp_path / "new", probabilities[3000:, :2], range(4), rng)).sort_values(
        "id"
    )
    right = decided["label"] == truth[3000:]
    assert right.mean() < 0.8
    assert decided["confidence"].mean() == pytest.approx(right.mean(), abs=0.04)


def test_a_member_that_lacks_a_class_does_not_answer(evaluate, apply, tmp_path, rng):
    probabilities, truth = noisy_probabilities(rng, 1000, [3, 3])
    folder = write_members(tmp_path / "old", probabilities, list("abcd"), rng)
    truth = truth_file(tmp_path, np.array(list("abcd"))[truth])
    assert evaluate(folder, *OUTPUTS, *truth, "--rules", "mean", "--promise", "accuracy=0.9").summary[
        "promise"
    ]["granted"]
    pd.read_csv(folder / "m0.csv").drop(columns="c").to_csv(folder / "m0.csv", index=False)
    assert set(apply(folder)["reason"]) == {"a promised member is missing"}
    pd.read_csv(folder / "m1.csv").drop(columns="c").to_csv(folder / "m1.csv", index=False)
    assert "no scores for the class 'c'" in apply(folder, status=2)


def test_arrays_take_the_fusers_classes_in_sorted_order(evaluate, apply, tmp_path, rng):
    probabilities, truth = noisy_probabilities(rng, 200, [9, 9], 3)
    names = np.array(["ant", "bee", "cat"])[truth]
    np.save(tmp_path / "models.npy", probabilities)
    np.save(tmp_path / "truth.npy", names.astype(str))
    evaluate(tmp_path / "models.npy", *OUTPUTS, "--truth", tmp_path / "truth.npy", "--rules", "mean")
    assert apply(tmp_path / "models.npy")["label"].tolist() == names.tolist()


def test_features_are_matched_by_name_and_an_absent_view_is_missing(evaluate, apply, tmp_path, rng):
    features, truth = clusters(rng, 900, width=16, separation=1.5)
    old = [
        write_table(tmp_path / f"{name}.csv", features[:600, at : at + 8], truth[:600], name)
        for name, at in (("a", 0), ("b", 8))
    ]
    evaluate(*old, "--rules", "smoothed-bins", "--keep", 20)
    new = [
        write_table(tmp_path / f"new-{name}.csv", features[600:, at : at + 8], None, name)
        for name, at in (("b", 8), ("a", 0))
    ]
    both = apply(*new)
    assert (both["label"] == truth[600:]).mean() > 0.95
    assert set(both["members_used"]) == {20}
    pd.read_csv(new[0]).iloc[:, ::-1].to_csv(new[0], index=False)
    pd.testing.assert_frame_equal(apply(*new), both)
    alone = apply(new[0])
    assert (alone["label"] == truth[600:]).mean() > 0.85
    assert alone["members_used"].max() < 20
    pd.read_csv(new[0]).drop(columns="b3").to_csv(tmp_path / "b.csv", index=False)
    assert "'b3'" in apply(tmp_path / "b.csv", status=2)


def test_unknown_classes_and_members_are_named(evaluate, apply, votes_file, tmp_path):
    evaluate(votes_file, *OUTPUTS, "--rules", "vote")
    table, path = pd.read_csv(votes_file).drop(columns="label"), tmp_path / "new.csv"
    table.replace({3: 17}).to_csv(path, index=False)
    assert "Unknown class '17'" in apply(path, status=2)
    table.rename(columns={"m2": "forest"}).to_csv(path, index=False)
    assert "Unknown member 'forest'" in apply(path, status=2)
    assert not (tmp_path / "decisions.csv").exists()


def test_a_fuser_of_probabilities_refuses_bare_labels(evaluate, apply, tmp_path, rng):
    probabilities, truth = noisy_probabilities(rng, 200, [2, 2])
    evaluate(
        write_members(tmp_path / "old", probabilities, range(4), rng),
        *OUTPUTS,
        *truth_file(tmp_path, truth),
        "--rules",
        "mean",
    )
    assert "needs probabilities" in apply(
        write_table(tmp_path / "new.csv", probabilities.argmax(2)), status=2
    )


def test_the_fuser_remembers_distances(evaluate, apply, tmp_path, rng):
    scores, truth = noisy_probabilities(rng, 300, [4, 1])
    scores[:, 0] = -np.log(scores[:, 0])
    folder = write_members(tmp_path / "old", scores, range(4), rng)
    evaluate(folder, *OUTPUTS, *truth_file(tmp_path, truth), "--distance", "m0", "--rules", "weighted-vote")
    assert (apply(folder).sort_values("id")["label"] == truth).mean() > 0.95


def test_the_fuser_remembers_what_means_rejection(evaluate, apply, tmp_path, rng):
    labels, truth = noisy_labels(rng, 300, [0.9] * 3)
    path = write_table(tmp_path / "old.csv", np.where(rng.random(labels.shape) < 0.1, -1, labels), truth)
    evaluate(path, *OUTPUTS, "--reject-label=-1", "--rules", "smoothed-bins")
    assert (apply(path)["label"] == truth).mean() > 0.9


def test_a_promise_holds_and_covers_only_complete_samples(evaluate, apply, tmp_path, rng):
    accuracies = [0.8, 0.75, 0.7, 0.7, 0.6]
    old = write_table(tmp_path / "old.csv", *noisy_labels(rng, 6000, accuracies))
    summary = evaluate(old, *OUTPUTS, "--promise", "accuracy=0.98", "--rules", "naive-bayes").summary
    assert summary["estimate"] < 0.95
    assert summary["promise"]["granted"]
    untouched = (zarr.open_array(tmp_path / "run/results.zarr/decision", mode="r")[0] == -3).all(0)
    assert untouched.sum() >= summary["promise"]["set_aside"] == 3000

    labels, truth = noisy_labels(rng, 20_000, accuracies)
    gappy = labels.astype(object)
    gappy[:100, 4] = None
    decided = apply(write_table(tmp_path / "new.csv", gappy))
    accepted = ~decided["rejected"]
    # One promise in twenty may fall just short; test_guarantees.py counts how many do.
    assert (decided["label"] == truth)[accepted].mean() == pytest.approx(0.985, abs=0.01)
    assert accepted.mean() == pytest.approx(summary["promise"]["coverage"], abs=0.03)
    assert accepted[100:].equals(decided["confidence"][100:] >= summary["promise"]["threshold"])
    assert set(decided["reason"][:100]) == {"a promised member is missing"}
    assert "lacks 'm4'" in apply(write_table(tmp_path / "new.csv", labels[:, :4]), status=2)


def test_a_lone_models_own_probabilities_carry_a_promise(evaluate, apply, tmp_path, rng):
    probabilities, truth = noisy_probabilities(rng, 9000, [2.5])
    old = write_members(tmp_path / "old", probabilities[:4000], range(4), rng)
    summary = evaluate(
        old, *OUTPUTS, *truth_file(tmp_path, truth[:4000]), "--promise", "accuracy=0.97"
    ).summary
    assert (summary["recommended"], summary["promise"]["granted"]) == ("best-member", True)
    assert summary["estimate"] < 0.93
    decided = apply(write_members(tmp_path / "new", probabilities[4000:], range(4), rng)).sort_values("id")
    assert (decided["label"] == truth[4000:])[~decided["rejected"]].mean() == pytest.approx(0.98, abs=0.012)


def test_a_refused_promise_says_how_much_data_it_would_take(evaluate, votes_file):
    done = evaluate(votes_file, *OUTPUTS, "--promise", "accuracy=0.995")
    promise = done.summary["promise"]
    assert (promise["granted"], promise["threshold"], promise["needed_at_least"]) == (False, None, 2 * 598)
    assert f"{promise['needed']:,} samples" in done.out


def test_parquet_and_zarr_hold_the_same_decisions(evaluate, apply, polyfuse, features_file, tmp_path):
    evaluate(features_file, "--rules", "smoothed-bins")
    expected = apply(features_file)
    for name in ("decisions.parquet", "decisions.zarr"):
        polyfuse("apply", tmp_path / "run", features_file, "-o", tmp_path / name)
        assert (
            "already exists"
            in polyfuse("apply", tmp_path / "run", features_file, "-o", tmp_path / name, status=2).err
        )
    assert pd.read_parquet(tmp_path / "decisions.parquet")["label"].tolist() == expected["label"].tolist()
    assert (
        zarr.open_group(tmp_path / "decisions.zarr", mode="r")["confidence"][:].tolist()
        == expected["confidence"].tolist()
    )
    assert expected["support"].min() >= 1


def test_a_damaged_fuser_is_refused(evaluate, apply, votes_file, tmp_path):
    evaluate(votes_file, *OUTPUTS, "--rules", "smoothed-bins")
    next(
        path for path in (tmp_path / "run/fuser.zarr/model.state.tiles/c").rglob("*") if path.is_file()
    ).unlink()
    assert "damaged" in apply(votes_file, status=2)


def test_a_run_replaced_while_it_is_applied_gives_no_decisions(
    evaluate, apply, votes_file, tmp_path, monkeypatch
):
    evaluate(votes_file, *OUTPUTS, "--rules", "vote")
    load = job.load_model

    def replaced(*saved):
        (tmp_path / "run/summary.json").write_text('{"job": "evaluate"}')
        return load(*saved)

    monkeypatch.setattr(job, "load_model", replaced)
    assert "was replaced" in apply(votes_file, status=1)
    assert not (tmp_path / "decisions.csv").exists()

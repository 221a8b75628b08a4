"""The verdict on data that is no clean random sample: copies, drift, groups, gaps, and unlike new data."""

import numpy as np
import pandas as pd
import pytest
from simulated import clusters, noisy_labels, noisy_probabilities, write_table

import polyfuse as package
from polyfuse.storage.formats.times import as_seconds

OUTPUTS = ("--kind", "outputs")


def covers(summary, value):
    return summary["interval"][0] <= value <= summary["interval"][1]


@pytest.mark.parametrize("jitter", [0, 0.03])
def test_noise_with_repeated_rows_scores_at_chance(rng, jitter):
    features, truth = np.repeat(rng.normal(size=(400, 20)), 3, 0), np.repeat(rng.integers(2, size=400), 3)
    result = package.evaluate(
        features + jitter * rng.normal(size=features.shape), truth, kind="features", rules="smoothed-bins"
    )
    assert result.summary["data"]["copies"] == 800
    assert covers(result.summary, 0.5)
    assert "800 copies" in str(result)


def test_an_oversampled_class_earns_no_promise(rng):
    truth = np.arange(2100) >= 2000
    features = rng.normal(size=(2100, 20)) + 0.15 * truth[:, None]
    rows = rng.permutation([*range(2000), *rng.integers(2000, 2100, 2000)])
    summary = package.evaluate(features[rows], truth[rows], kind="features", promise="accuracy=0.95").summary
    assert not summary["promise"]["granted"]
    assert summary["estimate"] < 0.7


def drifting(rng, n_periods, size=600):
    """In each period another three of nine members are good."""
    periods = np.repeat(np.arange(n_periods), size)
    good = np.array([rng.permutation(9) < 3 for _ in range(n_periods)])[periods]
    truth = rng.integers(4, size=len(periods))
    labels = (
        truth[:, None]
        + (rng.random(good.shape) > np.where(good, 0.97, 0.35)) * rng.integers(1, 4, good.shape)
    ) % 4
    return pd.DataFrame(labels).add_prefix("m").assign(label=truth), periods


def test_without_a_time_an_order_that_matters_gives_both_figures(rng):
    table, periods = drifting(rng, 15)
    old, new = table[periods < 5], table[periods >= 5]
    result = package.evaluate(old, promise="accuracy=0.97")
    summary, accuracy = result.summary, np.mean(result.fuser.predict(new, accept_unlike=True) == new["label"])
    assert accuracy < summary["order"]["shuffled"][0]
    assert covers(summary, accuracy) and covers(summary, summary["estimate"])
    assert (summary["promise"]["granted"], summary["promise"]["cause"]) == (False, "order")
    assert "--no-time" in str(result)
    assert "order" not in package.evaluate(old, no_time=True, folds=2).summary


def test_with_a_time_the_splits_run_forward_whatever_the_rows_order(evaluate, tmp_path, rng):
    table, periods = drifting(rng, 10, 300)
    days = pd.Timestamp("2024-01-09") + pd.to_timedelta(periods, "D")
    table.assign(time=periods).to_csv(tmp_path / "numbers.csv", index=False)
    table.assign(day=days.strftime("%d.%m.%Y")).sample(frac=1, random_state=1).to_csv(
        tmp_path / "dates.csv", index=False
    )
    options = *OUTPUTS, "--rules", "weighted-vote"
    first = evaluate(tmp_path / "numbers.csv", *options, run="numbers").summary
    second = evaluate(tmp_path / "dates.csv", *options, "--time", "day").summary
    assert first["protocol"] == "forward"
    assert first["periods"]["accuracy"][:2] == [None, None]
    assert first["periods"] == second["periods"]
    assert "Over time" in (tmp_path / "run/report.html").read_text()
    assert (
        evaluate(tmp_path / "numbers.csv", *options, "--no-time", run="none").summary["data"]["members"] == 9
    )


def test_recent_rows_weigh_more_only_where_that_predicts_better(rng):
    early, late = (
        noisy_labels(rng, size, strengths)
        for size, strengths in ((3500, [0.9, 0.4, 0.5]), (1500, [0.4, 0.9, 0.5]))
    )
    labels, truth = map(np.concatenate, zip(early, late, strict=True))
    changed = package.evaluate(labels, truth, time=np.arange(5000), rules="best-member").summary
    assert (changed["kept"], changed["periods"]["weights"][0] < 0.1) == (["1"], True)
    assert (
        package.evaluate(*early, time=np.arange(3500), rules="best-member").summary["periods"]["weights"]
        == [1] * 10
    )


@pytest.mark.parametrize(
    "cells",
    [
        ["2023-12-31", "2024-01-02", "2024-10-01"],
        ["2024/1/9 9:05", "2024/1/9 10:00", "2024/1/10"],
        ["12/31/2023", "1/2/2024", "2/1/2024"],
        ["2024-01-01T12:00+02:00", "2024-01-01T11:00Z", "2024-02"],
        ["9", "10", "1e2"],
    ],
)
def test_times_sort_as_people_mean_them(cells):
    assert (np.diff(as_seconds(cells)) > 0).all()


@pytest.mark.parametrize(
    ("cells", "message"), [(["01/02/2024", "02/01/2024"], "day or the month"), (["Monday"], "cannot be read")]
)
def test_a_doubtful_time_is_refused(cells, message):
    with pytest.raises(package.InputError, match=message):
        as_seconds(cells)


def test_electricitys_past_covers_its_future(real_data):
    past, future = (pd.read_csv(real_data / f"electricity/{part}.csv") for part in ("past", "future"))
    result = package.evaluate(past, promise="accuracy=0.9")
    decided = result.fuser.decide(future)
    right = decided.best_guess == future["label"]
    assert covers(result.summary, right.mean())
    assert not result.summary["promise"]["granted"] or right[~decided.rejected].mean() >= 0.9


def test_a_promise_is_about_decisions_and_not_subjects(rng):
    sizes = np.where(np.arange(3000) % 100 == 0, 100, 1)
    groups = np.repeat(rng.permutation(3000), sizes)
    labels, truth = noisy_labels(rng, len(groups), [0.98] * 3)
    hard = (np.repeat(sizes, sizes) > 1) & (rng.random(len(groups)) < 0.4)
    labels[hard] = (truth[hard, None] + 1) % 4
    assert not package.evaluate(labels, truth, group=groups, promise="accuracy=0.97", rules="vote").summary[
        "promise"
    ]["granted"]


def test_a_few_huge_groups_are_questioned(rng):
    assert "--by" in str(
        package.evaluate(
            *noisy_labels(rng, 1500, [0.8] * 3), group=np.arange(1500) % 5, rules="vote", folds=5
        )
    )


def test_figures_by_a_column_show_who_is_served_worse(rng):
    parts = [noisy_labels(rng, 2000, [accuracy] * 3, 2) for accuracy in (0.9, 0.7)]
    labels, truth = map(np.concatenate, zip(*parts, strict=True))
    by = package.evaluate(
        labels, truth, by=np.repeat(["a", "b"], 2000), rules="vote", folds=2, no_time=True
    ).summary["by"]
    wrong = (labels.sum(1) > 1) != truth
    assert by["groups"]["b"]["accuracy"] == pytest.approx(1 - wrong[2000:].mean())
    assert by["groups"]["a"]["false_negative_rate"]["rate"] == pytest.approx(
        wrong[:2000][truth[:2000] == 1].mean()
    )
    assert by["worst_ratio"]["error_rate"] == {
        "ratio": pytest.approx(wrong[2000:].sum() / wrong[:2000].sum()),
        "highest": "b",
        "lowest": "a",
    }


def test_what_is_saved_is_no_worse_than_a_constant_guess(rng):
    labels, truth = noisy_labels(rng, 400, [0.5] * 4, 2, prior=[0.87, 0.13])
    result = package.evaluate(labels, truth)
    assert (result.summary["recommended"], result.summary["kept"]) == ("constant", [])
    assert set(result.fuser.predict(labels)) == {0}
    assert "constant guess, which is saved" in result.summary["verdict"]


def test_the_verdict_says_which_losing_rule_is_saved(rng):
    summary = package.evaluate(*noisy_probabilities(rng, 600, [5, 0, 0, 0, 0]), rules="vote,median").summary
    assert not summary["fuse"]
    assert f"{summary['recommended']} is saved" in summary["verdict"]


def gappy(rng, size, accuracies, missing):
    labels, truth = noisy_labels(rng, size, accuracies)
    return np.where(rng.random(labels.shape) < missing, np.nan, labels), truth


def test_members_rank_by_their_rate(rng):
    fuser = package.evaluate(*gappy(rng, 2000, [0.46, 0.9, 0.8], [0.05, 0.8, 0.8]), rules="best-member").fuser
    assert fuser.model.state["order"].tolist() == [1, 2, 0]


def test_a_promise_covers_gaps_like_the_evaluated_ones(rng):
    shape = [0.995, 0.8, 0.8], [0, 0.7, 0.7]
    result = package.evaluate(*gappy(rng, 3000, *shape), promise="accuracy=0.98", rules="naive-bayes")
    labels, truth = gappy(rng, 5000, *shape)
    decided = result.fuser.decide(labels)
    assert result.summary["promise"]["granted"]
    assert decided.rejected.mean() < 0.05
    assert (decided.label == truth)[~decided.rejected].mean() > 0.98
    labels[:, 0] = np.nan
    assert result.fuser.decide(labels).rejected.all()


def test_a_batch_with_far_more_gaps_gets_no_promise(rng):
    fuser = package.evaluate(*gappy(rng, 4000, [0.9] * 4, 0.3), promise="accuracy=0.95", rules="vote").fuser
    with pytest.raises(package.InputError, match="more answers are missing"):
        fuser.decide(gappy(rng, 500, [0.9] * 4, 0.7)[0])


@pytest.mark.parametrize("rule", ["vote", "logistic-stacking", "smoothed-bins"])
def test_confidence_knows_which_member_is_missing(rng, rule):
    accuracies = [0.95, 0.6, 0.6, 0.6, 0.6]
    fuser = package.evaluate(*noisy_labels(rng, 5000, accuracies), rules=rule).fuser
    for member in (0, 4):
        labels, truth = gappy(rng, 10_000, accuracies, np.arange(5) == member)
        decided = fuser.decide(labels)
        right = (decided.label == truth)[~decided.rejected]
        assert decided.confidence[~decided.rejected].mean() == pytest.approx(right.mean(), abs=0.025)


def test_rescaled_features_are_refused_unless_accepted(polyfuse, evaluate, tmp_path, rng):
    features, truth = clusters(rng, 2400, separation=1.5)
    features = 10 * features + 50
    evaluate(
        write_table(tmp_path / "old.csv", features[:2000], truth[:2000], "f"),
        "--promise",
        "accuracy=0.95",
        "--rules",
        "vote",
    )
    new = write_table(tmp_path / "new.csv", (features[2000:] - 50) / features.std(0), prefix="f")
    arguments = "apply", tmp_path / "run", new, "-o", tmp_path / "decisions.csv"
    refusal = polyfuse(*arguments, status=2).err
    assert "column 'f" in refusal and "--accept-unlike" in refusal
    assert not (tmp_path / "decisions.csv").exists()
    assert "No estimate or promise holds" in polyfuse(*arguments, "--accept-unlike").out
    assert "promise" not in (tmp_path / "decisions.csv").read_text()


def test_rows_of_a_class_never_seen_are_rejected_and_counted(polyfuse, evaluate, tmp_path, rng):
    features, truth = clusters(rng, 1500, n_classes=5, separation=3)
    old = np.flatnonzero(truth[:1000] < 4)
    new = np.append(1000 + np.flatnonzero(truth[1000:] < 4), [1004, 1009, 1014])
    evaluate(write_table(tmp_path / "old.csv", features[old], truth[old]), "--rules", "vote")
    path = write_table(tmp_path / "new.csv", features[new], truth[new])
    done = polyfuse("apply", tmp_path / "run", path, "-o", tmp_path / "decisions.csv")
    decided = pd.read_csv(tmp_path / "decisions.csv")
    assert decided[-3:][["reason", "confidence"]].to_numpy().tolist() == [["unlike any class", 0]] * 3
    assert decided["rejected"][:-3].mean() < 0.01
    assert "3 samples was never evaluated" in done.out


def test_an_inverted_member_is_named_and_one_class_alone_is_fine(rng):
    shares, truth = noisy_probabilities(rng, 3000, [2, 2, 2, 2], 2)
    table = pd.DataFrame(shares[:, :, 1]).add_prefix("m")
    fuser, new = package.evaluate(table[:2000], truth[:2000], rules="mean").fuser, table[2000:]
    assert np.mean(fuser.predict(new[truth[2000:] == 1]) == 1) > 0.95
    with pytest.raises(package.InputError, match="'m2'"):
        fuser.predict(new.assign(m2=1 - new["m2"]))


def test_features_that_never_vary_are_named_as_the_cause(evaluate, tmp_path):
    assert (
        "never vary" in evaluate(write_table(tmp_path / "flat.csv", np.ones((40, 6)), np.arange(40) % 2)).out
    )


def test_ten_thousand_members_can_vote(rng, monkeypatch):
    monkeypatch.setattr("polyfuse.core.interfaces.runner.Runner.own_bytes", 2**30)
    result = package.evaluate(*noisy_labels(rng, 60, [0.4] * 10_000), rules="vote", folds=2)
    assert result.summary["estimate"] == 1
    assert "Redundancy is not shown" in str(result)


def test_the_mistakes_are_listed_with_the_most_confident_first(evaluate, tmp_path, rng):
    labels, truth = noisy_labels(rng, 500, [0.9] * 5)
    truth[7], labels[7] = 0, 1
    evaluate(write_table(tmp_path / "votes.csv", labels, truth), *OUTPUTS, "--rules", "naive-bayes")
    mistakes = pd.read_csv(tmp_path / "run/mistakes.csv")
    assert mistakes.iloc[0][["id", "truth", "label"]].tolist() == [7, 0, 1]
    assert (mistakes["truth"] == truth[mistakes["id"]]).all()

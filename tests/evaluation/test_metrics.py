"""Each metric against scikit-learn's, and what choosing a metric changes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from simulated import noisy_labels, noisy_probabilities, write_table
from sklearn import metrics as peer

import polyfuse as package
from polyfuse.core.metrics import METRICS, reported
from polyfuse.core.metrics.metric import Goal, Judged
from polyfuse.core.rules import plain_rules


def peers(truth, labels, shares, costs):
    two, one_hot = shares.shape[1] == 2, np.eye(shares.shape[1])[truth]
    ranked = (truth, shares[:, 1]) if two else (one_hot, shares)
    return {
        "accuracy": peer.accuracy_score(truth, labels),
        "balanced_accuracy": peer.balanced_accuracy_score(truth, labels),
        "auc": peer.roc_auc_score(*ranked),
        "average_precision": peer.average_precision_score(*ranked),
        "log_loss": peer.log_loss(truth, shares),
        "brier": peer.brier_score_loss(truth, shares),
        "f1": peer.f1_score(truth, labels, average="binary" if two else "macro"),
        "cost": (peer.confusion_matrix(truth, labels) * costs).sum() / len(truth),
    } | (
        {"recall": peer.recall_score(truth, labels), "precision": peer.precision_score(truth, labels)}
        if two
        else {}
    )


def judged(seed, n_classes, size=3000):
    rng = np.random.default_rng(seed)
    shares, truth = noisy_probabilities(rng, size, [rng.uniform(0.5, 3)], n_classes)
    goal = Goal(n_classes, positive=1 if n_classes == 2 else None, costs=rng.uniform(0, 30, (n_classes,) * 2))
    return goal, Judged(shares[:, 0].argmax(1), shares[:, 0], truth, np.ones(size))


@pytest.mark.parametrize("n_classes", [2, 3, 10])
@pytest.mark.parametrize("seed", range(3))
def test_each_metric_is_scikit_learns(seed, n_classes):
    goal, samples = judged(seed, n_classes)
    expected = peers(samples.truth, samples.labels, samples.probabilities, goal.costs)
    assert {metric.key for metric in reported(goal)} == set(expected)
    for metric in reported(goal):
        assert metric.of(samples) == pytest.approx(
            expected[metric.key], abs=1e-3 if metric.tally == "curves" else 1e-6
        )


@pytest.mark.parametrize("digits", [1, 2])
def test_tied_probabilities_count_as_in_scikit_learn(digits):
    goal, samples = judged(0, 2)
    samples = samples._replace(probabilities=samples.probabilities.round(digits))
    for name, score in (("auc", peer.roc_auc_score), ("average-precision", peer.average_precision_score)):
        expected = score(samples.truth, samples.probabilities[:, 1])
        assert METRICS[name](goal).of(samples) == pytest.approx(expected, abs=1e-3)


@given(
    seed=st.integers(0, 99),
    n_classes=st.integers(2, 4),
    cut=st.integers(0, 200),
    name=st.sampled_from(list(METRICS)),
)
def test_cutting_the_samples_changes_no_count(seed, n_classes, cut, name):
    goal, samples = judged(seed, n_classes, 200)
    metric, keys = METRICS[name](goal), np.arange(200) % 4
    whole, parts = np.zeros((2, 4, *metric.shape))
    metric.count(samples, keys, whole)
    for rows in (slice(cut, None), slice(cut)):
        metric.count(Judged(*(column[rows] for column in samples)), keys[rows], parts)
    assert_array_equal(whole, parts)


@pytest.mark.parametrize("name", METRICS)
def test_the_jackknife_gives_the_spread_between_data_sets(name):
    goal, samples = judged(0, 2, 60_000)
    metric, values, errors = METRICS[name](goal), [], []
    for rows in np.arange(60_000).reshape(100, -1):
        counts = np.zeros((30, *metric.shape))
        metric.count(Judged(*(column[rows] for column in samples)), np.arange(600) % 30, counts)
        merits = metric.merits(counts, np.full(30, 20.0)) * metric.scale * metric.sign
        values.append(merits.sum() / 600)
        errors.append(merits.std(ddof=1) * np.sqrt(30) / 600)
    assert np.mean(values) == pytest.approx(metric.of(samples), rel=0.01)
    assert np.mean(errors) == pytest.approx(np.std(values), rel=0.2)


@pytest.fixture(scope="module")
def skewed():
    """Three overconfident members that do not know the rare class's share: rows to fit on, and new ones."""
    rng = np.random.default_rng(0)
    truth = (rng.random(24_000) < 0.06).astype(int)
    table = pd.DataFrame(1 / (1 + np.exp(-2 * (1.5 * truth[:, None] - 1 + rng.normal(size=(24_000, 3))))))
    table = table.add_prefix("m").assign(label=truth)
    return table[:4000], table[4000:].reset_index(drop=True)


@pytest.mark.parametrize("rule", plain_rules())
def test_every_rule_is_calibrated_and_agrees_with_its_decisions(skewed, rule):
    old, new = skewed
    fuser = package.evaluate(old, rules=rule, folds=2, metric="log-loss").fuser
    shares = fuser.predict_proba(new)
    assert_allclose(shares.sum(1), 1)
    assert_array_equal(fuser.predict(new), shares.argmax(1))
    bins = np.digitize(shares[:, 1], [0.01, 0.03, 0.1, 0.3, 0.6])
    gaps, sizes = np.abs(np.bincount(bins, shares[:, 1] - new["label"])), np.bincount(bins)
    assert gaps.sum() / sizes.sum() < 0.012


@pytest.mark.parametrize("metric", ["balanced-accuracy", "f1", "cost"])
def test_decisions_are_made_for_the_metric(skewed, metric):
    (old, new), costs, key = skewed, {(1, 0): 20}, metric.replace("-", "_")
    found = {}
    for goal in (metric, "accuracy"):
        result = package.evaluate(old, rules="mean", metric=goal, error_costs=costs, replicates=10)
        labels, shares = result.fuser.predict(new), result.fuser.predict_proba(new)
        found[goal] = result.summary, peers(new["label"], labels, shares, [[0, 1], [20, 0]])[key]
    summary, value = found[metric]
    assert (summary["metric"], summary["fuse"]) == (metric, True)
    assert summary["interval"][0] < value < summary["interval"][1]
    assert METRICS[metric].sign * (value - found["accuracy"][1]) > 0.005
    if metric == "cost":
        assert summary["saved"]["threshold"] == pytest.approx(1 / 21)


def test_members_are_chosen_for_the_metric(rng):
    """One member is the most accurate but coarse, and another ranks best but is biased."""
    truth = rng.integers(2, size=3000)
    coarse, useless = 0.2 + 0.6 * (truth == (rng.random(3000) < 0.8)), rng.random(3000)
    table = pd.DataFrame(
        {
            "useless": useless,
            "coarse": coarse,
            "biased": 1 / (1 + np.exp(3 - 2.5 * truth - rng.normal(size=3000))),
        }
    )
    for rule in ("best-member", "log-stacking"):
        kept = [
            package.evaluate(table, truth, rules=rule, keep=1, folds=3, metric=m).summary["kept"]
            for m in ("accuracy", "auc")
        ]
        assert kept == [["coarse"], ["biased"]]


def test_better_probabilities_are_reason_enough_to_fuse(rng):
    summary = package.evaluate(*noisy_labels(rng, 4000, [0.6, 0.97, 0.6])).summary
    assert summary["gain"]["interval"][0] <= 0 < summary["gain"]["log_loss"]["interval"][0]
    assert summary["fuse"]


@pytest.mark.parametrize(
    ("measure", "score"), [("recall", peer.recall_score), ("precision", peer.precision_score)]
)
def test_a_promise_on_the_positive_class_sets_the_threshold(skewed, measure, score):
    old, new = skewed
    rate = {"recall": 0.9, "precision": 0.7}[measure]
    result = package.evaluate(old, rules="mean", promise=f"{measure}={rate}")
    decided, promise = result.fuser.decide(new, probabilities=True), result.summary["promise"]
    assert promise["granted"]
    assert rate - 0.02 < score(new["label"], decided.label) < rate + 0.2  # The new rows are a sample too.
    assert_array_equal(decided.label, decided.probabilities[:, 1] > promise["threshold"])
    assert "recall of" in str(result)


def test_apply_gives_probabilities_and_figures_beside_the_expected(polyfuse, evaluate, tmp_path, skewed):
    for name, table in zip(("old", "new"), skewed, strict=True):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    (tmp_path / "costs.csv").write_text("true,predicted,cost\n1,0,20\n0,1,1\n")
    done = evaluate(tmp_path / "old.csv", "--kind", "outputs", "--error-costs", tmp_path / "costs.csv")
    assert done.summary["metric"] == "cost"
    assert "recall is" in done.out
    printed = polyfuse(
        "apply", tmp_path / "run", tmp_path / "new.csv", "-o", tmp_path / "d.csv", "--probabilities"
    ).out
    decided = pd.read_csv(tmp_path / "d.csv")
    expected = peers(
        skewed[1]["label"], decided["label"], decided[["p_0", "p_1"]].to_numpy(), [[0, 1], [20, 0]]
    )
    line = next(line.split() for line in printed.splitlines() if line.startswith("cost "))
    assert list(map(float, line[1:3])) == pytest.approx(
        [expected["cost"], done.summary["estimate"]], rel=1e-3
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "cost"}, "needs `error_costs`"),
        ({"error_costs": {(1, 9): 2}}, "names '9'"),
        ({"error_costs": {(1, 0): -2}}, "from 0 upwards"),
        ({"promise": "recall=0.9"}, "two classes"),
        ({"metric": "eer"}, "no metric for classifiers"),
    ],
)
def test_a_metric_that_does_not_fit_is_refused(rng, options, message):
    with pytest.raises(package.InputError, match=message):
        package.evaluate(*noisy_labels(rng, 100, [0.8] * 3), **options)


def test_replicates_go_where_the_verdict_is_decided(evaluate, tmp_path, rng):
    path = write_table(tmp_path / "many.csv", *noisy_labels(rng, 3000, [0.5] * 6 + [0.8]))
    default, fixed, named = (
        evaluate(path, "--kind", "outputs", *options, run=f"run{at}", few=False).summary
        for at, options in enumerate([(), ("--replicates", 40), ("--rules", "vote,logistic-stacking")])
    )
    splits = {name: rule.get("splits") for name, rule in default["rules"].items()}
    assert splits["vote"] < splits[default["recommended"]] == default["data"]["splits"] < 200
    assert fixed["rules"]["vote"]["splits"] == fixed["data"]["splits"] == 40
    assert (
        named["rules"]["vote"]["splits"]
        == named["rules"]["logistic-stacking"]["splits"]
        == named["data"]["splits"]
    )
    assert default["estimate"] == pytest.approx(fixed["estimate"], abs=0.005)


def test_mammography_is_fused_well_under_each_metric(real_data):
    old, new = (pd.read_csv(real_data / f"mammography/{half}.csv") for half in ("fit", "test"))
    bounds = {"auc": 0.947, "average-precision": 0.745, "log-loss": 0.044, "f1": 0.68, "cost": 670 / len(new)}
    assert package.evaluate(old).summary["fuse"]
    for metric, bound in bounds.items():
        fuser = package.evaluate(old, metric=metric, error_costs={(1, 0): 20}).fuser
        value = peers(new["label"], fuser.predict(new), fuser.predict_proba(new), [[0, 1], [20, 0]])[
            metric.replace("-", "_")
        ]
        assert METRICS[metric].sign * (value - bound) >= 0, (metric, value)
    members = [name for name in old if name not in ("id", "label")]
    shares = package.RuleFusion().fit(old[members], old["label"]).predict_proba(new[members])
    assert peer.roc_auc_score(new["label"], shares[:, 1]) > 0.945

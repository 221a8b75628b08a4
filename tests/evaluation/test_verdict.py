import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import binomtest
from simulated import noisy_labels, write_table
from sklearn.isotonic import IsotonicRegression

from polyfuse.core.verdict.checks import suspect_members
from polyfuse.core.verdict.comparison import best_less_luck, point_632_plus, rate_interval
from polyfuse.core.verdict.confidence import (
    N_LEVELS,
    at_or_above,
    boldest,
    calibrate,
    count_levels,
    easiest,
    holds,
)
from polyfuse.core.verdict.recommendation import Criterion, recommend
from polyfuse.flows.report.pages import classifier_wording as wording

OUTPUTS = ("--kind", "outputs")


@pytest.mark.parametrize("right", [0, 3, 150, 199, 200])
def test_for_independent_samples_the_interval_is_clopper_pearsons(right):
    assert_allclose(
        rate_interval(np.arange(200.0) < right, np.ones(200)),
        binomtest(right, 200).proportion_ci(),
        atol=5e-4,
    )


def test_samples_that_err_together_count_as_one():
    together = rate_interval(50.0 * (np.arange(40) < 30), np.full(40, 50))
    assert_allclose(together, binomtest(30, 40).proportion_ci(), atol=0.01)


def test_the_best_of_many_equals_gets_no_credit_for_its_luck(rng):
    trials = [(rng.random((500, 40)) < 0.7) * 1.0 for _ in range(12)]
    assert np.mean([hits.mean(0).max() for hits in trials]) > 0.735
    assert np.mean([best_less_luck(hits, np.ones(500)) for hits in trials]) == pytest.approx(0.7, abs=0.015)


def test_only_rules_within_noise_are_tied(rng):
    rates = {"best-member": 0.7, "vote": 0.8, "mean": 0.9, "max": 0.9}
    hits = {rule: 1.0 * (rng.random(2000) < rate) for rule, rate in rates.items()}
    criterion = Criterion(lambda rules: (np.column_stack([hits[rule] for rule in rules]), np.ones(2000)))
    assert recommend(criterion, list(rates)).tied == ["mean", "max"]


@given(*[st.floats(0.05, 0.95)] * 3)
def test_632_plus_is_the_weighted_mean_of_its_definition(low, middle, high):
    guessing, error, apparent = sorted([low, middle, high], reverse=True)
    overfit = (error - apparent) / (guessing - apparent) if error > apparent else 0
    weight = 0.632 / (1 - 0.368 * overfit)
    assert 1 - point_632_plus(1 - error, 1 - apparent, 1 - guessing) == pytest.approx(
        (1 - weight) * apparent + weight * error
    )


def graded(rng, size, error):
    """Counts of decisions whose chance of error falls evenly from twice `error` to none."""
    levels = rng.integers(N_LEVELS, size=size)
    return count_levels(levels, rng.random(size) > 2 * error * (1 - levels / (N_LEVELS - 1)))


def test_calibration_is_isotonic_and_never_certain(rng):
    counts = graded(rng, 100_000, 0.2)
    twin = IsotonicRegression().fit_transform(
        np.arange(N_LEVELS), counts[:, 1] / counts.sum(1), sample_weight=counts.sum(1)
    )
    confidence = calibrate(counts)
    assert_allclose(confidence, twin, atol=3e-3)
    assert np.diff(confidence).min() > 0
    assert confidence[-1] < 1


def promised_level(target, expected, tested):
    return boldest(holds(target, *at_or_above(tested)), easiest(target, *at_or_above(expected)))


def test_promises_hold_and_are_granted_when_they_can_be(rng):
    levels = [promised_level(0.97, graded(rng, 2000, 0.05), graded(rng, 2000, 0.05)) for _ in range(400)]
    true_errors = np.array([0.05 * (1 - level / (N_LEVELS - 1)) for level in levels if level is not None])
    assert (true_errors > 0.03).sum() <= 0.065 * 400
    assert len(true_errors) > 300
    assert all(promised_level(0.97, graded(rng, 5000, 0.01), graded(rng, 5000, 0.01)) == 0 for _ in range(20))


def test_a_promise_takes_598_flawless_samples():
    def flawless(size):
        return count_levels(np.full(size, 200), np.ones(size, bool))

    assert promised_level(0.995, flawless(600), flawless(597)) is None
    assert promised_level(0.995, flawless(600), flawless(598)) is not None


def test_honest_members_raise_no_suspicion(rng):
    labels, truth = noisy_labels(rng, 3000, [0.99, 0.98, 0.9, 0.6], prior=[0.85, 0.05, 0.05, 0.05])
    assert not any(suspect_members(labels, truth, 4).values())


def test_members_that_seldom_name_a_rare_class_are_not_at_chance(rng):
    truth = (rng.random(4000) < 0.03).astype(int)
    signal = 1.4 * truth[:, None] + rng.normal(size=(4000, 3))
    labels = np.column_stack([signal > [2.2, 2.7, 3.5], rng.random(4000) < 0.02]).astype(int)
    assert suspect_members(labels, truth, 2)["at_chance"] == [3]


def test_a_hundred_labels_do_not_make_a_fair_judge_look_like_chance(rng):
    draws = [noisy_labels(rng, 100, [0.7, 0.5], 2) for _ in range(100)]
    named = np.bincount([member for own in draws for member in suspect_members(*own, 2)["at_chance"]])
    assert named[0] <= 2 < 50 < named[1]


def test_a_small_sure_gain_on_a_rare_class_is_worth_fusing(evaluate, tmp_path, rng):
    truth = (np.arange(3000) < 60).astype(int)
    found = (np.arange(3000)[:, None] % 12 == np.arange(3)) * truth[:, None]  # Each finds 5 of the 60.
    summary = evaluate(write_table(tmp_path / "rare.csv", found, truth), *OUTPUTS, "--rules", "bins").summary
    assert summary["interval"][0] < 0.98
    assert summary["fuse"]


def test_a_rule_far_behind_the_best_member_is_not_tied_with_it(evaluate, tmp_path, rng):
    table = write_table(tmp_path / "many.csv", *noisy_labels(rng, 300, [0.7] * 20))
    summary = evaluate(table, *OUTPUTS, "--rules", "bins").summary
    assert summary["gain"]["interval"][1] < -0.3
    assert summary["tied"] == ["bins"]


@pytest.mark.parametrize(("recommended", "advice"), [(0.9, True), (0.92, False)])
def test_fewer_members_are_advised_only_if_they_match_the_recommended_rule(recommended, advice):
    found = {
        "fuse": True,
        "metric": "accuracy",
        "kept": list("abc"),
        "data": {"members": 3},
        "recommended": "mean",
        "rules": {"mean": {"accuracy": recommended}, "vote": {"accuracy": 0.9}},
        "member_count": {"rule": "vote", "members": [1, 2, 3], "accuracy": np.array([0.8, 0.9, 0.9])},
    }
    assert ("--keep 2" in "".join(wording._fewer_members(found))) == advice


def test_classes_counted_from_one_are_mixed_up(rng):
    labels, truth = noisy_labels(rng, 500, [0.9, 0.9], 3)
    assert suspect_members(labels + np.array([0, 1]), truth, 3)["classes_mixed_up"] == [1]


def test_the_checks_name_each_faulty_member(evaluate, tmp_path, rng):
    labels, truth = noisy_labels(rng, 1000, [0.85] * 4)
    faulty = [
        labels[:, 0],
        np.zeros(1000, int),
        rng.permutation(labels[:, 1]),
        np.array([0, 2, 1, 3])[labels[:, 3]],
        truth,
    ]
    done = evaluate(
        write_table(tmp_path / "faulty.csv", np.column_stack([labels[:, :3], *faulty]), truth), *OUTPUTS
    )
    assert done.summary["checks"] == {
        "duplicates": [["m0", "m3"]],
        "constant": ["m4"],
        "at_chance": ["m5"],
        "classes_mixed_up": ["m6"],
        "scored_on_training_data": ["m7"],
    }
    assert done.out.count("Warning") == 5


@pytest.mark.parametrize("prior", [None, [0.7, 0.1, 0.1, 0.1]])
def test_pure_noise_is_not_fused(evaluate, tmp_path, rng, prior):
    path = write_table(tmp_path / "noise.csv", *noisy_labels(rng, 600, [0.25] * 8, prior=prior))
    summary = evaluate(path, *OUTPUTS).summary
    assert not summary["fuse"]
    assert summary["recommended"] in (["constant"] if prior else ["constant", "best-member"])


def test_one_member_far_ahead_is_used_alone(evaluate, tmp_path, rng):
    path = write_table(tmp_path / "one.csv", *noisy_labels(rng, 1000, [0.25, 0.97, 0.25]))
    summary = evaluate(path, *OUTPUTS).summary
    assert (summary["fuse"], summary["kept"]) == (False, ["m1"])
    assert summary["interval"][0] < 0.97 < summary["interval"][1]


def test_the_best_members_stand_ins_count_towards_keep(evaluate, tmp_path, rng):
    labels, truth = noisy_labels(rng, 2000, [0.3, 0.99, 0.3, 0.9, 0.3])
    gappy = np.where(rng.random(labels.shape) < 0.3, None, labels)
    options = "--keep", 2, "--rules", "best-member,vote"
    summary = evaluate(write_table(tmp_path / "gaps.csv", gappy, truth), *OUTPUTS, *options).summary
    assert (summary["fuse"], summary["kept"]) == (False, ["m1", "m3"])
    assert summary["estimate"] == pytest.approx(0.7 * 0.99 + 0.3 * 0.7 * 0.9, abs=0.02)
    assert summary["rules"]["best-member"]["coverage"] == pytest.approx(1 - 0.3**2, abs=0.02)


def test_skewed_classes_show_balanced_accuracy(evaluate, tmp_path, rng):
    path = write_table(tmp_path / "skewed.csv", *noisy_labels(rng, 1500, [0.6] * 3, 2, prior=[0.93, 0.07]))
    done = evaluate(path, *OUTPUTS, "--rules", "naive-bayes")
    assert done.summary["rules"]["naive-bayes"]["balanced_accuracy"] == pytest.approx(0.5, abs=0.03)
    assert "Balanced" in done.out


def test_keep_reports_picks_substitutes_and_losses(evaluate, tmp_path, rng):
    labels, truth = noisy_labels(rng, 2000, [0.85, 0.8, 0.8, 0.4, 0.4])
    near_clone = np.where(rng.random(2000) < 0.8, labels[:, 0], labels[:, 3])
    path = write_table(tmp_path / "pool.csv", np.column_stack([labels, near_clone]), truth)
    summary = evaluate(path, *OUTPUTS, "--keep", 3).summary
    first = summary["selection"][0]
    assert summary["kept"] == ["m0", "m1", "m2"]
    assert (first["picked"], next(iter(first["substitutes"]))) == (1, "m5")
    assert 0.05 < first["cost_of_losing"] < 0.2
    curve = dict(zip(summary["member_count"]["members"], summary["member_count"]["accuracy"], strict=True))
    assert curve[1] == pytest.approx(0.85, abs=0.03)
    assert curve[3] == pytest.approx(summary["estimate"], abs=0.01)

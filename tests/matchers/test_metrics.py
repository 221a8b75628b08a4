import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from twins import matchers as twin

from polyfuse.core import Det, InputError, cllr, equal_error_rate, open_set_det
from polyfuse.core.matchers.calibration import fit_calibration, fit_ratio
from polyfuse.core.matchers.intervals import open_limits, subject_weights
from polyfuse.core.matchers.verification import Owners, Verification

VALUES = st.integers(-3, 3).map(float) | st.floats(allow_nan=False)
SCORES = st.lists(VALUES, min_size=1, max_size=60)


@given(SCORES, SCORES)
def test_the_eer_equals_plain_counting(mated, non_mated):
    assert equal_error_rate([*mated, np.nan], non_mated) == pytest.approx(
        twin.equal_error_rate(mated, non_mated)
    )


@given(
    SCORES,
    st.lists(st.floats(-1e9, 1e9) | st.just(1.0), min_size=30, max_size=60),
    st.sampled_from([0.1, 0.35]),
)
def test_an_operating_point_is_the_best_one_and_its_threshold_gives_it(mated, non_mated, fmr):
    det = Det(mated, non_mated)
    point = det.at_fmr(fmr)
    assert point.fmr <= fmr
    assert point.fnmr == pytest.approx(twin.fnmr_at(mated, non_mated, fmr))
    assert det.at(point.threshold) == point


@pytest.mark.parametrize("shape", [np.asarray, np.round, lambda scores: np.exp(8 * scores)])
def test_large_curves_are_exact(shape):
    rng = np.random.default_rng(0)
    mated, non_mated = np.sort(shape(rng.normal(3, 1, 40_000))), np.sort(shape(rng.normal(size=300_000)))
    det = Det(rng.permutation(mated), rng.permutation(non_mated))
    assert_array_equal(det.fnmr, np.searchsorted(mated, det.thresholds) / len(mated))
    assert_allclose(det.fmr, 1 - np.searchsorted(non_mated, det.thresholds) / len(non_mated), atol=1e-15)
    assert det.at_fmr(1e-5).false_non_matches == np.sum(mated <= non_mated[-4])


def test_equal_scores_have_an_eer_of_a_half():
    assert equal_error_rate([0.3] * 5, [0.3] * 50) == 0.5


def test_ties_across_the_threshold():
    assert equal_error_rate([1, 1, 2, 2], [0, 0, 1, 1]) == 0.25


def test_scale_and_declared_polarity_change_no_curve():
    rng = np.random.default_rng(1)
    mated, non_mated = rng.normal(2, 1, 300), rng.normal(size=3000)
    plain, distances = Det(mated, non_mated), Det(5 - mated, 5 - non_mated, distance=True)
    for other in (Det(mated * 1e-7, non_mated * 1e-7), distances):
        assert other.eer == plain.eer
        assert_array_equal([other.fmr, other.fnmr], [plain.fmr, plain.fnmr])
    assert distances.at_fmr(0.01).threshold == pytest.approx(5 - plain.at_fmr(0.01).threshold)


def test_a_rate_that_the_data_cannot_show_is_refused():
    with pytest.raises(InputError, match="3,000,000 non-mated scores; there are 500"):
        Det([1.0], np.linspace(0, 1, 500)).at_fmr(1e-6)


def test_failures_count_in_far_and_frr_alone():
    point = Det([1, 3, 3, np.nan], [0, 0, 0, 3, np.nan]).at(2)
    assert (point.fmr, point.fnmr, point.far, point.frr) == (1 / 4, 1 / 3, 1 / 5, 2 / 4)


def test_open_set_needs_both_first_place_and_the_threshold():
    det = open_set_det(np.array([1, 1, 2, np.inf]), np.array([9, 1, 9, np.nan]), np.array([2, 6, np.nan]))
    assert (det.at(5).fnmr, det.at(5).fmr) == (3 / 4, 1 / 3)


def test_calibration_finds_the_true_ratio_of_two_normals():
    rng = np.random.default_rng(2)
    mated, non_mated = rng.normal(2, 1, 20_000), rng.normal(size=100_000)
    slope, offset = fit_calibration(mated, non_mated)
    assert_allclose([slope, offset], [2, -2], atol=0.05)
    expected = norm.expect(lambda score: np.log2(1 + np.exp(2 * score - 2)), lb=-10, ub=10)
    assert cllr(slope * mated + offset, slope * non_mated + offset) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("prior", [0.5, 0.05])
def test_the_logistic_fit_finds_the_true_ratio_whatever_the_prior(prior):
    rng = np.random.default_rng(3)
    mated, non_mated = rng.normal([1, 20, 0], [1, 10, 1], (4000, 3)), rng.normal(0, [1, 10, 1], (4000, 3))
    weights, offset = fit_ratio(mated.T, non_mated.T, prior)
    assert_allclose([*weights * [1, 10, 1], offset], [1, 2, 0, -2.5], atol=0.15)


def people(rng, count, habit):
    """Every subject is more or less easy to mistake. Non-mated scores are standard normal overall."""
    traits = rng.normal(0, habit, count)
    scores = traits[:, None] + traits + rng.normal(0, np.sqrt(1 - 2 * habit**2), (count, count))
    probe, reference = np.nonzero(~np.eye(count, dtype=bool))
    owners = Owners(np.arange(count), probe, reference, count)
    return Verification(owners, rng.normal(3, 1, count), scores[probe, reference])


def test_intervals_cover_the_true_rates_when_errors_cluster():
    rng, weights, covered = np.random.default_rng(4), subject_weights(100, 0), []
    for _ in range(100):
        seen = people(rng, 100, 0.4)
        eer = open_limits(seen.resample_eer(weights), 100)
        fnmr = open_limits(seen.resample_fnmr(seen.det.at_fmr(0.01), weights), 100)
        covered.append([eer[0] < norm.sf(1.5) < eer[1], fnmr[0] < norm.cdf(norm.isf(0.01) - 3) < fnmr[1]])
        assert eer[1] - eer[0] < 0.15
    assert np.mean(covered, axis=0).min() >= 0.92


def test_an_interval_stays_open_with_no_errors():
    assert open_limits(np.zeros(4000), 100) == pytest.approx((0, 1 - 0.025 ** (1 / 100)), abs=0.003)


def test_a_rule_picked_from_many_gets_a_stricter_threshold():
    seen = people(np.random.default_rng(5), 100, 0)
    assert seen.promise(0.01, n_rules=8)[0].threshold > seen.promise(0.01)[0].threshold


def test_promises_hold_when_errors_cluster_and_a_threshold_read_off_the_data_does_not():
    rng = np.random.default_rng(5)
    runs = [people(rng, 100, 0.4) for _ in range(100)]
    granted = [found[0] for seen in runs if (found := seen.promise(0.01))]
    assert len(granted) >= 90
    assert sum(norm.sf(point.threshold) > 0.01 for point in granted) <= 6
    assert sum(norm.sf(seen.det.at_fmr(0.01).threshold) > 0.01 for seen in runs) >= 35

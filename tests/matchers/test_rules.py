"""What every declared rule must do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from polyfuse.core import Det, InputError, ScoreFusion, mate_ranks
from polyfuse.core.matchers.matcher_rules import MATCHER_RULES
from polyfuse.core.matchers.method import Examples
from polyfuse.core.matchers.single import select_members

VERIFYING = [name for name, rule in MATCHER_RULES.items() if not rule.needs_gallery]
FUSING = [name for name in MATCHER_RULES if name != "best-member"]
SCALES, SHIFTS = np.array([1, 50, 1e-3]), np.array([0, 100, -1])


def comparisons(seed, count, mated):
    return np.random.default_rng(seed).normal(2.0 * mated, 1, (count, 3)) * SCALES + SHIFTS


def fit(mated, non_mated, rule):
    """A rule that follows qualities is given none here, and must then be a plain one."""
    if MATCHER_RULES[rule].needs_quality:
        return ScoreFusion.from_examples(rule, Examples(mated.T.copy(), non_mated.T.copy()))
    return ScoreFusion.fit(mated, non_mated, rule)


def fitted(rule, scale=1.0):
    return fit(scale * comparisons(0, 1000, True), scale * comparisons(1, 20_000, False), rule)


@pytest.fixture
def searches():
    scores = comparisons(2, 400 * 20, False).reshape(400, 20, 3)
    scores[:, 0] = comparisons(3, 400, True)
    return scores.swapaxes(1, 2)


@pytest.mark.parametrize("rule", FUSING)
def test_fusion_beats_each_independent_matcher(rule, searches):
    def rank_1(scores):
        return np.mean(mate_ranks(scores, np.zeros(400)) == 1)

    assert rank_1(fitted(rule).fuse(searches)) > max(map(rank_1, searches.swapaxes(0, 1))) + 0.05


@pytest.mark.parametrize("rule", MATCHER_RULES)
def test_tiny_units_change_no_order(rule, searches):
    plain, tiny = fitted(rule).fuse(searches), fitted(rule, 1e-7).fuse(searches * 1e-7)
    assert_array_equal(mate_ranks(tiny, np.zeros(400)), mate_ranks(plain, np.zeros(400)))


@pytest.mark.parametrize("rule", MATCHER_RULES)
def test_equal_scores_tie_and_no_scores_give_no_answer(rule, searches):
    searches[:, :, 19], searches[:, :, 5] = searches[:, :, 0], np.nan
    fused = fitted(rule).fuse(searches)
    assert_array_equal(fused[:, 19], fused[:, 0])
    assert np.isnan(fused[:, 5]).all()


@pytest.mark.parametrize("rule", VERIFYING[1:])
def test_a_missing_matcher_leaves_a_threshold_about_as_safe(rule):
    fusion, mated, non_mated = fitted(rule), comparisons(4, 2000, True), comparisons(5, 50_000, False)
    threshold = Det(fusion.fuse(mated), fusion.fuse(non_mated)).at_fmr(0.01).threshold
    mated[:, 1] = non_mated[:, 1] = np.nan
    point = Det(fusion.fuse(mated), fusion.fuse(non_mated)).at(threshold)
    # Bins give the log likelihood ratio of the scores that are there, which bounds the rate less tightly.
    assert point.fmr < (0.025 if rule == "bins" else 0.015)
    assert point.frr < 0.5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rule", VERIFYING)
def test_constant_absent_and_perfect_matchers(rule):
    mated, non_mated = np.tile([0.1, np.nan, 1.0], (7, 1)), np.tile([0.1, np.nan, 0.0], (30, 1))
    fused = fit(mated, non_mated, rule).fuse([mated[0], non_mated[0]])
    assert fused[0] > fused[1]


def test_normalisations_follow_their_formulas():
    mated, non_mated, new = comparisons(0, 1000, True), comparisons(1, 20_000, False), comparisons(6, 9, True)
    both = np.vstack([mated, non_mated])
    expected = {
        "z-sum": (new - both.mean(0)) / both.std(0),
        "min-max-sum": (new - both.min(0)) / np.ptp(both, axis=0),
        "tanh-sum": 0.5 * (np.tanh(0.01 * (new - mated.mean(0)) / mated.std(0)) + 1),
    }
    for rule, normalised in expected.items():
        assert_allclose(fitted(rule).fuse(new), normalised.sum(1))


def test_the_likelihood_ratio_rule_straightens_a_distorted_scale():
    def bent(seed, count, mated):
        scores = np.random.default_rng(seed).normal(2.0 * mated, 1, (count, 2))
        return np.stack([scores[:, 0], np.exp(2 * scores[:, 1])], axis=1)

    def eer(rule):
        fusion = ScoreFusion.fit(bent(0, 2000, True), bent(1, 20_000, False), rule)
        return Det(fusion.fuse(bent(2, 20_000, True)), fusion.fuse(bent(3, 20_000, False))).eer

    assert eer("likelihood-ratio") < 0.09 < eer("logistic")  # The best possible is 0.079.


def test_an_empty_cell_gives_bins_no_answer_and_smoothed_bins_one():
    mated, non_mated = np.tile([9.0, 9.0], (20, 1)), np.repeat(np.linspace(0, 1, 999), 2).reshape(-1, 2)
    assert np.isnan(ScoreFusion.fit(mated, non_mated, "bins").fuse([[9, 0]])[0])
    assert np.isfinite(ScoreFusion.fit(mated, non_mated, "smoothed-bins").fuse([[9, 0]])[0])


def test_selection_prefers_a_weaker_matcher_to_a_copy():
    rng = np.random.default_rng(7)
    mated, non_mated = rng.normal([[3], [2], [0]], 1, (3, 500)), rng.normal(size=(3, 5000))
    assert select_members(Examples(mated, non_mated).of([2, 0, 0, 1]), 2).tolist() == [1, 3]


def test_misuse_is_named():
    with pytest.raises(InputError, match="Choose from"):
        ScoreFusion.fit(comparisons(0, 50, True), comparisons(1, 50, False), "vote")
    with pytest.raises(InputError, match="whole gallery"):
        fitted("borda").fuse(comparisons(0, 5, True))
    with pytest.raises(InputError, match="3 matchers"):
        fitted("z-sum").fuse(np.zeros((5, 2)))

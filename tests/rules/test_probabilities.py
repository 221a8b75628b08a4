import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import zscore
from simulated import noisy_labels, noisy_probabilities
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from polyfuse.core import RuleFusion

SCORES, TRUTH = noisy_probabilities(np.random.default_rng(0), 400, [2.5, 2, 2, 0])


@pytest.mark.parametrize(
    ("rule", "combine"),
    [
        ("mean", np.nanmean),
        ("median", np.nanmedian),
        ("max", np.nanmax),
        ("product", lambda scores, axis: np.exp(np.nanmean(np.log(scores + 1e-3), axis))),
        ("z-sum", lambda scores, axis: np.exp(np.nanmean(zscore(scores, axis=2), axis))),
    ],
)
def test_fixed_rules_leave_missing_members_out(rule, combine):
    gappy = SCORES.copy()
    gappy[::2, 1] = gappy[::3, 2] = np.nan
    for scores in (SCORES, gappy):
        expected = combine(scores, axis=1)
        found = RuleFusion(rule, calibrate=False).fit(scores, TRUTH).predict_proba(scores)
        assert_allclose(found, expected / expected.sum(1, keepdims=True), atol=1e-4)


def test_one_zero_is_no_veto():
    scores = np.array([[[0.9, 0.1]] * 5 + [[0, 1]], [[0.1, 0.9]] * 6])
    assert RuleFusion("product").fit(scores, [0, 1]).predict(scores).tolist() == [0, 1]


def test_greedy_weights_follow_the_brier_score():
    picks = []
    for _ in range(100):
        errors = [
            ((SCORES[:, [*picks, member]].mean(1) - np.eye(4)[TRUTH]) ** 2).sum() for member in range(4)
        ]
        picks.append(np.argmin(errors))
    assert_allclose(
        RuleFusion("greedy-weights").fit(SCORES, TRUTH).state_["weights"],
        np.bincount(picks, minlength=4) / 100,
    )


@pytest.mark.parametrize("n_classes", [2, 4])
def test_stacking_is_scikit_learns(n_classes):
    labels, truth = noisy_labels(np.random.default_rng(0), 400, [0.8, 0.7, 0.6], n_classes)
    peer = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(labels, truth)
    assert_allclose(
        RuleFusion("logistic-stacking").fit(labels, truth).predict_proba(labels),
        peer.predict_proba(labels),
        atol=1e-3,
    )
    scores, truth = noisy_probabilities(np.random.default_rng(0), 400, [2, 1], n_classes)
    flat = scores.reshape(400, -1)
    ours = RuleFusion("probability-stacking", flat_scores=True).fit(flat, truth)
    assert_allclose(
        ours.predict_proba(flat), LogisticRegression().fit(flat, truth).predict_proba(flat), atol=5e-3
    )


def test_one_strong_member_outweighs_two_weak_ones():
    labels, truth = noisy_labels(np.random.default_rng(0), 2000, [0.4, 0.97, 0.4])
    assert RuleFusion("weighted-vote").fit(labels, truth).predict([[0, 1, 0]]) == [1]
    assert RuleFusion("best-member").fit(labels, truth).predict([[0, 1, 0], [2, None, 2]]).tolist() == [1, 2]

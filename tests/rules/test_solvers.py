"""The logistic fits are scikit-learn's, and leave the process's warning filters alone."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.optimize  # noqa: F401 (importing it adds filters for its own warnings)
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from polyfuse.core.matchers import calibration
from polyfuse.core.rules import logistic


@pytest.mark.parametrize("prior", [0.5, 0.01])
def test_calibration_is_weighted_logistic_regression(prior):
    rng = np.random.default_rng(0)
    mated, others = rng.normal(2, 1, (2, 300)), rng.normal(0, 1, (2, 900))
    weights, offset = calibration.fit_ratio(mated, others, prior)
    scale = np.sqrt(others.var(1) + 0.01 * (mated.mean(1) - others.mean(1)) ** 2)
    shares = np.repeat([prior / 300, (1 - prior) / 900], [300, 900]) * 5 * 300 / prior
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-10)
    peer.fit(np.hstack([mated, others]).T / scale, np.arange(1200) < 300, sample_weight=shares)
    assert weights == pytest.approx(peer.coef_[0] / scale, rel=1e-5)
    assert offset == pytest.approx(peer.intercept_[0] - np.log(prior / (1 - prior)), rel=1e-5)


@pytest.mark.parametrize("as_given", [np.asarray, csr_array])
@pytest.mark.parametrize("n_classes", [2, 20])
def test_a_fit_on_few_wide_rows_is_scikit_learns(as_given, n_classes):
    rng, truth = np.random.default_rng(0), np.arange(40) % n_classes
    features, weights = 1.0 * (rng.random((40, 900)) < 0.05), rng.integers(1, 4, 40)
    features[-1] = features[0]
    slopes, intercepts = logistic.fit_logistic(as_given(features), truth, weights, n_classes)
    peer = LogisticRegression(tol=1e-10, max_iter=1000).fit(features, truth, weights)
    new = 1.0 * (rng.random((50, 900)) < 0.05)
    assert softmax(new @ slopes + intercepts, axis=1) == pytest.approx(peer.predict_proba(new), abs=5e-3)


def test_fits_in_threads_neither_warn_nor_touch_the_filters(monkeypatch):
    rng = np.random.default_rng(0)
    features, truth = rng.normal(size=(60, 30)) * np.logspace(0, 4, 30), np.arange(60) % 40  # Slow to fit.

    def fit(_):
        calibration.fit_ratio(features[:30, :2].T, features[30:, :2].T)
        return logistic.fit_logistic(features, truth, np.ones(60), 40)[0]

    with warnings.catch_warnings(action="error"), monkeypatch.context() as patch:
        for name in ("catch_warnings", "filterwarnings", "simplefilter"):
            patch.delattr(warnings, name)
        with ThreadPoolExecutor(2) as threads:
            first, second = threads.map(fit, range(2))
    assert np.array_equal(first, second)

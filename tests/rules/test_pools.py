"""`FusedClassifier` takes the members and the data that scikit-learn's own ensembles take."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_matrix
from scipy.special import softmax
from simulated import clusters
from sklearn import ensemble
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier, OutputCodeClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from polyfuse.core import FusedClassifier, InputError

X, CODES = clusters(np.random.default_rng(0), 240, 6, 3)
NAMES = np.array(["dog", "ant", "cat"])[CODES]
FIRST, SECOND = slice(0, 120), slice(120, None)
PAIR = [("linear", LogisticRegression()), ("bayes", GaussianNB())]


class NeedsCodes(ClassifierMixin, BaseEstimator):
    """Takes labels for positions, as gradient boosting libraries do."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.means_ = np.array([X[y == code].mean(0) for code in range(len(self.classes_))])
        return self

    def predict(self, X):
        return ((X[:, None] - self.means_) ** 2).sum(2).argmin(1)


@pytest.mark.parametrize("y", [NAMES, CODES + 1], ids=["text", "from 1"])
@pytest.mark.parametrize(
    "pool",
    [
        ensemble.BaggingClassifier(GaussianNB(), 4, max_features=0.5, random_state=0),
        ensemble.BaggingClassifier(n_estimators=4, bootstrap_features=True, random_state=0),
        ensemble.RandomForestClassifier(4, random_state=0),
        ensemble.VotingClassifier([*PAIR, ("gone", "drop")], voting="soft"),
    ],
    ids=lambda pool: type(pool).__name__,
)
def test_the_mean_of_a_fitted_ensemble_is_its_own(pool, y):
    table = pd.DataFrame(X).add_prefix("f")
    pool = clone(pool).fit(table[FIRST], y[FIRST])
    fused = clone(FusedClassifier(pool, "mean", prefit=True)).fit(table[SECOND], y[SECOND])
    assert_allclose(fused.predict_proba(table), pool.predict_proba(table), atol=1e-6)
    with pytest.raises(ValueError, match="same order"):
        fused.predict(table.iloc[:, ::-1])
    assert clone(FusedClassifier(pool, "mean", cv=2)).fit(table, y).score(table, y) > 0.8


@pytest.mark.parametrize("y", [NAMES, CODES + 1], ids=["text", "from 1"])
def test_boosted_members_know_the_classes_by_name(y):
    pool = ensemble.AdaBoostClassifier(GaussianNB(), n_estimators=1).fit(X[FIRST], y[FIRST])
    fused = FusedClassifier(pool, "vote", cv="prefit").fit(X[SECOND], y[SECOND])
    assert_array_equal(fused.predict(X), pool.predict(X))


def test_a_vote_counts_each_members_own_threshold():
    y = np.where(CODES == 1, "rare", "other")
    members = [FixedThresholdClassifier(GaussianNB(), threshold=at).fit(X, y) for at in (0.01, 0.03, 0.9)]
    voted = FusedClassifier(members, "vote", prefit=True).fit(X, y).predict(X)
    assert_array_equal(voted, members[1].predict(X))
    assert (voted != GaussianNB().fit(X, y).predict(X)).any()


def test_members_are_dropped_and_found_by_name():
    fused = FusedClassifier([("near", KNeighborsClassifier()), *PAIR], "mean").set_params(linear="drop")
    fused.fit(X, NAMES)
    assert fused.named_estimators_.linear == "drop"
    assert fused.estimators_ == [fused.named_estimators_.near, fused.named_estimators_["bayes"]]
    expected = [model.fit(X, NAMES).predict_proba(X) for model in (KNeighborsClassifier(), GaussianNB())]
    assert_allclose(fused.predict_proba(X), np.mean(expected, axis=0), atol=1e-6)


@pytest.mark.parametrize("rule", ["vote", "mean"])
@pytest.mark.parametrize("names", [["a", "b", "c"], [-1, 1, 5]])
@pytest.mark.parametrize(
    "model",
    [
        NeedsCodes(),
        RidgeClassifier(),
        SVC(decision_function_shape="ovo"),
        OutputCodeClassifier(GaussianNB(), random_state=0),
        make_pipeline(StandardScaler(), LogisticRegression()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_one_member_of_any_kind_keeps_its_answers(model, names, rule):
    names = np.array(names)
    fused = FusedClassifier([model], rule, cv=2).fit(X, names[CODES])
    assert_array_equal(fused.predict(X), names[clone(model).fit(X, CODES).predict(X)])


def test_decision_values_become_probabilities():
    fused = FusedClassifier([RidgeClassifier()], "mean")
    values = RidgeClassifier().fit(X, CODES).decision_function(X)
    assert_allclose(fused.fit(X, CODES).predict_proba(X), softmax(values, axis=1), atol=1e-6)
    values = RidgeClassifier().fit(X, CODES == 0).decision_function(X)
    assert_allclose(fused.fit(X, CODES == 0).predict_proba(X)[:, 1], 1 / (1 + np.exp(-values)), atol=1e-6)


@pytest.mark.parametrize("rule", ["vote", "mean"])
def test_a_regressor_names_the_nearest_of_ordered_classes(rule):
    places = LinearRegression().fit(X, CODES).predict(X).round().clip(0, 2)
    assert_array_equal(FusedClassifier([LinearRegression()], rule).fit(X, 10 * CODES).predict(X), 10 * places)


@pytest.mark.parametrize("y", [NAMES, CODES + 1], ids=["text", "from 1"])
def test_a_member_whose_parameters_name_a_class_gets_the_names(y):
    frozen = FrozenEstimator(GaussianNB().fit(X[FIRST], y[FIRST]))
    for model in (LogisticRegression(class_weight={y[0]: 30}), CalibratedClassifierCV(frozen)):
        fused = FusedClassifier([model], "mean", cv=2).fit(X, y)
        assert_allclose(fused.predict_proba(X), model.fit(X, y).predict_proba(X), atol=1e-6)


WORDS = [f"the {name} number {row % 7}" for row, name in enumerate(NAMES)]
FRAME = pd.DataFrame({"word": NAMES, "noise": X[:, 0]}, index=np.arange(240)[::-1])


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (LogisticRegression(), coo_matrix(X)),
        (GaussianNB(), X.tolist()),
        (DecisionTreeClassifier(random_state=0), np.where(X > 2, np.nan, X)),
        (SVC(kernel="precomputed"), X @ X.T),
        (make_pipeline(CountVectorizer(), MultinomialNB()), WORDS),
        (make_pipeline(make_column_transformer((OneHotEncoder(), ["word"])), MultinomialNB()), FRAME),
    ],
    ids=["sparse", "list", "gaps", "kernel", "text", "frame"],
)
def test_data_goes_to_the_members_as_it_is(model, data):
    fused = FusedClassifier([model], "vote", cv=2).fit(data, pd.Series(NAMES, dtype="category"))
    assert_array_equal(fused.predict(data), clone(model).fit(data, NAMES).predict(data))


@pytest.mark.parametrize("rule", ["vote", "mean"])
@pytest.mark.parametrize(
    "model", [KNeighborsClassifier(), OneVsRestClassifier(GaussianNB()), RidgeClassifier()], ids=repr
)
def test_each_of_several_labels_is_fused_by_itself(model, rule):
    y = np.column_stack([CODES == 0, X[:, 0] > 0, X[:, 1] > 0]).astype(int)
    fused = FusedClassifier([model], rule, cv=2).fit(X, y)
    assert_array_equal(fused.predict(X), clone(model).fit(X, y).predict(X))
    assert_array_equal(fused.predict_proba(X) > 0.5, fused.predict(X))


def test_weights_reach_the_members_and_the_rule():
    weights, scaled = 1 + 9 * (CODES == 0), make_pipeline(StandardScaler(), GaussianNB())
    fused = FusedClassifier([GaussianNB(), scaled, KNeighborsClassifier()], cv=2)
    with pytest.warns(UserWarning, match="KNeighborsClassifier takes no sample_weight"):
        fused.fit(X, CODES, sample_weight=weights)
    priors = fused.estimators_[0].class_prior_, fused.estimators_[1][-1].class_prior_
    assert_allclose([*priors, fused.fusion_.class_prior_], [[10 / 12, 1 / 12, 1 / 12]] * 3)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = make_pipeline(GaussianNB().set_fit_request(sample_weight=True))
        fused = FusedClassifier([routed], cv=2).fit(X, CODES, sample_weight=weights)
    assert_allclose(fused.estimators_[0][-1].class_prior_, priors[0])


@pytest.mark.parametrize(
    ("estimators", "message"),
    [
        ([("only", "drop")], "At least one"),
        ([GaussianNB], "must be a classifier"),
        ([("twice", GaussianNB())] * 2, "not unique"),
        (ensemble.BaggingClassifier(), "fitted ensemble"),
        (ensemble.GradientBoostingClassifier(n_estimators=1).fit(X, NAMES), "fitted ensemble"),
        ([FrozenEstimator(GaussianNB().fit(X, np.char.upper(NAMES)))], "classes that y does not have"),
    ],
)
def test_what_is_no_pool_is_refused(estimators, message):
    with pytest.raises(ValueError, match=message) as refusal:
        FusedClassifier(estimators).fit(X, NAMES)
    assert isinstance(refusal.value, InputError) or message == "not unique"

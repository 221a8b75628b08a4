import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from simulated import clusters, noisy_labels
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from polyfuse.core import BinsFusion, FusedClassifier, InputError, RuleFusion
from polyfuse.core.rules import RULES

LABELS, TRUTH = noisy_labels(np.random.default_rng(0), 600, [0.8, 0.75, 0.7, 0.7, 0.6], 2)
FEATURES, CLASSES = clusters(np.random.default_rng(0), 600, separation=0.7)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        BinsFusion(),
        BinsFusion(smoothed=False, ranks=True),
        *map(RuleFusion, RULES),
        FusedClassifier([("linear", LogisticRegression()), ("bayes", GaussianNB())], cv=2),
    ],
    ids=repr,
)
def test_scikit_learns_checks(estimator):
    check_estimator(estimator)


@pytest.mark.parametrize("names", [[-1, 1], [-2, -1], ["007", "7"], [False, True], [1.0, 1e6]])
@pytest.mark.parametrize("smoothed", [False, True])
def test_labels_of_any_kind_give_the_same_result_in_their_own_names(names, smoothed):
    names, plain = np.array(names), BinsFusion(smoothed=smoothed).fit(LABELS, TRUTH)
    named = BinsFusion(smoothed=smoothed).fit(pd.DataFrame(names[LABELS]), pd.Series(names[TRUTH]))
    assert_array_equal(named.predict(names[LABELS]), names[plain.predict(LABELS)])


@pytest.mark.parametrize("rule", RULES)
def test_predict_agrees_with_predict_proba(rule):
    fusion = RuleFusion(rule).fit(LABELS[:40, :4], TRUTH[:40])
    queries = np.where(np.random.default_rng(1).random((600, 4)) < 0.4, np.nan, LABELS[:, :4])
    assert_array_equal(fusion.predict(queries), fusion.predict_proba(queries).argmax(1))
    assert_allclose(fusion.predict_proba(queries).sum(1), 1)


def test_a_label_that_is_no_class_is_a_bin_like_any_other():
    fusion = BinsFusion(smoothed=False).fit([["fox"]] * 3 + [["cat"]], ["dog", "dog", "cat", "cat"])
    assert_allclose(fusion.predict_proba([["fox"], ["cat"], ["new"]]), [[1 / 3, 2 / 3], [1, 0], [0.5, 0.5]])


def test_rejection_is_a_bin_going_in_and_an_answer_coming_out():
    fusion = BinsFusion(smoothed=False, reject_label="?").fit([["?", 0], [0, 0], [0, 0]], [1, 0, 1])
    assert fusion.predict([["?", 0], [0, 0], [1, 1]]).tolist() == [1, "?", "?"]


def test_a_missing_member_drops_out_of_the_distance():
    gappy = pd.DataFrame(LABELS).astype("Int64")
    gappy[0] = pd.NA
    without = BinsFusion(decay=1).fit(LABELS[:, 1:], TRUTH).predict_proba(LABELS[:, 1:])
    assert_allclose(BinsFusion(decay=1).fit(LABELS, TRUTH).predict_proba(gappy), without)


def test_mistakes_are_named():
    with pytest.raises(InputError, match="not there at fitting"):
        BinsFusion().fit(LABELS, TRUTH).predict(LABELS.astype(str))
    with pytest.raises(InputError, match="'smoothed-bins'"):
        RuleFusion("smooth").fit(LABELS, TRUTH)
    with pytest.raises(InputError, match="needs probabilities"):
        RuleFusion("mean").fit(FEATURES.reshape(600, 3, 4), CLASSES)
    with pytest.raises(InputError, match="decay"):
        BinsFusion(decay=-1).fit(LABELS, TRUTH)


def test_keep_passes_over_a_clone_and_noise():
    labels, truth = noisy_labels(np.random.default_rng(0), 3000, [0.85, 0.75, 0.75, 0.25, 0.25])
    assert RuleFusion("vote", keep=3).fit(labels[:, [0, 0, 3, 1, 4, 2]], truth).members_.tolist() == [0, 3, 5]


def test_cross_fitting_sees_through_a_member_that_memorises():
    fused = FusedClassifier([DecisionTreeClassifier(random_state=0), GaussianNB()], "best-member")
    assert fused.fit(FEATURES, CLASSES).fusion_.state_["order"][0] == 1


def test_groups_are_cross_fitted_whole():
    twice = np.repeat(np.arange(300), 2)
    fused = FusedClassifier([KNeighborsClassifier(1), GaussianNB()], "best-member")
    assert fused.fit(FEATURES[twice], CLASSES[twice], groups=twice).fusion_.state_["order"][0] == 1


@pytest.mark.parametrize("frozen", [False, True])
def test_fitted_members_stay_as_they_are_through_a_search(frozen):
    names = np.array(list("dcba"))[CLASSES]
    members = [model.fit(FEATURES[:300], names[:300]) for model in (GaussianNB(), RidgeClassifier())]
    fused = (
        FusedClassifier(list(map(FrozenEstimator, members)))
        if frozen
        else FusedClassifier(members, prefit=True)
    )
    search = GridSearchCV(fused, {"rule": ["mean", "naive-bayes"]}, cv=2).fit(FEATURES[300:], names[300:])
    assert_array_equal(search.best_estimator_.estimators_[0].theta_, members[0].theta_)
    assert search.best_score_ > 0.75


def test_pipeline_and_search_reach_the_members_parameters():
    members = [
        ("linear", LogisticRegression()),
        ("dummy", DummyClassifier()),
        ("near", KNeighborsClassifier()),
    ]
    pipeline = make_pipeline(
        StandardScaler().set_output(transform="pandas"), FusedClassifier(members, keep=2, cv=3)
    )
    table = pd.DataFrame(FEATURES).add_prefix("f")
    search = GridSearchCV(pipeline, {"fusedclassifier__linear__C": [1e-9, 1]}, cv=2).fit(table, CLASSES)
    assert search.best_estimator_[-1].fusion_.members_.tolist() == [0, 2]
    assert search.score(table, CLASSES) > 0.75


def test_one_probability_a_member_is_not_taken_for_pairs_of_classes():
    single, truth = np.random.default_rng(0).random((20, 6)), np.arange(20) % 2
    with pytest.raises(InputError, match="one probability a member"):
        RuleFusion("mean", flat_scores=True).fit(single, truth)
    paired = np.stack([1 - single, single], axis=2).reshape(20, 12)
    decided = RuleFusion("mean", flat_scores=True).fit(paired, truth).predict(paired)
    assert decided.tolist() == (single.mean(1) > 0.5).tolist()

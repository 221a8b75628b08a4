import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from simulated import clusters, noisy_labels, noisy_probabilities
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
from polyfuse.core.rules import plain_rules

LABELS, TRUTH = noisy_labels(np.random.default_rng(0), 600, [0.8, 0.75, 0.7, 0.7, 0.6], 2)
FEATURES, CLASSES = clusters(np.random.default_rng(0), 600, separation=0.7)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.filterwarnings("ignore:X has fractions")  # The checks pass raw features for outputs.
@pytest.mark.filterwarnings(
    "ignore::RuntimeWarning:sklearn"
)  # They also pass an infinite y, and empty classes.
@pytest.mark.parametrize(
    "estimator",
    [
        BinsFusion(),
        BinsFusion(smoothed=False, ranks=True),
        *map(RuleFusion, plain_rules()),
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


@pytest.mark.parametrize("rule", plain_rules())
def test_predict_agrees_with_predict_proba(rule):
    fusion = RuleFusion(rule).fit(LABELS[:40, :4], TRUTH[:40])
    queries = np.where(np.random.default_rng(1).random((600, 4)) < 0.4, np.nan, LABELS[:, :4])
    assert_array_equal(fusion.predict(queries), fusion.predict_proba(queries).argmax(1))
    assert_allclose(fusion.predict_proba(queries).sum(1), 1)


def test_a_label_that_is_no_class_is_a_bin_like_any_other():
    fusion = BinsFusion(smoothed=False, calibrate=False).fit(
        [["fox"]] * 3 + [["cat"]], ["dog", "dog", "cat", "cat"]
    )
    assert_allclose(fusion.predict_proba([["fox"], ["cat"], ["new"]]), [[1 / 3, 2 / 3], [1, 0], [0.5, 0.5]])


def test_rejection_is_a_bin_going_in_and_an_answer_coming_out():
    fusion = BinsFusion(smoothed=False, reject_label="?").fit([["?", 0], [0, 0], [0, 0]], [1, 0, 1])
    assert fusion.predict([["?", 0], [0, 0], [1, 1]]).tolist() == [1, "?", "?"]


def test_a_missing_member_drops_out_of_the_distance():
    gappy = pd.DataFrame(LABELS).astype("Int64")
    gappy[0] = pd.NA
    without = BinsFusion(decay=1, calibrate=False).fit(LABELS[:, 1:], TRUTH).predict_proba(LABELS[:, 1:])
    assert_allclose(BinsFusion(decay=1, calibrate=False).fit(LABELS, TRUTH).predict_proba(gappy), without)


def test_mistakes_are_named():
    with pytest.raises(InputError, match="not there at fitting"):
        BinsFusion().fit(LABELS, TRUTH).predict(LABELS.astype(str))
    with pytest.raises(InputError, match="'smoothed-bins'"):
        RuleFusion("smooth").fit(LABELS, TRUTH)
    with pytest.raises(InputError, match="needs probabilities"):
        RuleFusion("mean", calibrate=False).fit(FEATURES.reshape(600, 3, 4), CLASSES)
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
    search = GridSearchCV(pipeline, {"fusedclassifier__linear__tol": [1e9, 1e-4]}, cv=2).fit(table, CLASSES)
    assert search.best_params_ == {"fusedclassifier__linear__tol": 1e-4}
    assert search.best_estimator_[-1].fusion_.members_.tolist() == [0, 2]
    assert search.score(table, CLASSES) > 0.75


def test_one_probability_a_member_is_not_taken_for_pairs_of_classes():
    single, truth = np.random.default_rng(0).random((20, 6)), np.arange(20) % 2
    with pytest.raises(InputError, match="one probability a member"):
        RuleFusion("mean", calibrate=False, flat_scores=True).fit(single, truth)
    paired = np.stack([1 - single, single], axis=2).reshape(20, 12)
    decided = RuleFusion("mean", calibrate=False, flat_scores=True).fit(paired, truth).predict(paired)
    assert decided.tolist() == (single.mean(1) > 0.5).tolist()


PAIRS, BINARY = noisy_probabilities(np.random.default_rng(0), 400, [2, 1.5, 1], 2)
PAIRS = PAIRS.round(1)  # With some ties.
TABLE = pd.DataFrame(PAIRS[:, :, 1], columns=["forest", "svm", "net"])


@pytest.mark.parametrize("rule", ["mean", "vote", "smoothed-bins", "borda", "probability-stacking"])
@pytest.mark.parametrize("names", [[0, 1], [-1, 1], [False, True], ["No", "Yes"]])
def test_a_column_of_probabilities_is_that_of_the_positive_class(rule, names):
    y = np.array(names)[BINARY]
    expected = RuleFusion(rule).fit(PAIRS, y).predict_proba(PAIRS)
    assert_allclose(RuleFusion(rule).fit(TABLE, y).predict_proba(TABLE), expected, atol=1e-5)


def test_the_positive_class_is_named_or_asked_for():
    y, mean = np.array(["spam", "ham"])[BINARY], PAIRS.mean(1)[:, ::-1]
    with pytest.raises(InputError, match="Name it with `positive`"):
        RuleFusion("mean", calibrate=False).fit(TABLE, y)
    assert_allclose(
        RuleFusion("mean", calibrate=False, positive="ham").fit(TABLE, y).predict_proba(TABLE),
        mean,
        atol=1e-6,
    )
    headed = pd.DataFrame({"p_ham": PAIRS[:, 0, 1], "Spam": PAIRS[:, 1, 0], "ham": PAIRS[:, 2, 1]})
    assert_allclose(RuleFusion("mean", calibrate=False).fit(headed, y).predict_proba(headed), mean, atol=1e-6)


def test_labels_and_probabilities_stand_side_by_side():
    mixed = TABLE.assign(svm=np.array(["no", "yes"])[PAIRS[:, 1].argmax(1)])
    fusion = RuleFusion("mean", calibrate=False).fit(mixed, np.array(["no", "yes"])[BINARY])
    new = pd.DataFrame({"forest": [0.3, 1.00001], "svm": ["yes", None], "net": [0.2, 0]})
    assert_allclose(fusion.predict_proba(new)[:, 1], [0.5, 0.5], atol=1e-6)
    with pytest.raises(InputError, match="outside 0 to 1"):
        fusion.predict(new.assign(net=[20, 0]))


def test_fitting_settles_what_a_column_holds():
    fusion = RuleFusion("mean", calibrate=False).fit(TABLE.assign(net=TABLE.net.round()).to_numpy(), BINARY)
    assert_allclose(fusion.predict_proba([[1, 1, 0], [1, 1, 0.4]])[:, 1], [2 / 3, 0.8], atol=1e-6)
    with pytest.raises(InputError, match="where it had labels"):
        RuleFusion("mean", calibrate=False).fit(LABELS[:, :3], TRUTH).predict(TABLE.to_numpy())
    with pytest.warns(UserWarning, match="no probabilities"):
        RuleFusion("mean", calibrate=False).fit(100 * TABLE + 0.5, BINARY)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_column_for_each_member_and_class_is_recognised(n_classes):
    scores, truth = noisy_probabilities(np.random.default_rng(0), 100, [2, 1], n_classes)
    names = [f"{member}_{label}" for member in "ab" for label in range(n_classes)]
    flat = scores.reshape(100, -1)
    for table in (flat, pd.DataFrame(flat, columns=names).iloc[:, ::-1]):
        assert_allclose(
            RuleFusion("mean", calibrate=False).fit(table, truth).predict_proba(table),
            scores.mean(1),
            atol=1e-6,
        )


def test_real_probabilities_that_agree_are_followed(real_data):
    fit, test = (
        pd.read_csv(real_data / f"mammography/{part}.csv", index_col="id") for part in ("fit", "test")
    )
    fusion = RuleFusion("mean", calibrate=False).fit(fit.drop(columns="label"), fit.label)
    members = test.drop(columns="label")
    assert_array_equal(fusion.predict(members), members.mean(axis=1) > 0.5)


@pytest.mark.parametrize("rule", plain_rules())
def test_a_weight_counts_as_so_many_samples(rule):
    scores, truth = noisy_probabilities(np.random.default_rng(0), 120, [1.5, 1, 0.5], 3)
    weights = np.random.default_rng(1).integers(3, size=120) * (1 + truth)
    rows, fusion = np.repeat(np.arange(120), weights), RuleFusion(rule, calibrate=False, decay=1)
    expected = fusion.fit(scores[rows], truth[rows]).predict_proba(scores)
    assert_allclose(
        fusion.fit(scores, truth, sample_weight=weights).predict_proba(scores), expected, atol=2e-3
    )


def test_a_heavy_sample_does_not_vouch_for_itself():
    labels, truth = noisy_labels(np.random.default_rng(0), 300, [0.6] * 30, 2)
    plain, heavy = (BinsFusion().fit(labels, truth, sample_weight=w).state_["decay"] for w in (None, 20))
    assert_allclose(heavy, plain)


def test_weights_steer_the_choice_of_members_on_any_scale():
    early = np.arange(600) < 400
    labels = np.column_stack([np.where(early, TRUTH, 1 - TRUTH), np.where(early, 1 - TRUTH, TRUTH)])
    fusion, weights = RuleFusion("naive-bayes", keep=1), np.where(early, 0.1, 2.8)
    assert fusion.fit(labels, TRUTH).members_.tolist() == [0]
    expected = fusion.fit(labels, TRUTH, sample_weight=weights).predict_proba(labels)
    assert fusion.members_.tolist() == [1]
    assert_allclose(fusion.fit(labels, TRUTH, sample_weight=weights / 600).predict_proba(labels), expected)
    with pytest.raises(ValueError, match="Negative"):
        fusion.fit(labels, TRUTH, sample_weight=-weights)

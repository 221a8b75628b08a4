import json

import numpy as np
import pytest
from as_data import as_outputs, inline, of_features, of_outputs, read_table
from numpy.testing import assert_array_equal
from simulated import clusters, noisy_labels, noisy_probabilities
from sklearn.datasets import load_digits

from polyfuse.core.checks.histograms import Histograms
from polyfuse.core.checks.profile import Profile, sample_by_class
from polyfuse.core.codes import MISSING
from polyfuse.core.interfaces.saving import from_plain, to_plain
from polyfuse.core.member_outputs import Outputs

OLD, NEW = slice(0, 1000), slice(1000, None)
SCORES, TRUTH = noisy_probabilities(np.random.default_rng(0), 2000, [2.5, 2.5, 2, 3, 2], 3)
FEATURES, CLASSES = clusters(np.random.default_rng(0), 2000, 20, 5, separation=2)
FEATURES += 10


def named(profile, block):
    return [found.column for found in profile.unlike(profile.count(block))]


def changed(values, column, change):
    values = values.copy()
    values[:, column] = change(values[:, column])
    return values


@pytest.mark.parametrize(
    ("values", "change"),
    [
        (SCORES, lambda scores: 100 * scores),
        (SCORES, np.log),
        (SCORES, lambda scores: np.roll(scores, 1, axis=1)),
        (SCORES, lambda scores: 1 - scores),
        (SCORES, lambda scores: scores[0]),
        (SCORES.argmax(2), lambda labels: (labels + 1) % 3),
        (SCORES.argmax(2), lambda labels: 0),
    ],
    ids=["percent", "logs", "permuted", "inverted", "constant", "permuted labels", "constant label"],
)
@pytest.mark.parametrize("member", [0, 3])
def test_the_broken_member_alone_is_named(values, change, member):
    profile = inline(Profile.of, of_outputs(values[OLD], TRUTH[OLD]))
    assert named(profile, as_outputs(values[NEW])) == []
    assert named(profile, as_outputs(changed(values[NEW], member, change))) == [member]


def test_missing_members_and_scores_do_not_count():
    profile, new = inline(Profile.of, of_outputs(SCORES[OLD], TRUTH[OLD])), as_outputs(SCORES[NEW])
    for gone in (np.arange(5) > 0, np.arange(5) == 3, np.random.default_rng(0).random((1000, 5)) < 0.7):
        assert named(profile, new.without(gone)) == []
    assert named(profile, Outputs(new.labels)) == []


def test_a_profile_of_some_members_counts_those():
    profile = inline(Profile.of, of_outputs(SCORES[OLD], TRUTH[OLD]), members=np.array([1, 2, 4]))
    assert named(profile, as_outputs(changed(SCORES[NEW], 4, np.log)[:, [1, 2, 4]])) == [2]


def test_features_in_another_unit_are_named():
    profile, new = inline(Profile.of, of_features(FEATURES[OLD], CLASSES[OLD], 2)), FEATURES[NEW]
    for factor in (100, 0.01, -1):
        views = np.split(changed(new, 13, lambda column, factor=factor: factor * column), 2, axis=1)
        assert named(profile, views) == named(profile, [None, views[1]]) == [13]
        assert named(profile, [views[0], None]) == []
    assert len(named(profile, np.split((new - new.mean(0)) / new.std(0), 2, axis=1))) == 20


def rounded(rng, steps):
    scores, truth = noisy_probabilities(rng, 2000, [4, 3, 3], 2)
    return (scores * steps).round() / steps, truth


def sparse_crowd(rng):
    labels, truth = noisy_labels(rng, 2000, [0.8] * 30, 2, [0.9, 0.1])
    return np.where(rng.random(labels.shape) < 0.9, MISSING, labels), truth


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: noisy_labels(rng, 2000, [0.9, 0.6]),
        lambda rng: noisy_labels(rng, 2000, [0.9]),
        lambda rng: noisy_probabilities(rng, 2000, [3, 2, 2], 60),
        lambda rng: rounded(rng, 5),
        lambda rng: rounded(rng, 100),
        sparse_crowd,
        lambda rng: clusters(rng, 2000, 6, 4, 3),
        lambda rng: clusters(rng, 2000, 6, 200, 10),
    ],
    ids=["two labels", "one label", "many classes", "neighbours", "forests", "crowd", "features", "users"],
)
def test_any_mix_of_the_classes_passes(make):
    for rng in map(np.random.default_rng, range(5)):
        values, truth = make(rng)
        features = values.ndim == 2 and values.dtype.kind == "f"
        profile = inline(Profile.of, (of_features if features else of_outputs)(values[OLD], truth[OLD]))
        new, classes = values[NEW], truth[NEW]
        skewed = rng.random(1000) < rng.random(truth.max() + 1)[classes] ** 3
        for rows in (classes == 0, classes == 1, skewed, np.argsort(classes), [0], slice(12)):
            assert named(profile, [new[rows]] if features else as_outputs(new[rows])) == []


def test_a_distance_in_percent_is_told_from_a_fraction():
    rng, mated = np.random.default_rng(0), (np.arange(40_000) % 100 == 0).astype(int)
    distances = rng.normal(
        np.where(mated, 20, 48)[:, None], np.where(mated, 10, 3)[:, None], (40_000, 2)
    ).clip(0)
    rows = sample_by_class(mated[:20_000])
    seen = Histograms.fit(distances[rows], mated[rows])
    for new in (distances[20_000:], distances[20_000::100], distances[20_001::100]):
        assert not seen.gaps(seen.count(new)).any()
        assert np.flatnonzero(seen.gaps(seen.count(new * [1, 0.01]))).tolist() == [1]


def test_few_subjects_say_little_of_the_next():
    rng, subjects = np.random.default_rng(0), np.arange(800) // 200
    values, truth = (subjects + 0.05 * rng.normal(size=800))[:, None], np.arange(800) % 2
    new = rng.normal(1.5, 0.05, (200, 1))
    alone, grouped = Histograms.fit(values, truth), Histograms.fit(values, truth, subjects)
    assert alone.gaps(alone.count(new)).all()
    assert not grouped.gaps(grouped.count(new)).any()


def test_the_sample_has_every_class_and_a_bounded_size():
    truth = np.repeat([MISSING, 0, 1, 3], [500, 10, 5000, 300])
    assert np.bincount(truth[sample_by_class(truth, 410)]).tolist() == [10, 200, 0, 200]
    many = np.arange(100_000) % 5000
    assert set(np.bincount(many[sample_by_class(many)])) == {4}


def test_strangers_are_rows_of_no_known_class_or_unit():
    known = CLASSES[OLD] != 4
    profile, new = inline(Profile.of, of_features(FEATURES[OLD][known], CLASSES[OLD][known])), FEATURES[NEW]
    found = profile.strangers([new])
    assert found[CLASSES[NEW] == 4].mean() > 0.95
    assert found[CLASSES[NEW] != 4].mean() < 0.01
    assert [profile.strangers([row[None]])[0] for row in new[:20]] == found[:20].tolist()
    assert profile.strangers([np.vstack([new * 3, new / 100, new - 10])]).all()


def test_other_writers_digits_are_no_strangers_until_they_are_standardised():
    features, truth = load_digits(return_X_y=True)
    profile, new = inline(Profile.of, of_features(features[:900], truth[:900])), features[900:]
    assert named(profile, [new]) == []
    assert profile.strangers([new]).mean() < 0.005
    assert profile.strangers([(new - new.mean(0)) / (new.std(0) + 1e-9)]).mean() > 0.95


@pytest.mark.parametrize(
    ("data", "block"),
    [(of_outputs(SCORES, TRUTH), as_outputs(SCORES**4)), (of_features(FEATURES, CLASSES), [FEATURES + 4])],
    ids=["outputs", "features"],
)
def test_a_profile_is_the_same_in_any_blocks_and_after_saving(data, block):
    profile, arrays = inline(Profile.of, data), {}
    text = json.dumps(to_plain(inline(Profile.of, data, 100), arrays), allow_nan=False)
    loaded = from_plain(json.loads(text), arrays.__getitem__)
    assert_array_equal(loaded.histograms.counts, profile.histograms.counts)
    assert loaded.unlike(loaded.count(block)) == profile.unlike(profile.count(block))
    assert not data.views or (loaded.strangers(block) == profile.strangers(block)).all()


@pytest.mark.parametrize("names", [("electricity", "past", "future"), ("mammography", "fit", "test")])
def test_the_ordinary_shift_of_real_members_passes(real_data, names):
    old, (new, truth) = (read_table(real_data / names[0] / f"{name}.csv") for name in names[1:])
    profile = inline(Profile.of, of_outputs(*old))
    for rows in (truth >= 0, truth == 0, truth == 1):
        assert named(profile, as_outputs(new[rows])) == []
    for change in (lambda score: 1 - score, lambda score: 0):
        assert named(profile, as_outputs(changed(new, 5, change))) == [5]


def test_palms_of_a_later_session_pass(real_data):
    old, (new, _) = (read_table(real_data / f"palm-features/session{number}.csv") for number in (1, 2))
    profile = inline(Profile.of, of_features(*old))
    assert named(profile, [new]) == []
    assert profile.strangers([new]).mean() < 0.01


def test_scores_are_not_watched_for_a_rule_over_labels():
    profile = inline(Profile.of, of_outputs(SCORES[OLD], TRUTH[OLD]), scores=False)
    assert named(profile, as_outputs(100 * SCORES[NEW])) == []
    assert named(profile, as_outputs(changed(SCORES[NEW], 1, np.negative))) == [1]

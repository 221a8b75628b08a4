import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from simulated import clusters
from twins.fusion import prototype_distances

from polyfuse.core.members.ensemble import Ensemble
from polyfuse.core.members.family import Training, View
from polyfuse.core.splits import Resampling


def fitted(features, training, n_classes, n_members=5, subspace=None):
    ensemble = Ensemble.draw([View("v", features.shape[1])], n_classes, n_members, subspace, seed=0)
    return ensemble, ensemble.finish(ensemble.count([features], training))


def everyone(truth):
    return Training(truth, np.ones(len(truth)), np.arange(len(truth)))


@given(st.integers(0, 2**32), st.integers(2, 7), st.integers(1, 9), st.sampled_from(["no", "row", "fold"]))
def test_members_rank_as_a_refitted_nearest_mean_does(seed, n_classes, subspace, leaving):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(24, 9)) * 10.0 ** rng.integers(-1, 2, 9)
    truth = rng.integers(n_classes, size=24)
    weights, folds = rng.integers(3, size=24), rng.integers(4, size=24) if leaving == "fold" else None
    training = Training(truth, weights, np.arange(24), folds)
    ensemble, states = fitted(features, training, n_classes, subspace=subspace)
    rows = np.arange(24) if leaving == "no" else np.flatnonzero(weights)
    outputs = ensemble.answer(
        states, [features], rows, 2, True, None if leaving == "no" else training.take(rows)
    )
    for place, row in enumerate(rows):
        dropped = {
            "no": [],
            "row": [row],
            "fold": np.flatnonzero(folds == (folds is not None and folds[row])),
        }
        positions = ensemble.families[0].positions
        expected = prototype_distances(
            features, truth, weights, positions, n_classes, features[row], dropped[leaving]
        )
        present, ordered = np.isfinite(expected[0]), np.sort(expected)[:, :2]
        ranked = np.take_along_axis(expected, outputs.ranking[place].astype(int), 1)
        assert_allclose(np.where(outputs.ranking[place] < 0, np.inf, ranked), ordered, atol=1e-4)
        assert_array_equal(np.isfinite(outputs.scores[place, 0]), present)
        offsets = (2 * outputs.scores[place][:, present] + expected[:, present]).T
        assert_allclose(offsets - offsets[:1], 0, atol=1e-3)


def test_rows_of_weight_zero_leave_no_trace():
    features, truth = clusters(np.random.default_rng(0), 600)
    training = Training(truth, Resampling(1).weights(0, truth), np.arange(600))
    spoiled = np.where(training.weights[:, None] > 0, features, 1e9)
    for name, array in fitted(features, training, 4)[1][0].items():
        assert_array_equal(fitted(spoiled, training, 4)[1][0][name], array)


def test_an_absent_class_is_never_predicted():
    features, truth = clusters(np.random.default_rng(0), 600)
    ensemble, states = fitted(features, Training(truth, (truth != 2) * 1, np.arange(600)), 4)
    outputs = ensemble.answer(states, [features], np.arange(600), 4, True)
    assert 2 not in outputs.ranking
    assert outputs.scores.shape == (600, 5, 4)


@pytest.mark.parametrize("level", [0.0, 5.0])
def test_neither_units_nor_jitter_change_a_label(level):
    rng = np.random.default_rng(1)
    features, truth = clusters(rng, 600, separation=2)

    def labels(table):
        ensemble, states = fitted(table, everyone(truth), 4, n_members=1, subspace=table.shape[1])
        return ensemble.answer(states, [table], np.arange(600)).labels

    rescaled = features * 10.0 ** rng.integers(-2, 3, 12) + 1e6 * rng.integers(2, size=12)
    assert_array_equal(
        labels(np.hstack([rescaled, level + 1e-9 * rng.normal(size=(600, 20))])), labels(features)
    )


def test_members_are_shared_equally_and_see_a_quarter_of_their_view():
    views = [View("a", 6), View("b", 64), View("c", 500)]
    assert [f.positions.shape for f in Ensemble.draw(views, 3, 100, None, 0).families] == [
        (34, 4),
        (33, 16),
        (33, 32),
    ]


def test_members_of_a_narrow_view_still_differ():
    assert len(np.unique(Ensemble.draw([View("a", 4)], 3, 100, None, 0).families[0].positions, axis=0)) == 4


@given(st.lists(st.integers(0, 4), min_size=6, max_size=60), st.integers(0, 100))
def test_a_replicate_keeps_class_sizes_and_folds_hold_each_row_out_once(classes, seed):
    truth = np.array(classes)
    assert_array_equal(np.bincount(truth, Resampling(9, seed=seed).weights(3, truth)), np.bincount(truth))
    held_out = np.array([Resampling(3, folds=True, seed=seed).weights(fold, truth) == 0 for fold in range(3)])
    assert_array_equal(held_out.sum(0), 1)
    assert np.ptp([np.bincount(truth, fold) for fold in held_out], axis=0).max() <= 1


@pytest.mark.parametrize("folds", [False, True])
def test_a_group_is_drawn_whole(folds):
    groups = np.random.default_rng(0).permutation(np.arange(200) % 20)
    weights = Resampling(5, folds=folds).weights(1, np.arange(200) % 2, groups)
    assert len(set(zip(groups, weights, strict=True))) == 20
    assert 0 in weights

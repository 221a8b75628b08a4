import tracemalloc

import numpy as np
import pytest
from as_data import inline, of_features, of_outputs, read_table
from numpy.testing import assert_array_equal
from simulated import noisy_labels, noisy_probabilities
from sklearn.datasets import load_digits

from polyfuse.core.checks import copies
from polyfuse.core.checks.copies import find_copies, join_groups


def same_grouping(first, second):
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def thrice(width, jitter, seed=0):
    rng = np.random.default_rng(seed)
    sources = rng.permutation(np.repeat(np.arange(400), 3))
    features = rng.normal(size=(400, width))[sources] + jitter * rng.normal(size=(1200, width))
    return features, rng.integers(2, size=400)[sources], sources


def oversampled(truth, n_rare, rng):
    common, rare = np.flatnonzero(truth == 0), np.flatnonzero(truth == 1)[:n_rare]
    return rng.permutation([*common, *rare, *rng.choice(rare, len(common) - n_rare)])


@pytest.mark.parametrize(("width", "jitter"), [(20, 0), (20, 1e-3), (20, 0.1), (2, 0), (5, 0.01), (300, 0.1)])
def test_each_row_is_found_with_its_copies(width, jitter):
    features, truth, sources = thrice(width, jitter)
    found = inline(find_copies, of_features(features * np.geomspace(1, 3, width) + 50, truth, 2))
    assert same_grouping(found, sources)
    assert found.max() == 399


@pytest.mark.parametrize("n_rare", [5, 50])
@pytest.mark.parametrize("kind", ["features", "jittered", "categories", "probabilities", "rounded"])
def test_an_oversampled_class_is_found(kind, n_rare):
    rng = np.random.default_rng(0)
    scores, truth = noisy_probabilities(rng, 2000, [1] * 8, 2)
    rows, features = oversampled(truth, n_rare, rng), rng.normal(size=(2000, 20))
    data = {
        "features": of_features(features[rows], truth[rows]),
        "jittered": of_features(features[rows] + rng.normal(0, 0.02, (len(rows), 20)), truth[rows]),
        "categories": of_features(
            np.eye(3)[rng.integers(3, size=(2000, 20))].reshape(2000, -1)[rows], truth[rows]
        ),
        "probabilities": of_outputs(scores[rows], truth[rows]),
        "rounded": of_outputs(scores[rows].round(2), truth[rows]),
    }[kind]
    assert same_grouping(inline(find_copies, data), rows)


def by_first_column(features):
    return of_features(features, (features[:, 0] > np.median(features[:, 0])).astype(int))


def rounded(rng, strengths, steps):
    scores, truth = noisy_probabilities(rng, 1000, strengths, 2)
    return of_outputs((scores[:, :, 1] * steps).round() / steps, truth)


def of_few_inputs(rng):
    """Members of a few discrete inputs repeat real values, but the truth does not repeat with them."""
    inputs = rng.integers(4, size=(1000, 4)) - 1.5
    scores = 1 / (1 + np.exp(-inputs @ rng.normal(0.5, 0.2, size=(4, 5))))
    return of_outputs(scores, (rng.random(1000) < scores[:, 0]).astype(int))


def stepped_and_smooth(rng):
    points = rng.normal(size=(1500, 2))
    logits = np.column_stack([(points @ rng.normal(size=(2, 5))).round(), points.sum(1)])
    return of_outputs(1 / (1 + np.exp(-logits)), (points.sum(1) > 0).astype(int))


def tight_classes(rng):
    truth = np.repeat(np.arange(200), 4)
    return of_features(20 * rng.normal(size=(200, 30))[truth] + rng.normal(size=(800, 30)), truth)


CLEAN = {
    "noise": lambda rng: by_first_column(rng.normal(size=(600, 20))),
    "plane": lambda rng: by_first_column(rng.normal(size=(600, 2))),
    "rounded line": lambda rng: by_first_column(rng.normal(size=(500, 1)).round(3) * [1, 2, 3]),
    "small integers": lambda rng: by_first_column(rng.integers(3, size=(1000, 8))),
    "sparse": lambda rng: by_first_column(rng.poisson(0.3, size=(1000, 12))),
    "long tails": lambda rng: by_first_column(np.exp(3 * rng.normal(size=(1000, 3)))),
    "forests": lambda rng: rounded(rng, [5, 5, 4], 100),
    "neighbours": lambda rng: rounded(rng, [3] * 8, 5),
    "sure": lambda rng: rounded(rng, [1] * 12, 1),
    "labels": lambda rng: of_outputs(*noisy_labels(rng, 500, [0.7] * 3)),
    "few inputs": of_few_inputs,
    "stepped and smooth": stepped_and_smooth,
    "tight classes": tight_classes,
    "constant": lambda rng: of_features(np.ones((50, 3)), rng.integers(2, size=50)),
}


@pytest.mark.parametrize("kind", CLEAN)
def test_what_chance_makes_alike_is_no_copy(kind):
    assert all(inline(find_copies, CLEAN[kind](np.random.default_rng(seed))) is None for seed in range(15))


def test_a_common_value_is_not_swept_up_with_the_copies():
    features, truth, sources = thrice(20, 0)
    data = of_features(np.vstack([features, np.zeros((300, 20))]), np.append(truth, [0] * 300))
    assert same_grouping(inline(find_copies, data), [*sources, *range(400, 700)])


def test_gaps_and_unlabelled_rows_hide_no_copy():
    rng = np.random.default_rng(0)
    scores, truth = noisy_probabilities(rng, 300, [1] * 8)
    scores[rng.random((300, 8)) < 0.2] = np.nan
    rows = np.tile(np.arange(300), 2)
    data = of_outputs(scores[rows], np.where(rng.random(600) < 0.3, -2, truth[rows]))
    assert same_grouping(inline(find_copies, data), rows)


def test_blocks_and_slabs_change_nothing(monkeypatch):
    data = of_features(*thrice(20, 0)[:2])
    whole = inline(find_copies, data)
    monkeypatch.setattr(copies, "_SLAB_ROWS", 400)
    monkeypatch.setattr(copies, "_RUN_ROWS", 5)
    assert_array_equal(inline(find_copies, data, block_rows=100), whole)


def test_the_search_takes_about_twice_the_memory_of_its_points():
    rng, rows = np.random.default_rng(0), np.arange(100_000)
    points = rng.standard_normal((len(rows), 32), np.float32)
    sketches = {"rows": rows, "truth": rows % 3, "hashes": rows, "points": points}
    copies._copies_among({name: own[:100] for name, own in sketches.items()}, 62)  # It may compile.
    tracemalloc.start()
    try:
        copies._copies_among(sketches, 62)
        assert tracemalloc.get_traced_memory()[1] < 2.2 * points.nbytes
    finally:
        tracemalloc.stop()


def test_digits_have_no_copies_until_they_are_doubled():
    features, truth = load_digits(return_X_y=True)
    rows = np.tile(np.arange(len(truth)), 2)
    assert inline(find_copies, of_features(features, truth)) is None
    assert same_grouping(inline(find_copies, of_features(features[rows], truth[rows])), rows)


@pytest.mark.parametrize("name", ["mammography/fit.csv", "electricity/past.csv"])
def test_real_probabilities_have_no_copies(real_data, name):
    assert inline(find_copies, of_outputs(*read_table(real_data / name))) is None


@pytest.mark.parametrize("seed", range(5))
def test_joined_groups_are_the_chains_of_shared_rows(seed):
    first, second = np.random.default_rng(seed).integers(60, size=(2, 50))
    linked = (first[:, None] == first) | (second[:, None] == second)
    joined = join_groups(first, second)
    assert_array_equal(joined[:, None] == joined, np.linalg.matrix_power(linked, 50))
    assert set(joined) == set(range(joined.max() + 1))
    assert join_groups(None, second) is second is join_groups(second, None)

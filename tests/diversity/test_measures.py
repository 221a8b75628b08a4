import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from twins import diversity as twin

from polyfuse.core import InputError, conditional_mutual_information, redundancy
from polyfuse.core.codes import MISSING, REJECTED
from polyfuse.core.diversity import agreement, redundancy_of_codes
from polyfuse.core.diversity.entropy import N_SUMS, fixed_point_scale, logarithms
from polyfuse.core.diversity.measures import redundancy_from
from polyfuse.core.diversity.pair_tables import count_pairs
from polyfuse.core.diversity.tiles import class_sums, table_sums, tiles
from polyfuse.core.reduction import add_states

MEASURES = {
    "cmi": conditional_mutual_information,
    "redundancy": redundancy,
    "q": lambda outputs, truth: agreement(outputs, truth)["q"],
}


def ensemble(n_rows, n_members, n_classes, accuracy=0.7, missing=0.0, seed=0):
    """Members that err independently. The last copies the first half of the time."""
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.arange(n_rows) % n_classes)
    shape = (n_rows, n_members)
    outputs = np.where(rng.random(shape) < accuracy, truth[:, None], rng.integers(n_classes, size=shape))
    outputs[::2, -1] = outputs[::2, 0]
    return np.where(rng.random(shape) < missing, MISSING, outputs), truth


def with_none(codes):
    return np.where(codes == MISSING, None, codes).tolist()


@st.composite
def small_tables(draw):
    n_members = draw(st.integers(1, 4))
    label = st.sampled_from([0, 0, 1, 2, 7, None])
    row = st.tuples(st.lists(label, min_size=n_members, max_size=n_members), st.sampled_from([0, 1, 2, None]))
    outputs, truth = zip(([0] * n_members, 0), *draw(st.lists(row, max_size=40)), strict=True)
    return list(outputs), list(truth)


def assert_match_twins(outputs, truth, tolerance):
    expected = twin.all_pairs(twin.information, outputs, truth)
    assert_allclose(conditional_mutual_information(outputs, truth), expected, rtol=0, atol=1e-12)
    expected = twin.all_pairs(twin.redundancy, outputs, truth)
    assert_allclose(redundancy(outputs, truth), expected, rtol=0, atol=tolerance)
    expected = twin.all_pairs(twin.agreement, outputs, truth)
    for name, found in agreement(outputs, truth).items():
        assert_allclose(found, [[pair[name] for pair in row] for row in expected], rtol=0, atol=1e-12)


@given(small_tables())
def test_small_tables_match_the_twins(table):
    assert_match_twins(*table, tolerance=1e-4)


@pytest.mark.parametrize("missing", [0, 0.1, 0.7])
@pytest.mark.parametrize(
    ("n_rows", "n_classes", "accuracy"),
    [(900, 2, 0.6), (900, 3, 0), (1200, 8, 0.8), (900, 30, 0.1), (600, 200, 0.6)],
)
def test_larger_tables_match_the_twins(n_rows, n_classes, accuracy, missing):
    outputs, truth = ensemble(n_rows, 4, n_classes, accuracy, missing)
    assert_match_twins(with_none(outputs), truth.tolist(), tolerance=2e-4)


def test_chance_is_the_mean_over_every_shuffle():
    first, second, truth = [0, 0, 0, 1, 1, 2], [0, 0, 1, 1, 1, 1], [0] * 6
    chance = np.mean(
        [twin.information(first, shuffled, truth) for shuffled in itertools.permutations(second)]
    )
    mean_entropy = (twin.entropy(first) + twin.entropy(second)) / 2
    expected = (twin.information(first, second, truth) - chance) / (mean_entropy - chance)
    assert redundancy(np.transpose([first, second]), truth)[0, 1] == pytest.approx(expected)


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize(
    ("n_classes", "accuracy"), [(2, 0.6), (10, 0.8), (100, 0.6), (100, 0.1), (100, 0.95)]
)
def test_independent_members_score_zero_and_a_clone_one(n_classes, accuracy, missing):
    outputs, truth = ensemble(1000, 30, n_classes, accuracy, missing)
    outputs[:, -1] = outputs[:, 0]
    found = redundancy(with_none(outputs), truth)
    assert abs(found[np.triu_indices(29, 1)].mean()) < 0.005
    assert found[0, -1] == 1


@given(
    seed=st.integers(0, 1000),
    n_classes=st.sampled_from([2, 5]),
    missing=st.sampled_from([0, 0.1, 0.8]),
    side=st.integers(1, 7),
    cut=st.integers(1, 50),
)
def test_every_way_of_counting_gives_the_same_bits(seed, n_classes, missing, side, cut):
    labels, truth = ensemble(300, 7, n_classes, 0.5, missing, seed)
    labels = labels.astype(np.int8)
    labels[::9, 2] = REJECTED
    codes, logs = range(MISSING, n_classes), logarithms(fixed_point_scale(300), 300, chance=True)
    sums = {way: np.zeros((7, 7, N_SUMS), np.int64) for way in ("whole", "bits", "pairs")}
    for tile, code in itertools.product(tiles(7, side), range(n_classes)):
        part = tile.take(labels[truth == code])
        tile.add_to(sums["whole"], class_sums(part, truth[truth == code], tile, codes, logs))
        for way in ("bits", "pairs"):
            blocks = np.split(part, [cut])
            counts = add_states(
                *(count_pairs(rows, tile.split, codes, code, by_bits=way == "bits") for rows in blocks)
            )
            tile.add_to(sums[way], table_sums(counts, len(part), code, tile, codes, logs))
    for found in sums.values():
        assert_array_equal(redundancy_from(found), redundancy_of_codes(labels, truth, n_classes))


@pytest.mark.parametrize("missing", [0, 0.3])
def test_a_pair_scores_the_same_among_few_members_as_among_many(missing):
    labels, truth = ensemble(5000, 20, 3, missing=missing)
    truth[::7] = MISSING
    assert_array_equal(
        redundancy_of_codes(labels[:, :4], truth, 4), redundancy_of_codes(labels, truth, 4)[:4, :4]
    )


def test_members_in_different_tiles_are_paired():
    outputs, truth = ensemble(200, 300, 4, missing=0.05)
    outputs, some = np.array(with_none(outputs)), [0, 255, 256, 299]
    assert_array_equal(redundancy(outputs, truth)[np.ix_(some, some)], redundancy(outputs[:, some], truth))


@pytest.mark.parametrize("measure", MEASURES.values(), ids=MEASURES)
@pytest.mark.parametrize(
    "names",
    [
        [1, -1],
        [True, False],
        ["7", "007"],
        [0.5, -2.0],
        [1000, -300],
        [2**40, 2**40 + 1],
        [b"b", b"a"],
        np.array([1, "1"], object),
    ],
    ids=str,
)
def test_the_labels_names_and_the_rows_order_change_nothing(measure, names):
    outputs, truth = ensemble(200, 4, 2)
    names = np.asarray(names)
    assert_array_equal(measure(names[outputs[::-1]], names[truth[::-1]]), measure(outputs, truth))


@pytest.mark.parametrize("measure", MEASURES.values(), ids=MEASURES)
@pytest.mark.parametrize("dtype", ["float64", "Int64", "category", "string", "object"])
def test_data_frames_may_have_gaps(measure, dtype):
    outputs, truth = ensemble(200, 4, 3, missing=0.2)
    frame = pd.DataFrame(with_none(outputs), dtype="Int64").astype(dtype)
    column = pd.Series(truth).astype(dtype)
    assert_array_equal(measure(frame, column), measure(with_none(outputs), truth))


def test_a_label_that_the_truth_never_has_is_a_bin_like_any_other():
    outputs = [["x", "y"], ["x", "y"], ["a", "a"], ["z", "z"]]
    assert conditional_mutual_information(outputs, ["a"] * 4)[0, 1] == pytest.approx(1.5 * np.log(2))


def test_constant_and_perfect_members_share_exactly_nothing():
    outputs, truth = ensemble(999, 4, 3)
    outputs[:, 0], outputs[:, 1], outputs[:, 2] = 1, truth, truth
    assert_array_equal(conditional_mutual_information(outputs, truth)[:3], 0)
    assert_array_equal(redundancy(outputs, truth)[1], [np.nan, np.nan, np.nan, 0])
    assert np.isnan(agreement(outputs, truth)["q"][1, 2])


def test_a_class_without_samples_changes_nothing():
    labels, truth = ensemble(30, 4, 15)
    assert_array_equal(redundancy_of_codes(labels * 2, truth * 2, 31), redundancy(labels, truth))


def test_counts_whose_product_passes_32_bits():
    outputs = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [300_000, 100_000, 100_000, 300_000], axis=0)
    truth = np.zeros(len(outputs), int)
    expected = 0.75 * np.log(1.5) + 0.25 * np.log(0.5)
    assert conditional_mutual_information(outputs, truth)[0, 1] == pytest.approx(expected, abs=1e-12)
    assert redundancy(outputs, truth)[0, 1] == pytest.approx(expected / np.log(2), abs=1e-5)
    assert agreement(outputs, truth)["q"][0, 1] == 0.8


@pytest.mark.parametrize(
    ("outputs", "truth", "message"),
    [
        ([0, 1], [0, 1], "labels.sample, member."),
        ([[0, 1]], [0, 1], "1 rows, and the truth has 2"),
        ([[0], [1]], [[0, 1], [1, 0]], "one label per sample"),
        ([[0], [1]], [None, np.nan], "true label"),
        (np.zeros((0, 3)), [], "true label"),
        (np.zeros((2, 0)), [0, 1], "one member"),
        ([[0, 1], [1]], [0, 1], "same length"),
        ([[{}], [{}]], [0, 1], "one number or one string"),
        (np.linspace(0, 1, 40_000).reshape(-1, 2), np.zeros(20_000), "Are they scores"),
    ],
)
def test_bad_input_is_named(outputs, truth, message):
    with pytest.raises(InputError, match=message):
        redundancy(outputs, truth)


def test_text_outputs_beside_a_numeric_truth_are_not_scored_as_all_wrong():
    with pytest.raises(InputError, match="same type"):
        agreement([["0", "1"], ["1", "1"]], [0, 1])


@pytest.mark.parametrize(
    ("n_rows", "n_labels", "missing"), [(150, 4, 0.1), (700, 9, 0.3), (1500, 12, 0.1), (333, 2, 0)]
)
def test_the_approximate_chance_of_a_large_class_is_close(n_rows, n_labels, missing):
    outputs, _ = ensemble(n_rows, 4, n_labels, 0, missing)
    outputs, truth = with_none(outputs), [0] * n_rows
    assert_allclose(
        redundancy(outputs, truth), twin.all_pairs(twin.redundancy, outputs, truth), rtol=0, atol=5e-4
    )


def test_probabilities_are_not_taken_for_labels():
    scores, truth = np.random.default_rng(0).random((60, 3)), np.arange(60) % 2
    with pytest.raises(InputError, match="look like scores"):
        redundancy(scores, truth)
    assert_array_equal(redundancy(scores.round(1), truth), redundancy((10 * scores).round(), truth))

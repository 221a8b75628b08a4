import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from simulated import noisy_labels
from twins import fusion as twins

from polyfuse.core.codes import MISSING, REJECTED
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.members.family import Training
from polyfuse.core.rules import RULES, bins, cell_index
from polyfuse.core.rules.rule import Setting


def training_of(truth, weights=None, folds=None):
    return Training(truth, np.ones(len(truth)) if weights is None else weights, np.arange(len(truth)), folds)


@st.composite
def problems(draw):
    """Training labels, truth, weights and queries. Label 3 is no class."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_rows, n_members = draw(st.sampled_from([1, 40, 300])), draw(st.sampled_from([1, 3, 9, 300]))
    labels = rng.choice([-2, -1, 0, 1, 2, 3], (n_rows + 8, n_members), p=[0.2, 0.05, 0.4, 0.2, 0.1, 0.05])
    labels = labels.astype(np.int8)
    queries = np.vstack([labels[n_rows:], np.where(rng.random(n_members) < 0.5, MISSING, labels[:4])])
    return labels[:n_rows], rng.integers(3, size=n_rows), rng.integers(1, 4, n_rows), queries.astype(np.int8)


def scored(name, labels, truth, weights, queries, **options):
    rule = RULES[name](Setting(3, 4, labels.shape[1], **options))
    return rule.score(rule.fit(Outputs(labels), training_of(truth, weights)), Outputs(queries))


def shares(scores):
    return scores / scores.sum(1, keepdims=True)


@given(problems())
def test_bins_are_exact_counts_and_a_missing_member_matches_any_cell(problem):
    *training, queries = problem
    assert_array_equal(scored("bins", *problem), [twins.bin_counts(*training, query, 3) for query in queries])


@given(problems(), st.sampled_from([0.05, 1.5]))
def test_smoothed_bins_match_their_twin(problem, decay):
    *training, queries = problem
    expected = [twins.smoothed_shares(*training, query, 3, decay) for query in queries]
    assert_allclose(shares(scored("smoothed-bins", *problem, decay=decay)), expected, atol=1e-12)


@given(problems())
def test_vote_and_naive_bayes_match_their_twins(problem):
    labels, truth, weights, queries = problem
    labels, queries = labels[:, :9].copy(), queries[:, :9].copy()
    assert_array_equal(
        scored("vote", labels, truth, weights, queries), [twins.votes(query, 3) for query in queries]
    )
    expected = [twins.naive_bayes_shares(labels, truth, weights, query, 3) for query in queries]
    assert_allclose(shares(scored("naive-bayes", labels, truth, weights, queries)), expected, atol=1e-12)


@pytest.mark.parametrize("grouped", [False, True])
def test_the_decay_minimises_the_brier_score_with_copies_and_groups_left_out(grouped):
    rng = np.random.default_rng(3)
    labels, truth = noisy_labels(rng, 60, [0.6] * 7, 3)
    labels = np.repeat(labels, 2, 0).astype(np.int8)
    truth = np.repeat(truth, 2)
    weights = rng.integers(1, 4, 120)
    labels[rng.random(labels.shape) < 0.05] = MISSING
    folds = (np.arange(120) // 2 % 16).astype(np.int8) if grouped else None
    decay = RULES["smoothed-bins"](Setting(3, 3, 7)).fit(Outputs(labels), training_of(truth, weights, folds))[
        "decay"
    ][0]

    def brier(value):
        return twins.left_out_brier(labels, truth, weights, folds if grouped else np.arange(120), 3, value)

    assert brier(decay) <= min(map(brier, np.geomspace(0.25, 8, 9))) + 1e-3


def test_cells_that_overflow_any_index_stay_apart():
    labels = np.full((3, 1000), 999, np.int16)
    labels[1, -1], labels[2, 0] = 0, 0
    rule = RULES["bins"](Setting(1000, 1000, 1000))
    state = rule.fit(Outputs(labels), training_of(np.array([5, 6, 7])))
    assert rule.decide(state, Outputs(labels)).labels.tolist() == [5, 6, 7]


def test_bins_reject_a_tie_and_tell_it_from_an_empty_cell():
    rule = RULES["bins"](Setting(2, 2, 1))
    state = rule.fit(Outputs(np.array([[0], [0], [-1]], np.int8)), training_of(np.array([0, 1, 1])))
    decided = rule.decide(state, Outputs(np.array([[0], [1], [-1]], np.int8)))
    assert (decided.labels.tolist(), decided.support.tolist()) == ([REJECTED, MISSING, 1], [2, 0, 1])


def test_the_partitions_of_a_table_add_up_to_it():
    labels, truth = noisy_labels(np.random.default_rng(0), 2000, [0.7] * 6, 3)
    problem = labels.astype(np.int8), truth, None, labels.astype(np.int8)
    parts = [scored("bins", *problem, partition=(part, 3)) for part in range(3)]
    assert_array_equal(sum(parts), scored("bins", *problem))
    assert_array_equal(sum(part.any(1) for part in parts), 1)


def test_rank_cells_ignore_the_order_within_an_interval():
    outputs = Outputs.from_scores(
        np.array([[[4, 3, 2, 1]], [[4, 2, 3, 1]], [[4, 3, 1, 2]], [[3, 4, 2, 1]]]), 3
    )
    keys = RULES["rank-bins"](Setting(4, 4, 1, rank_edges=(1, 3))).keys(outputs)
    assert (keys == keys[0]).all(1).tolist() == [True, True, False, False]


def test_classes_tied_for_last_get_no_place():
    scores = np.array([[[0, 1, 0], [0.4, 0.2, 0.4], [1, 1, 1], [np.nan] * 3, [np.nan, -5, -7]]])
    assert Outputs.from_scores(scores, 2).ranking[0].tolist() == [[1, -1], [0, 2], [-1, -1], [-2, -2], [1, 2]]


@pytest.mark.parametrize("most_bytes", [2**30, 2**20])
def test_a_large_table_is_about_as_good_as_the_exact_one(monkeypatch, most_bytes):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(43_000, 4))
    truth = (np.sin(2 * points[:, 0]) + points[:, 1] * points[:, 2] > 0) + (points[:, 3] > 1) * 1
    labels = np.digitize(points @ rng.normal(size=(4, 40)), [-1.5, 0, 1.5]).astype(np.int8)
    problem = labels[3000:], truth[3000:], None, labels[:3000]
    monkeypatch.setattr(bins, "_SMOOTHED_BYTES", most_bytes)
    monkeypatch.setattr(bins, "EXACT_CELLS", 5000)
    indexed = scored("smoothed-bins", *problem)
    monkeypatch.setattr(bins, "_SMOOTHED_BYTES", 2**30)
    monkeypatch.setattr(cell_index, "EXACT_CELLS", 10**6)
    exact = scored("smoothed-bins", *problem)
    assert not np.array_equal(indexed, exact)
    loss = (exact.argmax(1) == truth[:3000]).mean() - (indexed.argmax(1) == truth[:3000]).mean()
    assert loss < (0.003 if most_bytes == 2**30 else 0.03)

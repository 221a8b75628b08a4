import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from twins import matchers as twin

from polyfuse.core import (
    InputError,
    borda,
    cmc,
    highest_rank,
    mate_ranks,
    min_max_sum,
    reciprocal_rank,
    top_candidates,
)

NAN = np.nan
FINITE = [0.0, -0.0, 1.0, 1 + 2**-52, 1 + 2**-51, -1.0, -1 - 2**-52, 1e-300, 7.0, NAN]
SHAPES = array_shapes(min_dims=3, max_dims=3, max_side=9)
SCORES = arrays(float, SHAPES, elements=st.sampled_from([*FINITE, np.inf, -np.inf]), fill=st.nothing())
RULES = [borda, reciprocal_rank, highest_rank]


@given(SCORES)
def test_rank_rules_equal_plain_counting(scores):
    last = scores.shape[2] + 1
    by_place = np.array([twin.points(sample, lambda rank: last - rank) for sample in scores.tolist()])
    by_inverse = np.array([twin.points(sample, lambda rank: 1 / (60 + rank)) for sample in scores.tolist()])
    assert_array_equal(borda(scores), by_place.sum(2))
    assert_allclose(reciprocal_rank(scores), by_inverse.sum(2), atol=1e-11)
    assert_array_equal(np.floor(2 * highest_rank(scores)) / 2, by_place.max(2))


@given(arrays(float, SHAPES, elements=st.sampled_from([-3.0, 0.0, 0.5, 7.0, NAN]), fill=st.nothing()))
def test_min_max_sum_equals_plain_arithmetic(scores):
    assert_allclose(min_max_sum(scores), [twin.min_max_sum(sample) for sample in scores.tolist()])


def test_many_blocks_of_single_precision_scores():
    from scipy.stats import rankdata

    scores = np.random.default_rng(0).normal(size=(30, 3, 1500)).round(2).astype(np.float32)
    assert_array_equal(borda(scores), rankdata(scores, axis=2).sum(1))


@pytest.mark.parametrize("rule", RULES)
@given(SCORES, st.randoms(use_true_random=False))
def test_the_order_of_classes_and_members_changes_nothing(rule, scores, random):
    members, classes = (random.sample(range(size), size) for size in scores.shape[1:])
    assert_array_equal(rule(scores[:, members][:, :, classes]), rule(scores)[:, classes])


@pytest.mark.parametrize("rule", RULES)
def test_nan_never_wins(rule):
    points = rule(np.array([[[NAN, -np.inf, -5.0], [NAN, NAN, NAN]]]))[0]
    assert points[0] < points[1] < points[2]


@given(SCORES, st.data())
def test_mate_ranks_equal_plain_counting(scores, data):
    scores = scores[:, 0]
    truth = data.draw(arrays(int, len(scores), elements=st.integers(-1, scores.shape[1] - 1)))
    assert mate_ranks(scores, truth).tolist() == list(map(twin.mate_rank, scores.tolist(), truth))


def test_a_mate_without_a_score_is_a_miss_at_every_rank():
    ranks = mate_ranks([[NAN, 1, 2], [NAN, NAN, NAN], [1, 2, 3]], [0, 1, 2])
    assert_allclose(cmc(ranks, 3), 1 / 3)


def test_a_tie_is_a_miss_whichever_identity_comes_first():
    assert mate_ranks([[5, 5, 1], [5, 5, 1]], [0, 1]).tolist() == [2, 2]


def test_the_top_six_of_three_identities_are_three():
    assert top_candidates([[0.2, 0.9, 0.5]], 6).tolist() == [[1, 2, 0]]


@pytest.mark.parametrize("rule", [*RULES, min_max_sum])
def test_lists_will_do_but_not_a_table(rule):
    assert rule([[[1, 3, 2], [0, 9, 5]]]).argsort().tolist() == [[0, 2, 1]]
    with pytest.raises(InputError, match="sample, member, class"):
        rule(np.ones((2, 3)))

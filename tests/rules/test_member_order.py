import numpy as np
import pytest
from simulated import noisy_labels
from twins.selection import Choice

from polyfuse.core.codes import MISSING, REJECTED
from polyfuse.core.verdict import selection
from polyfuse.core.verdict.selection import order_members


def related_members(seed):
    """Seven useful members, of which some copy others in part. Some answers are missing or rejections."""
    rng = np.random.default_rng(seed)
    labels, truth = noisy_labels(rng, 150, rng.uniform(0.7, 0.9, 7), 3, [0.6, 0.25, 0.15])
    for member, source in ((1, 0), (2, 0), (4, 3)):
        labels[:, member] = np.where(rng.random(150) < 0.7, labels[:, source], labels[:, member])
    labels[rng.random(150) < 0.2, 5], labels[rng.random(150) < 0.1, 6] = MISSING, REJECTED
    return labels.astype(np.int8), truth


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("tried", [True, False])
def test_each_step_adds_the_member_that_helps_most(monkeypatch, seed, tried):
    labels, truth = related_members(seed)
    monkeypatch.setattr(selection, "_TRIED_STEPS", 20 if tried else 0)
    order, twin = order_members(labels, truth, 3, 7).tolist(), Choice(labels, truth, 3)
    assert sorted(order) == list(range(7))
    assert twin.hits[order[0]] == max(twin.hits)
    for step in range(1, 6):
        chosen, left = order[:step], order[step:]
        costs = [twin.loss([*chosen, one]) if tried else -twin.merit(one, chosen) for one in left]
        assert costs[0] == pytest.approx(min(costs), rel=1e-4)


def test_members_at_chance_come_after_a_mere_copy():
    labels, truth = noisy_labels(np.random.default_rng(0), 2000, [0.25, 0.8, 0.25, 0.6])
    assert order_members(labels[:, [0, 1, 2, 3, 1]].astype(np.int8), truth, 4, 3).tolist() == [1, 3, 4]

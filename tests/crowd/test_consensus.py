"""Dawid-Skene and anchored stacking, against plain loops and SciPy's solver."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import log_softmax
from simulated import crowd, noisy_labels
from twins.crowds import dawid_skene

from polyfuse.core.codes import MISSING, REJECTED
from polyfuse.core.crowd import consensus
from polyfuse.core.crowd.answers import Answers
from polyfuse.core.crowd.consensus import Consensus, count_votes
from polyfuse.core.crowd.ranked import ranked
from polyfuse.core.interfaces.runner import Runner
from polyfuse.core.reduction import slices
from polyfuse.core.rules import anchored


def gappy(seed, n_samples=60, n_members=6):
    """Three classes, a label that is no class, rejections and gaps."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(3, size=(n_samples, 1))
    shape = n_samples, n_members
    labels = np.where(rng.random(shape) < 0.6, truth, rng.integers(REJECTED, 4, shape))
    return np.where(rng.random(shape) < 0.4, MISSING, labels).astype(np.int8), truth[:, 0]


def learn(labels, n_labels=4, n_classes=3, **options):
    shape = labels.shape[1], n_labels, n_classes
    return Consensus.learn(Runner(), Answers.of, [[labels]], shape, **options)


@pytest.mark.parametrize(("seed", "n_members"), [(0, 2), (1, 6), (2, 900)])
def test_it_agrees_with_plain_loops(seed, n_members):
    labels, _ = gappy(seed, 20 if n_members > 10 else 60, n_members)
    answers = [{m: label for m, label in enumerate(row) if label != MISSING} for row in labels.tolist()]
    found = learn(labels, rounds=3, settled=0).probabilities(Answers.of(labels))
    assert_allclose(found, dawid_skene(answers, 3, range(REJECTED, 4), 3), atol=1e-9)


def test_how_the_blocks_are_shared_among_tasks_changes_nothing():
    labels, _ = gappy(3, 80)
    blocks = [labels[rows] for rows in slices(80, 10)]
    whole, shared = (
        Consensus.learn(Runner(), Answers.of, parts, (6, 4, 3))
        for parts in ([blocks], [blocks[:4], blocks[4:]])
    )
    assert_array_equal(whole.rates, shared.rates)
    assert_allclose(whole.rates, learn(labels).rates, rtol=1e-9)


@pytest.mark.parametrize("most_rates", [consensus.MOST_RATES, 0])
def test_it_finds_the_members_accuracies(most_rates, monkeypatch):
    monkeypatch.setattr(consensus, "MOST_RATES", most_rates)
    labels, truth = noisy_labels(np.random.default_rng(0), 4000, [0.95, 0.7, 0.6, 0.5, 0.4])
    found = learn(labels, truth.max() + 1, truth.max() + 1)
    assert found.rates.ndim == (3 if most_rates else 1)
    assert 0 < found.rounds < 100
    assert_allclose(found.reliability[:-1], (labels == truth[:, None]).mean(0), atol=0.025)
    assert (found.probabilities(Answers.of(labels)).argmax(1) == truth).mean() > 0.93


@pytest.mark.parametrize(("n_workers", "n_classes"), [(2000, 5), (200, 10), (1000, 2)])
def test_members_with_few_answers_leave_it_no_worse_than_a_vote(n_workers, n_classes):
    table, truth, _ = crowd(np.random.default_rng(7), 5000, n_workers, 3, n_classes)
    answers = Answers(np.arange(5001) * 3, *np.array([table.worker.str[1:], table.label], np.int32))
    found = Consensus.learn(Runner(), lambda own: own, [[answers]], (n_workers, n_classes, n_classes))
    ours, vote = found.probabilities(answers).argmax(1), count_votes(answers, n_classes).argmax(1)
    assert (ours == truth.label).mean() > (vote == truth.label).mean()


@pytest.mark.parametrize("n_places", [1, 3, 8])
def test_answers_in_order_of_reliability_lose_no_evidence(n_places):
    labels, _ = gappy(4)
    found, answers = learn(labels), Answers.of(labels)
    first, scores = ranked(found, answers, n_places, 4)
    logs = np.nansum(np.log(scores / found.prior), axis=1) + np.log(found.prior)
    assert_allclose(np.exp(log_softmax(logs, axis=1)), found.probabilities(answers), atol=1e-5)
    best = np.where(labels == MISSING, -1, found.reliability[:-1]).argmax(1)
    assert_array_equal(first[:, 0], labels[np.arange(60), best])


@pytest.mark.parametrize("spread", [0.05, 3.0])
def test_the_anchored_solver_reaches_scipys_optimum(spread):
    labels, truth = gappy(5, 40, 3)
    anchor = np.log(learn(labels).probabilities(Answers.of(labels)))
    weights, centre = np.arange(40) % 3 + 1.0, np.eye(1 + 3 + 3 + 3 * 6 * 3)[0]

    def cost(flat):
        table = flat[7:].reshape(3, 6, 3) + flat[4:7, None, None] * np.eye(6, 3, -2)
        terms = table[np.arange(3), labels + 2] * (labels != MISSING)[:, :, None]
        logs = log_softmax(flat[0] * anchor + flat[1:4] + terms.sum(1), axis=1)
        pull = ((flat[0] - 1) / anchored._SLOPE_SPREAD) ** 2 + (flat[1:] ** 2).sum() / spread**2
        return pull / 2 - weights @ logs[np.arange(40), truth]

    found = anchored._fit(anchored._Rows(labels, anchor, truth, weights), 6, spread, centre)
    assert cost(found) == pytest.approx(minimize(cost, centre, method="L-BFGS-B").fun, abs=0.02)

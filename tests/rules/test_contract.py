"""What every registered rule must do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from simulated import noisy_probabilities

from polyfuse.core.codes import MISSING, REJECTED
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.members.family import Training
from polyfuse.core.reduction import fold
from polyfuse.core.rules import RULES
from polyfuse.core.rules.rule import Setting

SCORES, TRUTH = noisy_probabilities(np.random.default_rng(0), 900, [3.5, 3, 2.5])


def outputs_of(scores):
    return Outputs.from_scores(scores, 2).confident(None, scores)


OUTPUTS = outputs_of(SCORES)
TRAINING = Training(TRUTH, np.arange(900) % 3 + 1, np.arange(900))
TRAIN, TEST = np.arange(600), np.arange(600, 900)


@pytest.fixture(params=[name for name in RULES if name != "constant"])
def rule(request):
    return RULES[request.param](Setting(4, 4, 3, confidences=True, prices=np.ones(3), budget=2.5))


def scores(rule, outputs=OUTPUTS, training=TRAINING, queries=None):
    state = rule.fit(outputs.rows(TRAIN), training.take(TRAIN))
    found = rule.score(state, (queries or outputs).rows(TEST))
    return found / np.maximum(found.sum(1, keepdims=True), 1e-300)


def test_good_members_fuse_into_a_good_decision(rule):
    found = scores(rule)
    assert found.shape == (300, 4)
    assert found.min() >= 0
    assert (found.argmax(1) == TRUTH[TEST]).mean() > (0.6 if rule.name == "rank-bins" else 0.9)


def test_cutting_the_rows_changes_nothing(rule):
    blocks = np.split(TRAIN, [0, 7, 7, 300])  # Some are empty.
    state = rule.finish(
        fold(lambda rows: rule.count(OUTPUTS.rows(rows), TRAINING.take(rows)), rule.merge, blocks)
    )
    whole = rule.fit(OUTPUTS.rows(TRAIN), TRAINING.take(TRAIN))
    assert_array_equal(rule.score(state, OUTPUTS), rule.score(whole, OUTPUTS))


def test_a_merge_leaves_its_arguments_alone(rule):
    state = rule.count(OUTPUTS, TRAINING)
    before = {name: array.copy() for name, array in state.items()}
    rule.finish(rule.merge(state, state))
    np.testing.assert_equal(state, before)


def test_renaming_the_classes_renames_the_scores(rule):
    order = np.array([2, 0, 3, 1])
    renamed = Training(np.argsort(order)[TRUTH], TRAINING.weights, TRAINING.rows)
    assert_allclose(scores(rule, outputs_of(SCORES[:, :, order]), renamed), scores(rule)[:, order], atol=2e-3)


def test_a_missing_member_costs_little(rule):
    assert (scores(rule, queries=OUTPUTS.without(np.arange(3) == 0)).argmax(1) == TRUTH[TEST]).mean() > 0.85


def test_training_on_gaps_and_rejections(rule):
    rng, gappy = np.random.default_rng(1), SCORES.copy()
    gappy[rng.random((900, 3)) < 0.1] = np.nan
    gappy[rng.random((900, 3)) < 0.05] = 0.25
    outputs = outputs_of(gappy)
    assert {MISSING, REJECTED} <= set(outputs.labels.flat)
    assert (scores(rule, outputs).argmax(1) == TRUTH[TEST]).mean() > (
        0.5 if rule.name == "rank-bins" else 0.85
    )


def test_with_no_member_there_is_no_decision(rule):
    nobody = Outputs.from_scores(np.full((2, 3, 4), np.nan), 2)
    assert_array_equal(rule.decide(rule.fit(OUTPUTS, TRAINING), nobody).labels, MISSING)


def test_a_class_absent_from_training_keeps_its_column(rule):
    present = np.flatnonzero(TRUTH != 3)
    state = rule.fit(OUTPUTS.rows(present), TRAINING.take(present))
    found = rule.score(state, OUTPUTS)
    assert found.shape == (900, 4)
    assert np.isfinite(found).all()
    if rule.tabular or "prior" in state:
        assert not found[:, 3].any()

"""Members that give a label and a confidence."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from simulated import confident_labels, noisy_probabilities

import polyfuse
from polyfuse.core.errors import InputError

ANSWERS, TRUTH = confident_labels(np.random.default_rng(0), 1500, [1.5, 1.5, 1.5])
NEW, NEW_TRUTH = confident_labels(np.random.default_rng(1), 4000, [1.5, 1.5, 1.5])


def fitted(rule, answers=ANSWERS):
    return polyfuse.evaluate(answers, TRUTH, rules=rule, folds=2)


@pytest.fixture(scope="module", params=["confidence-stacking", "confidence-bins"])
def fuser(request, tmp_path_factory):
    fitted(request.param).save(run := tmp_path_factory.mktemp("confidences") / "run")
    return polyfuse.load(run)


def test_confidences_beat_labels_alone(fuser):
    labels_alone = (fitted("logistic-stacking").fuser.predict(NEW) == NEW_TRUTH).mean()
    assert (fuser.predict(NEW) == NEW_TRUTH).mean() > labels_alone + 0.02


def test_a_members_scale_changes_nothing(fuser):
    def rescaled(answers):
        return {name: own.assign(confidence=own.confidence * 64 - 8) for name, own in answers.items()}

    other = fitted(fuser.model.name, rescaled(ANSWERS)).fuser
    assert (other.predict(rescaled(NEW)) == fuser.predict(NEW)).mean() > 0.995


def test_without_confidences_the_labels_decide(fuser):
    bare = {name: own[["label"]] for name, own in NEW.items()}
    blank = {name: own.assign(confidence=np.nan) for name, own in NEW.items()}
    assert_array_equal(fuser.predict(bare), fuser.predict(blank))
    labels_alone = (fitted("logistic-stacking").fuser.predict(NEW) == NEW_TRUTH).mean()
    assert (fuser.predict(bare) == NEW_TRUTH).mean() > labels_alone - 0.015


def test_one_sample_is_decided_as_in_a_batch(fuser):
    few = {
        name: own[:20].assign(confidence=own.confidence[:20].where(own.index[:20] % 4 > 0))
        for name, own in NEW.items()
    }
    for row, expected in enumerate(fuser.predict_proba(few)):
        pairs = {name: (own.label[row], own.confidence[row]) for name, own in few.items()}
        dicts = {name: {"label": str(label), "confidence": sure} for name, (label, sure) in pairs.items()}
        for sample in (pairs, dicts):
            assert_allclose(fuser.decide(sample, probabilities=True).probabilities, expected, atol=1e-6)
    columns = {name: own.to_dict("list") for name, own in few.items()}
    assert_array_equal(fuser.decide(columns).best_guess, fuser.decide(few).best_guess)


def test_a_strange_answer_is_refused(fuser):
    with pytest.raises(InputError, match="m0 gave the unknown class 'owl'"):
        fuser.decide({"m0": ("owl", 0.5)})
    with pytest.raises(InputError, match="neither a label and a confidence"):
        fuser.decide({"m0": {"label": 1, "confidence": "high"}})


def test_a_member_with_probabilities_stands_beside_them():
    shares, truth = noisy_probabilities(np.random.default_rng(2), 600, [1.5, 1.5], 3)
    given = {
        "api": pd.DataFrame({"label": shares[:, 0].argmax(1), "confidence": shares[:, 0].max(1)}),
        "model": pd.DataFrame(shares[:, 1], columns=["0", "1", "2"]),
    }
    for rule in ("confidence-stacking", "mean"):
        fuser = polyfuse.evaluate(given, truth, rules=rule, folds=2).fuser
        sample = {"api": (int(shares[0, 0].argmax()), shares[0, 0].max()), "model": shares[0, 1]}
        assert_allclose(fuser.predict_proba(sample)[0], fuser.predict_proba(given)[0], atol=1e-5)


@pytest.mark.parametrize(("member", "factor"), [("m0", 100), ("m2", 0.01)])
def test_another_unit_is_refused(fuser, member, factor):
    changed = NEW | {member: NEW[member].assign(confidence=NEW[member].confidence * factor)}
    with pytest.raises(InputError, match=f"confidences of '{member}' are on another scale"):
        fuser.decide(changed)


def test_a_promise_needs_the_confidences():
    fuser = polyfuse.evaluate(
        ANSWERS, TRUTH, rules="confidence-stacking", folds=2, promise="accuracy=0.9"
    ).fuser
    sure = {"m0": (1, 0.99), "m1": (1, 9.9), "m2": (1, 99)}
    assert not fuser.decide(sure).rejected
    assert fuser.decide(sure | {"m0": 1}).reason == "a promised member is missing"


@pytest.mark.parametrize(("digits", "repeats", "copies"), [(4, 1, 0), (1, 1, 0), (4, 2, 1000)])
def test_copies_are_found_by_their_confidences(digits, repeats, copies):
    rng = np.random.default_rng(3)
    shares, truth = noisy_probabilities(rng, 1000, [1.5] * 3, 2)
    rows = rng.permutation(np.tile(np.arange(1000), repeats))
    answers = {
        f"m{at}": pd.DataFrame({"label": own.argmax(1), "confidence": own.max(1).round(digits)})
        for at, own in enumerate(shares[rows].swapaxes(0, 1))
    }
    summary = polyfuse.evaluate(answers, truth[rows], rules="vote", folds=2).summary
    assert summary["data"]["copies"] == pytest.approx(copies, rel=0.02)

"""The fuser of matchers by itself, with no files and no Dask."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from polyfuse.core import InputError
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.model import BASE_COLUMNS
from polyfuse.core.interfaces.runner import Runner
from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.core.matchers.matcher_evaluation import evaluate_matchers
from polyfuse.core.request import Request

NAMES = ["face", "iris", "noise"]


def trials(seed, count=900):
    """Iris gives distances, with -1 for a failure."""
    mated = np.arange(count) % 3 == 0
    scores = np.random.default_rng(seed).normal(size=(count, 3)) + mated[:, None] * [2, -2, 0] + [0, 9, 0]
    scores[5, 1], scores[7, 0], scores[9, :2] = -1, np.nan, np.nan
    arrays = {"scores": scores, "truth": mated.astype(np.int8), "member": np.array(NAMES)}
    arrays |= {"polarity": np.array([1, -1, 1], np.int8), "failure_code": np.array([np.nan, -1, np.nan])}
    return Dataset.holding("trials", arrays)


@pytest.fixture(scope="module")
def evaluated():
    return evaluate_matchers(Workspace(), trials(0), Request(rules=["logistic"], keep=2, replicates=2))[:2]


def test_a_summary_has_the_keys_of_every_run(evaluated):
    found = evaluated[0]
    assert (found["fuse"], found["kept"], found["metric"]) == (True, NAMES[:2], "accuracy")
    assert found["interval"][0] < found["estimate"] < found["interval"][1]
    assert {"recommended", "protocol", "rules", "tied"} <= found.keys()


def test_one_trial_of_the_kept_matchers_is_decided_as_in_a_batch_by_any_thread(evaluated):
    fuser, new = evaluated[1], trials(1, 40)
    (batch,) = fuser.stream(new, Runner(), fuser)
    assert set(BASE_COLUMNS) <= batch.keys()
    samples = [dict(zip(NAMES, row[:2], strict=False)) for row in new.read("scores").tolist()]
    with ThreadPoolExecutor(4) as threads:
        singles = list(threads.map(lambda sample: fuser.decide(fuser.block_of(sample)), samples))
    for name in batch.keys() - {"id"}:
        assert [single[name].tolist()[0] for single in singles] == batch[name].tolist(), name
    assert batch["members_used"][[5, 7, 9, 10]].tolist() == [1, 1, 0, 2]
    assert fuser.block_of({"face": 1.0, "Iris": 2.0}) is None


def test_probabilities_are_calibrated_at_even_odds(evaluated):
    fuser, new = evaluated[1], trials(2, 6000)
    decided = fuser.decide(fuser.reader(new).read(fuser, slice(10, None)), probabilities=True)
    face, iris = new.read("scores")[10:, :2].T
    exact = 1 / (1 + np.exp(4 - 2 * face + 2 * (iris - 9)))
    assert np.abs(decided["probabilities"][:, 1] - exact).mean() < 0.03
    np.testing.assert_allclose(decided["probabilities"].sum(1), 1)


def test_an_unknown_rule_is_refused(evaluated):
    with pytest.raises(InputError, match="'magic', is unknown"):
        replace(evaluated[1], fusion=replace(evaluated[1].fusion, rule="magic"))

"""Some seeds of `benchmarks/guarantees.py`. Each bound allows for the claim's own stated risk."""

import guarantees
import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True)
def one_thread():
    with threadpool_limits(1):
        yield


def test_intervals_cover():
    """Intervals that covered 80% would pass this once in 250 times; those that cover 96%, nearly always."""
    scenarios = (
        "clean",
        "copies",
        "oversampling",
        "uneven_groups",
        "sparse_members",
        "drift",
        "auc",
        "logarithmic_loss",
    )
    trials = [guarantees.trial(getattr(guarantees, name), seed) for name in scenarios for seed in range(12)]
    assert sum(one["covers"] for one in trials) >= 87
    assert not any(one["alarm"] for one in trials)
    granted = [one["fails"] for one in trials if one["granted"]]
    assert len(granted) >= 45
    assert sum(granted) <= 6


def test_promises_on_the_positive_class_hold():
    trials = [
        guarantees.trial(one, seed) for one in (guarantees.recall, guarantees.precision) for seed in range(8)
    ]
    assert all(one["granted"] for one in trials)
    assert sum(one["fails"] for one in trials) <= 3


def test_a_promise_within_reach_is_granted():
    assert guarantees.shares(guarantees.within_reach, range(3))["granted"] == 1


def test_noise_is_not_fused():
    assert guarantees.shares(guarantees.noise, range(12))["fused"] < 0.1

"""A few seeds of `benchmarks/guarantees.py`. Each bound allows for the claim's own stated risk."""

import guarantees


def test_intervals_cover():
    assert sum(map(guarantees.interval_covers, range(12))) >= 10


def test_promises_hold():
    outcomes = [guarantees.promise_fails(seed) for seed in range(20)]
    assert outcomes.count(True) <= 3
    assert outcomes.count(False) >= 12


def test_a_promise_within_reach_is_granted():
    assert all(map(guarantees.promise_is_granted, range(5)))


def test_noise_is_not_fused():
    assert sum(map(guarantees.noise_is_not_fused, range(8))) >= 7

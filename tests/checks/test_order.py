import numpy as np
import pytest
from as_data import inline, of_outputs, read_table
from scipy.stats import chi2_contingency

from polyfuse.core.checks.order import order_matters
from polyfuse.core.codes import MISSING


def members(rng, truth, accuracies):
    """Return data whose members are right with accuracies[row, member]."""
    wrong = rng.random(accuracies.shape) >= accuracies
    return of_outputs((truth[:, None] + wrong) % (truth.max() + 2), truth)


@pytest.mark.parametrize("groups", [None, np.arange(3000) // 5, np.arange(3000) % 500])
def test_members_whose_strength_changes_by_period_are_named(groups):
    rng, accuracies = np.random.default_rng(0), np.full((3000, 9), 0.9)
    accuracies[:1000, 4], accuracies[2000:, 7] = 0.7, 0.5
    data = members(rng, rng.integers(3, size=3000), accuracies)
    found = inline(order_matters, data, groups=groups)
    assert found.matters
    assert found.members.tolist() == [7, 4]
    assert found.swings == pytest.approx([0.4, 0.2], abs=0.08)
    assert inline(order_matters, data, 128, groups=groups).p_value == pytest.approx(found.p_value, abs=0)


@pytest.mark.parametrize("seed", range(3))
def test_one_class_and_member_give_the_usual_chi_square(seed):
    rng, truth = np.random.default_rng(seed), np.zeros(50_000, int)
    data = members(rng, truth, np.linspace(0.69, 0.71, 50_000)[:, None])
    hits = (data.read("labels") == 0).reshape(10, -1).sum(1)
    expected = chi2_contingency([hits, 5000 - hits]).pvalue
    assert np.log(inline(order_matters, data).p_value) == pytest.approx(np.log(expected), rel=0.05)


def sorted_by_class(rng):
    truth = np.sort(rng.integers(4, size=1000))
    return members(rng, truth, rng.uniform(0.3, 1, (4, 8))[truth]), None


def rare_errors(rng):
    return members(rng, rng.integers(2, size=500), np.full((500, 40), 0.995)), None


def early_and_late_workers(rng):
    data = members(rng, rng.integers(2, size=1000), np.tile([0.6, 0.95], (1000, 1)))
    data.read("labels")[:500, 0] = data.read("labels")[700:, 1] = data.read("truth")[900:] = MISSING
    return data, None


def a_few_large_hard_groups(rng):
    hard = rng.random(1000) < 0.01
    groups = np.repeat(np.arange(1000), np.where(hard, 100, 1))
    accuracies = np.tile(np.where(hard, 0.4, 0.97)[groups, None], 3)
    return members(rng, rng.integers(3, size=len(groups)), accuracies), groups


@pytest.mark.parametrize(
    "make", [sorted_by_class, rare_errors, early_and_late_workers, a_few_large_hard_groups]
)
def test_steady_members_raise_no_alarm(make):
    cases = (make(np.random.default_rng(seed)) for seed in range(200))
    assert sum(inline(order_matters, data, groups=groups).matters for data, groups in cases) <= 1


def test_unnamed_groups_do_look_like_drift():
    assert inline(order_matters, a_few_large_hard_groups(np.random.default_rng(0))[0]).matters


def test_electricity_drifts_and_mammography_does_not(real_data):
    drifting, steady = (
        read_table(real_data / name) for name in ("electricity/past.csv", "mammography/fit.csv")
    )
    assert inline(order_matters, of_outputs(*drifting)).p_value < 1e-50
    assert inline(order_matters, of_outputs(*steady)).p_value > 0.2

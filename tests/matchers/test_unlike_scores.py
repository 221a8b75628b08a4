"""New scores that no mix of the evaluated kinds explains are refused, and all others are not."""

import numpy as np
import pandas as pd
import pytest

import polyfuse
from polyfuse.core import InputError


def trials(seed, mated):
    """Iris is a distance in percent, with a range so wide that a fraction still lies inside it."""
    rng = np.random.default_rng(seed)
    iris = rng.normal(np.where(mated, 20, 50), 9).clip(0, 100)
    return pd.DataFrame({"face": rng.normal(2.0 * mated), "iris": iris})


@pytest.fixture(scope="module")
def fuser():
    probe, turn = np.divmod(np.arange(200 * 80), 80)
    table = trials(0, turn < 5).assign(
        probe_subject=probe, reference_subject=(probe + turn * (turn >= 5)) % 200
    )
    table.loc[table.index % 7 == 0, "face"] = np.nan
    options = {"rules": ["logistic"], "promise": "fmr=0.01", "replicates": 2}
    run = polyfuse.evaluate(table, kind="scores", distance="iris", **options)
    assert run.summary["promise"]["granted"]
    return run.fuser


def test_a_change_of_unit_is_refused_by_name_unless_accepted(fuser):
    impostors = trials(1, np.zeros(5000, bool)) / [1, 100]
    with pytest.raises(InputError, match=r"explains the scores of 'iris'\. .*`accept_unlike`"):
        fuser.decide(impostors)
    impostors.loc[0, "iris"] = np.nan
    assert not fuser.decide(impostors, accept_unlike=True).rejected.any()  # The promise would refuse row 0.


def test_far_more_gaps_than_were_promised_for_are_refused(fuser):
    new = trials(1, np.zeros(500, bool))
    with pytest.raises(InputError, match="'face' are missing far more often"):
        fuser.decide(new.assign(face=new["face"].mask(new.index >= 50)))


def test_batches_of_any_size_and_mix_pass(fuser):
    for seed in range(100):
        rng = np.random.default_rng(seed)
        mated = rng.random(rng.choice([2, 10, 100, 3000])) < rng.choice([0, 0.02, 0.5, 1])
        assert len(fuser.decide(trials(seed + 1, mated)).label) == len(mated)


def test_one_search_of_a_probe_that_resembles_everybody_passes(matrices):
    fuser = polyfuse.evaluate(matrices(60, x=4), kind="scores", replicates=2).fuser
    searches = matrices(1000, 1, x=4)["x"]
    assert fuser.decide(searches[:1] + 1.5).label.tolist() == ["s000"]
    with pytest.raises(InputError, match="unlike"):
        fuser.decide(searches[:50] / 100)

"""Detection costs and Cllr: their values, their intervals, and how they pick the rule and the threshold."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from twins import matchers as twin

import polyfuse
from polyfuse.core import InputError
from polyfuse.core.matchers.aim import Aim
from polyfuse.core.matchers.intervals import subject_weights
from polyfuse.core.matchers.losses import RAW, losses_of
from polyfuse.core.matchers.performance import estimates_of, verified
from polyfuse.core.matchers.verification import Owners, Verification

SCORES = st.lists(st.integers(-4, 4).map(float), min_size=1, max_size=30)


def anonymous(mated, non_mated):
    nobody = (np.zeros(len(part), int) for part in (mated, non_mated, non_mated))
    return Verification(Owners(*nobody, 1), np.array(mated), np.array(non_mated))


@given(SCORES, SCORES, st.sampled_from([0.01, 0.3, 0.9]), st.sampled_from([1, 10]))
def test_the_figures_equal_their_definitions(mated, non_mated, prior, miss):
    losses = losses_of(anonymous([*mated, np.nan], [np.nan, *non_mated]), Aim(None, (prior,), miss), RAW)
    assert losses[f"min_dcf_{prior}"].value == pytest.approx(twin.min_dcf(mated, non_mated, prior, miss))
    assert losses["min_cllr"].value == pytest.approx(twin.min_cllr(mated, non_mated), abs=1e-12)
    bayes = np.log((1 - prior) / prior / miss)
    cost = miss * prior * np.mean(mated < bayes) + (1 - prior) * np.mean(non_mated >= bayes)
    assert losses[f"act_dcf_{prior}"].value == pytest.approx(cost / min(miss * prior, 1 - prior))


def test_very_many_mated_scores_give_the_exact_minimum_too():
    rng = np.random.default_rng(0)
    mated, non_mated = np.sort(rng.normal(2, 1, 20_000)), np.sort(rng.normal(size=30_000))
    costs = np.arange(20_000) / 20_000 + 19 * (1 - np.searchsorted(non_mated, mated) / 30_000)
    assert losses_of(anonymous(mated, non_mated), Aim(), RAW)["min_dcf_0.05"].value == pytest.approx(
        costs.min()
    )


def test_intervals_cover_when_errors_cluster_by_subject():
    """Scores are true log likelihood ratios, so the actual figures and the least ones are the same."""
    count, separation, odds = 120, 2.5, 19
    probe, reference = np.nonzero(np.random.default_rng(0).random((count, count)) < 0.3 - np.eye(count))
    owners = Owners(np.repeat(np.arange(count), 20), probe, reference, count)
    weights = subject_weights(count, 0)
    cut, z = np.log(odds) / separation + separation / 2, norm.ppf(np.arange(0.5, 1e5) / 1e5)
    cost = norm.cdf(cut - separation) + odds * norm.sf(cut)
    bits = np.log2(1 + np.exp(separation * z - separation**2 / 2)).mean()
    truth = {"min_dcf_0.05": cost, "act_dcf_0.05": cost, "cllr": bits, "min_cllr": bits}
    covered, widths = [], []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        goat, wolf = rng.normal(0, [[0.7], [0.4]], (2, count))
        mated = separation + goat[owners.mated] + rng.normal(0, 0.51**0.5, len(owners.mated))
        non_mated = wolf[probe] + wolf[reference] + rng.normal(0, 0.68**0.5, len(probe))
        seen = Verification(owners, *(separation * (part - separation / 2) for part in (mated, non_mated)))
        found = estimates_of([verified(seen, weights, Aim(), RAW)], weights, count, 0)
        covered.append([found[name][1][0] <= value <= found[name][1][1] for name, value in truth.items()])
        widths.append([np.ptp(found[name][1]) for name in truth])
    assert (np.mean(covered, 0) >= 0.93).all()
    assert (np.mean(widths, 0) < 0.5 * np.array(list(truth.values()))).all()


def trials(seed, count=9000, means=(2.2, 2.2), spreads=(1, 1)):
    rng, mated = np.random.default_rng(seed), np.arange(count) % 3 == 0
    scores = np.where(mated[:, None], rng.normal(means, spreads, (count, 2)), rng.normal(size=(count, 2)))
    return pd.DataFrame({"label": mated, "x": scores[:, 0], "y": scores[:, 1]})


def evaluate(table, **options):
    return polyfuse.evaluate(table, kind="scores", replicates=2, **options)


def test_the_metric_picks_the_matcher():
    table = trials(0, means=(2, 4), spreads=(0.1, 3))  # x has the lower EER, and y the lower cost.
    picks = [evaluate(table, rules=["best-member"], metric=metric) for metric in ("eer", "min-dcf")]
    assert [pick.summary["kept"] for pick in picks] == [["x"], ["y"]]


@pytest.mark.parametrize("metric", ["eer", "min-dcf", "act-dcf", "cllr", "min-cllr"])
def test_the_estimate_is_in_the_metric_and_the_threshold_suits_it(metric):
    run = evaluate(trials(0), rules=["best-member", "logistic", "z-sum"], metric=metric, prior=[0.02])
    summary, new = run.summary, trials(1, 60_000)
    own = summary["rules"][summary["recommended"]][metric.replace("-", "_")]
    own = own["0.02"] if metric.endswith("dcf") else own
    assert (summary["metric"], summary["fuse"]) == (metric, True)
    assert summary["interval"][0] < own <= summary["estimate"] < own + 0.01
    decided = run.fuser.decide(new.drop(columns="label"))
    matched, mated = decided.label == "mated", new["label"].to_numpy()
    fnmr, fmr = 1 - matched[mated].mean(), matched[~mated].mean()
    if metric == "eer":
        assert fmr == pytest.approx(fnmr, abs=0.015)  # Three standard errors of the threshold.
    else:
        least = losses_of(anonymous(decided.score[mated], decided.score[~mated]), Aim(None, (0.02,)), RAW)
        assert fnmr + 49 * fmr < least["min_dcf_0.02"].value + 0.05


def test_given_costs_weigh_as_a_prior_would():
    costs = {("mated", "non-mated"): 10, ("non-mated", "mated"): 1}
    costly, likely = (
        evaluate(trials(0), rules=["z-sum"], metric="act-dcf", **options).summary
        for options in ({"prior": [0.01], "error_costs": costs}, {"prior": [1 / 10.9]})
    )
    assert costly["estimate"] == pytest.approx(likely["estimate"])
    assert costly["fuser"]["threshold"] == pytest.approx(likely["fuser"]["threshold"])
    with pytest.raises(InputError, match="Nothing else has a cost"):
        evaluate(trials(0, 300), error_costs={("cat", "dog"): 2})


def test_options_with_no_bearing_on_matchers_are_refused():
    for options in ({"keep": 9}, {"stratify": False}, {"members": 7}, {"subspace": 2}, {"rank_edges": [3]}):
        with pytest.raises(InputError, match=f"`{next(iter(options))}`"):
            evaluate(trials(0, 300), **options)
    run = polyfuse.evaluate(trials(0, 300), kind="scores", rules=["z-sum"], replicates=3)
    assert "gets 2 tests, not the 3" in run._repr_html_()

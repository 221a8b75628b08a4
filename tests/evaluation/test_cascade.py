"""Costs and a budget: what a cascade buys, and what it claims."""

import cascades
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from simulated import confident_labels, noisy_labels, noisy_probabilities

import polyfuse
from polyfuse.core.errors import InputError

STRENGTHS, PRICES, BUDGET = [1.3, 2.0, 2.6], {"m0": 0.1, "m1": 3.0, "m2": 10.0}, 4.0
ANSWERS, TRUTH = confident_labels(np.random.default_rng(0), 2000, STRENGTHS)
NEW, NEW_TRUTH = confident_labels(np.random.default_rng(1), 8000, STRENGTHS)
FEW = {name: own[:60] for name, own in NEW.items()}


def fitted(answers=ANSWERS, truth=TRUTH, **options):
    return polyfuse.evaluate(answers, truth, **{"costs": PRICES, "budget": BUDGET, "folds": 2} | options)


def answer(name, row):
    return FEW[name].label[row], FEW[name].confidence[row]


def only(bought):
    """Return the answers of FEW where bought[member] is true."""
    return {name: own.where(pd.Series(bought[name]), axis=0) for name, own in FEW.items()}


@pytest.fixture(scope="module")
def result():
    return fitted(folds=None)


@pytest.fixture(scope="module")
def fuser(result, tmp_path_factory):
    result.save(run := tmp_path_factory.mktemp("cascade") / "run")
    return polyfuse.load(run)


def test_new_data_bears_the_claims_out(result, fuser):
    decided, cascade = fuser.decide(NEW), result.summary["cascade"]
    low, high = result.summary["interval"]
    assert low - 0.005 < (decided.label == NEW_TRUTH).mean() < high + 0.005  # The new samples' own noise.
    assert cascade["cost_interval"][0] < decided.cost.mean() < cascade["cost_interval"][1]
    assert 0.85 * BUDGET < decided.cost.mean() < 1.05 * BUDGET
    assert abs(decided.confidence.mean() - (decided.label == NEW_TRUTH).mean()) < 0.02


def test_the_frontier_beats_the_members_alone(result):
    cascade = result.summary["cascade"]
    for member in cascade["members"]:
        assert member["accuracy"] == pytest.approx((ANSWERS[member["member"]].label == TRUTH).mean())
    best, matching = cascade["best_member"], cascade["matching"]
    assert (best["member"], best["cost"]) == ("m2", 10)
    assert matching["accuracy"] >= best["accuracy"]
    assert matching["cost"] < 6
    assert "The cheapest cascade that matches the best member, m2" in repr(result).splitlines()[0]
    assert "Quality against cost" in result._repr_html_()


def test_ask_calls_only_what_it_pays_for(fuser):
    batch = fuser.decide(FEW)
    assert len(set(batch.cost)) > 1
    for row in range(60):
        called = []
        one = fuser.ask(lambda name, row=row, called=called: called.append(name) or answer(name, row))
        assert one.asked == called == list(dict.fromkeys(called))
        assert sum(map(PRICES.get, called)) == pytest.approx(one.cost) == batch.cost[row]
        assert (one.label, one.confidence, one.next) == (batch.label[row], batch.confidence[row], None)


def test_answers_that_were_not_bought_change_nothing(fuser):
    asked = [fuser.ask(lambda name, row=row: answer(name, row)).asked for row in range(60)]
    bought = only({name: [name in own for own in asked] for name in FEW})
    spoilt = {name: own.fillna({"label": 0, "confidence": 1}) for name, own in bought.items()}
    whole = vars(fuser.decide(FEW, probabilities=True))
    for given in (bought, spoilt):
        np.testing.assert_equal(vars(fuser.decide(given, probabilities=True)), whole)


def test_a_batch_can_be_bought_in_rounds(fuser):
    bought, wanted = {name: np.zeros(60, bool) for name in FEW}, np.full(60, fuser.model.first)
    for _ in FEW:
        bought = {name: own | (wanted == name) for name, own in bought.items()}
        wanted = (decided := fuser.decide(only(bought))).next
        assert_allclose(decided.cost, sum(PRICES[name] * own for name, own in bought.items()))
    assert set(wanted) == {None}
    assert_array_equal(decided.label, fuser.decide(FEW).label)


@pytest.mark.parametrize("broken", PRICES)
@pytest.mark.parametrize("how", ["raises", "nothing", "nonsense"])
def test_ask_goes_on_when_a_member_fails(fuser, broken, how):
    def call(name, row):
        if name == broken and how == "raises":
            raise TimeoutError
        return answer(name, row) if name != broken else None if how == "nothing" else ("owl", 1.0)

    found = [fuser.ask(lambda name, row=row: call(name, row)) for row in range(60)]
    assert np.mean([one.label for one in found] == NEW_TRUTH[:60]) > 0.75
    for one in found:
        assert list(one.failed) == [broken] * (broken in one.asked and how != "nothing")
        assert one.cost == pytest.approx(
            sum(PRICES[n] for n in one.asked if n != broken or how == "nonsense")
        )


def test_when_all_fail_the_sample_is_rejected(fuser):
    one = fuser.ask(lambda name: 1 / 0)
    assert (one.rejected, one.reason, one.cost, sorted(one.failed)) == (True, "no evidence", 0, list(PRICES))


def test_a_budget_for_one_member_has_stand_ins():
    fuser = fitted(budget=0.1).fuser
    assert fuser.kept == ["m0"]
    assert fuser.ask(lambda name: answer(name, 0)).asked == ["m0"]
    assert not fuser.ask(lambda name: None if name == "m0" else answer(name, 0)).rejected


def test_any_other_fuser_asks_its_kept_members():
    fuser = polyfuse.evaluate(ANSWERS, TRUTH, rules="vote", folds=2).fuser
    one = fuser.ask(lambda name: 1 / 0 if name == "m0" else (2, 0.5))
    assert (one.label, one.asked, list(one.failed)) == (2, list(PRICES), ["m0"])


def test_keep_weighs_the_cost():
    assert polyfuse.evaluate(ANSWERS, TRUTH, keep=2, rules="confidence-stacking", folds=2).summary[
        "kept"
    ] == ["m1", "m2"]
    fuser = fitted(keep=2, budget=2).fuser
    assert len(fuser.kept) == 2
    assert "m0" in fuser.kept
    assert set(fuser.ask(lambda name: None).asked) == set(fuser.kept)


@pytest.mark.parametrize("metric", ["log-loss", "brier", "cost", "balanced-accuracy"])
def test_more_money_buys_a_better_figure(metric):
    shares, truth = noisy_probabilities(np.random.default_rng(2), 1000, [0.8, 1.5, 2.2], 2)
    given = {name: shares[:, at, 1] for at, name in enumerate(PRICES)}
    costs = {"error_costs": {(1, 0): 8}} if metric == "cost" else {}
    summary = fitted(given, truth, metric=metric, **costs).summary
    first, *_, last = (point[metric.replace("-", "_")] for point in summary["cascade"]["frontier"])
    assert last > first + 0.1 if metric == "balanced-accuracy" else last < 0.6 * first
    assert min(first, last) < summary["estimate"] < max(first, last) + 0.01


def test_many_members_of_labels_alone():
    accuracies = np.linspace(0.5, 0.75, 30)
    labels, truth = noisy_labels(np.random.default_rng(3), 5000, accuracies, 2)
    result = fitted(labels[:1500], truth[:1500], costs=dict.fromkeys(range(30), 1), budget=6)
    decided = result.fuser.decide(labels[1500:])
    assert decided.cost.mean() < 6.3
    best_seven = labels[1500:, -7:].mean(1).round() == truth[1500:]
    assert (decided.label == truth[1500:]).mean() > best_seven.mean()


def test_a_promise_beside_a_budget_is_kept():
    answers, truth = confident_labels(np.random.default_rng(4), 5000, STRENGTHS)
    result = fitted(answers, truth, promise="accuracy=0.96")
    assert result.summary["promise"]["granted"]
    decided = result.fuser.decide(NEW)
    assert (decided.label == NEW_TRUTH)[~decided.rejected].mean() > 0.96
    assert 0.5 < (~decided.rejected).mean() < 1
    assert decided.cost.mean() < 1.05 * BUDGET
    first = result.fuser.decide({result.fuser.model.first: NEW[result.fuser.model.first]})
    waiting = first.next != None  # noqa: E711
    assert waiting.any()
    assert first.rejected[waiting].all()
    assert_array_equal(first.rejected[~waiting], decided.rejected[~waiting])


def test_the_command_line(evaluate, polyfuse, tmp_path):
    def saved(folder, answers):
        (tmp_path / folder).mkdir()
        for name, own in answers.items():
            own.to_csv(tmp_path / folder / f"{name}.csv", index_label="id")
        return tmp_path / folder

    pd.DataFrame({"label": TRUTH}).to_csv(tmp_path / "truth.csv", index_label="id")
    pd.Series(PRICES, name="cost").to_csv(costs := tmp_path / "costs.csv", index_label="member")
    arguments = saved("old", ANSWERS), "--truth", tmp_path / "truth.csv", "--costs", costs, "--folds", 2
    summary = evaluate(*arguments).summary
    assert (summary["recommended"], summary["cascade"]["budget"]) == ("cascade", PRICES["m2"])
    first = summary["cascade"]["first"]
    polyfuse(
        "apply",
        tmp_path / "run",
        saved("new", {first: FEW[first]}) / f"{first}.csv",
        "-o",
        tmp_path / "out.csv",
    )
    decided = pd.read_csv(tmp_path / "out.csv")
    assert set(decided.cost) == {PRICES[first]}
    assert 0 < decided.next.count() == decided.next.isin(set(PRICES) - {first}).sum()


def test_intervals_cover():
    """A few seeds of `benchmarks/cascades.py`."""
    held = pd.DataFrame([cascades.claims_held(*cascades.trial(seed, 2, 600, 10_000)) for seed in range(6)])
    assert held.sum().min() >= 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"costs": None}, "needs `costs`"),
        ({"budget": 0.05}, "the cheapest member, 'm0', costs 0.1"),
        ({"budget": -1}, "budget"),
        ({"costs": {"m0": 1, "m1": 2}}, "no price for 'm2'"),
        ({"costs": PRICES | {"m0": -1}}, "from 0 upwards"),
        ({"metric": "auc"}, "no mean over samples"),
        ({"rules": "vote"}, "Leave them out to compare 'vote'"),
    ],
)
def test_what_cannot_be_done_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        fitted(**options)


def test_members_with_probabilities_are_asked_as_they_were_evaluated():
    shares, truth = noisy_probabilities(np.random.default_rng(5), 500, [0.8, 1.5, 2.2], 2)
    given = {name: pd.DataFrame(shares[:, at], columns=["0", "1"]) for at, name in enumerate(PRICES)}
    fuser = fitted(given, truth).fuser
    for row, expected in enumerate(fuser.predict_proba(given)[:10]):
        sample = dict(zip(PRICES, shares[row], strict=True))
        assert_allclose(fuser.predict_proba(sample)[0], expected, atol=1e-5)
        for form in (list, lambda own: {"0": own[0], "1": own[1]}, lambda own: own[1]):
            one = fuser.ask({name: form(own) for name, own in sample.items()}.get, probabilities=True)
            assert_allclose(one.probabilities, expected, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"time": np.arange(400) // 80, "folds": None},
        {"group": np.arange(400) // 5},
        {"replicates": 3, "folds": None},
        {"costs": dict.fromkeys(PRICES, 0), "budget": 0},
        {"keep": 1},
    ],
    ids=lambda options: next(iter(options)),
)
def test_other_designs_and_gaps(options):
    rng = np.random.default_rng(6)
    gappy = {name: own[:400].where(pd.Series(rng.random(400) > 0.1), axis=0) for name, own in ANSWERS.items()}
    summary = fitted(gappy, TRUTH[:400], **options).summary
    cascade = summary["cascade"]
    assert (
        cascade["cost_interval"][0]
        <= cascade["cost"]
        <= min(cascade["cost_interval"][1], 1.25 * cascade["budget"])
    )
    assert summary["estimate"] > 0.7

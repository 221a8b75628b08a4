"""What the report says of the saved fuser is enough to decide as it does, and gives the stated rates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import polyfuse
from polyfuse.core.matchers import experiment
from polyfuse.core.matchers.matcher_rules import MATCHER_RULES


def trials(seed, subjects=200, each=60):
    """Iris gives distances. A subject's first five trials are mated."""
    rng, probe, turn = np.random.default_rng(seed), *np.divmod(np.arange(subjects * each), each)
    mated = turn < 5
    table = pd.DataFrame(
        {"probe_subject": probe, "reference_subject": np.where(mated, probe, (probe + turn) % subjects)}
    )
    return table.assign(face=rng.normal(1.5 * mated), iris=40 - 5 * rng.normal(2 * mated))


def evaluate(table, **options):
    return polyfuse.evaluate(table, kind="scores", distance="iris", **{"replicates": 2} | options)


def mated_in(table):
    return (table["probe_subject"] == table["reference_subject"]).to_numpy()


@pytest.mark.parametrize("rule", ["best-member", "logistic", "z-sum", "min-max-sum", "tanh-sum"])
def test_the_recipe_decides_as_the_fuser_does(rule):
    run, new = evaluate(trials(0), rules=[rule]), trials(1, 70)[["face", "iris"]]
    recipe, decided = run.summary["fuser"], run.fuser.decide(new)
    fused = recipe.get("offset", 0)
    for name, own in recipe["matchers"].items():
        term = np.tanh(own["scale"] * (new[name] - own["mean"])) if rule == "tanh-sum" else new[name]
        fused += own.get("weight", 1) * term
    assert_allclose(fused, decided.score, atol=1e-9)
    assert recipe["matchers"]["iris"]["distance"]
    matched = (
        fused >= recipe["threshold"] if recipe["matches"] == "at or above" else fused <= recipe["threshold"]
    )
    assert matched.tolist() == (decided.label == "mated").tolist()
    ratios = recipe["calibration"]["slope"] * fused + recipe["calibration"]["offset"]
    assert_allclose(ratios, decided.log_likelihood_ratio, atol=1e-6)


def test_the_ratio_curves_give_the_fused_score():
    fuser, table = evaluate(trials(0), rules=["likelihood-ratio"]).fuser, trials(0)[:500]
    recipe = MATCHER_RULES["likelihood-ratio"].method.recipe(fuser.model.fusion.state, fuser.model.polarity)
    (face, iris), weights = recipe["curves"], recipe["terms"]["weight"]
    ratios = np.interp(table["face"], *face), np.interp(table["iris"], *iris[:, ::-1])
    assert_allclose(
        recipe["offset"] + weights @ ratios, fuser.decide(table[["face", "iris"]]).score, atol=1e-3
    )


def test_the_sums_scale_by_all_the_training_scores_even_when_fitted_on_a_sample(monkeypatch):
    monkeypatch.setattr(experiment, "_EXAMPLES", 1000)
    table = trials(0)
    for rule, scale in {"z-sum": table["face"].std(ddof=0), "min-max-sum": np.ptp(table["face"])}.items():
        weight = evaluate(table, rules=[rule]).summary["fuser"]["matchers"]["face"]["weight"]
        assert 1 / weight == pytest.approx(scale)


@pytest.mark.parametrize("promise", [None, "fmr=0.02"])
def test_the_saved_threshold_gives_the_stated_counts_and_rates(promise, tmp_path):
    table, new = trials(0), trials(1, 2000)
    run = evaluate(table, rules=["logistic"], promise=promise)
    recipe, matched = run.summary["fuser"], run.fuser.predict(table[["face", "iris"]]) == "mated"
    wrong = matched != mated_in(table)
    assert recipe["set_for"] == ("promise" if promise else "eer")
    assert (recipe["point"]["false_matches"], recipe["point"]["false_non_matches"]) == (
        sum(wrong & matched),
        sum(wrong & ~matched),
    )
    run.save(tmp_path / "run")
    mistakes = pd.read_csv(tmp_path / "run" / "mistakes.csv")
    assert sorted(mistakes["id"]) == np.flatnonzero(wrong).tolist()
    assert (mistakes["score"] - recipe["threshold"]).abs().is_monotonic_decreasing
    assert f"{recipe['threshold']:.7g}" in (tmp_path / "run" / "report.html").read_text()
    matched = run.fuser.predict(new[["face", "iris"]]) == "mated"
    for rate, value in {
        "fmr": matched[~mated_in(new)].mean(),
        "fnmr": 1 - matched[mated_in(new)].mean(),
    }.items():
        low, high = recipe["expected"][f"{rate}_interval"]
        assert low < value < high < 2.5 * value


def test_a_promise_covers_gaps_like_the_evaluated_ones():
    def with_gaps(table):
        return table.assign(face=table["face"].mask(np.random.default_rng(0).random(len(table)) < 0.7))

    run = evaluate(with_gaps(trials(0)), rules=["logistic"], promise="fmr=0.02")
    new = with_gaps(trials(1, 1000))
    assert (run.summary["promise"]["granted"], run.summary["promise"]["may_lack"]) == (True, ["face"])
    decided = run.fuser.decide(new[["face", "iris"]])
    assert not decided.rejected.any()
    assert 0.005 < np.mean(decided.label[~mated_in(new)] == "mated") <= 0.02
    assert run.fuser.decide({"face": 9.0, "iris": np.nan}).reason == "a promised member is missing"


def test_easy_spoofs_dilute_neither_the_promise_nor_the_rate_of_impostors():
    def with_spoofs(table):
        kinds = np.where(mated_in(table), "target", "nontarget")
        spoofs = table.assign(label="spoof", face=table["face"] - 20 * (table.index % 100 > 0))
        return pd.concat([table.assign(label=kinds), spoofs], ignore_index=True)

    run, new = evaluate(with_spoofs(trials(0)), rules=["z-sum"], promise="fmr=0.02"), trials(1, 1000)
    assert run.summary["promise"]["granted"]
    matched, expected = run.fuser.predict(new[["face", "iris"]]) == "mated", run.summary["fuser"]["expected"]
    assert expected["impostor_fmr_interval"][0] < matched[~mated_in(new)].mean() <= 0.02
    assert expected["spoof_fmr"] < expected["fmr"] < expected["impostor_fmr"]
    face = run.summary["members"]["face"]
    assert face["spoof_eer"] < 0.02 < 0.2 < face["impostor_eer"]


def test_apply_scores_labelled_trials_as_an_evaluation_would(tmp_path):
    from polyfuse.flows.jobs.apply import apply

    new = trials(1).drop(columns="face")
    evaluate({"iris": trials(0).drop(columns="face")}, prior=[0.1]).save(tmp_path / "run")
    new.to_csv(tmp_path / "iris.csv", index=False)
    figures = apply(str(tmp_path / "run"), [str(tmp_path / "iris.csv")], str(tmp_path / "out.csv"))["figures"]
    alone = evaluate({"iris": new}, prior=[0.1]).summary["members"]["iris"]
    for name in ("eer", "min_cllr"):
        assert figures[name]["value"] == pytest.approx(alone[name])
        assert figures[name]["interval"][0] < alone[name] < figures[name]["interval"][1]
    assert figures["min_dcf_0.1"]["value"] == pytest.approx(alone["min_dcf"]["0.1"])
    matched = pd.read_csv(tmp_path / "out.csv")["label"] == "mated"
    assert figures["fmr"]["value"] == pytest.approx(matched[~mated_in(new)].mean())
    assert figures["min_dcf_0.1"]["value"] <= figures["act_dcf_0.1"]["value"] < alone["min_dcf"]["0.1"] + 0.03


def test_the_page_names_and_draws_every_kept_matcher_on_probit_axes(matrices):
    files = matrices(40, **{f"matcher{number}": 1.5 for number in range(10)})
    report = polyfuse.evaluate(files, kind="scores", rules=["z-sum"], replicates=2)._report
    blocks = [block for section in report.sections for block in section.blocks]
    charts = [
        block for block in blocks if getattr(getattr(block, "x", None), "title", "") == "False match rate"
    ]
    assert {(chart.x.scale, chart.y.scale) for chart in charts} == {("probit", "probit")}
    assert {name for chart in charts for name in chart.lines} >= set(files)
    assert (charts[0].highlight, list(charts[0].points)) == ("z-sum, held out", ["saved threshold"])
    assert [row[0] for row in blocks[1].rows] == list(files)


@pytest.mark.filterwarnings("error")
def test_labelled_batches_however_small_or_lopsided_are_decided_and_scored():
    from polyfuse.core.applying import Application
    from polyfuse.core.interfaces.runner import Runner
    from polyfuse.held import read_held

    def with_traits(table):
        kinds = np.where(mated_in(table), "target", np.where(table.index % 5, "nontarget", "spoof"))
        return table.assign(label=kinds, site=table.index % 3, face=table["face"].mask(table.index % 4 == 1))

    model = evaluate(with_traits(trials(0)), by="site", rules=["z-sum"]).fuser.model
    new = with_traits(trials(1, 70))
    for seed in range(40):
        rng = np.random.default_rng(seed)
        kinds = rng.choice(["target", "nontarget", "spoof"], rng.integers(1, 4), replace=False)
        batch = pd.concat(
            [new[new["label"] == kind].sample(rng.choice([1, 2, 30]), random_state=seed) for kind in kinds]
        )
        batch = batch.reset_index(drop=True).assign(
            face=lambda own: own["face"].fillna(0.5) if len(own) < 9 else own["face"]
        )
        applied = Application(model, read_held(batch, None, {}, model.habits), Runner(), model)
        (decided,) = applied.blocks()
        right = (decided["label"] == "mated") == (batch["label"] == "target")
        assert applied.figures["accuracy"]["value"] == pytest.approx(right.mean())
        assert ("eer" in applied.figures) == ("target" in kinds and len(kinds) > 1)

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from twins import matchers as twin

from polyfuse.core.matchers import comparisons as scoring
from polyfuse.core.matchers import experiment as tasks
from polyfuse.core.matchers import matcher_evaluation as stages
from polyfuse.core.matchers import panel
from polyfuse.storage import arrays

QUICK = "--replicates", 2


@pytest.fixture
def evaluate(polyfuse, save, tmp_path):
    numbers = itertools.count()

    def run(files, *options, status=0):
        folder = tmp_path / f"run{next(numbers)}"
        data = [save(files)] if isinstance(files, dict) else files
        result = polyfuse("evaluate", *data, "--kind", "scores", "-o", folder, *options, status=status)
        result.folder = folder
        return result

    return run


@pytest.fixture
def apply(polyfuse, save):
    def run(evaluated, files, status=0):
        output = save({}) / "decisions.csv"
        result = polyfuse("apply", evaluated.folder, save(files), "-o", output, status=status)
        return result.err if status else pd.read_csv(output)

    return run


def figures(summary):
    """Return the numbers that must not depend on how the data was written down."""
    keys = "accuracy", "eer", "apparent", "cllr"
    rows = [*summary["rules"].values(), *summary["members"].values()]
    return np.array(
        [[*map(row.get, keys), *row["fnmr_at_fmr"].values(), *row["interval"]] for row in rows], float
    )


def trials(seed, subjects=80, **strengths):
    """Four mated and eight non-mated pairs for each subject's samples."""
    rng, probe = np.random.default_rng(seed), np.repeat(np.arange(subjects), 12)
    turn = np.tile(np.arange(12), subjects)
    reference = np.where(turn < 4, probe, (probe + turn) % subjects)
    table = pd.DataFrame(
        {"probe": [f"{p}_{t}" for p, t in zip(probe, turn, strict=True)], "probe_subject": probe}
    )
    table["reference_subject"] = reference
    return {
        name: table.assign(score=rng.normal(strength * (turn < 4))) for name, strength in strengths.items()
    }


def test_searches_from_files_to_decisions(evaluate, apply, matrices):
    files = matrices(100, face=2.5, finger=2.5, iris=-2.5)
    run = evaluate(files, "--distance", "iris", *QUICK)
    summary, best = run.summary, run.summary["rules"][run.summary["recommended"]]
    assert (summary["fuse"], summary["protocol"], summary["kept"]) == (True, "cv", list(files))
    assert best["eer_interval"][0] < norm.sf(2.5 * 3**0.5 / 2) < best["eer_interval"][1]
    assert best["interval"][0] < summary["estimate"] <= best["accuracy"] <= best["interval"][1]
    assert best["fnmr_at_fmr"]["1e-06"] is None
    assert summary["non_mated_scores_needed"]["1e-06"] == 3_000_000
    ranks = map(twin.mate_rank, (-files["iris"]).to_numpy().tolist(), range(100))
    assert summary["members"]["iris"]["hits"] == sum(rank == 1 for rank in ranks)
    assert summary["members"]["iris"]["operating_points"]["0.01"]["threshold"] == pytest.approx(
        -2.33, abs=0.1
    )
    curves = arrays.Arrays(arrays.Folder.at(run.folder / "results.zarr"))
    assert np.interp(0.1, curves.read("fmr"), curves.read("member_fnmr")[0]) == pytest.approx(0.11, abs=0.07)
    assert "DET and CMC curves" in (run.folder / "report.html").read_text()

    new = matrices(200, 1, face=2.5, finger=2.5, iris=-2.5)
    new["face"] = new["face"].iloc[:, ::-1]
    decided = apply(run, new)
    right = decided["label"] == decided["id"]
    assert decided["id"].tolist() == new["face"].index.tolist()
    assert right.mean() > 0.88
    assert decided["confidence"].mean() == pytest.approx(right.mean(), abs=0.05)

    decided = apply(run, {name: new[name] for name in ("face", "finger")})
    assert (decided["members_used"] == 2).all()
    assert (decided["label"] == decided["id"]).mean() > 0.7
    assert "voice" in apply(run, {"voice": new["face"]}, status=2)


def test_names_order_units_polarity_and_chunks_change_no_figure(evaluate, matrices, monkeypatch):
    files = matrices(40, x=2, y=2)
    for table in files.values():
        table["s001"] = table["s000"]  # Two identities that always tie.
    plain = figures(evaluate(files, *QUICK).summary)
    names = dict(zip(files["x"].index, np.random.default_rng(0).permutation(files["x"].index), strict=True))
    renamed = {
        name: table.rename(names).rename(columns=names).sort_index().sort_index(axis=1)
        for name, table in files.items()
    }
    monkeypatch.setattr("polyfuse.core.interfaces.dataset.CHUNK_BYTES", 4096)
    monkeypatch.setattr(panel, "_HELD_SCORES", 0)
    other = evaluate(
        {"x": renamed["x"] * 1e-7, "y": -renamed["y"]}, "--distance", "y", "--workers", 1, *QUICK
    )
    assert_allclose(figures(other.summary), plain, atol=1e-6)


def test_no_subject_is_on_both_sides_of_a_split(evaluate, matrices, monkeypatch):
    seen, score = [], tasks.score

    def spy(tested, scorers, **options):
        seen.append(
            {
                unit
                for batch in tested.batches()
                for unit in (*batch.probe_units.flat, *batch.reference_units.flat)
            }
        )
        return score(tested, scorers, **options)

    monkeypatch.setattr(tasks, "score", spy)
    for files in (matrices(30, x=2, y=2), trials(0, 30, x=2, y=2)):
        seen.clear()
        evaluate(files, "--folds", 3, "--rules", "logistic", "--workers", 1)
        parts = [units for units in seen if len(units) < 30]
        assert len(parts) == 6
        assert all(
            train and test and not train & test for train, test in zip(parts[::2], parts[1::2], strict=True)
        )


def test_an_interrupted_run_resumes_from_finished_splits(evaluate, polyfuse, matrices, save, monkeypatch):
    files = save(matrices(30, x=2, y=2))
    expected = evaluate([files], *QUICK).summary

    def interrupt(*arguments):
        raise KeyboardInterrupt

    command = ["evaluate", files, "--kind", "scores", "-o", files / "run", *QUICK]
    monkeypatch.setattr(stages, "_ROUND_COMPARISONS", 100)
    with monkeypatch.context() as patch:
        patch.setattr(stages, "_fit", interrupt)
        polyfuse(*command, status=130)
    monkeypatch.setattr(tasks, "figures_of", lambda *arguments: 1 / 0)  # It must not be needed again.
    resumed = polyfuse(*command).summary
    assert (resumed["rules"], resumed["members"]) == (expected["rules"], expected["members"])


def test_noise_is_not_fused(evaluate, matrices):
    summary = evaluate(matrices(80, good=3, noise=0, static=0), *QUICK).summary
    assert (summary["fuse"], summary["recommended"], summary["kept"]) == (False, "best-member", ["good"])


def test_keep_drops_a_copy(evaluate, matrices):
    files = matrices(80, a=2.5, c=2, noise=0)
    summary = evaluate(files | {"b": files["a"] * 3}, "--keep", 2, *QUICK).summary
    assert summary["kept"] in (["a", "c"], ["b", "c"])
    assert summary["diversity"]["duplicates"] == [["a", "b"]]


def test_a_missing_mate_is_a_miss_even_in_a_gallery_of_three(evaluate):
    table = ",a,b,c\na,,0.2,0.1\nb,0.3,0.8,0.4\nc,0.15,0.25,0.7\n"
    summary = evaluate({"x": table, "y": table}).summary
    assert {row["accuracy"] for row in (*summary["rules"].values(), *summary["members"].values())} == {2 / 3}
    assert "different subjects" in evaluate({"x": table, "y": table}, "--rules", "logistic", status=2).err


def test_a_failure_code_among_distances_is_never_a_match(evaluate, matrices):
    table = 10 - matrices(40, x=6)["x"]
    table.iloc[3] = -1
    member = evaluate({"x": table}, "--distance", "x", *QUICK).summary["members"]["x"]
    assert member["hits"] == 39
    assert member["fnmr_at_fmr"]["0.01"] == 1 / 40


def test_strangers_are_rejected_and_subjects_may_have_several_references(evaluate, apply):
    def searches(seed):
        rng, rows = np.random.default_rng(seed), itertools.product(range(90), range(50), "ab")
        return {"m.txt": "".join(f"{r} {r}{m} {p} p{p} {rng.normal(6 * (p == r))}\n" for p, r, m in rows)}

    run = evaluate(searches(0), *QUICK)
    assert (run.summary["not_enrolled"], run.summary["gallery"]["all"], run.summary["estimate"]) == (
        40,
        50,
        1,
    )
    assert run.summary["rules"]["best-member"]["fnir_at_fpir"] == {"0.1": 0}
    decided = apply(run, searches(1))
    assert decided["label"][:50].tolist() == list(range(50))
    assert decided["rejected"][50:].mean() > 0.9
    assert set(decided["reason"].dropna()) == {"not enrolled"}


def test_apply_remembers_where_the_probes_are_unless_told(evaluate, polyfuse, matrices, save):
    run, new = evaluate(matrices(30, x=4), "--probes", "columns", *QUICK), save({"x": ",a,b\np,9,1\nq,9,8\n"})
    for options, expected in [((), {"a": "tie", "b": "q"}), (("--probes", "rows"), {"p": "a", "q": "a"})]:
        polyfuse("apply", run.folder, new / "x.csv", "-o", new / "out.csv", "--overwrite", *options)
        decided = pd.read_csv(new / "out.csv", index_col="id")
        assert decided["label"].fillna(decided["reason"]).to_dict() == expected


def test_trials_from_files_to_decisions(evaluate, apply):
    run = evaluate(trials(0, x=2, y=2), *QUICK)
    best = run.summary["rules"][run.summary["recommended"]]
    assert (run.summary["task"], run.summary["fuse"], run.summary["subjects"]) == ("verification", True, 80)
    assert best["interval"][0] < norm.cdf(2**0.5) < best["interval"][1]
    new = trials(1, x=2, y=2)
    new["x"].loc[0, "score"] = new["y"].loc[0, "score"] = np.nan
    decided = apply(run, {"x": new["x"], "y": new["y"][::-1]})
    mated = new["x"]["probe_subject"] == new["x"]["reference_subject"]
    assert decided["probe"].tolist() == new["x"]["probe"].tolist()
    assert decided["rejected"].tolist() == [True] + [False] * 959
    assert decided["reason"].dropna().tolist() == ["no evidence"]
    assert ((decided["label"] == "mated") == mated).mean() == pytest.approx(norm.cdf(2**0.5), abs=0.03)
    assert "whole gallery" in evaluate(new, "--rules", "borda", status=2).err


@pytest.mark.parametrize("columns", [["x", "y"], ["id", "y", "x"], ["y"]])
def test_new_trials_need_only_a_column_per_matcher(evaluate, apply, columns):
    rng, mated = np.random.default_rng(0), np.arange(600) % 3 == 0
    known = pd.DataFrame({"label": mated, **{name: rng.normal(size=600) + 2 * mated for name in "xy"}})
    run = evaluate({"known.csv": known.to_csv(index=False)}, "--rules", "z-sum", *QUICK)
    new = pd.DataFrame({"id": list("abc"), "x": [3.5, -1.5, 2.5], "y": [2.5, -0.5, 3.5]})
    decided = apply(run, {"new.csv": new[columns].to_csv(index=False)})
    assert decided["label"].tolist() == ["mated", "non-mated", "mated"]
    assert decided["id"].tolist() == (list("abc") if "id" in columns else [0, 1, 2])


def test_a_run_on_trials_names_no_impostor_however_few_pairs_come(evaluate, apply):
    run = evaluate(trials(0, x=4), *QUICK)
    assert apply(run, {"x": "probe,reference,score\np,a,-1\np,b,-3\n"})["label"].tolist() == ["non-mated"] * 2
    searched = apply(run, {"x": ",a,b\np,-1,-3\nq,0,5\n"})
    assert searched["label"].fillna(searched["reason"]).tolist() == ["not enrolled", "b"]


def test_a_run_on_searches_takes_bare_trials_but_not_on_another_scale(evaluate, apply, matrices):
    run = evaluate(matrices(40, x=4, y=4), "--rules", "z-sum", *QUICK)
    new = pd.DataFrame({"x": [4.5, -1.5] * 10, "y": [3.5, 0.5] * 10})
    assert apply(run, {"new": new.to_csv(index=False)})["label"].tolist() == ["mated", "non-mated"] * 10
    refusal = apply(run, {"new": (new * [100, 1]).to_csv(index=False)}, status=2)
    assert "'x' are on another scale" in refusal


def test_a_promise_holds_on_new_subjects_and_only_with_every_matcher(evaluate, apply, matrices):
    run = evaluate(matrices(160, x=2, y=2), "--promise", "fmr=0.01", "--rules", "z-sum", *QUICK)
    assert run.summary["promise"]["granted"]
    pairs = pd.DataFrame({"probe": range(20_000), "reference": range(20_000, 40_000)})
    new = {
        name: pairs.assign(score=np.random.default_rng(seed).normal(size=20_000))
        for seed, name in enumerate("xy")
    }
    new["x"].loc[0, "score"], new["y"].loc[0, "score"] = 50, np.nan
    decided = apply(run, new)
    assert 0.003 < (decided["label"] == "mated").mean() <= 0.01
    assert decided["reason"].dropna().to_dict() == {0: "a promised member is missing"}
    assert "promise" in apply(run, {"x": new["x"]}, status=2)


def test_a_promise_beyond_the_data_is_refused_and_decisions_stay_strict(evaluate, apply):
    run = evaluate(trials(0, x=3), "--promise", "fmr=1e-4", *QUICK)
    promise = run.summary["promise"]
    assert (promise["granted"], promise["threshold"], promise["non_mated_needed"]) == (False, None, 300_000)
    matched = apply(run, trials(0, x=3))["label"] == "mated"
    assert matched[np.arange(960) % 12 >= 4].sum() == 0 < matched.sum()


def test_a_sample_of_many_comparisons_keeps_ranks_exact(evaluate, matrices, monkeypatch):
    files = matrices(150, x=2)
    whole = evaluate(files, *QUICK).summary["members"]["x"]
    monkeypatch.setattr(scoring, "MOST_NON_MATED", 5000)
    sampled = evaluate(files, *QUICK).summary["members"]["x"]
    assert 4000 < sampled["operating_points"]["eer"]["non_mated"] <= 5000
    assert sampled["cmc"] == whole["cmc"]
    assert sampled["eer"] == pytest.approx(whole["eer"], abs=0.01)


def test_scores_without_truth_are_refused(evaluate):
    assert "--truth" in evaluate({"m": ",a,b\nx,0.9,0.1\ny,0.2,0.8\n"}, status=2).err


def test_diversity_finds_the_dependent_pair(polyfuse, matrices, save, tmp_path):
    files = matrices(60, a=2, b=2, c=2)
    files["b"] = files["a"] + 0.3 * files["b"]
    polyfuse("diversity", save(files), "--kind", "scores", "-o", tmp_path / "run")
    redundancy = arrays.Arrays(arrays.Folder.at(tmp_path / "run" / "results.zarr")).read("redundancy")
    assert redundancy[0, 1] > 0.4 > 0.02 > abs(redundancy[0, 2])


def test_nist_bssr1(evaluate, real_data):
    summary = evaluate([real_data / "bssr1"], "--probes", "columns").summary
    assert [member["hits"] for member in summary["members"].values()] == [461, 436, 446, 477]
    assert [round(100 * member["eer"], 2) for member in summary["members"].values()] == [
        4.45,
        5.80,
        8.51,
        5.04,
    ]
    assert summary["splits"] == 20
    for rule in ("logistic", summary["recommended"]):
        assert summary["rules"][rule]["accuracy"] >= 0.997
        assert summary["rules"][rule]["fnmr_at_fmr"]["0.0001"] <= 0.016
        assert 5e-5 < summary["rules"][rule]["training_threshold"]["0.0001"]["fmr"] < 2e-4


def test_nist_bssr1_with_the_failure_code_taken_as_a_score(real_data):
    from polyfuse.core import ScoreFusion, mate_ranks

    scores = np.stack(
        [pd.read_csv(path, index_col=0).T for path in (real_data / "bssr1").glob("*.csv")], axis=2
    )
    mated = np.eye(517, dtype=bool)
    fused = ScoreFusion.fit(scores[mated], scores[~mated], "z-sum").fuse(scores.swapaxes(1, 2))
    assert np.sum(mate_ranks(fused, np.arange(517)) == 1) == 515


def test_bob_files(evaluate, real_data):
    folder = real_data / "score-files" / "bob"
    for name in ("scores-cmc-4col.txt", "scores-cmc-5col.txt"):
        assert evaluate([folder / name], *QUICK).summary["estimate"] == pytest.approx(0.76)
    point = evaluate([folder / "dev-1.txt"], *QUICK).summary["members"]["dev-1"]["operating_points"]["eer"]
    assert point["threshold"] == pytest.approx(-8.025286e-03, abs=1e-9)
    assert (point["fmr"], point["fnmr"]) == (31 / 495, 28 / 451)
    assert point["failed_mated"] + point["failed_non_mated"] == 54


def test_pyeer_files(evaluate, real_data):
    folder = real_data / "score-files" / "pyeer"
    searches = evaluate([folder / "exp1_scores.txt"], "--truth", folder / "exp1_tp.txt", *QUICK)
    assert searches.summary["estimate"] == pytest.approx(21 / 85)
    pairs = evaluate([folder / "exp1_true.txt", folder / "exp1_false.txt"], *QUICK)
    assert pairs.summary["rules"]["best-member"]["eer"] == pytest.approx(0.081, abs=0.0005)

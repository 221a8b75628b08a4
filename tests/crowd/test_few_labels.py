"""Evaluating and applying with few true labels or none."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from simulated import crowd, noisy_labels

from polyfuse import evaluate, load
from polyfuse.core.crowd import answers as answer_blocks
from polyfuse.core.errors import InputError
from polyfuse.storage.store import Store

ANSWERS, TRUTH, SKILL = crowd(np.random.default_rng(0), 1500, 30)
MANY, MANY_TRUTH, _ = crowd(np.random.default_rng(1), 3000, 300, 5)


def accuracy(fuser, answers, truth):
    found = fuser.decide(answers)
    return (found.best_guess == truth.set_index("task").label[found.id].to_numpy()).mean()


def judges(n_samples=600, accuracies=(0.9, 0.75, 0.7, 0.7)):
    labels, truth = noisy_labels(np.random.default_rng(2), n_samples, accuracies)
    table = pd.DataFrame(labels, columns=[f"judge{n}" for n in range(len(accuracies))])
    return table.rename_axis("id").reset_index(), pd.DataFrame({"id": range(n_samples), "label": truth})


@pytest.fixture(scope="module")
def unaided():
    return evaluate(ANSWERS)


def test_without_truth_no_accuracy_is_claimed(unaided):
    summary = unaided.summary
    assert (summary["protocol"], summary["estimate"], summary["interval"]) == ("none", None, None)
    assert summary["verdict"].startswith("Accuracy is unknown")
    assert "promise" not in summary
    assert np.mean([abs(summary["reliability"][name] - skill) for name, skill in SKILL.items()]) < 0.05
    vote = evaluate(ANSWERS, rules="vote").fuser
    assert accuracy(unaided.fuser, ANSWERS, TRUTH) > max(accuracy(vote, ANSWERS, TRUTH) + 0.05, 0.84)


@pytest.mark.parametrize("option", [{"promise": "accuracy=0.9"}, {"keep": 3}, {"rules": "naive-bayes"}])
def test_what_takes_truth_is_refused_without(option):
    with pytest.raises(InputError, match="takes true labels"):
        evaluate(ANSWERS, **option)


@pytest.mark.parametrize("given", [TRUTH[:4], TRUTH[TRUTH.label == 0][:30]], ids=["four", "one class"])
def test_too_few_labels_give_no_estimate_but_every_class(given):
    result = evaluate(ANSWERS, given)
    assert (result.summary["protocol"], result.summary["data"]["samples"]) == ("none", len(given))
    assert result.fuser.classes_.tolist() == [0, 1, 2]


def test_a_class_that_the_few_labels_miss_can_still_be_named():
    result = evaluate(ANSWERS, TRUTH[TRUTH.label > 0][:12], rules="dawid-skene", folds=2)
    assert result.fuser.classes_.tolist() == [0, 1, 2]
    assert accuracy(result.fuser, ANSWERS, TRUTH) > 0.84


def test_judges_spellings_and_remarks_make_no_classes():
    table = judges()[0].set_index("id").map(lambda label: ["no", "yes"][label % 2])
    typed = table.assign(judge1=table.judge1.str.title() + ".")
    typed.iloc[:3, 3] = ["I cannot tell", "N/A", "n/a"]
    fuser = evaluate(typed).fuser
    assert [name.lower().rstrip(".") for name in fuser.classes_] == ["no", "yes"]
    assert_array_equal(fuser.predict(typed)[3:], fuser.predict(table)[3:])


def test_few_labels_rescue_judges_that_share_their_errors():
    rng = np.random.default_rng(3)
    truth = rng.integers(2, size=800)
    misled = truth ^ (rng.random(800) < 0.5)
    table = np.column_stack([own ^ (rng.random(800) < 0.08) for own in [misled] * 6 + [truth] * 3])
    result = evaluate(table, np.where(np.arange(800) < 60, truth, np.nan), folds=4)
    assert result.summary["rules"]["dawid-skene"]["accuracy"] < 0.7
    assert (result.fuser.predict(table) == truth).mean() > 0.92  # That of the best judge.


def test_no_rule_sees_the_label_that_it_is_scored_on():
    table, truth = judges()
    noise = truth[:200].assign(label=np.random.default_rng(4).integers(4, size=200))
    summary = evaluate(table, noise, folds=4).summary
    assert max(rule["accuracy"] for rule in summary["rules"].values()) < 0.34
    assert summary["interval"][0] < 0.27


def test_kept_members_bring_their_own_matrices():
    table, truth = judges(accuracies=(0.3, 0.3, 0.85, 0.8, 0.8))
    result = evaluate(table, truth[:150], rules="dawid-skene", keep=3, folds=2)
    assert result.summary["kept"] == ["judge2", "judge3", "judge4"]
    assert (result.fuser.predict(table[result.summary["kept"]]) == truth.label).mean() > 0.89


def test_wrong_given_labels_are_the_most_disputed():
    table, truth = judges(accuracies=(0.9,) * 6)
    given = truth[:80].copy()
    given.loc[[5, 17], "label"] = (given.label[[5, 17]] + 1) % 4
    disputed = evaluate(table, given, rules="vote", folds=2).summary["disputed"]
    assert {(row["id"], row["label"]) for row in disputed[:2]} == {(at, truth.label[at]) for at in (5, 17)}


@pytest.mark.parametrize("rule", [None, "vote", "weighted-vote", "naive-bayes", "anchored-stacking"])
def test_new_workers_of_a_sparse_crowd_count_as_average(rule, unaided):
    fuser = evaluate(ANSWERS, TRUTH[:900], rules=rule, folds=2).fuser if rule else unaided.fuser
    assert fuser.decide({"anna": 2, "ben": 2, "carl": 1}).label == 2
    if rule != "vote":
        assert fuser.decide({"anna": 2, max(SKILL, key=SKILL.get): 1}).label == 1
        assert fuser.decide({"anna": 2, min(SKILL, key=SKILL.get): 1}).label == 2
    assert fuser.decide({"anna": 0, "w3": 0}).members_used == 2


@pytest.mark.parametrize("n_labelled", [0, 50])
def test_an_unknown_judge_stays_an_error(n_labelled):
    table, truth = judges()
    fuser = evaluate(table, truth[:n_labelled] if n_labelled else None, rules="dawid-skene", folds=2).fuser
    with pytest.raises(InputError, match="Unknown member 'judge9'"):
        fuser.predict(table.rename(columns={"judge0": "judge9"}))
    with pytest.raises(InputError, match="Unknown class '7'"):
        fuser.predict(table.assign(judge0=7))


def test_a_large_crowd_is_judged_by_reliability(monkeypatch, tmp_path):
    monkeypatch.setattr(answer_blocks, "_BLOCK_VALUES", 4000)
    result = evaluate(MANY, MANY_TRUTH[::10], folds=3)
    summary, reached = result.summary, accuracy(result.fuser, MANY, MANY_TRUTH)
    assert (summary["by_reliability"], summary["data"]["members"]) == (True, 300)
    assert summary["interval"][0] < reached < summary["interval"][1]
    assert reached > summary["rules"]["vote"]["accuracy"] + 0.03
    result.save(tmp_path / "run")
    assert_array_equal(load(tmp_path / "run").predict_proba(MANY), result.fuser.predict_proba(MANY))
    assert result.fuser.decide({"anna": 2, "ben": 2, "carl": 1}).label == 2


def test_a_sparse_store_holds_the_table_and_takes_new_workers(polyfuse, tmp_path):
    later = crowd(np.random.default_rng(5), 200, 100, first_worker=250)[0].eval("task = task + 3000")
    for name, part in {"first": MANY.sample(frac=1, random_state=0), "later": later}.items():
        part.to_csv(tmp_path / f"{name}.csv", index=False)
        polyfuse("ingest", "outputs", tmp_path / f"{name}.csv", "-o", tmp_path / "store", "--append")
    store = Store.open(tmp_path / "store")
    assert "labels" not in store.manifest["arrays"]
    table = pd.concat([MANY, later]).pivot(index="task", columns="worker", values="label").fillna(-2)
    expected = table.loc[store.read("id"), store.read("member").tolist()].to_numpy()
    assert_array_equal(store.read("labels", slice(7, 3100)), expected[7:3100])
    assert "15,800 answers" in polyfuse("inspect", tmp_path / "store").out


@pytest.mark.dask
def test_a_cluster_gives_the_same_verdict_on_a_large_crowd(polyfuse, tmp_path, monkeypatch):
    monkeypatch.setattr(answer_blocks, "_BLOCK_VALUES", 8000)
    answers, truth = tmp_path / "answers.csv", tmp_path / "truth.csv"
    MANY.to_csv(answers, index=False)
    MANY_TRUTH[::30].to_csv(truth, index=False)
    summary = polyfuse("evaluate", answers, "--truth", truth, "--folds", 2, "-o", tmp_path / "run").summary
    inline = evaluate(answers, truth, folds=2).summary
    assert summary["execution"]["tasks"] > 0
    assert (summary["reliability"], summary["rules"]) == (inline["reliability"], inline["rules"])


def test_a_second_answer_in_a_large_crowd_is_refused():
    with pytest.raises(InputError, match=f"duplicate rows for id '3' and member '{MANY.worker[16]}'"):
        evaluate(pd.concat([MANY, MANY[16:17]]))


def test_the_command_says_what_to_label_and_takes_the_labels(polyfuse, tmp_path, unaided):
    answers, first, second = (tmp_path / name for name in ("answers.csv", "first", "second"))
    ANSWERS.to_csv(answers, index=False)
    polyfuse("evaluate", answers, "-o", first)
    assert_array_equal(pd.read_csv(first / "labels.csv").label, unaided.fuser.predict(ANSWERS))
    asked = pd.read_csv(first / "to-label.csv")
    asked.loc[:99, "label"] = TRUTH.label[asked.id[:100]].to_numpy()
    asked.to_csv(tmp_path / "truth.csv", index=False)

    summary = polyfuse(
        "evaluate", answers, "--truth", tmp_path / "truth.csv", "--folds", 3, "-o", second
    ).summary
    assert (summary["data"]["samples"], summary["data"]["unlabelled"]) == (100, 1400)
    assert set(pd.read_csv(second / "to-label.csv").id).isdisjoint(asked.id[:100])
    fused = pd.read_csv(second / "labels.csv", index_col="id").sort_index()
    assert (fused.truth.count(), len(fused)) == (100, 1500)
    assert summary["interval"][0] < (fused.label == TRUTH.label).mean() < summary["interval"][1]


@pytest.mark.parametrize("layout", ["words", "numbers", "files"])
def test_answers_without_truth_need_no_kind(layout, polyfuse, tmp_path):
    table, folder = judges()[0].set_index("id"), tmp_path / "answers"
    folder.mkdir()
    for name in table if layout == "files" else ():
        table[name].rename("label").to_csv(folder / f"{name}.csv")
    table.map("abcd".__getitem__ if layout == "words" else int).to_csv(tmp_path / "table.csv")
    data = folder if layout == "files" else tmp_path / "table.csv"
    assert polyfuse("evaluate", data, "-o", tmp_path / "run").summary["kept"] == list(table)


@pytest.mark.parametrize("answers", [ANSWERS.sample(frac=1, random_state=0), ANSWERS.reset_index(names="id")])
def test_a_number_for_each_answer_is_no_id_of_a_sample(answers):
    data = evaluate(answers, TRUTH.sample(5, random_state=0)).summary["data"]
    assert (data["samples"], data["unlabelled"]) == (5, 1495)


@pytest.mark.parametrize("headings", [["item", "annotator", "answer"], ["task", "worker", "label"]])
def test_a_long_table_of_numbers_is_told_by_its_headings(headings, polyfuse, tmp_path):
    table = ANSWERS.assign(worker=ANSWERS.worker.str[1:].astype(int)).sort_values("worker")
    table = table.set_axis(headings, axis=1)
    table.to_csv(tmp_path / "answers.csv", index=False)
    data = polyfuse("evaluate", tmp_path / "answers.csv", "-o", tmp_path / "run").summary["data"]
    assert (data["members"], data["unlabelled"]) == (30, 1500)


def test_a_few_unlabelled_samples_are_fused_but_change_no_rule():
    table, truth = judges()
    some, plain = (evaluate(own, truth[:540], folds=3).summary for own in (table, table[:540]))
    assert some["rules"] == plain["rules"]
    assert some["labels_needed"]["0.01"] > 540


@pytest.mark.parametrize("n_labelled", [300, 900])
def test_labels_from_the_top_of_a_sorted_file_lose_no_class(n_labelled):
    rng, truth = np.random.default_rng(0), np.repeat([0, 1, 2], 500)
    said = np.where(rng.random((1500, 5)) < 0.6, truth[:, None], rng.integers(3, size=(1500, 5)))
    known = pd.Series(truth, dtype="Int64").where(np.arange(1500) < n_labelled)
    fuser = evaluate(said, known, rules="dawid-skene", no_time=True).fuser
    assert fuser.classes_.tolist() == [0, 1, 2]

"""Public crowds and judges. `benchmarks/crowd.py` has more draws, and more data."""

import pandas as pd
import pytest

from polyfuse import evaluate


def crowd(real_data, name):
    return (pd.read_csv(real_data / "crowd" / name / f"{part}.csv") for part in ("answers", "truth"))


def decided(fuser, answers, truth):
    found = fuser.decide(answers)
    return pd.Series(found.label, found.id)[truth.task].to_numpy(), truth.label.to_numpy()


@pytest.mark.parametrize(("name", "crowd_kit"), [("product", 0.9397), ("duck", 0.8889)])
def test_without_truth_it_is_as_good_as_crowd_kit(real_data, name, crowd_kit):
    answers, truth = crowd(real_data, name)
    labels, true = decided(evaluate(answers).fuser, answers, truth)
    assert (labels == true).mean() > crowd_kit - 0.003


@pytest.mark.parametrize(("with_unlabelled", "least"), [(True, 0.928), (False, 0.88)])
def test_a_hundred_labels_save_more_than_a_constant_gives(real_data, with_unlabelled, least):
    answers, truth = crowd(real_data, "product")
    given = truth.sample(100, random_state=0)
    result = evaluate(answers if with_unlabelled else answers[answers.task.isin(given.task)], given)
    labels, true = decided(result.fuser, answers, truth.drop(given.index))
    assert result.summary["fuse"]
    assert (labels == true).mean() > least


def test_a_promise_on_a_sparse_crowd_is_granted_and_kept(real_data):
    answers, truth = crowd(real_data, "product")
    given = truth.sample(frac=0.5, random_state=0)
    result = evaluate(answers[answers.task.isin(given.task)], given, promise="accuracy=0.95", folds=3)
    assert result.summary["promise"]["granted"]
    labels, true = decided(result.fuser, answers[~answers.task.isin(given.task)], truth.drop(given.index))
    accepted = pd.notna(labels)
    assert accepted.mean() > 0.7
    assert (labels == true)[accepted].mean() >= 0.95


def test_a_hundred_labels_rescue_misled_judges(real_data):
    table = pd.read_csv(real_data / "judges/llmbar.csv")
    given, truth = table[["id", "label"]].sample(100, random_state=0), table.pop("label")
    right = evaluate(table, given, folds=5).fuser.predict(table) == truth
    assert right.drop(given.index).mean() > 0.86

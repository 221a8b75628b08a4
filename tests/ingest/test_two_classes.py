"""One probability a member gives the store that a column for each class gives."""

import csv

import numpy as np
import pandas as pd
import pytest
from twins.ingest import decoded

TRUTH = "id,label / x,0 / y,1 / z,1"
BOTH = {
    "a.csv": "id,0,1 / x,0.75,0.25 / y,0.125,0.875 / z,,",
    "b.csv": "id,0,1 / x,0.25,0.75 / y,0.875,0.125 / z,0.5,0.5",
}


def per_member(first, second):
    return {
        "a.csv": f"id,{first} / x,0.25 / y,0.875 / z,",
        "b.csv": f"id,{second} / z,0.5 / y,0.125 / x,0.75",
    }


@pytest.mark.parametrize(
    "files",
    [
        "id,a,b / x,0.25,0.75 / y,0.875,0.125 / z,,0.5",
        "id;b;a / x;0,75;0,25 / y;0,125;0,875 / z;0,5;",
        "id,member,score / x,a,0.25 / y,a,0.875 / z,a, / x,b,0.75 / y,b,0.125 / z,b,0.5",
        per_member("probability", "prediction"),
        per_member("1", "proba_1"),
        per_member("label", "label"),
        {**per_member("y_prob", "-"), "b.csv": "id,p_0 / x,0.25 / y,0.875 / z,0.5"},
        {**per_member("score", "-"), "b.csv": BOTH["b.csv"]},
    ],
)
def test_every_layout_gives_both_columns(read, tiny_blocks, files):
    store, expected = read("outputs", files, truth=TRUTH), read("outputs", BOTH, truth=TRUTH)
    order = np.argsort(store.read("member"))
    assert store.read("member")[order].tolist() == ["a", "b"]
    for name in ("scores", "labels"):
        np.testing.assert_array_equal(store.read(name)[:, order], expected.read(name))
    assert store.manifest["probabilities"]


@pytest.mark.parametrize(
    ("negative", "positive", "option"),
    [("-1", "1", None), ("False", "True", None), ("No", "Yes", None), ("dog", "cat", "Cat"), ("1", "0", "0")],
)
def test_the_positive_class_is_the_usual_one_or_is_named(read, negative, positive, option):
    store = read("outputs", f"label,a,b / {negative},0.1,0.7 / {positive},0.8,0.9", positive=option)
    assert [list(map(str, row)) for row in decoded(store, "labels")] == [[negative, positive], [positive] * 2]
    assert f"class {positive!r}" in store.manifest["notes"][0]


def test_members_are_not_taken_for_classes_nor_classes_for_members(read):
    assert read("outputs", "label,m0,m1 / 0,0.1,0.2 / 1,0.8,0.9").read("member").tolist() == ["m0", "m1"]
    assert read("outputs", "label,p0,p1 / 0,0.9,0.1 / 1,0.2,0.8").read("member").tolist() == ["table"]
    by_class = "label,p_0,p_1,p_2 / " + "0,0.8,0.1,0.1 / " * 150 + "1,0.1,0.8,0.1 / 2,0.1,0.1,0.8"
    assert read("outputs", by_class).shape("scores") == (152, 1, 3)


def test_with_the_option_a_label_is_the_truth_and_a_trees_whole_numbers_are_probabilities(read):
    files = {"a.csv": "label,p / cat,0.8 / dog,0.6", "b.csv": "label,p / cat,1 / dog,0"}
    store = read("outputs", files, positive="cat")
    assert decoded(store, "truth") == ["cat", "dog"]
    assert decoded(store, "labels") == [["cat", "cat"], ["cat", "dog"]]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("label,a,b / 1,0.1,0.7 / 2,0.8,0.9", {}, "--positive"),
        ("label,a,b / 1,0.1,0.7 / 2,0.8,0.9", {"positive": "3"}, "the classes are '1', '2'"),
        ("label,p / 1,0.1 / 2,0.8 / 3,0.5", {"label": "label"}, "two classes, not '1', '2', '3'"),
        ("label,a,fold / 0,0.1,1 / 1,0.8,2", {}, "2 in column 'fold'.*--ignore"),
        ("id,cat / x,0.5", {}, "nothing names the two classes"),
    ],
)
def test_what_cannot_be_told_is_refused(refused, content, options, message):
    refused(message, "outputs", content, **options)


def test_apply_reads_tomorrows_file_as_evaluate_read_todays(polyfuse, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, is_spam = np.random.default_rng(0), np.arange(200) % 2
    today = pd.DataFrame(rng.beta(1 + 2 * is_spam, 3 - 2 * is_spam, (3, 200)).T, columns=["a", "b", "c"])
    today.assign(mail=np.arange(200), kind=np.where(is_spam, "spam", "ham"), note="-").to_csv("today.csv")
    options = "--id", "mail", "--label", "kind", "--ignore", "note", "--positive", "spam", "--rules", "mean"
    polyfuse("evaluate", "today.csv", "--kind", "outputs", *options, "--replicates", 5, "-o", "run")
    for content, expected in [
        ("c,b,a,Mail\n0.9,0.8,0.4,007\n0.1,0.2,0.7,8\n", [("007", "spam"), ("8", "ham")]),
        ("mail,kind,note,b\nx,ham,-,0.75\n", [("x", "spam")]),
        ("mail,a,b,c\nx,0,0,1\n", [("x", "ham")]),
    ]:
        (tmp_path / "tomorrow.csv").write_text(content)
        polyfuse("apply", "run", "tomorrow.csv", "-o", "out.csv", "--overwrite")
        with open("out.csv") as file:
            assert [(row["id"], row["label"]) for row in csv.DictReader(file)] == expected

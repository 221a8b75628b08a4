import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from twins.ingest import best_class, decoded

from polyfuse.flows.jobs.ingest import ingest
from polyfuse.storage.reading import Reading
from polyfuse.storage.store import Store

TRUTH = "id,label / x,cat / y,dog / z,cat"
CLASSES = ["ant", "bee", "cat"]
shared_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)


def saved(frame):
    return frame.to_csv(index=False)


@shared_fixtures
@given(
    said=arrays(
        object,
        st.tuples(st.integers(1, 60), st.integers(2, 3)),
        elements=st.sampled_from([*CLASSES, "owl", "-", None]),
        fill=st.nothing(),
    ),
    seed=st.integers(0, 99),
)
def test_wide_long_and_folder_agree_in_any_row_order(read, tiny_blocks, said, seed):
    rng = np.random.default_rng(seed)
    ids, members = [f"s{row}" for row in range(len(said))], ["m0", "m1", "m2"][: said.shape[1]]
    options = {
        "truth": saved(pd.DataFrame({"id": ids, "label": rng.choice(CLASSES, len(ids))})),
        "reject_label": "-",
    }
    wide = pd.DataFrame(said, columns=members).assign(id=ids)
    files = {f"{name}.csv": wide[["id", name]].set_axis(["id", "label"], axis=1) for name in members}
    long = wide.melt("id", var_name="member", value_name="label")
    for layout in ({"wide.csv": wide}, {"long.csv": long}, files):
        shuffled = {name: saved(frame.sample(frac=1, random_state=rng)) for name, frame in layout.items()}
        store = read("outputs", shuffled, **options)
        order = [members.index(name) for name in store.read("member")]
        assert decoded(store, "labels") == np.where(said == "-", "rejected", said)[:, order].tolist()
        assert store.manifest["has_missing"] == (None in said)
        assert store.ids().tolist() == ids


@shared_fixtures
@given(
    scores=arrays(
        np.float32,
        st.tuples(st.integers(1, 40), st.just(2), st.just(3)),
        elements=st.sampled_from([0.25, 0.5, 0.75, np.nan]),
        fill=st.nothing(),
    ),
    seed=st.integers(0, 99),
)
def test_labels_are_the_best_class_by_polarity(read, tiny_blocks, scores, seed):
    rng = np.random.default_rng(seed)
    frames = [pd.DataFrame(scores[:, m], columns=CLASSES).assign(id=range(len(scores))) for m in (0, 1)]
    files = {
        f"{name}.csv": saved(frame.sample(frac=1, random_state=rng).sample(frac=1, axis=1, random_state=rng))
        for name, frame in zip("ab", frames, strict=True)
    }
    long = saved(pd.concat([frame.assign(member=name) for name, frame in zip("ab", frames, strict=True)]))
    for layout in (files, long):
        store = read("outputs", layout, distance=["b"])
        expected = scores[store.ids()]
        np.testing.assert_array_equal(store.read("scores"), expected)
        assert decoded(store, "labels") == [
            [best_class(a, CLASSES), best_class(-b, CLASSES)] for a, b in expected
        ]
        assert not store.manifest["probabilities"]


def test_a_folder_mixes_labels_and_probabilities(read):
    files = {
        "a.csv": "id,label / z,dog / x,owl / y,NA",
        "b.csv": "ID,DOG,Cat / x,0.25,0.75 / y,1,0 / z,0.5,0.5",
        "c.csv": "id,p_cat,p_dog,prediction / x,0.5,0.25,cat / z,0,1,dog",
        "d.csv": "id,label,confidence / x,cat,0.9 / y,cat,0.8 / z,cat,0.7",
    }
    store = read("outputs", files, truth=TRUTH)
    assert decoded(store, "labels") == [
        ["owl", "cat", "cat", "cat"],
        [None, "dog", None, "cat"],
        ["dog", "rejected", "dog", "cat"],
    ]
    np.testing.assert_array_equal(store.read("scores")[0, :3], [[np.nan] * 2, [0.75, 0.25], [0.5, 0.25]])
    assert (store.manifest["probabilities"], store.manifest["has_missing"]) == (True, True)
    assert "Member 'c' has no row for 1 ids, which count as missing outputs: 'y'." in store.manifest["notes"]


def test_a_class_that_a_member_lacks_has_no_score(read):
    store = read("outputs", {"a.csv": "id,2,10 / x,-3,4", "b.csv": "id,1.0,2 / x,0.75,0.25"})
    assert store.read("class").tolist() == [1, 2, 10]
    np.testing.assert_array_equal(store.read("scores"), [[[np.nan, -3, 4], [0.75, 0.25, np.nan]]])
    assert not store.manifest["probabilities"]


@pytest.mark.parametrize(
    ("files", "truth", "labels"),
    [
        ({"a.csv": "id,label / x,7"}, None, [[7]]),
        ({"a.csv": "m,n / b,a / , / a,a / , / ,"}, None, [["b", "a"], [None, None], ["a", "a"]]),
        ({"a.csv": "label,m / 0.5,1.5 / 1.5,1.5"}, [0.5, 1.5], [[1.5], [1.5]]),
        (
            {"a.csv": "label,pred / a,b / b,b", "b.csv": "label,pred / a,a / b,a"},
            ["a", "b"],
            [["b", "a"], ["b", "a"]],
        ),
        (dict.fromkeys(["a.csv", "b.csv"], "label,a,b / a,0.1,0.9 / b,0,1"), ["a", "b"], [["b", "b"]] * 2),
        ({"a.csv": "label,a,b / b,0.1,0.9", "b.csv": "label,a,b / a,0.9,0.1"}, None, [["b", "a"]]),
        ({"a.csv": "id,label / x,1", "b.csv": "id,label / y,2 / x,3"}, None, [[1, 3], [None, 2]]),
    ],
)
def test_layouts_without_a_truth_file(read, files, truth, labels):
    store = read("outputs", files)
    assert decoded(store, "labels") == labels
    assert (decoded(store, "truth") if "truth" in store else None) == truth


def test_a_blank_line_in_a_list_of_labels_is_a_missing_output(read):
    store = read(
        "outputs", {"a.csv": "a\n\nb\n\n\n\n", "b.csv": "a\nb\nb\na"}, truth="a\nb\na\nb", header=False
    )
    assert decoded(store, "labels") == [["a", "a"], [None, "b"], ["b", "b"], [None, "a"]]


def test_an_empty_column_keeps_its_position(read):
    assert decoded(read("outputs", "a,,b", header=False), "labels") == [["a", None, "b"]]


def test_a_list_of_labels_may_hold_spaces(read):
    store = read("outputs", "m / big cat / big cat", truth="label / big cat / old dog", delimiter=",")
    assert decoded(store, "truth") == ["big cat", "old dog"]


def test_parquet_of_any_column_type_joins_by_a_range_of_ids(read, tiny_blocks):
    columns = {
        "flag": pd.array([True, None, False] * 4),
        "gaps": [1.0, np.nan, 0.0] * 4,
        "text": pd.array(["1", None, "0"] * 4, pd.ArrowDtype(pa.large_string())),
        "silent": [None] * 12,
    }
    frame = pd.DataFrame(columns, pd.RangeIndex(10, 34, 2, name="id"))
    truth = saved(pd.DataFrame({"id": frame.index[::-1], "label": [0, 1, 1] * 4}))
    store = read("outputs", {"a.parquet": frame.to_parquet}, truth=truth)
    assert decoded(store, "labels")[:3] == [["False", 0, 0, None], [None] * 4, ["True", 1, 1, None]]


def test_samples_that_no_member_has_are_left_out_and_named(read):
    store = read("outputs", "id,m / z,cat / x,dog", truth=TRUTH)
    assert (store.ids().tolist(), decoded(store, "labels")) == (["x", "z"], [["dog"], ["cat"]])
    assert store.read("class").tolist() == ["cat"]
    assert "left out: 'y'" in store.manifest["notes"][0]


def test_members_in_folders_of_their_own_are_named_after_them(read):
    store = read("outputs", {"svm/out.csv": "id,label / x,1", "tree/out.csv": "id,label / x,2"})
    assert store.read("member").tolist() == ["svm/out", "tree/out"]


def test_numpy_arrays_of_labels_and_of_scores(read):
    scores, truth = np.random.default_rng(0).random((6, 2, 3)), np.array([5, 1, 3, 1, 3, 5])
    said = np.array([1, 3, 5])[scores.argmax(2)]
    for files in (
        {"a.npz": lambda path: np.savez(path, scores=scores, y=truth)},
        {"a.npz": lambda path: np.savez(path, svm=said[:, 0], tree=said[:, 1], label=truth)},
        {"a.npy": lambda path: np.save(path, said), "truth.npy": lambda path: np.save(path, truth)},
        {
            "a.npy": lambda path: np.save(path, scores[:, 0]),
            "b.npy": lambda path: np.save(path, said[:, 1]),
            "truth.npy": lambda path: np.save(path, truth),
        },
    ):
        assert decoded(read("outputs", files), "labels") == said.tolist()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("id,m / x,cat / 0y,dog", "has id 'y', and the members have id '0y'"),
        ("id,m / x,cat / x,dog", "duplicate ids: 'x'"),
        ("id,member,label / x,a,cat / y,a,cat / x,a,dog", "duplicate rows for id 'x' and member 'a'"),
        ("id,member,label / x,,cat", "names no member"),
        ("id,m,m / x,cat,dog", "same name: 'm'"),
        ("id,label,remarks / x,dog,checked", "does not line up.*--ignore"),
        ("m / cat / dog", "has 2 rows of data"),
        ("id,0,1 / x,0.5,0.5 / y,0,1", "columns '0', '1', but the classes are 'cat', 'dog'"),
        ("id,svm / x,0.5 / y,0.9", "either of 'cat', 'dog'.*--positive"),
        ("id,dog / x,0.5 / y,-1.5", "-1.5 in column 'dog' is no probability"),
        ({"a.csv": "id,m / x,cat", "a.txt": "id,m / x,cat"}, "same name: 'a'"),
    ],
)
def test_outputs_that_do_not_fit_the_truth_are_refused(refused, files, message):
    refused(message, "outputs", files, truth=TRUTH)


def test_class_columns_that_are_off_by_one_are_refused(refused):
    refused("the classes are '1', '2'", "outputs", "id,0,1 / x,0.5,0.1 / y,0,1", truth="id,label / x,1 / y,2")


def test_a_repeated_header_is_no_sample(refused):
    refused("repeats its header", "outputs", "label,m / a,a / label,m / b,a")


def test_a_column_of_ids_never_becomes_a_member(read, refused):
    counted = "sample,label,m\n" + "".join(f"{row},{row % 3},1\n" for row in range(30))
    assert read("outputs", counted).read("member").tolist() == ["m"]
    named = "file,label,m\n" + "".join(f"{row}.png,{row % 3},1\n" for row in range(30))
    assert read("outputs", named).ids()[0] == "0.png"
    refused("--id", "outputs", named + "0.png,0,1")


def test_a_thousand_members_and_classes_work_and_far_more_are_refused(read, refused):
    said = (np.arange(1000)[:, None] + np.arange(1000)) % 1000
    store = read("outputs", saved(pd.DataFrame(said).add_prefix("m").assign(label=range(1000))))
    assert np.array_equal(store.read("labels"), said)
    assert store.dtype("labels") == np.int16
    refused("10,001 members", "outputs", {"a.npy": lambda path: np.save(path, np.zeros((2, 10_001), int))})


def test_real_predictions_equal_what_pandas_reads(real_data, tmp_path):
    folder = real_data / "mfeat-predictions"
    ingest("outputs", [str(folder / "models")], str(tmp_path), Reading(truth=str(folder / "truth.csv")))
    store = Store.open(tmp_path)
    frames = [pd.read_csv(folder / f"models/{name}.csv", index_col="id") for name in store.read("member")]
    expected = np.stack([frame.loc[store.ids().tolist()] for frame in frames], axis=1)
    assert expected.shape == (2000, 30, 10)
    np.testing.assert_allclose(store.read("scores"), expected, rtol=1e-6, atol=1e-40)

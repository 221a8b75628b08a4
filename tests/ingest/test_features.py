import numpy as np
import pandas as pd
import pytest
from twins.ingest import decoded

from polyfuse.flows.jobs.ingest import ingest
from polyfuse.storage.reading import Reading
from polyfuse.storage.store import Store


def table(header, *columns):
    return "\n".join([header, *(",".join(map(str, row)) for row in zip(*columns, strict=True))])


def test_views_join_by_id_in_the_first_files_order(read, tiny_blocks):
    rng = np.random.default_rng(0)
    ids, order = np.arange(200) * 3, np.append(np.arange(90), 90 + rng.permutation(110))
    files = {
        "left.csv": table("id,label,a", ids, ids % 4, ids / 2),
        "right.csv": table("group,b,c,id", ids[order] % 7, -ids[order], ids[order] / 4, ids[order]),
    }
    store = read("features", files)
    assert [(view.name, view.width) for view in store.views] == [("left", 1), ("right", 2)]
    assert np.array_equal(store.read("features_1"), np.c_[-ids, ids / 4])
    assert np.array_equal(store.ids(), ids)
    assert np.array_equal(store.read("group_name")[store.read("group")], ids % 7)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("id,b / x,1", "lacks 1 of the ids in .*'y'"),
        ("id,b / x,1 / y,2 / z,3", "has ids that .* lacks: 'z'"),
        ("id,b / x,1 / y,2 / x,3", "duplicate ids: 'x'"),
        ("id,b / x,1 / ,2", "row after id 'x' has no id"),
        ("id,label,b / y,cat,1 / x,cat,2", "at id 'y' it has the label 'cat', and elsewhere 'dog'"),
        ("label,b / dog,1 / cat,2", "does not line up"),
        ("b / 1 / 2 / 3", "has 3 rows of data, and .* has 2"),
        ("id,b / x,1 / y,", "column 'b', row 2 of the data .id 'y'., is empty or NaN"),
        ("id,b / x,-inf / y,1", "is -inf"),
        ("id,b / x,red / y,1", "'red' in column 'b'.*--ignore"),
        ("id,label / x,cat / y,dog", "no column of features"),
    ],
)
def test_views_that_do_not_line_up_are_refused(refused, second, message):
    refused(message, "features", {"a.csv": "id,label,a / x,cat,1 / y,dog,2", "b.csv": second})


def test_a_file_without_ids_cannot_join_files_in_two_orders(refused):
    files = {"a.csv": "id,a / x,1 / y,2", "b.csv": "id,b / y,1 / x,2", "c.csv": "c / 1 / 2"}
    refused("c.csv has no ids", "features", files)


def test_a_shuffled_row_index_needs_a_decision(read, refused):
    files = {"a.csv": ",a / 0,5 / 1,6", "b.csv": ",b / 1,8 / 0,7"}
    refused("--id 0", "features", files)
    assert read("features", files, id="0").read("features_1").tolist() == [[7], [8]]
    assert read("features", files, ignore=["0"]).read("features_1").tolist() == [[8], [7]]


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "index", "sample_id", "SampleID", "n"])
def test_row_numbers_never_become_a_feature(read, name):
    store = read("features", table(f"{name},label,refractive_index", range(12), [0, 1] * 6, range(50, 62)))
    assert store.read("feature_0").tolist() == ["refractive_index"]
    assert "Column" in store.manifest["notes"][0]


def test_a_column_of_subjects_is_no_feature(read):
    store = read("features", "subject_id,label,a / 4,x,1 / 4,y,2")
    assert store.read("feature_0").tolist() == ["a"]
    assert "--group" in store.manifest["notes"][0]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ("10 9 -1 +1 1.0", [-1, 1, 9, 10]),
        ("007 7 10 x", [7, 10, "007", "x"]),
        ("1.5 2 0.25", [0.25, 1.5, 2]),
        ("1.1 1.10", ["1.1", "1.10"]),
        ("1 NA 2 nan", [1, 2]),
        ("NA ZA id id", ["NA", "ZA", "id"]),
        ("True FALSE true", ["FALSE", "True"]),
        ("e\u0301 \u00e9 12E3", ["12E3", "\u00e9"]),
    ],
)
def test_classes_are_sorted_and_keep_their_spelling(read, labels, classes):
    labels = labels.split()
    is_text = any(isinstance(name, str) for name in classes)
    found = read("features", table("label,a", labels, [0.5] * len(labels))).read("class").tolist()
    assert found == (list(map(str, classes)) if is_text else classes)


def test_a_truth_file_may_cover_more_samples(read, refused):
    store = read("features", "id,a / x,1 / y,2", truth="id,kind / z,c / y,b / x,a")
    assert decoded(store, "truth") == store.read("class").tolist() == ["a", "b"]
    assert "'z'" in store.manifest["notes"][0]
    refused("lacks 1 of the ids", "features", "id,a / x,1 / y,2", truth="id,kind / y,b")


def test_one_row_without_truth(read):
    store = read("features", "a,b / 1,2")
    assert (store.n_rows, store.shape("class"), "truth" in store, "id" in store) == (1, (0,), False, False)


@pytest.mark.parametrize("option", ["label", "id", "group"])
def test_a_mistyped_column_is_refused(refused, option):
    refused("no column 'nope'", "features", {"a.csv": "label,a / x,1", "b.csv": "b / 1"}, **{option: "nope"})


@pytest.mark.parametrize(
    ("given", "stored"), [("u1", "u1"), ("?", "u1"), ("i2", "f4"), ("f4", "f4"), (">f4", "f4"), ("i8", "f8")]
)
def test_typed_files_keep_a_lossless_type(read, tiny_blocks, given, stored):
    values = np.random.default_rng(0).integers(100, size=(30, 3)).astype(given)
    files = {"a.npy": lambda path: np.save(path, np.asfortranarray(values))}
    if given != ">f4":
        files["b.parquet"] = pd.DataFrame(values, columns=list("xyz")).to_parquet
    store = read("features", files)
    for view in range(len(files)):
        assert store.dtype(f"features_{view}") == stored
        assert np.array_equal(store.read(f"features_{view}"), values)


def test_an_npz_holds_views_and_their_truth(read):
    left, right = np.random.default_rng(0).random((2, 3, 2, 2))
    arrays = {"left": left, "right": right, "y": np.array([b"b", b"a", b"b"]), "id": np.array([5, 3, 4])}
    store = read("features", {"a.npz": lambda path: np.savez_compressed(path, **arrays)})
    assert [view.name for view in store.views] == ["left", "right"]
    assert np.array_equal(store.read("features_1"), right.reshape(3, 4))
    assert (decoded(store, "truth"), store.ids().tolist()) == (["b", "a", "b"], [5, 3, 4])


def test_npy_labels_by_position_or_from_a_file(read):
    values = np.array([[0.5, 2], [1.5, 3]])
    by_position = read("features", {"a.npy": lambda path: np.save(path, values)}, label="-1")
    files = {
        "a.npy": lambda path: np.save(path, values[:, :1]),
        "truth.npy": lambda path: np.save(path, [2, 3]),
    }
    assert decoded(by_position, "truth") == [2, 3]
    assert read("features", files).digest == by_position.digest


def test_nothing_is_unpickled(refused):
    refused("neither plain", "features", {"a.npy": lambda path: np.save(path, np.array([[{}]], object))})


def test_a_parquet_column_of_lists_is_a_view(read):
    frame = pd.DataFrame({"label": pd.Categorical(["b", "a"]), "embedding": [[1.0, 2.0], [3.0, 4.0]]}, [7, 4])
    store = read("features", {"a.parquet": frame.assign(tags=[["x"], []]).to_parquet}, ignore=["tags"])
    assert (store.read("features_0").tolist(), decoded(store, "truth")) == ([[1, 2], [3, 4]], ["b", "a"])


def test_input_past_a_limit_is_refused(refused):
    refused("20,001 columns, and the limit is 20,000", "features", ("1," * 20_000 + "1\n") * 2, header=False)
    refused("characters in one line", "features", "1" * 2_000_001)
    refused("characters in one label", "features", f"label,a / {'x' * 1001},1")


def test_real_files_equal_what_pandas_reads(real_data, tmp_path):
    ingest("features", [str(real_data / "mfeat")], str(tmp_path / "mfeat"))
    store = Store.open(tmp_path / "mfeat")
    for number, view in enumerate(store.views):
        frame = pd.read_csv(real_data / f"mfeat/{view.name}.csv")
        assert decoded(store, "truth") == frame.pop("label").tolist()
        np.testing.assert_allclose(store.read(f"features_{number}"), frame, rtol=1e-14)
    letter = real_data / "letter/letter.dat"
    found = ingest("features", [str(letter)], str(tmp_path / "letter"), Reading(header=False, label="-1"))
    assert (len(store.views), found["samples"], found["classes"]) == (6, 20_000, 26)

import shutil
import time

import numpy as np
import pytest
import xarray as xr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from twins.ingest import decoded

from polyfuse.core.errors import InputError
from polyfuse.flows.jobs.inspect import inspect
from polyfuse.storage.folder import Folder
from polyfuse.storage.spill import Spill
from polyfuse.storage.store import Store, write_store

FIRST = "id,label,group,a,b / 1,dog,g,1,2 / 2,eel,h,3,4"
SECOND = "id,b,a,label,group / x,6,5,cat,f / y,8,7,dog,h"
shared_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def store(polyfuse, tmp_path):
    (tmp_path / "a.csv").write_text(FIRST.replace(" / ", "\n"))
    polyfuse("ingest", "features", tmp_path / "a.csv", "-o", tmp_path / "store")
    return tmp_path / "store"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@shared_fixtures
@given(cuts=st.lists(st.integers(0, 50), max_size=6), dtype=st.sampled_from(["i1", "f8", "T"]))
def test_how_rows_arrive_changes_nothing(tmp_path, tiny_blocks, cuts, dtype):
    values, digests = np.arange(100).reshape(50, 2).astype(dtype), set()
    for blocks in ([values], np.split(values, sorted(cuts))):
        with write_store(Folder.at(tmp_path), overwrite=True) as writer:
            for block in blocks:
                writer.append("values", block, ["sample", "column"])
            digests.add(writer.publish("features").digest)
        assert np.array_equal(Store.open(tmp_path).read("values"), values)
    assert len(digests) == 1


@shared_fixtures
@given(
    order=st.permutations(range(60)),
    cuts=st.sets(st.integers(1, 59)),
    ends=st.sets(st.integers(0, 60), min_size=2),
)
def test_a_spill_returns_each_row_of_a_range_once(tiny_blocks, order, cuts, ends):
    start, stop = sorted(ends)[:2]
    found = np.zeros(stop - start)
    with Spill() as spill:
        for rows in np.split(np.array(order), sorted(cuts)):
            spill.add(None, rows, rows + 0.5)
        for _, rows, (values,) in spill.within(slice(start, stop)):
            found[rows] += values
    assert np.array_equal(found, np.arange(start, stop) + 0.5)


def test_inspect_describes_and_xarray_reads(polyfuse, store):
    assert "samples: 2, classes: 2, groups: 2" in polyfuse("inspect", store).out
    data = xr.open_zarr(store, group=inspect(str(store))["version"], consolidated=False)
    assert data.features_0.sel(feature_0="b").values.tolist() == [2, 4]
    assert data["class"].values[data.truth.values].tolist() == ["dog", "eel"]


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "flipped": ("*/*/c/**/0", flip_a_bit),
    "missing": ("*/*/c/**/0", lambda path: path.unlink()),
    "emptied": ("*/*/c/**/0", lambda path: path.write_bytes(b"")),
    "no metadata": ("*/*/zarr.json", lambda path: path.unlink()),
    "cut metadata": ("*/*/zarr.json", lambda path: path.write_text("{")),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_any_file_is_found(polyfuse, store, damage):
    pattern, harm = DAMAGE[damage]
    paths = [path for path in store.glob(pattern) if path.is_file()]
    assert len(paths) == 7
    for path in paths:
        whole = path.read_bytes()
        harm(path)
        assert "is damaged" in polyfuse("inspect", store, status=2).err
        path.write_bytes(whole)


def test_an_unfinished_store_is_refused_and_can_be_written_again(polyfuse, store):
    (store / "zarr.json").unlink()
    assert "unfinished" in polyfuse("inspect", store, status=2).err
    polyfuse("ingest", "features", store.parent / "a.csv", "-o", store)
    assert len(list(store.glob("v*"))) == 1
    shutil.rmtree(store)
    assert "does not exist" in polyfuse("inspect", store, status=2).err
    assert not store.exists()


def test_a_store_is_replaced_only_when_asked_and_only_whole(polyfuse, store, tmp_path):
    before = contents(store)
    (tmp_path / "bad.csv").write_text("a\n1\nnan\n")
    assert "--overwrite" in polyfuse("ingest", "features", tmp_path / "a.csv", "-o", store, status=2).err
    for option in ("--overwrite", "--append"):
        polyfuse("ingest", "features", tmp_path / "bad.csv", "-o", store, option, status=2)
    assert contents(store) == before
    polyfuse("ingest", "features", tmp_path / "bad.csv", "-o", tmp_path / "new", status=2)
    assert not (tmp_path / "new").exists()


def test_appending_equals_ingesting_at_once_and_spares_a_reader(read, tmp_path):
    pinned = read("features", FIRST, into=tmp_path)
    appended = read("features", {"tuesday.csv": SECOND}, into=tmp_path)
    assert appended.digest == read("features", FIRST + " / x,cat,f,5,6 / y,dog,h,7,8").digest
    assert decoded(pinned, "truth") == ["dog", "eel"]
    assert pinned.read("features_0").tolist() == [[1, 2], [3, 4]]


def test_appended_outputs_may_bring_classes_and_lack_members(read, tmp_path):
    old = {"a.csv": "id,label / 1,owl / 2,ant", "b.csv": "id,cat,dog / 1,0.75,0.25 / 2,0,1"}
    read("outputs", old, truth="id,label / 1,cat / 2,dog", into=tmp_path)
    store = read("outputs", {"b.csv": "id,ant,dog / 3,0.5,0.25"}, truth="id,label / 3,ant", into=tmp_path)
    assert (decoded(store, "truth"), store.read("other_label").tolist()) == (["cat", "dog", "ant"], ["owl"])
    assert decoded(store, "labels") == [["owl", "cat"], ["ant", "dog"], [None, "ant"]]
    expected = [[np.nan, 0.75, 0.25], [np.nan, 0, 1], [0.5, np.nan, 0.25]]
    np.testing.assert_array_equal(store.read("scores")[:, 1], expected)
    assert (store.manifest["has_missing"], store.manifest["probabilities"]) == (True, True)


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("features", FIRST, "already has the ids '1', '2'"),
        ("features", SECOND.replace("b,a", "c,a"), "lacks the columns 'b'"),
        ("features", "id,group,a / 5,g,1", "lacks the columns 'b'"),
        ("features", "group,a,b / g,1,2", "Only the store has ids"),
        ("outputs", "id,m / 5,dog", "cannot be appended"),
    ],
)
def test_what_does_not_fit_is_not_appended(refused, store, kind, content, message):
    before = contents(store)
    refused(message, kind, content, into=store)
    assert contents(store) == before


def test_appending_keeps_classes_apart_and_remembers_the_reject_label(read, tmp_path):
    read("outputs", "label,m / A,none / B,B", reject_label="none", into=tmp_path)
    store = read("outputs", "label,m / a,a / b,none", into=tmp_path)
    assert decoded(store, "truth") == ["A", "B", "a", "b"]
    assert decoded(store, "labels") == [["rejected"], ["B"], ["a"], ["rejected"]]


def test_probes_are_appended_to_searches_of_the_same_gallery(read, refused, tmp_path):
    read("scores", ",a,b,c / a,9,1,2 / b,3,8,4", into=tmp_path)
    store = read("scores", ",c,a,b / c,7,5,6", into=tmp_path)
    assert store.read("scores")[:, 0].tolist() == [[9, 1, 2], [3, 8, 4], [5, 6, 7]]
    assert decoded(store, "truth") == ["a", "b", "c"]
    assert store.read("group").tolist() == store.read("reference_group").tolist()
    refused("the store's references", "scores", ",a,b,d / d,1,2,9", into=tmp_path)


def test_a_version_goes_a_day_after_it_was_superseded(read, tmp_path, monkeypatch):
    first, second = (read("features", f"a / {value}", into=tmp_path) for value in (0.1, 0.2))
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 25 * 3600)
    assert read("features", "a / 0.5", into=tmp_path).n_rows == 3
    assert second.read("features_0").shape == (2, 1)
    with pytest.raises(InputError):
        first.read("features_0")


@pytest.mark.parametrize(
    ("kind", "days"),
    [
        ("features", ["label,a / cat,0.5 / dog,0.7", "label,a / owl,0.1", "label,a / cat,0.2"]),
        ("outputs", ["label,m / cat,cat / dog,owl", "label,m / owl,cat", "label,m / cat,dog"]),
    ],
)
def test_files_without_ids_are_appended_once(read, tmp_path, kind, days):
    counts = [read(kind, days[day], into=tmp_path).n_rows for day in (0, 0, 1, 1, 2, 0, 1, 2)]
    assert counts == [2, 2, 3, 3, 4, 4, 4, 4]


def test_a_repeated_append_says_so(polyfuse, tmp_path):
    (tmp_path / "a.csv").write_text("label,a\ncat,0.5\ndog,0.7\n")
    command = ["ingest", "features", tmp_path / "a.csv", "-o", tmp_path / "store", "--append"]
    assert ["Nothing was appended" in polyfuse(*command).out for _ in range(2)] == [False, True]

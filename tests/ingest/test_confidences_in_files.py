import numpy as np
import pytest
from numpy.testing import assert_array_equal
from twins.ingest import decoded

TRUTH = "id,label / x,cat / y,dog"
LAYOUTS = {
    "a file each": {
        "a.csv": "id,label,confidence / y,dog, / x,cat,90",
        "b.csv": "id,label,Confidence / x,dog,0.5 / y,dog,-2",
    },
    "other names": {
        "a.csv": "id,conf,answer,reason / x,90,cat,it purrs / y,NA,dog,it barks",
        "b.csv": "id,prediction,score / x,dog,0.5 / y,dog,-2",
    },
    "long": "id,member,label,confidence / x,a,cat,90 / y,b,dog,-2 / y,a,dog, / x,b,dog,0.5",
    "wide": "id,a,b_confidence,a_confidence,b_label / x,cat,0.5,90,dog / y,dog,-2,,dog",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same(read, layout):
    store = read("outputs", LAYOUTS[layout], truth=TRUTH)
    assert store.read("member").tolist() == ["a", "b"]
    assert decoded(store, "labels") == [["cat", "dog"], ["dog", "dog"]]
    assert_array_equal(store.read("confidences"), [[90, 0.5], [np.nan, -2]])


def test_a_file_alone_is_one_member(read):
    store = read("outputs", {"a.csv": LAYOUTS["a file each"]["a.csv"]})
    assert (store.read("member").tolist(), "truth" in store) == (["a"], False)


def test_an_append_keeps_confidences_and_their_gaps(read, tmp_path):
    read("outputs", "id,a,b,label / w,cat,dog,cat", into=tmp_path / "store")
    read("outputs", LAYOUTS["long"], truth=TRUTH, into=tmp_path / "store")
    store = read(
        "outputs",
        {"b.csv": "id,label,confidence / z,cat,3"},
        truth="id,label / z,cat",
        into=tmp_path / "store",
    )
    assert_array_equal(store.read("confidences"), [[np.nan] * 2, [90, 0.5], [np.nan, -2], [np.nan, 3]])

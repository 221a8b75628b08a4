"""Data frames, arrays and dicts give the store that the same data gives as files."""

import itertools
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from polyfuse.core.errors import InputError
from polyfuse.storage.folder import Folder
from polyfuse.storage.formats.features import ingest_features
from polyfuse.storage.formats.outputs import ingest_outputs
from polyfuse.storage.formats.scores import ingest_scores
from polyfuse.storage.in_memory import InMemory
from polyfuse.storage.reading import Reading
from polyfuse.storage.store import write_store

READERS = {"features": ingest_features, "outputs": ingest_outputs, "scores": ingest_scores}
TRUTH = ["cat", "dog", "dog", "cat"]
VOTES = {"forest": ["cat", "dog", None, "dog"], "svm": ["dog", "dog", "dog", "cat"]}
CODES = [[0, 1], [1, 1], [-2, 1], [1, 0]]
SCORES = np.array([[0.75, 0.25], [0.5, 0.625], [0.0, 1.0], [1.0, 0.0]])


@pytest.fixture
def held(tmp_path):
    numbers = itertools.count()

    def run(kind, data, truth=None, **options):
        reading = Reading(kind=kind, truth=None if truth is None else InMemory("y", truth), **options)
        with write_store(Folder.at(str(tmp_path / str(next(numbers))))) as writer:
            return READERS[kind]([InMemory("data", data)], reading.after({}), writer)

    return run


def values(store, name):
    return store.read(name).tolist()


@pytest.mark.parametrize(
    "votes",
    [
        VOTES,
        pd.DataFrame(VOTES),
        pd.DataFrame(VOTES, dtype=object),
        pd.DataFrame(VOTES, dtype="category"),
        pd.DataFrame(VOTES, dtype="string"),
        pd.concat([pd.DataFrame(VOTES)[:2], pd.DataFrame(VOTES)[2:].reset_index(drop=True)]),
        pl.DataFrame(VOTES),
        pl.DataFrame(VOTES).cast(pl.Categorical),
        pa.table(VOTES),
        pa.record_batch(VOTES),
        {"forest": ["cat", "dog", np.nan, "dog"], "svm": pl.Series(VOTES["svm"])},
        [dict(zip(VOTES, row, strict=True)) for row in zip(*VOTES.values(), strict=True)],
    ],
)
@pytest.mark.parametrize("wrap", [list, np.array, pd.Series, pl.Series, pa.array])
def test_every_library_gives_the_same_outputs(held, votes, wrap):
    store = held("outputs", votes, wrap(TRUTH))
    assert (values(store, "member"), values(store, "class")) == (["forest", "svm"], ["cat", "dog"])
    assert (values(store, "labels"), values(store, "truth")) == (CODES, [0, 1, 1, 0])
    assert "id" not in store


@pytest.mark.parametrize(
    "votes",
    [
        [[0, 1], [1, 1], [None, 1], [1, 0]],
        np.ma.masked_less(CODES, 0),
        pd.DataFrame({0: pd.array([0, 1, None, 1], "Int8"), 1: [1, 1, 1, 0]}),
        pd.DataFrame({5: [0, "1", pd.NA, 1.0], ("a", 1): [1.0, 1.0, 1.0, 0.0]}),
    ],
)
def test_numbers_with_gaps_are_the_truths_classes(held, votes):
    store = held("outputs", votes, [0, 1, 1, 0])
    assert (values(store, "labels"), values(store, "class")) == (CODES, [0, 1])


@pytest.mark.parametrize("index", [list("wxyz"), [7, 3, 9, 4], pd.Index(list("wxyz"), name="sample")])
def test_an_index_joins_rows(held, index):
    votes, truth = pd.DataFrame(VOTES, index), pd.Series(TRUTH, index)
    for given in votes[::-1], {"forest": votes.forest[::-1], "svm": votes.svm}:
        store = held("outputs", given, truth)
        assert (values(store, "labels"), values(store, "id")) == (CODES, list(index))


def test_a_column_of_ids_outranks_row_numbers(held):
    votes = pd.DataFrame({"sample_id": list("wxyz"), **VOTES}, [3, 2, 1, 0])
    truth = pd.DataFrame({"sample_id": list("wxyz"), "label": TRUTH}, [1, 0, 3, 2])
    assert values(held("outputs", votes, truth), "labels") == CODES


@pytest.mark.parametrize(
    "data",
    [
        np.stack([SCORES, SCORES[::-1]], 1),
        {"a": SCORES, "b": SCORES[::-1].tolist()},
        {"a": pd.DataFrame(SCORES), "b": pl.DataFrame({"dog": SCORES[::-1, 1], "cat": SCORES[::-1, 0]})},
    ],
)
def test_class_scores(held, data):
    assert values(held("outputs", data, TRUTH), "scores") == np.stack([SCORES, SCORES[::-1]], 1).tolist()


def test_a_dict_may_mix_scores_labels_and_the_truth(held):
    store = held("outputs", {"forest": SCORES, "svm": VOTES["svm"], "y": TRUTH})
    assert values(store, "member") == ["forest", "svm"]
    assert (values(store, "labels"), values(store, "truth")) == (
        [[0, 1], [1, 1], [1, 1], [0, 0]],
        [0, 1, 1, 0],
    )


@pytest.mark.parametrize(
    "data",
    [
        {"X": SCORES, "y": TRUTH},
        pd.DataFrame({"embedding": list(SCORES), "label": TRUTH}),
        pl.DataFrame({"embedding": SCORES, "label": TRUTH}),
    ],
)
def test_features(held, data):
    store = held("features", data)
    assert (values(store, "features_0"), values(store, "truth")) == (SCORES.tolist(), [0, 1, 1, 0])


def test_a_matrix_of_matcher_scores_has_its_probes_in_the_index(held):
    matrix = pd.DataFrame(SCORES, list("wxyz"), ["cat", "dog"])
    store = held("scores", {"face": matrix}, pd.Series(TRUTH, list("wxyz"))[::-1])
    assert values(store, "scores") == SCORES[:, None].tolist()
    assert (values(store, "member"), values(store, "truth")) == (["face"], [0, 1, 1, 0])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": [1, 2], "b": [1]}, "a has 2, b has 1"),
        ([[1, 2], [1]], "different lengths"),
        ({1, 2}, "is a set"),
        ([pd.DataFrame(VOTES)], "Give a dict"),
        (pd.DataFrame(), "no rows"),
        ({}, "no rows"),
        ({"a": pd.DataFrame(VOTES), "id": [1, 2, 3, 4]}, "a column of each"),
    ],
)
def test_what_is_no_table_is_refused(held, data, message):
    with pytest.raises(InputError, match=message):
        held("outputs", data)


def test_arrays_load_no_other_table_library():
    program = """
import sys
from polyfuse.storage.formats.tables import open_table
from polyfuse.storage.in_memory import InMemory
from polyfuse.storage.reading import Reading
table = open_table(InMemory("x", {"a": ["p", None], "b": [True, False], "c": ["1", ""]}), Reading())
assert list(table.blocks([0], [1, 2]))
print(sorted({"duckdb", "pandas", "polars"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from polyfuse.core.codes import MISSING, REJECTED
from polyfuse.core.encoding import encode, encode_as, factorize
from polyfuse.core.errors import InputError

EDGES = [-(2**63), -32768, -32767, -129, -128, -127, -1, 0, 1, 127, 128, 32767, 32768, 2**32]
SHAPE = st.tuples(st.integers(0, 9), st.integers(1, 3))


def assert_round_trip(values):
    codes, names = factorize(values)
    flat = [None if value != value else value for value in values.ravel().tolist()]
    assert names.tolist() == sorted(set(flat) - {None})
    assert [None if code == MISSING else names.tolist()[code] for code in codes.ravel()] == flat


@pytest.mark.parametrize(
    "values",
    [
        arrays(np.int64, SHAPE, elements=st.sampled_from(EDGES)),
        arrays(np.int8, SHAPE),
        arrays(np.uint64, SHAPE, elements=st.sampled_from([0, 3, 200, 2**64 - 1])),
        arrays(">i2", SHAPE),
        arrays(bool, SHAPE),
        arrays(float, SHAPE, elements=st.sampled_from([*EDGES[1:], 0.5, np.nan, np.inf])),
        arrays("U3", SHAPE, elements=st.text("a7é ", max_size=3)),
    ],
    ids=["int64", "int8", "uint64", "big-endian", "bool", "float", "text"],
)
@given(data=st.data())
def test_codes_stand_for_their_labels(values, data):
    drawn = data.draw(values)
    for layout in (drawn, np.asfortranarray(drawn), drawn[::2]):
        assert_round_trip(layout)


def test_a_label_is_found_however_late_it_comes():
    codes, names = factorize(np.append(np.tile([0, 2], 200_000), 1))
    assert (names.tolist(), codes[-3:].tolist()) == ([0, 1, 2], [0, 2, 1])


def test_more_strings_than_the_fast_table_holds():
    values = np.arange(40_000).astype(str)
    codes, names = factorize(values)
    assert (names[codes] == values).all()


@pytest.mark.parametrize("gap", [None, float("nan"), pd.NA, pd.NaT])
def test_every_kind_of_gap_is_missing(gap):
    coded = encode([["nan", gap], [gap, "b"]], ["b", gap])
    assert (coded.labels.tolist(), coded.truth.tolist()) == ([[1, MISSING], [MISSING, 0]], [0, MISSING])


def test_a_frame_may_mix_types_of_column():
    frame = pd.DataFrame(
        {"a": pd.Categorical([2, 1], [2, 1]), "b": [1.0, np.nan], "c": ["x", 2], "d": [None, None]}
    )
    assert encode(frame, [1, 2]).labels.tolist() == [[1, 0, 2, MISSING], [0, MISSING, 1, MISSING]]


def test_masked_entries_are_missing():
    assert encode(np.ma.masked_equal([[5, -1]], -1), [5]).labels.tolist() == [[0, MISSING]]


def test_minus_one_is_a_label_unless_it_is_named_as_the_rejection():
    assert encode([[-1.0, 1.0]], [1]).labels.tolist() == [[1, 0]]
    assert encode([[-1.0, 1.0]], [1], reject_label=-1).labels.tolist() == [[REJECTED, 0]]


def test_new_outputs_get_the_old_codes_and_an_unknown_label_is_named():
    coded = encode([["b", "z"], ["a", "a"]], ["b", "a"])
    assert encode_as([["z", "b"]], coded.classes, coded.others).tolist() == [[2, 1]]
    with pytest.raises(InputError, match="'q'"):
        encode_as([["q", "b"]], coded.classes, coded.others)

import pytest
from hypothesis import given
from hypothesis import strategies as st

from polyfuse.core.names import names_of
from polyfuse.storage.formats.labels import Vocabulary, sorted_names

NAMES = [f"user-{number}" for number in range(150)]


@pytest.mark.parametrize("odd", ["+7", "7.0", "7,0", "7e+00", "TRUE", "e\u0301", "user-3", "", "007"])
def test_many_new_labels_at_once_get_the_codes_that_one_at_a_time_gives(odd):
    cells = ["7", "True", "é", *NAMES, odd]
    together, apart = Vocabulary(), Vocabulary()
    codes = [*together.codes(cells[:3]), *together.codes(cells[3:])]
    assert codes == [apart.codes([cell])[0] for cell in cells]
    assert together.names == apart.names


@given(st.sets(st.integers(-99, 99)), st.sets(st.text("aZé_中😀", min_size=1, max_size=3)))
def test_numbers_come_first_by_value_and_then_text(numbers, words):
    names = [*words, *map(str, numbers)]
    ordered, places = sorted_names(names)
    assert names_of(ordered) == [*map(str, sorted(numbers)), *sorted(words)]
    assert names_of(ordered[places]) == names

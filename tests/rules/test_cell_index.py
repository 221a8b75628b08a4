from collections import Counter

import numpy as np
import pytest
from twins import cells as twins

from polyfuse.core.members.family import Training
from polyfuse.core.rules import cell_index
from polyfuse.core.rules.cell_index import LANES, in_runs_of_classes, index_cells, tiles_to_visit
from polyfuse.core.rules.counter_table import as_keys, count_table

RNG = np.random.default_rng(0)
CENTRES = RNG.integers(-1, 6, size=(12, 21))


def near_centres(n_rows):
    own = RNG.integers(len(CENTRES), size=n_rows)
    labels = np.where(RNG.random((n_rows, 21)) < 0.15, RNG.integers(-2, 6, (n_rows, 21)), CENTRES[own])
    return as_keys(labels, np.dtype(np.int8)), (own + (RNG.random(n_rows) < 0.2)) % 5


(KEYS, TRUTH), QUERIES, WEIGHTS = near_centres(3000), near_centres(12)[0], RNG.integers(1, 4, 3000)


def indexed(monkeypatch, exact_cells=1000, most_lists=512):
    monkeypatch.setattr(cell_index, "EXACT_CELLS", exact_cells)
    monkeypatch.setattr(cell_index, "_MOST_LISTS", most_lists)
    monkeypatch.setattr(cell_index, "_VISITED_TILES", 4)
    return index_cells(count_table(KEYS, Training(TRUTH, WEIGHTS, np.arange(3000))))


def lists_of(index):
    cells = index["tiles"].transpose(0, 2, 1).reshape(-1, KEYS.shape[1])
    size = len(cells) // len(index["list_truth"])
    return np.split(cells[: len(np.unique(KEYS, axis=0))], range(size, len(cells), size))


@pytest.mark.parametrize("layout", [(10**6, 512), (1000, 512), (1000, 7)])
@pytest.mark.parametrize("arrange", [dict, in_runs_of_classes])
def test_every_counter_stays_with_its_cell(monkeypatch, layout, arrange):
    index = arrange(indexed(monkeypatch, *layout))
    tiles = np.repeat(np.arange(len(index["tiles"])), np.diff(index["starts"]))
    found = twins.counters(index["tiles"][tiles, :, index["lane"]], index["truth"], index["count"])
    assert found == twins.counters(KEYS, TRUTH, WEIGHTS)


def test_a_small_table_is_visited_whole(monkeypatch):
    index = indexed(monkeypatch, 10**6)
    visits, far = tiles_to_visit(index, QUERIES)
    assert visits.tolist() == [list(range(len(index["tiles"])))] * len(QUERIES)
    assert not far.size


@pytest.mark.parametrize("most_lists", [512, 7])
def test_the_nearest_lists_are_visited_and_the_others_summed_up(monkeypatch, most_lists):
    index = indexed(monkeypatch, most_lists=most_lists)
    lists, counted = lists_of(index), twins.counters(KEYS, TRUTH, WEIGHTS)
    for key, tiles, far in zip(QUERIES, *tiles_to_visit(index, QUERIES), strict=True):
        visited = np.unique(tiles * LANES // len(lists[0]))
        assert len(set(tiles)) == 4 == len(visited) * len(lists[0]) // LANES
        assert visited.tolist() == np.flatnonzero(far < 0).tolist()
        gaps = np.array([twins.distance_to_centre(key, cells) for cells in lists])
        assert gaps[visited].max() < gaps[far >= 0].min() + 0.1  # Shares are rounded to 1/255.
        means = np.array([twins.mean_distance(key, cells) for cells in lists])
        assert np.abs(far - means)[far >= 0].max() < 0.55
    for cells, label, count in zip(lists, index["list_truth"], index["list_count"], strict=True):
        totals = Counter({c: sum(counted[tuple(cell), c] for cell in cells.tolist()) for c in range(5)})
        assert totals[label] == count == max(totals.values())


def test_near_cells_share_a_list(monkeypatch):
    """A key visits about a third of this table, and so would meet a third of its neighbours by chance."""
    index, met = indexed(monkeypatch), []
    for key, tiles in zip(QUERIES, tiles_to_visit(index, QUERIES)[0], strict=True):
        seen = set(map(tuple, np.concatenate(index["tiles"][tiles].transpose(0, 2, 1)).tolist()))
        nearest = KEYS[np.argsort((key != KEYS).sum(1), kind="stable")[:50]]
        met += [tuple(cell) in seen for cell in nearest.tolist()]
    assert np.mean(met) > 0.9

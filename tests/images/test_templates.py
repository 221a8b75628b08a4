import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from twins import images as twin

from polyfuse.core.errors import InputError
from polyfuse.core.identification import robust
from polyfuse.core.identification.enrolment import Templates
from polyfuse.core.members import templates
from polyfuse.core.members.distances import DISTANCES, IRIS_CODE, AngleMap
from polyfuse.core.members.family import Training, View
from polyfuse.core.members.templates import TemplateMatchers

ROUNDING = 0.5 / 254 + 1e-6
every_distance = pytest.mark.parametrize("distance", DISTANCES.values(), ids=list(DISTANCES))


def random_maps(distance, count, seed=0, lowest=0):
    return np.random.default_rng(seed).integers(
        lowest, distance.levels + 1, (count, distance.width), np.uint8
    )


@given(st.sampled_from([4, 6]), st.integers(1, 2), st.booleans(), st.integers(0, 2), st.integers(0, 99))
def test_distances_equal_their_twin(levels, stride, wraps, slack, seed):
    rules = {
        "levels": levels,
        "reach": (1, 2),
        "slack": (slack // 2, slack),
        "stride": stride,
        "wraps": wraps,
    }
    distance = AngleMap((16 * stride, 16 * stride), **rules)
    maps = random_maps(distance, 2, seed)
    expected = twin.tile_distances(*maps.reshape(2, *distance.shape), **rules)
    assert_allclose(distance.windows(maps[:1], maps[1:], 4)[0, 0], expected, atol=ROUNDING)


@every_distance
def test_windows_average_to_one_distance_and_a_pair_ignores_its_neighbours(distance):
    probes, gallery = random_maps(distance, 3), random_maps(distance, 131, seed=1)
    whole = distance.windows(probes, gallery, 1)[..., 0]
    for n_windows in (12, 100):
        assert_allclose(distance.windows(probes, gallery, n_windows).mean(axis=2), whole, atol=1e-6)
    assert_allclose(
        distance.windows(probes[2:], gallery[129:].astype(float), 1)[..., 0], whole[2:, 129:], atol=1e-6
    )


@every_distance
def test_a_shift_within_reach_still_matches_and_a_hidden_map_matches_nothing(distance):
    code = random_maps(distance, 1, lowest=1)
    shifts = (distance.reach[1], distance.reach[1] + 1)
    moved = [np.roll(code.reshape(distance.shape), shift, axis=1).ravel() for shift in shifts]
    near, far, hidden = distance.windows(np.array([*moved, 0 * code[0]]), code, 1).ravel()
    assert near < 0.07
    assert far > 0.35
    assert hidden == pytest.approx(0.5)


@pytest.mark.parametrize("maps", [np.ones((1, 7)), np.full((1, 4096), 5), np.full((1, 4096), np.nan)])
def test_other_features_are_refused(maps):
    with pytest.raises(InputError, match="values from 0 to 4"):
        IRIS_CODE.windows(maps, maps, 1)


@pytest.mark.parametrize("memo_bytes", [0, 330_000, 2**27])
@pytest.mark.parametrize("leave_out", ["nothing", "rows", "folds"])
def test_members_answer_with_the_nearest_template_that_trained(leave_out, memo_bytes, monkeypatch):
    monkeypatch.setattr(templates, "_MEMO_BYTES", memo_bytes)
    monkeypatch.setattr(templates, "_memos", [])
    rng = np.random.default_rng(1)
    family = TemplateMatchers.draw(View("code", IRIS_CODE.width, "iris-code"), 5, 3, None, rng)
    truth, everyone = np.arange(14) % 4, np.arange(14)  # Class 4 never trains.
    for seed in (0, 0, 1):  # The second replicate meets what the first left behind, and the third new data.
        codes = random_maps(IRIS_CODE, 14, seed)
        training = Training(
            truth, rng.integers(3, size=14), everyone, everyone % 3 if leave_out == "folds" else None
        )
        halves = [family.count(codes[part], training.take(part)) for part in (slice(5), slice(5, None))]
        rows = everyone[rng.random(14) < 0.7]
        left_out = None if leave_out == "nothing" else training.take(rows)
        ranking, scores = family.answer(family.finish(family.merge(*halves)), codes, rows, 2, True, left_out)

        agreement = 1 - 2 * IRIS_CODE.windows(codes, codes, IRIS_CODE.n_tiles)
        expected = np.full((len(rows), 3, 5), -np.inf)
        for place, member, other in np.ndindex(len(rows), 3, 14):
            row = rows[place]
            barred = {"nothing": False, "rows": other == row, "folds": other % 3 == row % 3}[leave_out]
            if training.weights[other] and not barred:
                cell = (place, member, truth[other])
                expected[cell] = max(expected[cell], agreement[other, row, family.positions[member]].mean())
        assert_allclose(scores, expected, atol=1e-6)
        assert_array_equal(ranking, np.argsort(-scores, axis=2, kind="stable")[..., :2])


@pytest.mark.parametrize("name", DISTANCES)
def test_a_coded_gallery_is_searched_through_a_shortlist_with_exact_scores(name, monkeypatch):
    monkeypatch.setattr(robust, "_CODED_TEMPLATES", 1)
    distance, rng = DISTANCES[name], np.random.default_rng(0)
    coarse = rng.integers(1, distance.levels + 1, (150, distance.shape[0] // 4, distance.shape[1] // 4))
    maps = coarse.repeat(4, 1).repeat(4, 2).astype(np.uint8)
    shifts = rng.integers(-np.array(distance.reach), np.array(distance.reach) + 1, (30, 2))
    probes = np.array([np.roll(own, shift, (0, 1)).ravel() for own, shift in zip(maps, shifts, strict=False)])
    known = maps.reshape(150, -1)
    matcher = robust.RobustMatcher([View("code", distance.width, name)], [None], [1.0])
    block = matcher.enrol(Templates([known], np.arange(151)))
    found = matcher.search(block, [probes], ["robust-windows"], 5)["robust-windows"]
    assert found.users[:, 0].tolist() == list(range(30))
    assert found.work == 30 * 32
    everyone = -distance.windows(probes, known, 1)[:, :, 0]
    np.testing.assert_array_equal(found.scores, np.take_along_axis(everyone, found.users, 1))

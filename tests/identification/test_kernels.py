import os
import subprocess
import sys
from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from twins import identification as twin

from polyfuse.core import Gallery
from polyfuse.core.identification import enrolment, scan
from polyfuse.core.identification.candidates import NOBODY, Candidates
from polyfuse.core.identification.damage import DamageModel
from polyfuse.core.identification.enrolment import Roster, owners_of, starts_of, window_edges
from polyfuse.core.identification.scoring import survive, user_distances

seeds = st.integers(0, 10_000)
counts = st.lists(st.integers(2, 5), min_size=2, max_size=7)


def scores_by_user(enrolled, probes, **options):
    labels = np.repeat(np.arange(len(enrolled)), [len(own) for own in enrolled])
    gallery = Gallery(np.concatenate(enrolled), labels, **options)
    found, scores = gallery.search(probes, len(enrolled)), np.full((len(probes), len(enrolled)), -np.inf)
    probe, place = np.nonzero(~found.labels.mask)
    scores[probe, found.labels[probe, place]] = found.scores[probe, place]
    return scores, gallery


@pytest.mark.parametrize("rule", ["rank-sum", "survivors"])
@given(seeds, counts, st.integers(1, 30), st.integers(1, 14), st.sampled_from([0.2, 0.5, 0.8]))
def test_algorithms_a_and_b_match_their_twins(rule, seed, counts, width, windows, gamma):
    rng = np.random.default_rng(seed)
    enrolled = [3 * rng.normal(size=width) + rng.normal(size=(count, width)) for count in counts]
    probes = np.array([own[0] + rng.normal(size=width) for own in enrolled])
    plain = getattr(twin, rule.replace("-", "_"))
    scores, _ = scores_by_user(enrolled, probes, rule=rule, windows=windows, threshold=gamma)
    assert_allclose(scores, [plain(enrolled, probe, windows, gamma) for probe in probes], atol=2e-3)


@pytest.mark.parametrize("rule", ["whole-template", "whole-template-thresholded"])
@given(seeds, counts, st.integers(1, 30))
def test_the_baselines_match_their_twins(rule, seed, counts, width):
    rng = np.random.default_rng(seed)
    enrolled, probes = [rng.normal(size=(count, width)) for count in counts], rng.normal(size=(3, width))
    scores, gallery = scores_by_user(enrolled, probes, rule=rule)
    plain = getattr(twin, rule.replace("-", "_"))
    assert_allclose(
        scores * gallery.model.matcher.units[0], [plain(enrolled, probe) for probe in probes], atol=1e-4
    )


def test_every_weight_is_one_if_no_excess_is_positive():
    enrolled = [np.array([[-9.0, 9], [9, -9]]), np.array([[-9.0, -9], [11, 11]])]
    assert scores_by_user(enrolled, np.zeros((1, 2)), rule="rank-sum")[0].tolist() == [[2, 2]]


@pytest.mark.parametrize("rule", ["rank-sum", "survivors", "whole-template", "robust-windows"])
def test_cutting_the_gallery_into_blocks_changes_nothing(rule, people, monkeypatch):
    templates = people(300, 4, noise=1.2)
    arguments = templates[:, :3].reshape(900, -1), np.repeat(np.arange(300), 3)
    whole = Gallery(*arguments, rule=rule).search(templates[:, 3], 5)
    monkeypatch.setattr(enrolment, "BLOCK_VALUES", 64 * 250)
    assert len(Roster.of(arguments[1]).blocks(48)) == 4
    cut = Gallery(*arguments, rule=rule).search(templates[:, 3], 5)
    assert_array_equal(cut.labels, whole.labels)
    assert_array_equal(cut.scores, whole.scores)


@given(seeds, st.integers(1, 9), st.integers(1, 70), st.integers(1, 3))
def test_the_shortlist_is_exact_for_the_rounded_values(seed, n_probes, width, most_templates):
    rng = np.random.default_rng(seed)
    starts = starts_of(rng.integers(1, most_templates + 1, 150))
    templates, probes = (rng.standard_normal((n, width), np.float32) for n in (starts[-1], n_probes))
    packed = scan.pack(templates, starts)
    users, _ = scan.shortlist(probes, packed, 8)
    left, right = (np.rint(np.clip(part * packed["rounding"][0], -127, 127)) for part in (probes, templates))
    squares = np.minimum.reduceat(np.square(left[:, None] - right).sum(2), starts[:-1], 1)
    assert (np.diff(users) > 0).all()
    assert_allclose(np.sort(np.take_along_axis(squares, users, 1)), np.sort(squares)[:, :8], atol=1)


def test_a_generic_processor_gives_the_same_shortlist(tmp_path):
    program = (
        "import numpy as np; from polyfuse.core.identification import scan;"
        "x = np.random.default_rng(0).standard_normal((500, 37), np.float32);"
        "lists = scan.shortlist(x[:9], scan.pack(x[9:], np.arange(492)), 8)[0].tolist()"
    )
    exec(program, here := {})
    generic = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    printed = subprocess.check_output(
        [sys.executable, "-c", f"{program}; print(lists)"], env=generic, text=True
    )
    assert printed.strip() == str(here["lists"])


def test_neighbours_finer_than_eight_bits_are_still_found():
    rng = np.random.default_rng(0)
    templates = rng.normal(size=(4000, 5))
    templates[:, 0] = 3000 * rng.integers(-2, 3, 4000)  # One column takes all the resolution.
    found = Gallery(templates, np.arange(4000)).search(templates[-50:] + 0.001, 1)
    assert_array_equal(found.labels[:, 0], np.arange(3950, 4000))


@given(seeds, st.integers(4, 40), st.integers(1, 4), st.sampled_from([0.1, 5.0, 1e7, np.inf]))
def test_user_distances_match_their_twin(seed, width, windows, knee):
    rng = np.random.default_rng(seed)
    templates, probes = (rng.standard_normal((n, width), np.float32) for n in (5, 1))
    intact = rng.random((1, windows)) < 0.7
    intact[0, 0] = True
    layout = window_edges(width, windows), np.array([0, windows]), np.ones(1), np.array([knee])
    users, nothing = np.int32([[1, NOBODY, 0]]), np.empty((1, 0), np.float32)
    found = user_distances(probes, intact, templates, np.array([0, 2, 5]), *layout, users, nothing)
    each = [twin.soft_distance(probes[0], template, intact[0], min(knee, 1e12)) for template in templates]
    assert_allclose(found[0], [min(each[2:]), np.inf, min(each[:2])], rtol=1e-4)


@given(seeds)
def test_survivors_and_their_work_match_the_twin(seed):
    rng = np.random.default_rng(seed)
    templates, probes = (rng.standard_normal((n, 12), np.float32) for n in (600, 1))
    stops, limits, owners = np.array([3, 6, 12]), np.float32([5, 9, np.inf]), owners_of(np.arange(0, 601, 2))
    heads = templates[:, :3].T.copy()
    closeness, work = survive(probes, np.ones_like(probes), templates, heads, owners, stops, limits)
    first, both = (
        [twin.survives(probes[0], one, stops[:n], limits[:n]) for one in templates] for n in (1, 2)
    )
    assert_array_equal(np.flatnonzero(closeness[0] > -np.inf), np.unique(owners[both]))
    assert work == 600 * 3 + sum(first) * 3 + sum(both) * 6


def test_a_damaged_window_is_found_and_set_to_its_conditional_mean():
    rng = np.random.default_rng(0)
    templates = rng.normal(size=(500, 3)) @ rng.normal(size=(3, 48)) + 0.3 * rng.normal(size=(500, 48))
    model, probe = DamageModel.of(templates, window_edges(48, 6)), templates[:1].copy()
    probe[0, 16:24] = 10 * rng.normal(size=8)
    repaired, intact = model.repair(probe)
    assert intact.tolist() == [[True, True, False, True, True, True]]
    scales, axes, variances = astuple(model.population)
    precision = np.linalg.inv(np.eye(48) + axes * variances @ axes.T / 0.3)
    expected = twin.conditional_mean(precision, probe[0] / scales, np.repeat(~intact[0], 8))
    assert_allclose(repaired[0, 16:24] / scales[16:24], expected, atol=1e-4)


@given(seeds, st.integers(1, 19), st.integers(1, 25))
def test_merged_lists_are_the_list_of_the_whole(seed, cut, depth):
    scores = np.random.default_rng(seed).choice(np.float32([-np.inf, 0, 1, 2, 3]), (4, 20))
    left, right = (Candidates.best(np.ascontiguousarray(part), depth) for part in np.hsplit(scores, [cut]))
    merged = left.merge(right.counted_from(cut))
    for row, users in zip(scores, merged.users, strict=True):
        best = sorted((user for user in range(20) if row[user] > -np.inf), key=lambda user: -row[user])[
            :depth
        ]
        assert users.tolist() == best + [NOBODY] * (depth - len(best))


@given(seeds, st.integers(1, 3000), st.integers(1, 12_000))
def test_a_sample_is_bounded_and_holds_its_users_own_rows(seed, n_users, n_rows):
    labels = np.random.default_rng(seed).integers(n_users, size=n_rows)
    _, sample = Roster.of(labels).sample(100)
    assert 0 < len(set(sample.rows)) == len(sample.rows) <= 4096
    assert_array_equal(labels[sample.rows], sample.labels[owners_of(sample.starts)])

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from polyfuse.core import Gallery, InputError
from polyfuse.core.identification.search_rules import SEARCH_RULES

NOISES = {
    "like the column": lambda rng, known: rng.normal(known.mean(0), known.std(0)),
    "like all values": lambda rng, known: rng.normal(known.mean(), known.std(), known.shape[1]),
    "uniform": lambda rng, known: rng.uniform(0, 1, known.shape[1]),
    "loud": lambda rng, known: rng.normal(0, 10 * known.std(), known.shape[1]),
    "zeros": lambda rng, known: 0,
    "another palm": lambda rng, known: rng.choice(known),
}


def flat(templates):
    return np.concatenate(templates), np.repeat(np.arange(len(templates)), [len(own) for own in templates])


def rank_1(gallery, probes):
    values, mates = flat(probes)
    found = gallery.search(values, 2)
    return ((found.labels[:, 0].filled(-1) == mates) & (found.scores[:, 0] > found.scores[:, 1])).mean()


def protocols(palms):
    return {"7/3": (palms[0, :, :7], palms[0, :, 7:]), "sessions": (palms[0], palms[1])}


@pytest.mark.parametrize(
    ("rule", "windows", "expected"),
    [
        ("whole-template", 12, [97.7, 72.0]),
        ("whole-template-thresholded", 12, [92.7, 42.7]),
        ("rank-sum", 12, [95.3, 45.2]),
        ("survivors", 12, [95.3, 45.1]),
        ("rank-sum", 24, [97.0, 49.3]),
        ("survivors", 24, [96.3, 48.5]),
    ],
)
def test_the_papers_rules_give_the_reference_figures(palms, rule, windows, expected):
    splits = protocols(palms).values()
    found = [rank_1(Gallery(*flat(known), rule=rule, windows=windows), probes) for known, probes in splits]
    assert_allclose(100 * np.array(found), expected, atol=0.1)


@pytest.mark.parametrize("users", [slice(50, 100), slice(100)])
def test_the_default_rule_on_palms(palms, users):
    split, sessions = (
        rank_1(Gallery(*flat(known)), new) for known, new in protocols(palms[:, users]).values()
    )
    assert split >= 0.99
    assert sessions >= 0.91


@pytest.mark.parametrize("protocol", ["7/3", "sessions"])
def test_noise_in_a_quarter_of_the_windows_costs_under_half_the_errors(palms, protocol):
    known, clean = protocols(palms)[protocol]
    ours, whole = (Gallery(*flat(known), rule=rule) for rule in ("robust-windows", "whole-template"))
    windows, rng = known.reshape(-1, 12, 12), np.random.default_rng(0)
    for name, noise in NOISES.items():
        probes = clean.copy()
        for probe in probes.reshape(-1, 12, 12):
            for window in rng.choice(12, 3, replace=False):
                probe[window] = noise(rng, windows[:, window])
        assert 1 - rank_1(ours, probes) <= (1 - rank_1(whole, probes)) / 2, name


def test_one_palm_template_a_user_still_beats_the_plain_distance(palms):
    ours, whole = (
        Gallery(*flat(palms[0, :, :1]), rule=rule) for rule in ("robust-windows", "whole-template")
    )
    assert rank_1(ours, palms[1]) > rank_1(whole, palms[1]) + 0.05


def test_real_strangers_are_turned_away_and_enrolled_palms_named(palms):
    gallery = Gallery(*flat(palms[0, :50, :7]))
    assert gallery.search(flat(palms[0, :50, 7:])[0]).enrolled.mean() >= 0.99
    assert gallery.search(flat(palms[1, :50])[0]).enrolled.mean() >= 0.8
    assert gallery.search(palms[:, 50:].reshape(-1, 144)).enrolled.mean() <= 0.2


def test_wide_templates_of_raw_pixels(real_data):
    def pixels(person, number):
        return np.ravel(Image.open(real_data / "faces-orl" / f"s{person}" / f"{number}.pgm").reduce(2))

    faces = np.array([[pixels(person, number) for number in range(1, 11)] for person in range(1, 41)])
    ours, whole = (Gallery(*flat(faces[:, :5]), rule=rule) for rule in ("robust-windows", "whole-template"))
    assert rank_1(ours, faces[:, 5:]) >= max(0.92, rank_1(whole, faces[:, 5:]))


@pytest.mark.parametrize("n_users", [300, 6000])  # Stand-ins by refitting, and from outside the sample.
@pytest.mark.parametrize("fpir", [0.05, 0.3])
def test_the_share_of_strangers_named_is_the_one_asked_for(people, n_users, fpir):
    gallery = Gallery(*flat(people(n_users, 2, noise=1)), fpir=fpir)
    found = gallery.search(people(2000, 1, noise=1, seed=1)[:, 0])
    assert found.enrolled.mean() == pytest.approx(fpir, abs=3 * (fpir / 400) ** 0.5)
    assert found.confidence[found.enrolled].min() >= found.confidence[~found.enrolled].max()


def test_obvious_mates_get_a_strict_threshold(people):
    templates = people(400, 4, noise=0.1)
    found = Gallery(*flat(templates[:200, :3])).search(templates[:, 3])
    assert found.enrolled[:200].all()
    assert found.enrolled[200:].mean() <= 0.03


def test_calibrated_survivors_keep_their_bound(people):
    lost, bounds = [], []
    for seed in range(8):
        templates = people(300, 6, width=96, noise=0.4, seed=seed)
        gallery = Gallery(*flat(templates[:, :3]), rule="calibrated-survivors", loss=0.05)
        values, mates = flat(templates[:, 3:])
        lost.append(1 - (gallery.search(values).labels == mates[:, None]).filled(False).any(1).mean())
        bounds.append(gallery.model.matcher.cut_offs.bound)
    assert 0 < np.mean(lost) <= np.mean(bounds) <= 0.05


def test_a_useless_view_does_not_drag_a_good_one_down(people):
    good, useless = people(100, 6, noise=1), 50 * np.random.default_rng(1).normal(size=(100, 6, 200))
    (first, labels), (second, _) = flat(good[:, :4]), flat(useless[:, :4])
    probes = {"useless": flat(useless[:, 4:])[0], "good": flat(good[:, 4:])[0]}
    found = Gallery({"good": first, "useless": second}, labels).search(probes)
    assert (found.labels[:, 0] == flat(good[:, 4:])[1]).mean() >= rank_1(
        Gallery(first, labels), good[:, 4:]
    ) - 0.005


def test_with_nothing_to_learn_from_the_default_ranks_as_euclidean_distance_does(people):
    templates = people(3000, 2, noise=1)
    ours, whole = (
        Gallery(*flat(templates[:, :1]), rule=rule) for rule in ("robust-windows", "whole-template")
    )
    same = ours.search(templates[:500, 1]).labels == whole.search(templates[:500, 1]).labels
    assert same.all(1).mean() >= 0.99


@pytest.mark.parametrize("rule", SEARCH_RULES)
class TestEveryRule:
    @pytest.mark.parametrize("counts", [[2] * 15, [1, 5, 2, 1, 3, 9], [3, 3]])
    def test_few_and_unequal_templates(self, rule, counts, people):
        templates = people(len(counts), 10, noise=0.2)
        gallery = Gallery(
            *flat([own[:count] for own, count in zip(templates, counts, strict=True)]), rule=rule
        )
        hits = gallery.search(templates[:, 9]).labels[:, 0] == np.arange(len(counts))
        assert hits.filled(False).mean() >= (0.5 if rule == "calibrated-survivors" else 1)

    def test_one_template_a_user(self, rule, people):
        templates = people(20, 2, noise=0.2)
        if rule == "calibrated-survivors":
            with pytest.raises(InputError, match="several templates"):
                Gallery(*flat(templates[:, :1]), rule=rule)
        else:
            assert rank_1(Gallery(*flat(templates[:, :1]), rule=rule), templates[:, 1:]) == 1

    @pytest.mark.parametrize(("factor", "offset"), [(1e-7, 0), (1e12, 0), (1, -1e6)])
    def test_units_change_nothing(self, rule, people, factor, offset):
        plain, scaled = (
            Gallery(*flat(templates[:, :4]), rule=rule).search(templates[:, 4])
            for templates in (people(30, 5, noise=1), factor * people(30, 5, noise=1) + offset)
        )
        assert scaled.labels.tolist() == plain.labels.tolist()
        assert_array_equal(scaled.enrolled, plain.enrolled)
        assert_allclose(scaled.scores, plain.scores, atol=1e-4)

    def test_identical_templates_name_nobody(self, rule):
        found = Gallery(np.ones((40, 16)), np.arange(40) // 4, rule=rule).search(np.eye(3, 16))
        assert not found.enrolled.any()
        assert not np.isnan(found.scores).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Gallery([[0, 1], [np.nan, 2]], [0, 1]), "row 1"),
        (lambda: Gallery([[0, 1], [1, 2]], [0]), "label for each"),
        (lambda: Gallery([[0, 1], [1, 2]], [0, np.nan]), "label for each"),
        (lambda: Gallery([[0, 1], [1, 2]], ["a", None]), "label for each"),
        (lambda: Gallery(pd.DataFrame({"x": [0, 1]}), [0, 1]).search(pd.DataFrame({"y": [0]})), "'x', 'y'"),
        (lambda: Gallery([["a"]], [0]), "must be numbers"),
        (lambda: Gallery([[0]], [0], rule="borda"), "rank-sum"),
        (lambda: Gallery([[0]], [0], fpir=2), "fpir"),
        (lambda: Gallery([[0, 1], [1, 2]], [0, 1]).search([[1]]), "widths"),
    ],
)
def test_bad_arrays_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_columns_of_data_frames_are_matched_by_name():
    known = pd.DataFrame(np.eye(3), columns=list("xyz"))
    gallery = Gallery(known, list("abc"))
    for probes in (known[list("zyx")], known.to_numpy()):
        assert gallery.search(probes).labels[:, 0].tolist() == list("abc")

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.spatial.distance import cdist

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
    shares = []
    for seed in range(10):
        enrolled, strangers = np.split(np.random.default_rng(seed).permutation(100), 2)
        gallery = Gallery(*flat(palms[0, enrolled, :7]))
        probes = palms[0, enrolled, 7:], palms[1, enrolled], palms[:, strangers]
        shares.append([gallery.search(own.reshape(-1, 144), 1).enrolled.mean() for own in probes])
    same_session, next_session, strangers = np.mean(shares, 0)
    assert same_session >= 0.99
    assert next_session >= 0.75
    assert strangers <= 0.015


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


def test_by_default_few_strangers_are_named(people):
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


def nearest(known, labels, probes, metric):
    return labels[cdist(probes, known, metric).argmin(1)]


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_a_metric_gives_the_plain_nearest_neighbour(people, metric):
    templates = people(300, 4, noise=1.5) + 1
    known, labels = flat(templates[:, :3])
    found = Gallery(known, labels, metric=metric).search(templates[:, 3], 1)
    assert_array_equal(found.labels[:, 0], nearest(known, labels, templates[:, 3], metric))
    if metric == "cosine":
        assert_allclose(found.scores[:, 0], -cdist(templates[:, 3], known, metric).min(1), atol=1e-5)


CLOUDS = {
    "few features": lambda people, loudness: people(300, 6, 3, 0.1),
    "an embedding": lambda people, loudness: people(300, 6, 128, 1.5),
    "of any length": lambda people, loudness: people(300, 6, 16, 0.5) * loudness,
    "magnitudes of any loudness": lambda people, loudness: (people(300, 6, 64, 1) + 8) * loudness,
    "off centre": lambda people, loudness: people(300, 6, 128, 1.3) * loudness + np.linspace(-5, 5, 128),
    "sparse": lambda people, loudness: np.maximum(people(300, 6, 256, 1.3) - 1, 0) * loudness,
}


@pytest.mark.parametrize("cloud", CLOUDS)
@pytest.mark.parametrize("n_with_three", [0, 3, 300])  # The other users have one template.
def test_the_default_is_never_clearly_worse_than_either_plain_distance(people, cloud, n_with_three):
    templates = CLOUDS[cloud](people, np.random.default_rng(1).lognormal(0, 0.3, (300, 6, 1)))
    known, labels = flat([own[: 3 if user < n_with_three else 1] for user, own in enumerate(templates)])
    probes, mates = flat(templates[:, 3:])
    plain = max(
        (nearest(known, labels, probes, metric) == mates).mean() for metric in ("cosine", "euclidean")
    )
    assert rank_1(Gallery(known, labels), templates[:, 3:]) >= plain - 0.02


def test_i_vectors(real_data):
    speakers = pd.read_csv(real_data / "speakers" / "i-vectors.csv").groupby("label", sort=False)
    vectors = np.array([own.iloc[:, 1:].to_numpy() for _, own in speakers])
    assert rank_1(Gallery(*flat(vectors[:, :1])), vectors[:, 1:]) >= 0.88
    assert rank_1(Gallery(*flat(vectors[:, :3])), vectors[:, 3:]) >= 0.907


@pytest.mark.parametrize("rule", ["robust-windows", "calibrated-survivors", "whole-template", "rank-sum"])
def test_a_probe_that_lacks_a_view_is_decided_on_the_other(people, rule):
    left, right = people(500, 5, 24, 0.3), people(500, 5, 24, 0.3, seed=1)
    known = {"left": flat(left[:200, :4])[0], "right": flat(right[:200, :4])[0]}
    gallery = Gallery(known, np.arange(800) // 4, rule=rule, fpir=0.05)
    whole = gallery.search({"left": left[:, 4], "right": right[:, 4]})
    lacking = np.arange(500) % 2 == 0
    mixed = gallery.search({"left": left[:, 4], "right": np.where(lacking[:, None], np.nan, right[:, 4])})
    alone = gallery.search({"left": left[:, 4]})
    assert_array_equal(mixed.scores, np.where(lacking[:, None], alone.scores, whole.scores))
    assert_array_equal(mixed.enrolled, np.where(lacking, alone.enrolled, whole.enrolled))
    assert (alone.enrolled & (alone.labels[:, 0] == np.arange(500)).filled(False))[:200].mean() >= 0.9
    assert alone.enrolled[200:].mean() <= 0.09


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
        (lambda: Gallery([[0]], [0], metric="manhattan"), "cosine"),
        (lambda: Gallery([[0]], [0], rule="rank-sum", metric="cosine"), "of its own"),
        (lambda: Gallery({"a": [[0]], "b": [[0]]}, [0]).search({"a": [[np.nan]]}), "none of the views"),
        (lambda: Gallery({"a": [[0]], "b": [[0]]}, [0]).enrol({"a": [[1]]}, [1]), "needs every view"),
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

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strangers import POPULATIONS, accepted, draw, named

from polyfuse.core import Gallery, InputError
from polyfuse.core.identification.strangers import Tail

EMBEDDINGS = POPULATIONS["embeddings, 1 template"]


@pytest.mark.parametrize(
    ("n_users", "fpir"), [(2, None), (3, None), (5, 0.2), (10, 0.01), (10, 0.1), (100, None)]
)
def test_a_small_gallery_keeps_the_rate_and_still_names_its_users(n_users, fpir):
    strangers, mates = named(EMBEDDINGS, n_users, fpir, 10 if n_users == 100 else 40)
    assert strangers <= 1.5 * (fpir or 0.01)
    assert mates >= 0.9


def test_a_rate_that_cannot_be_kept_is_refused_with_one_that_can():
    known, labels, *_ = draw(np.random.default_rng(0), 5, *EMBEDDINGS)
    with pytest.raises(InputError, match=r"Ask for 0\.04 or more"):
        Gallery(known, labels, fpir=0.01)
    assert Gallery(known, labels, fpir=0.04).model.gate.fpir == 0.04
    with pytest.raises(InputError, match="or enrol more users"):
        Gallery(known, labels).verify(known, labels)


@pytest.mark.parametrize("n_users", [2, 3, 5, 10, 40])
def test_a_stricter_rate_is_never_looser(n_users):
    known, labels, *_ = draw(np.random.default_rng(0), n_users, *POPULATIONS["16 features, 3 templates"])
    thresholds = []
    for fpir in (1, 0.5, 0.2, 0.05, 0.01, None, 0.002):
        try:
            thresholds.append(Gallery(known, labels, fpir=fpir).model.gate.threshold)
        except InputError:
            assert fpir is not None
    assert thresholds == sorted(thresholds)


@given(st.integers(0, 10_000), st.integers(1, 300), st.integers(1, 40))
def test_the_bar_never_falls_as_the_rate_does(seed, n_values, n_users):
    rng = np.random.default_rng(seed)
    tail = Tail.of(rng.standard_cauchy(n_values).round(1), rng.integers(n_users, size=n_values))
    bars = [tail.bar(rate) for rate in np.geomspace(1, 1e-4, 60)]
    assert bars == sorted(bars)


def test_somebody_who_is_enrolled_twice_does_not_lock_the_others_out(people):
    templates = people(100, 2, noise=0.7)
    known = np.r_[templates[:, 0], templates[:1, 0] + 1e-4]
    assert Gallery(known, np.arange(101)).search(templates[1:, 1]).enrolled.mean() > 0.8


@pytest.mark.parametrize("n_users", [30, 5000])  # Stand-ins by refitting, and from outside the sample.
def test_false_claims_are_accepted_at_the_rate_asked_for(n_users):
    false, true = accepted(EMBEDDINGS, n_users, 0.01, 10 if n_users == 30 else 3)
    assert 0.004 <= false <= 0.015
    assert true == 1

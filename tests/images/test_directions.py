import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from twins import images as twin

from polyfuse.core.features.directions import distance_distribution, gradient_distribution
from polyfuse.core.features.filters import gradient

shapes = st.tuples(st.integers(4, 18), st.integers(4, 30))
seeds = st.integers(0, 1000)


@given(shapes, seeds, st.sampled_from([1, 2, 256]))
def test_cgd_equals_its_twin(shape, seed, n_greys):
    image = np.random.default_rng(seed).integers(n_greys, size=shape).astype(np.float32)
    assert_allclose(gradient_distribution(*gradient(image)), twin.cgd(image), atol=1e-6)


@given(shapes, seeds, st.sampled_from([0, 0.02, 0.5, 0.9, 1]))
def test_ddd_equals_its_twin(shape, seed, share):
    white = np.random.default_rng(seed).random(shape) < share
    assert_allclose(distance_distribution(white), twin.ddd(white), rtol=1e-6)


def test_ddd_rays_wrap_round_the_border():
    white = np.ones((8, 8), bool)
    white[:, 0] = False
    east, _, north, _, west, *_ = distance_distribution(white).reshape(4, 4, 2, 8)[0, 3, 0]
    assert (east, north, west) == (1.5, 8, 6.5)

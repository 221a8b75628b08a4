import drawings
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from PIL import Image
from scipy.fft import dctn
from scipy.ndimage import gaussian_filter, zoom
from skimage.data import astronaut

from polyfuse.core.features import face, iris, palm
from polyfuse.core.features.acquired import FailureToAcquire
from polyfuse.core.features.filters import normalised, retinal
from polyfuse.core.features.outlines import locate_eye
from polyfuse.core.members.distances import DISTANCES, HIDDEN, IRIS_CODE

every_pipeline = pytest.mark.parametrize("pipeline", [iris, face, palm], ids=["iris", "face", "palm"])
NOISE = np.random.default_rng(0).random((240, 320))


@given(st.integers(0, 99), st.sampled_from([0.4, 0.7, 1.1]))
def test_the_outlines_are_where_they_were_drawn(shot, size):
    image, centre, pupil, outer = drawings.eye_with_truth(0, shot, size)
    eye = locate_eye(normalised(image))
    assert_allclose([*eye.pupil.centre, eye.pupil.radius], [*centre, pupil], atol=1)
    assert_allclose([*eye.iris.centre, eye.iris.radius], [*centre, outer], atol=0.03 * outer + 2)


def test_the_code_hides_what_the_lid_covers():
    def hidden_above(lid):
        code = iris.extract(drawings.eye_with_truth(0, 0, lid=lid)[0]).features["code"]
        return np.mean(code.reshape(IRIS_CODE.shape)[8:, 176:208] == HIDDEN)

    assert hidden_above(0.55) == 1
    assert hidden_above(1.3) < 0.4


@pytest.mark.parametrize(("pipeline", "draw"), [(iris, drawings.eye), (palm, drawings.palm)])
def test_every_mated_pair_is_nearer_than_every_other(pipeline, draw):
    view, who = pipeline.VIEWS[-1], np.arange(18) // 3
    codes = np.array([pipeline.extract(draw(one, shot)).features[view.name] for shot, one in enumerate(who)])
    distances = DISTANCES[view.distance].windows(codes, codes, 1)[..., 0]
    mated = who[:, None] == who
    assert distances[mated].max() < distances[~mated].min() - 0.05


def test_the_retinal_filter_evens_out_the_light():
    texture = (0.8 + 0.2 * NOISE).astype(np.float32)
    shaded = texture * np.linspace(0.4, 1, 320, dtype=np.float32)
    assert_allclose(retinal(shaded, 4), retinal(texture, 4), atol=0.005)


def test_palm_blocks_are_spreads_of_dct_coefficients():
    region = NOISE[:144, :144].astype(np.float32)
    blocks = [region[y : y + 12, x : x + 12] for y in range(0, 144, 12) for x in range(0, 144, 12)]
    expected = [dctn(block, norm="ortho")[:6, :6].ravel()[1:].std() for block in blocks]
    assert_allclose(palm.block_spreads(region), expected, rtol=1e-4)


@pytest.mark.parametrize("scale", [0.5, 1, 2.5])
def test_pupils_in_a_photograph_of_any_size(scale):
    found = face.extract(zoom(astronaut().mean(axis=2), scale, order=1))
    assert_allclose(found.pupils / scale, [[204, 101], [246, 104]], atol=4)
    assert {name: len(values) for name, values in found.features.items()} == {
        v.name: v.width for v in face.VIEWS
    }


@every_pipeline
@pytest.mark.parametrize(
    "image",
    [
        np.zeros((240, 320)),
        np.full((240, 320), 255),
        NOISE,
        gaussian_filter(NOISE, 1),
        200 + NOISE.round(),
        np.add.outer(np.arange(240), np.arange(320)),
        np.where(NOISE < 0.01, np.nan, drawings.eye(0, 0)),
        drawings.eye(0, 0)[::16, ::16],
    ],
    ids=["black", "white", "noise", "soft noise", "grain", "ramp", "NaN", "tiny"],
)
def test_an_image_of_nothing_is_a_failure_to_acquire(pipeline, image):
    with pytest.raises(FailureToAcquire):
        pipeline.extract(image)


@pytest.mark.parametrize(("pipeline", "draw"), [(iris, drawings.palm), (face, drawings.eye)])
def test_another_subject_is_a_failure_to_acquire(pipeline, draw):
    with pytest.raises(FailureToAcquire, match="was found"):
        pipeline.extract(draw(0, 0))


@every_pipeline
@given(
    st.integers(0, 150),
    st.integers(0, 200),
    st.sampled_from([24, 61, 240, 900]),
    st.sampled_from([24, 320, 3000]),
)
def test_any_crop_and_shape_gives_finite_features_or_a_failure(pipeline, top, left, height, width):
    image = Image.fromarray(drawings.eye(0, 0)[top:, left:]).resize((width, height))
    try:
        features = pipeline.extract(np.asarray(image)).features
    except FailureToAcquire:
        return
    assert all(np.isfinite(values).all() and values.any() for values in features.values())

import os
import struct
import zlib

import drawings
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from polyfuse.core.errors import InputError
from polyfuse.core.features import iris, palm
from polyfuse.core.features.acquired import FailureToAcquire
from polyfuse.core.members.distances import DISTANCES
from polyfuse.storage.formats.images import find_images, read_image


def deep(scale, dtype):
    return lambda image, path: Image.fromarray((np.asarray(image, float) * scale).astype(dtype)).save(path)


def converted(mode, **options):
    return lambda image, path: image.convert(mode).save(path, **options)


def zoomed(factor):
    return lambda image, path: image.resize([round(side * factor) for side in image.size]).save(path)


def turned(orientation, stored):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return lambda image, path: image.transpose(stored).save(path, exif=exif)


COPIES = {
    "colour.jpg": converted("RGB", quality=90),
    "cmyk.jpg": converted("CMYK", quality=90),
    "alpha.png": converted("RGBA"),
    "grey-alpha.png": converted("LA"),
    "palette.png": lambda image, path: (
        image.convert("RGB").quantize(64, Image.Quantize.MEDIANCUT).save(path, transparency=b"\xfe\xff")
    ),
    "palette.gif": converted("P"),
    "plain.bmp": converted("RGB"),
    "plain.webp": converted("RGB", quality=95),
    "plain.jp2": converted("L"),
    "16-bit.png": deep(257, np.uint16),
    "16-bit.pgm": deep(257, np.uint16),
    "12-bit.tif": deep(16, ">u2"),
    "float.tif": deep(1 / 255, np.float32),
    "small.png": zoomed(0.6),
    "large.jpg": zoomed(12),
    "sideways.jpg": turned(6, Image.Transpose.ROTATE_90),
    "sideways.tif": turned(8, Image.Transpose.ROTATE_270),
    "mirrored.png": turned(2, Image.Transpose.FLIP_LEFT_RIGHT),
    "png-inside.jpg": converted("L", format="PNG"),
}


@pytest.mark.parametrize("name", COPIES)
@pytest.mark.parametrize(("pipeline", "draw"), [(iris, drawings.eye), (palm, drawings.palm)])
def test_a_copy_saved_another_way_gives_the_same_features(pipeline, draw, name, tmp_path):
    COPIES[name](Image.fromarray(draw(0, 0)), tmp_path / name)
    clean, copy = (
        pipeline.extract(image).features for image in (draw(0, 0), read_image(tmp_path / name).brightness)
    )
    *plain, coded = pipeline.VIEWS
    windows = DISTANCES[coded.distance].windows
    original = clean[coded.name][None]
    assert windows(copy[coded.name][None], original, 1) < windows(original, original, 1) + 0.09
    assert all(np.corrcoef(clean[view.name], copy[view.name])[0, 1] > 0.9 for view in plain)


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "tif", "pgm", "webp"])
def test_a_truncated_file_is_a_failure(suffix, tmp_path):
    path = tmp_path / f"eye.{suffix}"
    Image.fromarray(drawings.eye(0, 0)).save(path)
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(FailureToAcquire):
        read_image(path)


@pytest.mark.filterwarnings("ignore")
@given(
    st.sampled_from(["png", "jpg", "bmp", "tif", "gif"]),
    st.integers(0, 150),
    st.binary(min_size=1, max_size=4),
)
def test_a_damaged_header_gives_an_image_or_a_failure(tmp_path_factory, suffix, place, damage):
    path = tmp_path_factory.mktemp("damaged") / f"palm.{suffix}"
    Image.fromarray(drawings.palm(0, 0)).save(path)
    content = path.read_bytes()
    path.write_bytes(content[:place] + damage + content[place + len(damage) :])
    try:
        assert read_image(path).brightness.ndim == 2
    except FailureToAcquire as failure:
        assert str(path) not in str(failure)


@pytest.mark.parametrize("side", [8001, 100_000])
def test_an_oversized_image_is_refused_by_its_header(side, tmp_path):
    path = tmp_path / "huge.png"
    Image.new("L", (1, 1)).save(path)
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(FailureToAcquire, match="more than 64,000,000 pixels"):
        read_image(path)


def listed(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    images, notes = find_images(folder)
    return [(image.id, image.label) for image in images], notes


def test_stray_files_are_ignored_and_stray_images_named(tmp_path):
    strays = ["a/Thumbs.db", "a/._1.png", "a/notes.pdf", "__MACOSX/a/1.png", ".cache/1.png", "logo.png"]
    images, notes = listed(tmp_path, "007/1.JPG", "7/1.png", "a/1.heic", *strays)
    assert images == [("007/1.JPG", "007"), ("7/1.png", "7"), ("a/1.heic", "a")]
    assert notes == ["Images outside DIR/<identity>/ were left out: 'logo.png'."]


def test_loose_images_are_unlabelled(tmp_path):
    assert listed(tmp_path, "b.png", "a.png", "eyes.csv") == ([("a.png", None), ("b.png", None)], [])


def test_a_folder_of_sessions_is_not_taken_for_identities(tmp_path):
    with pytest.raises(InputError, match="session1/a/1"):
        listed(tmp_path, "session1/a/1.png", "session2/a/1.png")

"""Folders of images, one for each identity."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.features.acquired import FailureToAcquire

MOST_PIXELS = 64_000_000
_WORKING_PIXELS = 2_000_000  # Larger images shrink while they are read; no pipeline needs more.

# Pillow knows many more, some of which start other programs. The content decides which of these a file is.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "PPM", "GIF", "WEBP", "JPEG2000", "AVIF")
_UNSUPPORTED = (".heic", ".heif", ".jxl")  # Surely images, so they count as failures and not as stray files.
_SYSTEM_NAMES = (".", "__MACOSX", "@eaDir")


@dataclass(frozen=True)
class ImageFile:
    path: str
    id: str
    label: str | None


def find_images(folder: Path) -> tuple[list[ImageFile], list[str]]:
    """List DIR/<identity>/<image>, the unlabelled DIR/<image>, or one image, with notes on any left out."""
    suffixes = {suffix for suffix, name in Image.registered_extensions().items() if name in _FORMATS}
    suffixes.update(_UNSUPPORTED)
    if folder.is_file() and folder.suffix.lower() in suffixes:
        return [_entry(folder.parent, folder)], []
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Images are read from DIR/<identity>/<image> on a disk.")
    levels, parents = [], [folder]
    for _ in range(3):
        paths = sorted(
            path for parent in parents for path in parent.iterdir() if not path.name.startswith(_SYSTEM_NAMES)
        )
        parents = [path for path in paths if path.is_dir()]
        levels.append(
            [_entry(folder, path) for path in paths if path.suffix.lower() in suffixes and not path.is_dir()]
        )
    loose, labelled, deeper = levels
    images, others = (labelled, loose + deeper) if labelled else (loose, deeper)
    if len(others) > len(images):
        raise InputError(
            f"Most images in {folder} are not laid out as DIR/<identity>/<image> "
            f"({listing((image.id for image in others), 3)}). "
            "Name the folder that holds one folder for each identity."
        )
    if not images:
        raise InputError(f"{folder} has no images. They are expected as DIR/<identity>/<image>.")
    names = listing(image.id for image in others)
    return images, [f"Images outside DIR/<identity>/ were left out: {names}."] if others else []


def _entry(folder: Path, path: Path) -> ImageFile:
    name = os.fsencode(path.relative_to(folder).as_posix()).decode(errors="backslashreplace")
    return ImageFile(str(path), name, name.rpartition("/")[0] or None)


class Picture(NamedTuple):
    brightness: Array  # [y, x], upright, on the file's own scale.
    zoom: float  # How many of the file's pixels lie along one of these.


def read_image(path: str) -> Picture:
    if not os.path.isfile(path):
        raise FailureToAcquire("it is a broken link, or no ordinary file")
    try:
        # Given a path, Pillow maps a TIFF into memory, and scrambles one that is stored sideways.
        with open(path, "rb") as file, Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            longest, brightness = max(image.size), _brightness(image)
            return Picture(brightness, longest / max(brightness.shape))
    except Image.DecompressionBombError:
        raise FailureToAcquire(f"it has more than {MOST_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise FailureToAcquire(f"it is damaged, or none of {', '.join(_FORMATS)}") from None
    except Exception as error:  # A decoder may raise anything on a damaged file.
        raise FailureToAcquire(f"it cannot be read: {getattr(error, 'strerror', None) or error}") from error


def _brightness(image: Image.Image) -> Array:
    def excess() -> int:
        return max(int((image.width * image.height / _WORKING_PIXELS) ** 0.5), 1)

    image.draft("L", (max(image.width // excess(), 1), max(image.height // excess(), 1)))
    ImageOps.exif_transpose(image, in_place=True)
    image.info.pop("transparency", None)
    # Converting more than 8 bits to "L" would clip them, not scale them.
    image = (
        image.getchannel("L") if image.mode == "LAB" else image.convert("F" if image.mode[0] in "IF" else "L")
    )
    return np.asarray(image.reduce(excess()), np.float32)

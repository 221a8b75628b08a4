"""Folders of images, one for each identity, and the contact sheet that shows what was found in them."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageOps, UnidentifiedImageError

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.features.extraction import FailureToAcquire, rescaled
from polyfuse.storage.folder import Folder

MOST_PIXELS = 64_000_000
_WORKING_PIXELS = 2_000_000  # Larger images shrink while they are read; no pipeline needs more.

# Pillow knows many more, some of which start other programs. The content decides which of these a file is.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "PPM", "GIF", "WEBP", "JPEG2000", "AVIF")
_UNSUPPORTED = (".heic", ".heif", ".jxl")  # Surely images, so they count as failures and not as stray files.
_SYSTEM_NAMES = (".", "__MACOSX", "@eaDir")
SHEET_TILES = 1000
_SHEET_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_TILE, _CAPTION, _TILES_ACROSS = (200, 150), 28, 8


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


def sheet_tile(image: Array | None, outlines: dict[str, Array], name: str, failure: str | None) -> Array:
    """Draw a thumbnail with what was located in it, or with why nothing was."""
    tile = Image.new("RGB", (_TILE[0], _TILE[1] + _CAPTION), "white")
    draw = ImageDraw.Draw(tile)
    if image is not None:
        scale = min(np.divide(_TILE, image.shape[::-1]))
        width, height = (max(round(side * scale), 1) for side in image.shape[::-1])
        finite = np.nan_to_num(image, posinf=0, neginf=0)
        thumbnail = (
            Image.fromarray(finite * (255 / (finite.max() or 1))).resize((width, height)).convert("RGB")
        )
        pen = ImageDraw.Draw(thumbnail)
        for points in outlines.values():
            places = rescaled(points, scale).ravel().tolist()
            if len(points) == 1:
                pen.circle(places, 1.5, fill="red")
            else:
                pen.line(places, fill="lime")
        tile.paste(thumbnail)
    draw.text(
        (2, _TILE[1] + 1), f"{name[-36:]}\n{failure or ''}", fill="red" if failure else "black", spacing=2
    )
    return np.asarray(tile)


class ContactSheet:
    """One picture of up to SHEET_TILES tiles, failures first. Its location is checked before any work."""

    def __init__(self, location: str, *, overwrite: bool) -> None:
        parent, self._name = os.path.split(location)
        self._folder, self._format = (
            Folder.at(parent or "."),
            _SHEET_FORMATS.get(Path(location).suffix.lower()),
        )
        if not self._format:
            raise InputError(f"The contact sheet's name must end in one of {listing(_SHEET_FORMATS)}.")
        if self._name in self._folder.names() and not overwrite:
            raise InputError(f"{location} exists. Use --overwrite to replace it.")
        self._failed: list[Array] = []
        self._acquired: list[Array] = []

    def add(self, tile: Array, *, failed: bool) -> None:
        if len(tiles := self._failed if failed else self._acquired) < SHEET_TILES:
            tiles.append(tile)

    def save(self) -> None:
        tiles = (self._failed + self._acquired)[:SHEET_TILES]
        height, width, _ = tiles[0].shape
        across = min(len(tiles), _TILES_ACROSS)
        sheet = Image.new("RGB", (across * width, -(-len(tiles) // across) * height), "white")
        for index, tile in enumerate(tiles):
            sheet.paste(Image.fromarray(tile), (index % across * width, index // across * height))
        content = io.BytesIO()
        sheet.save(content, self._format)
        self._folder.put(self._name, content.getvalue())

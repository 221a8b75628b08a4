"""The contact sheet: a picture of what was located in each image."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageDraw

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.features.acquired import rescaled
from polyfuse.storage.folder import Folder
from polyfuse.storage.guard import FileKind, Inputs, guard
from polyfuse.storage.whole_file import whole_file

SHEET_TILES = 1000
_SHEET_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_TILE, _CAPTION, _TILES_ACROSS = (200, 150), 28, 8
_NEARLY_WHITE = 240  # JPEG blurs a little.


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


def _is_sheet(file: BinaryIO) -> bool:
    """A sheet is a whole number of tiles each way, and has a white line under every thumbnail."""
    width, height = _TILE[0], _TILE[1] + _CAPTION
    try:
        image = Image.open(file, formats=("PNG", "JPEG"))
    except Image.DecompressionBombError:
        return False
    if image.mode != "RGB" or image.width % width or image.height % height:
        return False
    return bool((np.asarray(image.convert("L"))[_TILE[1] + 1 :: height].mean(1) > _NEARLY_WHITE).all())


_SHEET = FileKind("a contact sheet", _is_sheet)


class ContactSheet:
    """One picture of up to SHEET_TILES tiles, failures first. Its location is checked before any work."""

    def __init__(self, location: str, *, overwrite: bool, inputs: Inputs = ()) -> None:
        self.target, self._overwrite = Folder.at(location), overwrite
        self._format = _SHEET_FORMATS.get(Path(location).suffix.lower())
        if not self._format:
            raise InputError(f"The contact sheet's name must end in one of {listing(_SHEET_FORMATS)}.")
        guard(self.target, _SHEET, overwrite=overwrite, inputs=inputs)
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
        with whole_file(self.target, _SHEET, overwrite=self._overwrite, private=True) as path:
            sheet.save(path, self._format)

"""Distances between maps of angles, such as iris codes, which must be aligned before they are compared."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numba.extending import intrinsic

from polyfuse.core.codes import Array
from polyfuse.core.compiled import kernel
from polyfuse.core.errors import InputError
from polyfuse.core.reduction import slices

HIDDEN = 0  # A cell that shows nothing, such as one under an eyelid. The others are 1..levels.
FULL_AGREEMENT = 127
_SIDE = 8  # A tile is 8 x 8 cells, so each of its bit planes is one word.
_LANES = 128  # Templates compared at once: their words stay in the cache through all shifts.


@dataclass(frozen=True)
class AngleMap:
    """A grid of quantised angles. Two cells differ by the steps between their angles, round the circle.

    A pair is aligned by the shift that agrees best overall; each tile may then move by `slack` more.
    """

    shape: tuple[int, int]
    levels: int  # 4 or 6.
    reach: tuple[int, int]  # The largest shift along each axis, in cells.
    slack: tuple[int, int]
    stride: int = 1  # Shifts go cell by cell, but only every so many cells are compared.
    wraps: bool = False  # Whether the last column adjoins the first.

    @property
    def width(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def n_tiles(self) -> int:
        return self.width // (_SIDE * self.stride) ** 2

    def windows(self, probes: Array, templates: Array, n_windows: int) -> Array:
        """Return distance[probe, template, window]: 0 if equal, and about 0.5 if unrelated or hidden.

        Windows are equal runs of tiles, so their mean is the same for any number of them.

        >>> code = np.random.default_rng(0).integers(1, 5, IRIS_CODE.shape)
        >>> IRIS_CODE.windows(code.reshape(1, -1), np.roll(code, 3, axis=1).reshape(1, -1), 2).round(3) + 0
        array([[[0., 0.]]], dtype=float32)
        """
        edges = np.linspace(0, self.n_tiles, n_windows + 1)[:, None]
        shares = np.diff(np.clip(edges - np.arange(self.n_tiles), 0, 1), axis=0).T
        shares = (shares * n_windows / self.n_tiles / (2 * FULL_AGREEMENT)).astype(np.float32)
        packed = self.pack(templates)
        distances = np.empty((len(probes), len(templates), n_windows), np.float32)
        for rows in slices(len(probes), max(2**22 // (self.n_tiles * max(len(templates), 1)), 1)):
            differences = np.float32(FULL_AGREEMENT) - self.agreement(probes[rows], packed)
            np.matmul(differences, shares, out=distances[rows])
        return distances

    def pack(self, maps: Array) -> Array:
        """Return words[map, tile, plane] of maps[map, cell]: whether each cell shows, then its angle's bits."""
        return _pack(self._cells(maps), self._bits, self.stride, 0, 0, self.wraps)

    def agreement(self, probes: Array, packed: Array) -> Array:
        """Return int8 agreement[probe, template, tile]: FULL_AGREEMENT if equal, and about 0 if unrelated."""
        return _agreement(
            self._cells(probes), packed, self._bits, self.stride, self.wraps, self.reach, self.slack
        )

    @cached_property
    def _bits(self) -> Array:
        """For each cell value, a bit that says it shows, and a code whose Hamming distance counts steps."""
        half = self.levels // 2
        codes = [
            sum(2 << plane for plane in range(half) if (level - plane) % self.levels < half)
            for level in range(self.levels)
        ]
        return np.array([0, *(code | 1 for code in codes)], np.uint8)

    def _cells(self, maps: Array) -> Array:
        if maps.shape[1] != self.width or not 0 <= maps.min(initial=0) <= maps.max(initial=0) <= self.levels:
            raise InputError(f"This view needs {self.width} values from 0 to {self.levels} for each sample.")
        return np.ascontiguousarray(maps, np.uint8).reshape(len(maps), *self.shape)


IRIS_CODE = AngleMap((16, 256), levels=4, reach=(0, 12), slack=(0, 1), wraps=True)
LINE_ORIENTATION = AngleMap((64, 64), levels=6, reach=(5, 5), slack=(1, 1), stride=2)
DISTANCES = {"iris-code": IRIS_CODE, "line-orientation": LINE_ORIENTATION}


@intrinsic  # type: ignore[untyped-decorator]
def _ones(_context: Any, word: Any) -> Any:
    return word(word), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


@kernel
def _pack(cells: Array, bits: Array, stride: int, down: int, right: int, wraps: bool) -> Array:
    n_maps, height, width = cells.shape
    across = width // (_SIDE * stride)
    words = np.zeros((n_maps, height // (_SIDE * stride) * across, 4), np.uint64)
    for index in range(n_maps):
        for row in range(height // stride):
            y = row * stride + down
            for column in range(width // stride):
                x = column * stride + right
                x = x % width if wraps else x
                if 0 <= y < height and 0 <= x < width:
                    code, tile = bits[cells[index, y, x]], row // _SIDE * across + column // _SIDE
                    place = np.uint64(row % _SIDE * _SIDE + column % _SIDE)
                    for plane in range(4):
                        words[index, tile, plane] |= np.uint64(code >> plane & 1) << place
    return words


@kernel
def _agreement(
    cells: Array,
    packed: Array,
    bits: Array,
    stride: int,
    wraps: bool,
    reach: tuple[int, int],
    slack: tuple[int, int],
) -> Array:
    n_templates, n_tiles, _ = packed.shape
    n_planes, n_down, n_right = (len(bits) - 1) // 2, 2 * reach[0] + 1, 2 * reach[1] + 1
    result = np.empty((len(cells), n_templates, n_tiles), np.int8)
    lanes = np.zeros((-(-n_templates // _LANES), n_tiles, 4, _LANES), np.uint64)
    for template in range(n_templates):
        for tile in range(n_tiles):
            for plane in range(4):
                lanes[template // _LANES, tile, plane, template % _LANES] = packed[template, tile, plane]
    scores = np.empty((n_down * n_right, n_tiles, _LANES), np.int16)
    totals = np.empty((n_down * n_right, _LANES), np.int16)
    for probe in range(len(cells)):
        moved = [
            _pack(cells[probe : probe + 1], bits, stride, down - reach[0], right - reach[1], wraps)[0]
            for down in range(n_down)
            for right in range(n_right)
        ]
        for block in range(len(lanes)):
            count = min(_LANES, n_templates - block * _LANES)
            totals.fill(0)
            for tile in range(n_tiles):
                theirs = lanes[block, tile]
                for shift in range(len(moved)):
                    shows, first, second, third = moved[shift][tile]
                    for lane in range(count):
                        both = shows & theirs[0, lane]
                        steps = (
                            _ones((first ^ theirs[1, lane]) & both)
                            + _ones((second ^ theirs[2, lane]) & both)
                            + _ones((third ^ theirs[3, lane]) & both)
                        )
                        score = n_planes * np.int64(_ones(both)) - 2 * np.int64(steps)
                        scores[shift, tile, lane] = score
                        totals[shift, lane] += score
            for lane in range(count):
                down, right = divmod(totals[:, lane].argmax(), n_right)
                for tile in range(n_tiles):
                    best = -1000
                    for y in range(max(down - slack[0], 0), min(down + slack[0] + 1, n_down)):
                        for x in range(max(right - slack[1], 0), min(right + slack[1] + 1, n_right)):
                            best = max(best, scores[y * n_right + x, tile, lane])
                    result[probe, block * _LANES + lane, tile] = np.rint(
                        best * (FULL_AGREEMENT / (64 * n_planes))
                    )
    return result

"""Distances between maps of angles, such as iris codes, which must be aligned before they are compared."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.compiled import kernel, popcount
from polyfuse.core.errors import InputError
from polyfuse.core.reduction import slices

HIDDEN = 0  # A cell that shows nothing, such as one under an eyelid. The others are 1..levels.
FULL_AGREEMENT = 127
_SIDE = 8  # A tile is 8 x 8 cells, so each of its bit planes is one word.
_PLANES = 4
_LANES = 128  # Templates compared at once: their words stay in the cache through all shifts.
_BLUR, _SKETCH_STRIDE, _SKETCH_SHIFT = 1.6, 4, 3  # In cells.
_SKETCH_LENGTH = 2**10  # Sketches hold whole numbers, whose products are exact in any order of summing.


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

    def windows(self, probes: Array, templates: "Array | Packed", n_windows: int) -> Array:
        """Return distance[probe, template, window]: 0 if equal, and about 0.5 if unrelated or hidden.

        Windows are equal runs of tiles, so their mean is the same for any number of them.

        >>> code = np.random.default_rng(0).integers(1, 5, IRIS_CODE.shape)
        >>> IRIS_CODE.windows(code.reshape(1, -1), np.roll(code, 3, axis=1).reshape(1, -1), 2).round(3) + 0
        array([[[0., 0.]]], dtype=float32)
        """
        edges = np.linspace(0, self.n_tiles, n_windows + 1)[:, None]
        shares = np.diff(np.clip(edges - np.arange(self.n_tiles), 0, 1), axis=0).T.astype(np.float32)
        packed = templates if isinstance(templates, Packed) else self.pack(templates)
        distances = np.empty((len(probes), packed.size, n_windows), np.float32)
        for rows in slices(len(probes), max(2**22 // (self.n_tiles * max(packed.size, 1)), 1)):
            differences = np.float32(FULL_AGREEMENT) - self.agreement(probes[rows], packed)
            np.matmul(differences.swapaxes(1, 2), shares, out=distances[rows])
        # Scaled last, so that whole tiles add up exactly, whatever else is compared at the same time.
        return distances * np.float32(n_windows / self.n_tiles / (2 * FULL_AGREEMENT))

    def pack(self, maps: Array) -> "Packed":
        """Prepare maps[map, cell] for `agreement`."""
        words = np.zeros((-(-len(maps) // _LANES), self.n_tiles, _PLANES, _LANES), np.uint64)
        for block, rows in enumerate(slices(len(maps), _LANES)):
            _pack(self._bits(maps[rows]), self.stride, self._corners, words[block])
        return Packed(words, len(maps))

    def agreement(self, maps: Array, others: "Packed") -> Array:
        """Return int8 agreement[map, tile, other]: FULL_AGREEMENT if equal, and about 0 if unrelated."""
        result = np.empty((len(maps), self.n_tiles, others.size), np.int8)
        shifts = (2 * self.reach[0] + 1, 2 * self.reach[1] + 1)
        for rows in slices(len(maps), _LANES):
            bits = self._framed(self._bits(maps[rows]))
            _agree(
                bits,
                self.stride,
                self._corners,
                others.words,
                self.levels // 2,
                shifts,
                self.slack,
                result[rows],
            )
        return result

    def sketch(self, maps: Array) -> Array:
        """Return a few hundred numbers for each map: its angles as vectors, blurred and thinned out."""
        return np.concatenate([self._sketches(maps[rows], [0], [0])[:, 0] for rows in slices(len(maps), 32)])

    def likeness(self, probes: Array, sketches: Array) -> Array:
        """Return [probe, template]: a rough agreement, several times cheaper than the real one."""
        shifts = [
            _SKETCH_SHIFT * np.arange(-(far // _SKETCH_SHIFT), far // _SKETCH_SHIFT + 1) for far in self.reach
        ]
        shifted = self._sketches(probes, *shifts)
        products = shifted.reshape(-1, shifted.shape[2]) @ sketches.T
        return np.asarray(products.reshape(*shifted.shape[:2], -1).max(1))

    def _sketches(self, maps: Array, downs: Any, rights: Any) -> Array:
        """Return sketches[map, shift, value]."""
        turns = np.exp(2j * np.pi * np.arange(self.levels) / self.levels)
        parts = np.array([[0, *turns.real], [0, *turns.imag]], np.float32)
        cells = maps.astype(np.intp).reshape(-1, *self.shape)
        vectors = np.stack([part.take(cells, mode="clip") for part in parts])
        rows, columns = _blurs(self.shape[0], downs, False), _blurs(self.shape[1], rights, self.wraps)
        blurred = (rows @ vectors @ columns.T).reshape(
            2, len(maps), len(downs), -1, len(rights), len(columns) // len(rights)
        )
        sketches = blurred.transpose(1, 2, 4, 0, 3, 5).reshape(len(maps), len(downs) * len(rights), -1)
        lengths = np.sqrt(np.einsum("msv,msv->ms", sketches, sketches))[:, :, None]
        return np.asarray(np.rint(sketches * (_SKETCH_LENGTH / np.maximum(lengths, 1e-6))))

    def _framed(self, bits: Array) -> Array:
        """Add what the largest shifts reach: hidden cells, or the columns from the other end."""
        (height, width), (down, right) = self.shape, self.reach
        framed = np.zeros((len(bits), height + 2 * down, width + 2 * right), np.uint8)
        rows = framed[:, down : down + height]
        rows[:, :, right : right + width] = bits
        if self.wraps:
            rows[:, :, :right], rows[:, :, -right:] = bits[:, :, -right:], bits[:, :, :right]
        return framed

    @cached_property
    def _corners(self) -> Array:
        """Each tile's first row and column. Tiles go column by column, so an iris's windows are sectors."""
        columns, rows = np.mgrid[: self.shape[1] : _SIDE * self.stride, : self.shape[0] : _SIDE * self.stride]
        return np.stack([rows.ravel(), columns.ravel()], axis=1)

    def _bits(self, maps: Array) -> Array:
        """Give each cell a bit that says it shows, then a code whose Hamming distance counts steps."""
        if maps.shape[1] != self.width or not 0 <= maps.min() <= maps.max() <= self.levels:
            raise InputError(f"This view needs {self.width} values from 0 to {self.levels} for each sample.")
        half = self.levels // 2
        codes = [
            1 + sum(2 << plane for plane in range(half) if (level - plane) % self.levels < half)
            for level in range(self.levels)
        ]
        return np.array([0, *codes], np.uint8).take(maps.astype(np.uint8)).reshape(-1, *self.shape)


class Packed(NamedTuple):
    words: Array  # [block, tile, plane, lane]
    size: int

    def take(self, maps: Array) -> "Packed":
        blocks, lanes = np.divmod(np.resize(maps, (-(-len(maps) // _LANES), _LANES)), _LANES)
        return Packed(np.ascontiguousarray(self.words[blocks, :, :, lanes].transpose(0, 2, 3, 1)), len(maps))


def _blurs(size: int, shifts: Any, wraps: bool) -> Array:
    """Return weights[shift and point, cell]: a Gaussian round each of a sketch's points along one axis."""
    points = np.add.outer(shifts, np.arange(_SKETCH_STRIDE // 2, size, _SKETCH_STRIDE)).reshape(-1, 1)
    apart = (np.arange(size) - points + size // 2) % size - size // 2 if wraps else np.arange(size) - points
    return np.asarray(np.exp(-0.5 * (apart / _BLUR) ** 2) * (abs(apart) < 4 * _BLUR), np.float32)


IRIS_CODE = AngleMap((16, 256), levels=4, reach=(0, 16), slack=(0, 2), wraps=True)
LINE_ORIENTATION = AngleMap((64, 64), levels=6, reach=(7, 7), slack=(2, 2), stride=2)
DISTANCES = {"iris-code": IRIS_CODE, "line-orientation": LINE_ORIENTATION}


@kernel
def _tile_words(bits: Array, stride: int) -> Array:
    """Return words[plane, y, x]: the tile that starts at each cell. A word extends its neighbour's."""
    height, width = bits.shape
    words = np.zeros((_PLANES, height + stride, width), np.uint64)
    runs = np.zeros(width + stride, np.uint64)  # One byte for each plane.
    for y in range(height - 1, -1, -1):
        for x in range(width - 1, -1, -1):
            spread = np.int64(bits[y, x]) * 0x204081 & 0x01010101
            runs[x] = np.int64(runs[x + stride]) << 1 & 0xFEFEFEFE | spread
        for plane in range(_PLANES):
            for x in range(width):
                run = runs[x] >> np.uint64(8 * plane) & np.uint64(255)
                words[plane, y, x] = words[plane, y + stride, x] << np.uint64(8) | run
    return words


@kernel
def _pack(bits: Array, stride: int, corners: Array, lanes: Array) -> None:
    for lane in range(len(bits)):
        words = _tile_words(bits[lane], stride)
        for tile in range(len(corners)):
            for plane in range(_PLANES):
                lanes[tile, plane, lane] = words[plane, corners[tile, 0], corners[tile, 1]]


@kernel
def _agree(
    bits: Array,
    stride: int,
    corners: Array,
    others: Array,
    n_bits: int,
    shifts: tuple[int, int],
    slack: tuple[int, int],
    result: Array,
) -> None:
    n_tiles, n_shifts = len(corners), shifts[0] * shifts[1]
    scores = np.empty((n_shifts, n_tiles, _LANES), np.int16)
    for index in range(len(bits)):
        words = _tile_words(bits[index], stride)
        for block in range(len(others)):
            n_lanes = min((result.shape[2] - block * _LANES + 31) // 32 * 32, _LANES)  # Whole vectors.
            for tile in range(n_tiles):
                for shift in range(n_shifts):
                    y, x = corners[tile, 0] + shift // shifts[1], corners[tile, 1] + shift % shifts[1]
                    shows = words[0, y, x]
                    first = words[1, y, x]
                    second = words[2, y, x]
                    third = words[3, y, x]
                    for lane in range(n_lanes):
                        both = shows & others[block, tile, 0, lane]
                        steps = popcount((first ^ others[block, tile, 1, lane]) & both)
                        steps += popcount((second ^ others[block, tile, 2, lane]) & both)
                        steps += popcount((third ^ others[block, tile, 3, lane]) & both)
                        scores[shift, tile, lane] = n_bits * popcount(both) - 2 * steps
            best = _aligned(scores, shifts, slack, n_lanes)
            scale = np.float32(FULL_AGREEMENT / (_SIDE * _SIDE * n_bits))
            for tile in range(n_tiles):
                part = result[index, tile, block * _LANES : (block + 1) * _LANES]
                for lane in range(len(part)):
                    part[lane] = np.rint(best[tile, lane] * scale)


@kernel
def _aligned(scores: Array, shifts: tuple[int, int], slack: tuple[int, int], n_lanes: int) -> Array:
    """Return each tile's best of scores[shift, tile, lane] within `slack` of the lane's best shift."""
    n_shifts, n_tiles, _ = scores.shape
    lowest = np.int16(-(2**15))
    total, highest = np.empty(_LANES, np.int16), np.full(_LANES, lowest)
    down, right = np.zeros(_LANES, np.int16), np.zeros(_LANES, np.int16)
    for shift in range(n_shifts):
        y, x = divmod(shift, shifts[1])
        total.fill(0)
        for tile in range(n_tiles):
            for lane in range(n_lanes):
                total[lane] += scores[shift, tile, lane]
        for lane in range(n_lanes):
            if total[lane] > highest[lane]:
                highest[lane], down[lane], right[lane] = total[lane], y, x
    best, ceiling = np.full((n_tiles, _LANES), lowest), np.empty(_LANES, np.int16)
    for shift in range(n_shifts):
        y, x = divmod(shift, shifts[1])
        for lane in range(n_lanes):
            near = (abs(down[lane] - y) <= slack[0]) & (abs(right[lane] - x) <= slack[1])
            ceiling[lane] = 2**15 - 1 if near else lowest
        for tile in range(n_tiles):
            for lane in range(n_lanes):
                best[tile, lane] = max(best[tile, lane], min(scores[shift, tile, lane], ceiling[lane]))
    return best

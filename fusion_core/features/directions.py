"""Two descriptions of a mesh (Vigneron 2007, section 5.1), each of 16 values in each of 4 x 4 blocks."""

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.compiled import kernel

WIDTH = 256
_BLOCKS = 4
_RAYS = np.array([(0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1)])  # (down, right)


def gradient_distribution(along_x: Array, along_y: Array) -> Array:
    """Return CGD: the share of each block's gradient strength that points in each of 16 directions.

    >>> gradient_distribution(np.zeros((8, 8)), np.ones((8, 8)))[:6].round(6).tolist()
    [0.0, 0.0, 0.0, 0.0, 1.0, 0.0]
    """
    sums = _sum_by_direction(np.asarray(along_x, np.float32), np.asarray(along_y, np.float32))
    sums += 1e-12  # A flat block favours no direction.
    return np.asarray(sums / sums.sum(axis=2, keepdims=True), np.float32).ravel()


def distance_distribution(white: Array) -> Array:
    """Return DDD: each block's mean steps to the other colour along 8 rays, for white and then black pixels.

    Rays start east, turn anticlockwise and wrap round the borders. None goes further than
    the map's shorter side. A pixel adds 0 to the other colour's values.

    >>> distance_distribution(np.tile([True, False], (8, 4)))[:8].tolist()
    [0.5, 0.5, 4.0, 0.5, 0.5, 0.5, 4.0, 0.5]
    """
    return _mean_steps(np.ascontiguousarray(white, np.uint8)).astype(np.float32).ravel()


@kernel
def _sum_by_direction(along_x: Array, along_y: Array) -> Array:
    height, width = along_x.shape
    sums = np.zeros((_BLOCKS, _BLOCKS, 16))
    direction, strength = np.empty(width, np.int32), np.empty(width, np.float32)
    block = np.arange(width) * _BLOCKS // width
    near, far = np.float32(np.tan(np.pi / 16)), np.float32(np.tan(3 * np.pi / 16))
    for y in range(height):
        for x in range(width):  # Comparisons in place of an arctangent, so that the loop vectorises.
            a, b = abs(along_x[y, x]), abs(along_y[y, x])
            turn = (b > near * a) + (b > far * a) + (far * b > a) + (near * b > a)
            turn = 8 - turn if along_x[y, x] < 0 else turn
            direction[x] = (-turn if along_y[y, x] < 0 else turn) & 15
            strength[x] = np.sqrt(a * a + b * b)
        for x in range(width):
            sums[y * _BLOCKS // height, block[x], direction[x]] += strength[x]
    return sums


@kernel
def _mean_steps(white: Array) -> Array:
    height, width = white.shape
    sums, pixels = np.zeros((_BLOCKS, _BLOCKS, 2, 8)), np.zeros((_BLOCKS, _BLOCKS, 1, 1))
    turned = white.T.copy()
    for ray, (down, right) in enumerate(_RAYS):
        steps = _steps(white, down, right) if down else _steps(turned, right, down).T.copy()
        for y in range(height):
            for block in range(_BLOCKS):
                start, stop = -(-block * width // _BLOCKS), -(-(block + 1) * width // _BLOCKS)
                lengths, colours = steps[y, start:stop], white[y, start:stop]
                both = whites = 0
                for x in range(len(lengths)):
                    both += lengths[x]
                    whites += lengths[x] * colours[x]
                sums[y * _BLOCKS // height, block, 0, ray] += whites
                sums[y * _BLOCKS // height, block, 1, ray] += both - whites
                pixels[y * _BLOCKS // height, block, 0, 0] += (stop - start) * (ray == 0)
    return sums / pixels


@kernel
def _steps(white: Array, down: int, right: int) -> Array:
    """A ray is one step longer than its neighbour's. Sweep the rows against it until nothing changes."""
    height, width = white.shape
    longest = min(height, width)
    steps = np.full((height, width), longest, np.int32)
    for swept in range(height + longest):
        y = (-down * swept) % height
        ahead, changed = (y + down) % height, False
        cut = right % width
        for start, stop, move in ((0, width - cut, cut), (width - cut, width, cut - width)):
            mine, theirs = white[y, start:stop], white[ahead, start + move : stop + move]
            lengths, following = steps[y, start:stop], steps[ahead, start + move : stop + move]
            for x in range(len(mine)):
                length = min(following[x] + 1, longest) if mine[x] == theirs[x] else 1
                changed |= length != lengths[x]
                lengths[x] = length
        if swept >= height and not changed:
            break
    return steps

"""Plain loops for the image features and the distances between angle maps."""

import itertools
import math

import numpy as np

RAYS = [(0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1)]


def cgd(image):
    height, width = image.shape
    sums = np.zeros((4, 4, 16))

    def at(y, x):
        return float(image[min(max(y, 0), height - 1), min(max(x, 0), width - 1)])

    for y, x in np.ndindex(height, width):
        smoothing = ((-1, 1), (0, 2), (1, 1))
        dx = sum(weight * (at(y + k, x + 1) - at(y + k, x - 1)) for k, weight in smoothing)
        dy = sum(weight * (at(y + 1, x + k) - at(y - 1, x + k)) for k, weight in smoothing)
        direction = round(math.degrees(math.atan2(dy, dx)) / 22.5) % 16
        sums[4 * y // height, 4 * x // width, direction] += math.hypot(dx, dy)
    return [value / sum(block) if any(block) else 1 / 16 for block in sums.reshape(16, 16) for value in block]


def ddd(white):
    height, width = white.shape
    sums, pixels = np.zeros((4, 4, 2, 8)), np.zeros((4, 4, 1, 1))
    for y, x in np.ndindex(height, width):
        block = (4 * y // height, 4 * x // width)
        pixels[block] += 1
        for ray, (down, right) in enumerate(RAYS):
            steps = 1
            while steps < min(height, width):
                if white[(y + steps * down) % height, (x + steps * right) % width] != white[y, x]:
                    break
                steps += 1
            sums[block][0 if white[y, x] else 1, ray] += steps
    return (sums / pixels).ravel()


def tile_distances(probe, template, *, levels, reach, slack, stride, wraps):
    """Count steps round the circle, cell by cell. A cell that either map hides counts as half unlike."""
    height, width = probe.shape
    side = 8 * stride

    def steps(y, x, down, right):
        from_y, from_x = y + down, (x + right) % width if wraps else x + right
        if not (0 <= from_y < height and 0 <= from_x < width and probe[from_y, from_x] and template[y, x]):
            return levels / 4
        turn = abs(int(probe[from_y, from_x]) - int(template[y, x]))
        return min(turn, levels - turn)

    def tile(top, left, shift):
        cells = itertools.product(range(top, top + side, stride), range(left, left + side, stride))
        return sum(steps(y, x, *shift) for y, x in cells)

    table = {
        shift: [tile(top, left, shift) for left in range(0, width, side) for top in range(0, height, side)]
        for shift in itertools.product(*(range(-most, most + 1) for most in reach))
    }
    best = min(table, key=lambda shift: sum(table[shift]))
    near = [row for shift, row in table.items() if all(abs(np.subtract(shift, best)) <= slack)]
    return np.min(near, axis=0) / (64 * levels / 2)

"""Window distances between transformed probes and templates: in full, and with early dropping."""

from typing import NamedTuple

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.compiled import reordering_kernel
from polyfuse.core.identification.candidates import NOBODY

_TILE = 1024


class Probes(NamedTuple):
    values: Array  # [probe, feature]: the Euclidean views side by side.
    intact: Array  # [probe, window]

    def take(self, rows: Array) -> "Probes":
        return Probes(self.values[rows], self.intact[rows])


class Layout(NamedTuple):
    edges: Array  # Of all windows.
    first_windows: Array  # Of each view, and then the number of windows.
    weights: Array  # [view]
    knees: Array  # [view]; inf leaves a plain sum of squares.


@reordering_kernel
def _square(probe: Array, template: Array, start: int, stop: int) -> float:
    total = np.float32(0)
    for feature in range(np.uint64(start), np.uint64(stop)):  # Unsigned, so that nothing checks for wrapping.
        total += (probe[feature] - template[feature]) * (probe[feature] - template[feature])
    return total  # type: ignore[return-value]


@reordering_kernel
def user_distances(
    probes: Array,
    intact: Array,
    templates: Array,
    starts: Array,
    edges: Array,
    first_windows: Array,
    weights: Array,
    knees: Array,
    users: Array,
    extra: Array,
) -> Array:
    """Return each probe's distance to the nearest template of users[probe, slot]; inf for NOBODY.

    A view's distance is K * knee * (the geometric mean of 1 + square / knee over intact windows - 1).
    extra[probe, template], unless empty, is added.
    """
    distances = np.full(users.shape, np.inf, np.float32)
    for probe in range(len(probes)):
        values = probes[probe]
        for slot in range(users.shape[1]):
            user = users[probe, slot]
            if user == NOBODY:
                continue
            for template in range(starts[user], starts[user + 1]):
                total, other = extra[probe, template] if extra.shape[1] else 0.0, templates[template]
                for view in range(len(weights)):
                    first, last, slope = first_windows[view], first_windows[view + 1], 1 / knees[view]
                    plain, product, count = 0.0, 1.0, 0
                    for window in range(first, last):
                        if intact[probe, window]:
                            square = _square(values, other, edges[window], edges[window + 1])
                            plain += square
                            product *= 1 + square * slope
                            count += 1
                    mean = (product ** (1 / count) - 1) / slope if slope else plain / count
                    total += weights[view] * (last - first) * mean
                distances[probe, slot] = min(distances[probe, slot], total)
    return distances


@reordering_kernel
def survive(
    probes: Array,
    intact: Array,
    templates: Array,
    heads: Array,
    starts: Array,
    edges: Array,
    checks: Array,
    limits: Array,
) -> tuple[Array, int]:
    """Return users[probe, slot] with a template that passes every check, and the features spent on the rest.

    heads[feature, template] is the first window, which the first check ends with.
    """
    users = np.full((len(probes), len(starts) - 1), NOBODY, np.int32)
    counts, latest = np.zeros(len(probes), np.int64), np.zeros(len(probes), np.int64)
    partial, alive, work = np.empty(_TILE, np.float32), np.empty(_TILE, np.uint32), 0
    for first in range(0, len(templates), _TILE):
        tile = templates[first : first + _TILE]
        for probe in range(len(probes)):
            values = probes[probe]
            partial[:] = 0
            for feature in range(len(heads) if intact[probe, 0] else 0):
                value, column = values[feature], heads[feature, first:]
                for row in range(len(tile)):
                    partial[row] += (value - column[row]) * (value - column[row])
            n_alive = 0
            for row in range(len(tile)):
                alive[n_alive] = row
                n_alive += partial[row] <= limits[0]
            work += (len(tile) - n_alive) * edges[1]
            for check in range(1, len(checks)):
                before, n_alive = n_alive, 0
                for row in alive[:before]:
                    for window in range(checks[check - 1], checks[check]):
                        if intact[probe, window]:
                            partial[row] += _square(values, tile[row], edges[window], edges[window + 1])
                    alive[n_alive] = row
                    n_alive += partial[row] <= limits[check]
                work += (before - n_alive) * edges[checks[check]]
            for row in alive[:n_alive]:
                while starts[latest[probe] + 1] <= first + row:
                    latest[probe] += 1
                if not counts[probe] or users[probe, counts[probe] - 1] != latest[probe]:
                    users[probe, counts[probe]] = latest[probe]
                    counts[probe] += 1
    return users, work


def mated_partials(probes: Probes, templates: Array, starts: Array, edges: Array, mates: Array) -> Array:
    """Return [probe, window]: the running sum of squares to the mate's nearest template."""
    partials = np.empty(probes.intact.shape)
    for probe, mate in enumerate(mates):
        squares = np.square(templates[starts[mate] : starts[mate + 1]] - probes.values[probe])
        running = np.cumsum(np.add.reduceat(squares, edges[:-1], 1) * probes.intact[probe], 1)
        partials[probe] = running[running[:, -1].argmin()]
    return partials

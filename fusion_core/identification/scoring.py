"""Window distances between transformed probes and templates: in full, and with early dropping."""

from typing import NamedTuple

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.compiled import reordering_kernel
from polyfuse.core.identification.candidates import NOBODY

_TILE = 512


class Probes(NamedTuple):
    values: Array  # [probe, feature]: the Euclidean views side by side.
    intact: Array  # [probe, window]

    def take(self, rows: Array) -> "Probes":
        return Probes(self.values[rows], self.intact[rows])

    def masks(self, edges: Array) -> Array:
        """Return [probe, feature]: 1 where intact."""
        return np.repeat(self.intact.astype(np.float32), np.diff(edges), 1)


class WindowLayout(NamedTuple):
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
                    if not count:  # The probe lacks this view.
                        continue
                    mean = (product ** (1 / count) - 1) / slope if slope else plain / count
                    total += weights[view] * (last - first) * mean
                distances[probe, slot] = min(distances[probe, slot], total)
    return distances


@reordering_kernel
def _masked_square(probe: Array, mask: Array, template: Array, start: int, stop: int) -> float:
    total = np.float32(0)
    for feature in range(np.uint64(start), np.uint64(stop)):
        total += mask[feature] * (probe[feature] - template[feature]) * (probe[feature] - template[feature])
    return total  # type: ignore[return-value]


@reordering_kernel
def survive(
    probes: Array, masks: Array, templates: Array, heads: Array, owners: Array, stops: Array, limits: Array
) -> tuple[Array, int]:
    """Return [probe, user]: minus the sum of squares to the nearest surviving template, or -inf for none.

    A template is dropped if its sum up to feature stops[i] passes limits[i]; the last stop is the width.
    heads[feature, template] runs to the first stop. Also returns how many features were compared.
    """
    closeness = np.full((len(probes), owners[-1] + 1), -np.inf, np.float32)
    partial, alive, work = np.empty(_TILE, np.float32), np.empty(_TILE, np.uint32), 0
    for first in range(0, len(templates), _TILE):
        tile, own = templates[first : first + _TILE], owners[first:]
        for probe in range(len(probes)):
            values, mask, found = probes[probe], masks[probe], closeness[probe]
            partial.fill(0)
            for feature in range(len(heads)):
                value, weight, column = values[feature], mask[feature], heads[feature, first:]
                for row in range(len(tile)):
                    partial[row] += weight * (value - column[row]) * (value - column[row])
            n_alive = 0
            for row in range(len(tile)):
                alive[n_alive] = row
                n_alive += partial[row] <= limits[0]
            work += len(tile) * stops[0]
            for check in range(1, len(stops)):
                start, stop, before, n_alive = stops[check - 1], stops[check], n_alive, 0
                for row in alive[:before]:
                    partial[row] += _masked_square(values, mask, tile[row], start, stop)
                    alive[n_alive] = row
                    n_alive += partial[row] <= limits[check]
                work += before * (stop - start)
            for row in alive[:n_alive]:
                found[own[row]] = max(found[own[row]], -partial[row])
    return closeness, work


def mated_partials(probes: Array, masks: Array, templates: Array, starts: Array, mates: Array) -> Array:
    """Return [probe, feature]: the running sum of squares to the mate's nearest template."""
    partials = np.empty(probes.shape)
    for probe, mate in enumerate(mates):
        squares = np.square(templates[starts[mate] : starts[mate + 1]] - probes[probe]) * masks[probe]
        partials[probe] = np.cumsum(squares[squares.sum(1).argmin()], dtype=np.float64)
    return partials

"""Sums of n log n over the tables of every pair of members in one class.

The sums are fixed-point integers, so they add exactly: no order, tiling or way of counting changes a bit of
a result, a constant member shares exactly nothing, and a clone exactly everything.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import void
from numba.core import cgutils
from numba.extending import intrinsic

from polyfuse.core.codes import Array
from polyfuse.core.compiled import kernel

# What is summed for a pair, over the samples where both members answered.
SAMPLES = 0  # How many there are.
TOTAL = 1  # n log n of that number.
MARGINS = 2  # n log n over both members' margins.
CELLS = 3  # n log n over the table's cells.
CHANCE = 4  # What CELLS is expected to be if the members are shuffled.
N_SUMS = 5

RUN = 32  # A sample's entries are read in runs of this length, so this many spare ones must follow them.

_TABULATED = 2**16
_QUEUE = 2**13
_MEMO = 2**15
_STEPS = 64  # Totals at which chance is worked out, between one power of two and the next.
_SMALL = 64  # Equal margins below this are handled once.
_SERIES_FROM = 8.0  # An expected count from which three moments are within 0.002 of the exact sum.

# Numba turns a signed plus an unsigned number into a float, and checks signed indices for wrapping around.
_signed: Any = np.int64
_unsigned: Any = np.uint64


class Logarithms(NamedTuple):
    scale: float  # One nat, in fixed point.
    table: Array  # n log n of small n.
    memo: Array  # Rows of (total, margins, expected n log n, slope). No rows if chance is not wanted.


def fixed_point_scale(n_rows: int) -> float:
    """Return the finest scale at which no sum over so many rows overflows."""
    return float(2 ** (60 - math.ceil(math.log2(n_rows * math.log(n_rows + 1) + 2))))


def logarithms(scale: float, largest: int, *, chance: bool) -> Logarithms:
    table = np.empty(min(largest + 1, _TABULATED), np.int64)
    _tabulate(table, scale)
    return Logarithms(scale, table, np.zeros((_MEMO if chance else 0, 4), np.int64))


@kernel
def _tabulate(table: Array, scale: float) -> None:
    for count in range(len(table)):
        table[count] = _fixed(count, scale)


@kernel
def _fixed(count: float, scale: float) -> int:
    return int(count * math.log(max(count, 1)) * scale + 0.5)


@kernel
def _nlogn(count: int, table: Array, scale: float) -> int:
    return table[_unsigned(count)] if count < _TABULATED else _fixed(count, scale)


@kernel
def _expected_cell(total: int, low: int, high: int, table: Array, scale: float) -> int:
    """Return the mean n log n of a cell whose margins are `low` <= `high`. The cell is hypergeometric."""
    if high == total:
        return _nlogn(low, table, scale)
    mean = low / total * high
    if mean >= _SERIES_FROM:
        spread = (1 - low / total) * (total - high) / (total - 1)  # The variance over the mean.
        skew = (1 - 2 * low / total) * (total - 2 * high) / (total - 2)  # The third moment over the variance.
        excess = spread / 2 + spread * (spread / 4 - skew / 6) / mean
        return int((mean * math.log(mean) + excess) * scale + 0.5)
    # Chances relative to the least possible count's; with so small a mean they cannot overflow.
    count = max(low + high - total, 0)
    weight = weights = 1.0
    weighted = float(table[count])
    while count < low and weight > 1e-9 * weights:
        weight *= float(low - count) * (high - count) / (float(count + 1) * (total - low - high + count + 1))
        count += 1
        weights += weight
        weighted += weight * table[count]
    return int(weighted / weights + 0.5)


@kernel
def _expected_cells(
    total: int, margin: int, others: Array, start: int, stop: int, scale: float, table: Array, memo: Array
) -> int:
    """Sum `_expected_cell` between one margin and the (margin, repeats) rows others[start:stop]."""
    # With gaps every pair has its own total. Small cells vary slowly with it, so they are interpolated.
    bits = 0
    while total >> bits >= 2 * _STEPS:
        bits += 1
    expected = 0
    for at in range(_unsigned(start), _unsigned(stop)):
        low, high = min(margin, others[at, 0]), max(margin, others[at, 0])
        below = total >> bits << bits if low * high < _SERIES_FROM * total and 2 * high < total else total
        slot = _unsigned(below * 7919 + high * 181 + low) % _unsigned(_MEMO)
        if memo[slot, 0] != below or memo[slot, 1] != low << 32 | high:
            memo[slot, 0], memo[slot, 1], memo[slot, 3] = below, low << 32 | high, 0
            memo[slot, 2] = _expected_cell(below, low, high, table, scale)
        if below < total and memo[slot, 3] == 0:
            memo[slot, 3] = _expected_cell(below + (1 << bits), low, high, table, scale) - memo[slot, 2]
        expected += others[at, 1] * (memo[slot, 2] + (memo[slot, 3] * (total - below) >> bits))
    return expected


@kernel
def _note_margin(margin: int, margins: Array, start: int, stop: int, places: Array) -> int:
    """Add to the (margin, repeats) rows margins[start:stop], and return their new end."""
    if margin < 2:  # Its cells hold 0 or 1 whatever the shuffle.
        return stop
    if margin < _SMALL:
        place = places[margin]
        if start <= place < stop and margins[place, 0] == margin:
            margins[place, 1] += 1
            return stop
        places[margin] = stop
    margins[stop, 0], margins[stop, 1] = margin, 1
    return stop + 1


@intrinsic  # type: ignore[untyped-decorator]
def _copy_run(_typing: Any, target: Any, to: Any, source: Any, start: Any) -> Any:
    """In a kernel, set target[to : to + RUN] from source[start:] in vector moves. A loop stays scalar."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = [
            builder.gep(
                context.make_array(signature.args[at])(context, builder, arguments[at]).data,
                [arguments[at + 1]],
            )
            for at in (0, 2)
        ]
        cgutils.raw_memcpy(builder, *pointers, cgutils.intp_t(RUN), source.dtype.bitwidth // 8)

    return void(target, to, source, start), generate


@kernel
def add_cells(
    first: Array, sizes: Array, missing: Array,
    entries: Array, begin: Array, end: Array, holders: Array, start: Array, owner: Array,
    counted: Array, split: int, scale: float, table: Array, memo: Array, sums: Array,
) -> None:  # fmt: skip
    """Add one class to sums[left, right, N_SUMS]. Cells come from `counted` if it has rows, else from lists.

    A left member's table against all right members is made one row at a time and never held whole.
    """
    n_members, n_rare = len(missing), _signed(first[-1])
    gaps, widest = False, 0
    for member in range(n_members):
        gaps |= sizes[missing[member]] > 0
        widest = max(widest, first[member + 1] - first[member] + 1)
    cells = np.zeros(len(sizes), np.uint32)
    rest = np.zeros(len(sizes), np.uint32)  # Each column's samples that no row has claimed yet.
    queue = np.zeros(_QUEUE + n_members + RUN, np.uint32)
    spent = np.zeros(n_members, np.int64)
    joint = np.zeros(n_members, np.int64)
    # The cells in a missing column, by row and right member; and those in the missing row.
    lost = np.zeros((n_members, widest if gaps else 0), np.int64)
    lost_row = np.zeros(len(sizes), np.uint32)
    margins = np.zeros((2 * widest, 2), np.int64)
    places = np.zeros(_SMALL, np.int64)
    for left in range(len(sums)):
        nearest = max(left, split)
        rights = range(_unsigned(nearest), _unsigned(n_members))
        columns = range(_unsigned(first[nearest]), _unsigned(len(sizes)))
        for column in columns:
            rest[column], lost_row[column] = sizes[column], 0
        for row in range(_signed(first[left]), _signed(first[left + 1])):
            size = _signed(sizes[row])
            if gaps:
                for right in rights:
                    lost[right, row - first[left]] = rest[missing[right]]
                if row == missing[left]:
                    for column in columns:
                        lost_row[column] = rest[column]
            visited = 0
            if len(counted):
                visited = n_rare if size else 0
                for column in range(_unsigned(first[nearest]), _unsigned(visited)):
                    cells[column] = counted[row, column]
            else:
                # Fixed-length copies string the samples' lists together, with no branch to mispredict.
                queued = _unsigned(0)
                for held in range(start[row], start[row + 1]):
                    if queued > _QUEUE:
                        for at in range(queued):
                            cells[queue[at]] += 1
                        visited, queued = n_rare, _unsigned(0)
                    sample = holders[held]
                    source = _unsigned(begin[sample])
                    length = _unsigned(end[sample]) - source
                    run = _unsigned(0)
                    while run == 0 or run < length:
                        _copy_run(queue, queued + run, entries, source + run)
                        run += _unsigned(RUN)
                    queued += length
                    begin[sample] += not split  # Later members do not pair with this one again.
                for at in range(queued):
                    cells[queue[at]] += 1
                visited += _signed(queued)
            if 2 * visited > n_rare - first[nearest]:
                for right in rights:
                    information = claimed = 0
                    for column in range(first[right], first[right + _unsigned(1)]):
                        count = _signed(cells[column])
                        cells[column] = 0
                        rest[column] -= count
                        claimed += count
                        information += _nlogn(count, table, scale)
                    joint[right] += information
                    spent[right] = claimed
            elif visited:  # Few cells are occupied: visit those again. A second visit finds 0.
                for at in range(_unsigned(visited)):
                    column = queue[at]
                    count = _signed(cells[column])
                    cells[column] = 0
                    rest[column] -= count
                    spent[owner[column]] += count
                    joint[owner[column]] += _nlogn(count, table, scale)
            for right in rights:
                count = size - spent[right]
                spent[right] = 0
                rest[_unsigned(n_rare) + right] -= count
                joint[right] += _nlogn(count, table, scale)
            if gaps:
                for right in rights:
                    lost[right, row - first[left]] -= rest[missing[right]]
                if row == missing[left]:
                    for column in columns:
                        lost_row[column] -= rest[column]
        # What is left of each column is the usual label's row.
        if missing[left] == n_rare + left:
            for column in columns:
                lost_row[column] = rest[column]
        for right in range(nearest, n_members):
            information = joint[right] + _nlogn(_signed(rest[n_rare + right]), table, scale)
            for column in range(first[right], first[right + 1]):
                information += _nlogn(_signed(rest[column]), table, scale)
            joint[right] = 0
            sums[left, right - split, CELLS] += information
            if sizes[missing[left]] or sizes[missing[right]]:
                lost[right, first[left + 1] - first[left]] = rest[missing[right]]
                _add_gapped_pair(
                    first, sizes, missing, left, right, lost, lost_row, margins, places,
                    split, scale, table, memo, sums,
                )  # fmt: skip


@kernel
def _add_gapped_pair(
    first: Array, sizes: Array, missing: Array, left: int, right: int, lost: Array, lost_row: Array,
    margins: Array, places: Array, split: int, scale: float, table: Array, memo: Array, sums: Array,
) -> None:  # fmt: skip
    """Take the missing row and column out of a pair's cells, and add the margins of what remains."""
    total = dropped = information = middle = stop = _signed(0)  # A literal would compile callees again.
    for side in range(2):
        member, middle, total = right if side else left, stop, _signed(0)
        n_labels = _signed(first[member + 1] - first[member])
        for label in range(n_labels + 1):
            column = first[member] + label if label < n_labels else first[-1] + member
            gone = _signed(lost_row[column]) if side else lost[right, label]
            if side or column != missing[member]:
                dropped += _nlogn(gone, table, scale)
            if column != missing[member]:
                margin = sizes[column] - gone
                total += margin
                information += _nlogn(margin, table, scale)
                if len(memo):
                    stop = _note_margin(margin, margins, middle, stop, places)
    expected = 0
    for at in range(middle):
        expected += margins[at, 1] * _expected_cells(
            total, margins[at, 0], margins, middle, stop, scale, table, memo
        )
    sums[left, right - split, SAMPLES] += total
    sums[left, right - split, TOTAL] += _nlogn(total, table, scale)
    sums[left, right - split, MARGINS] += information
    sums[left, right - split, CELLS] -= dropped
    sums[left, right - split, CHANCE] += expected


@kernel
def add_margins(
    first: Array, sizes: Array, missing: Array,
    total: int, split: int, scale: float, table: Array, memo: Array, sums: Array,
) -> None:  # fmt: skip
    """Add all but CELLS for the pairs that miss nothing, in all of which a member has the same margins."""
    n_members = len(missing)
    own = np.zeros(n_members, np.int64)
    margins = np.zeros((len(sizes), 2), np.int64)
    bounds = np.zeros(n_members + 1, np.int64)
    places = np.zeros(_SMALL, np.int64)
    for member in range(n_members):
        stop = bounds[member]
        for column in range(first[member], first[member + 1] + 1):
            margin = _signed(sizes[column if column < first[member + 1] else first[-1] + member])
            own[member] += _nlogn(margin, table, scale)
            if len(memo):
                stop = _note_margin(margin, margins, bounds[member], stop, places)
        bounds[member + 1] = stop
    whole = _nlogn(total, table, scale)
    seen = np.zeros((1024, 2), np.int64)  # Right members repeat margins: (which left and margin, expected).
    for left in range(len(sums)):
        for right in range(max(left, split), n_members):
            if sizes[missing[left]] or sizes[missing[right]]:
                continue
            expected = 0
            for at in range(_unsigned(bounds[right]), _unsigned(bounds[right + 1])):
                margin = margins[at, 0]
                slot, key = _unsigned(margin) % _unsigned(1024), left << 32 | margin
                if seen[slot, 0] != key:
                    seen[slot, 0] = key
                    seen[slot, 1] = _expected_cells(
                        total, margin, margins, bounds[left], bounds[left + 1], scale, table, memo
                    )
                expected += margins[at, 1] * seen[slot, 1]
            sums[left, right - split, SAMPLES] += total
            sums[left, right - split, TOTAL] += whole
            sums[left, right - split, MARGINS] += own[left] + own[right]
            sums[left, right - split, CHANCE] += expected

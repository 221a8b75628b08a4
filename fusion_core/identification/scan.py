"""A pass over every template in 8-bit integers, which leaves each probe a short list of users.

Integer sums are exact, so the list is the same on every processor.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from polyfuse.core.codes import Array
from polyfuse.core.compiled import kernel, repeated
from polyfuse.core.identification.enrolment import owners_of, spread
from polyfuse.core.reduction import State

_PROBES, _TEMPLATES = 4, 64  # The tile whose sums stay in registers.
_LOWEST = -(2**31)
_RESOLUTION = 2.0  # Rounding moves a distance by about 0.4 steps; this is five times as much.
_WIDEST = 2**15  # Up to this width no sum can overflow, even at full scale.
_BYTE, _SHORT, _WORD = ir.IntType(8), ir.IntType(16), ir.IntType(32)


def pack(templates: Array, starts: Array) -> State:
    """Round templates[template, feature] and lay them out for `shortlist`."""
    # A few wild templates are clipped, so that they do not cost all others their resolution.
    reach = 1.25 * np.quantile(np.abs(templates[spread(len(templates), 512)]).max(1), 0.98)
    levels = 127 * min(1.0, (_WIDEST / templates.shape[1]) ** 0.5)
    rounding = np.array([levels / reach if reach else 1, levels], np.float32)
    tiles, offsets = _pack(templates, *rounding)
    return {"tiles": tiles, "offsets": offsets, "owners": owners_of(starts), "rounding": rounding}


def shortlist(probes: Array, packed: State, length: int) -> tuple[Array, Array]:
    """Return users[probe, length] with the nearest templates, in rising order, and which lists to trust.

    A list is not trusted if rounding may have hidden the difference between its first user and its last.
    """
    tiles, (gain, levels) = packed["tiles"], packed["rounding"]
    rounded = np.zeros((-(-len(probes) // _PROBES) * _PROBES, 4 * tiles.shape[1]), np.float32)
    rounded[: len(probes), : probes.shape[1]] = np.rint(np.clip(probes * gain, -levels, levels))
    unsigned = (rounded + 128).astype(np.uint8).view(np.int32)
    users, closeness = _scan(unsigned, tiles, packed["offsets"], packed["owners"], length)
    squares = np.square(rounded).sum(1, dtype=np.float64)[:, None] - 2.0 * closeness[:, [0, -1]]
    first, last = np.sqrt(np.maximum(squares[: len(probes)], 0)).T
    return np.sort(users[: len(probes)], 1), last - first > _RESOLUTION


@kernel
def _pack(templates: Array, gain: float, levels: float) -> tuple[Array, Array]:
    """Return tiles[tile, word, template], four features a word, and what each template's sum starts from."""
    n_templates, width = templates.shape
    n_tiles, n_words = -(-n_templates // _TEMPLATES), -(-width // 4)
    tiles = np.zeros((n_tiles, n_words, _TEMPLATES), np.int32)
    offsets = np.full((n_tiles, _TEMPLATES), _LOWEST, np.int32)
    rounded = np.zeros(4 * n_words, np.int8)
    words = rounded.view(np.int32)
    for template in range(n_templates):
        values, total = templates[template], np.int64(0)
        for feature in range(width):
            level = np.int32(np.rint(min(max(values[feature] * gain, -levels), levels)))
            rounded[feature] = level
            total += level * (level + 256)  # Half its square, and the 128 that makes probes unsigned.
        tile, lane = template // _TEMPLATES, template % _TEMPLATES
        offsets[tile, lane] = -(total // 2)
        for word in range(n_words):
            tiles[tile, word, lane] = words[word]
    return tiles, offsets


def _add_products_vnni(builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    as_bytes = ir.VectorType(_BYTE, 64)
    shape = ir.FunctionType(total.type, [total.type, as_bytes, as_bytes])
    dot = cgutils.get_or_insert_function(builder.module, shape, "llvm.x86.avx512.vpdpbusd.512")
    return builder.call(dot, [total, builder.bitcast(unsigned, as_bytes), builder.bitcast(signed, as_bytes)])


def _add_products(builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    """The same on any processor, in the shape that LLVM turns into multiply-adds of 16-bit pairs."""
    count = 2 * total.type.count
    shorts, words = ir.VectorType(_SHORT, count), ir.VectorType(_WORD, count)
    left = builder.bitcast(unsigned, shorts)
    right = builder.bitcast(signed, shorts)
    eight = shorts([8] * count)
    low = builder.and_(left, shorts([255] * count)), builder.ashr(builder.shl(right, eight), eight)
    for one, other in (low, (builder.lshr(left, eight), builder.ashr(right, eight))):
        products = builder.mul(builder.sext(one, words), builder.sext(other, words))
        halves = [
            builder.shuffle_vector(products, products, total.type([*range(at, count, 2)])) for at in (0, 1)
        ]
        total = builder.add(total, builder.add(*halves))
    return total


def _emit_tile(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    probes, tile, offsets, floors, sums, hits = (
        context.make_array(kind)(context, builder, value)
        for kind, value in zip(signature.args, arguments, strict=True)
    )
    vnni = "+avx512vnni" in context.codegen().magic_tuple()[2]
    add, lanes, n_vectors = (_add_products_vnni, 16, 4) if vnni else (_add_products, 8, 2)
    n_words = builder.extract_value(tile.shape, 0)
    index = n_words.type

    def vector_at(pointer: Any, position: int) -> Any:
        return builder.bitcast(
            builder.gep(pointer, [index(position)]), ir.VectorType(_WORD, lanes).as_pointer()
        )

    for first in range(0, _TEMPLATES, lanes * n_vectors):
        columns = range(first, first + lanes * n_vectors, lanes)
        totals = {
            (probe, column): cgutils.alloca_once_value(
                builder, builder.load(vector_at(offsets.data, column), align=4)
            )
            for probe in range(_PROBES)
            for column in columns
        }
        with cgutils.for_range(builder, n_words) as loop:
            row = builder.gep(tile.data, [builder.mul(loop.index, index(_TEMPLATES))])
            signed = {column: builder.load(vector_at(row, column), align=4) for column in columns}
            for (probe, column), total in totals.items():
                position = builder.add(builder.mul(n_words, index(probe)), loop.index)
                unsigned = repeated(builder, builder.load(builder.gep(probes.data, [position])), lanes)
                builder.store(add(builder, builder.load(total), unsigned, signed[column]), total)
        masks = builder.bitcast(hits.data, ir.IntType(lanes).as_pointer())
        for (probe, column), total in totals.items():
            value, position = builder.load(total), probe * _TEMPLATES + column
            builder.store(value, vector_at(sums.data, position), align=4)
            floor = repeated(builder, builder.load(builder.gep(floors.data, [index(probe)])), lanes)
            above = builder.bitcast(builder.icmp_signed(">", value, floor), ir.IntType(lanes))
            builder.store(above, builder.gep(masks, [index(position // lanes)]))
    return context.get_dummy_value()


@intrinsic  # type: ignore[untyped-decorator]
def _tile(typing: Any, probes: Any, tile: Any, offsets: Any, floors: Any, sums: Any, hits: Any) -> Any:
    """Set sums[probe, template] to offset + product, and a bit of hits[probe] for each above its floor."""
    return types.void(probes, tile, offsets, floors, sums, hits), _emit_tile


@kernel
def _scan(probes: Array, tiles: Array, offsets: Array, owners: Array, length: int) -> tuple[Array, Array]:
    users = np.full((len(probes), length), -1, np.int32)
    closeness = np.full((len(probes), length), _LOWEST, np.int32)
    floors, latest = np.full(len(probes), _LOWEST, np.int32), np.full(len(probes), -1, np.int32)
    sums, hits = np.empty((_PROBES, _TEMPLATES), np.int32), np.empty(_PROBES, np.uint64)
    for tile in range(len(tiles)):
        words, offset = tiles[tile], offsets[tile]
        for first in range(0, len(probes), _PROBES):
            _tile(probes[first:], words, offset, floors[first:], sums, hits)
            for row in range(_PROBES):
                probe, bits = first + row, hits[row]
                while bits:
                    lane = np.int64(trailing_zeros(bits))
                    bits &= bits - np.uint64(1)
                    value, user, place = sums[row, lane], owners[tile * _TEMPLATES + lane], length - 1
                    if user == latest[probe]:  # A user's templates are adjacent, and share one place.
                        while users[probe, place] != user:
                            place -= 1
                    if value <= closeness[probe, place]:
                        continue
                    while place > 0 and closeness[probe, place - 1] < value:
                        closeness[probe, place] = closeness[probe, place - 1]
                        users[probe, place] = users[probe, place - 1]
                        place -= 1
                    closeness[probe, place], users[probe, place] = value, user
                    floors[probe], latest[probe] = closeness[probe, length - 1], user
    return users, closeness

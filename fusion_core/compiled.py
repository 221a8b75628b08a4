"""How kernels are compiled: serial, without the GIL, and cached on disk."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])


def _compile(function: Function, **options: Any) -> Function:
    compiled = numba.njit(function, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError):  # No folder is writable: compile in every process instead.
        compiled.enable_caching()
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """Compile a function. Keep kernels that call each other in one file: the cache only watches that file."""
    return _compile(function)


def fused_kernel(function: Function) -> Function:
    """Like `kernel`, but a multiplication and an addition may fuse. Sums keep their order."""
    return _compile(function, fastmath={"contract"})


def reordering_kernel(function: Function) -> Function:
    """Like `fused_kernel`, but float sums may be reordered, which lets them vectorise."""
    return _compile(function, fastmath={"contract", "reassoc", "nsz"})


@intrinsic  # type: ignore[untyped-decorator]
def popcount(_typing: Any, word: Any) -> Any:
    """In a kernel, count the ones of a 64-bit word."""
    return numba.int64(word), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


def repeated(builder: Any, value: Any, lanes: int) -> Any:
    """In an intrinsic, return a vector that has `value` in every lane."""
    index = ir.IntType(32)
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, lanes)(None))

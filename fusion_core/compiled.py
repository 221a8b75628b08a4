"""How kernels are compiled: serial, without the GIL, and cached on disk."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])


class _Cache(FunctionCache):  # type: ignore[misc]
    """A cache that cannot be read or written costs time, and nothing else."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged file may raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # The disk is full, or a damaged index could not be emptied.
            super().save_overload(signature, compiled)


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """Overrule NUMBA_DISABLE_JIT. As plain Python, kernels would lack their intrinsics, and overflow."""
    with global_compiler_lock:
        disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = disabled


def _compile(function: Function, **options: Any) -> Function:
    with _jit_enabled():
        compiled = numba.njit(function, nogil=True, error_model="numpy", **options)
    compiled.compile = _jit_enabled()(compiled.compile)
    with suppress(RuntimeError):  # No folder is writable: compile in every process instead.
        compiled._cache = _Cache(function)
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

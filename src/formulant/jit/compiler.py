"""Decorators that compile kernels, which Python calls, and routines, which kernels call."""

from collections.abc import Callable
from functools import cache
from typing import Any, cast

import numba

from formulant.jit.cache import attach_cache
from formulant.jit.libraries import RoutineCompiler

# Full `fastmath` would make `isfinite` always true, and Python's error model blocks vectorization.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}

# Numba formats the argument types in every pass, which for large records is 7% of its time.
numba.types.Record.__repr__ = cache(numba.types.Record.__repr__)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    return cast(Function, attach_cache(numba.njit(nogil=True, **_OPTIONS)(function)))


def nonallocating_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel without reference counting, so that it cannot allocate an array."""
    return cast(Function, attach_cache(numba.njit(nogil=True, _nrt=False, **_OPTIONS)(function)))


def routine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call.

    It has no reference counting, which makes it faster to compile and to call, so it can neither
    allocate an array nor return one.
    """
    return cast(Function, _compile_routine(function, _OPTIONS))


def summing_routine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a routine whose sums may be reassociated, and therefore vectorized."""
    options = _OPTIONS | {"fastmath": {"contract", "reassoc"}}
    return cast(Function, _compile_routine(function, options))


def _compile_routine(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    dispatcher = numba.njit(
        function, _nrt=False, no_cpython_wrapper=True, pipeline_class=RoutineCompiler, **options
    )
    get_call_template = dispatcher.get_call_template
    # By default, Numba compiles a specialization for every literal argument and integer width.
    dispatcher.get_call_template = lambda argument_types, keyword_types: get_call_template(
        tuple(map(_widen_type, argument_types)), keyword_types
    )
    return dispatcher


def _widen_type(numba_type: Any) -> Any:
    numba_type = numba.types.unliteral(numba_type)
    is_signed_integer = isinstance(numba_type, numba.types.Integer) and numba_type.signed
    return numba.int64 if is_signed_integer else numba_type

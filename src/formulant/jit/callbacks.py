"""A user's function behind a C function pointer, so that one cached kernel serves every model.

A callback maps all the sigma points of a step: `(points, outputs, context) -> succeeded`.
"""

import ctypes
import inspect
import warnings
from collections.abc import Callable, Hashable
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from llvmlite import ir

from formulant.jit.simd import INT64, define_intrinsic

CALLBACK_TYPE = ctypes.CFUNCTYPE(ctypes.c_int64, *3 * [ctypes.POINTER(ctypes.c_double)])
_SIGNATURE = numba.int64(*3 * [numba.types.CPointer(numba.float64)])
# Their attributes are constants, and looking some of them up raises warnings.
_LIBRARIES = frozenset({"numpy", "math", "cmath", "scipy"})


@define_intrinsic
def invoke_callback(
    typing_context: Any, address: Any, points: Any, outputs: Any, context: Any
) -> Any:
    """Call the callback at `address` from a kernel, with the data pointers of three arrays."""

    def emit(target_context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = [
            target_context.make_array(array_type)(target_context, builder, array).data
            for array_type, array in zip(signature.args[1:], arguments[1:], strict=True)
        ]
        prototype = ir.FunctionType(INT64, [pointer.type for pointer in pointers])
        return builder.call(builder.inttoptr(arguments[0], prototype.as_pointer()), pointers)

    return numba.int64(address, points, outputs, context), emit


def compile_callback(
    function: Callable[..., Any],
    shape: tuple[int, int],
    control_count: int,
    takes_time_step: bool,
    returns_scalar: bool,
) -> Any:
    """Compile a callback for a function of `shape` (inputs, outputs). Raise if Numba cannot.

    The callback's context holds the time step and then the controls.
    """
    input_count, output_count = shape
    point_count = 2 * input_count + 1
    model = _compile_recursively(function, {})

    def map_points(points_pointer: Any, outputs_pointer: Any, context_pointer: Any) -> int:
        points = numba.carray(points_pointer, (point_count, input_count))
        outputs = numba.carray(outputs_pointer, (point_count, output_count))
        context = numba.carray(context_pointer, 1 + control_count)
        for i in range(point_count):
            # Numba prunes the branches on captured constants before it infers types.
            if control_count > 0:
                if takes_time_step:
                    output = model(points[i], context[1:], context[0])
                else:
                    output = model(points[i], context[1:])
            elif takes_time_step:
                output = model(points[i], context[0])
            else:
                output = model(points[i])
            if returns_scalar:
                outputs[i, 0] = output
            else:
                if len(output) != output_count:
                    return 0
                for j in range(output_count):
                    outputs[i, j] = output[j]
        return 1

    compiled_map = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)(map_points)

    def try_map_points(points_pointer: Any, outputs_pointer: Any, context_pointer: Any) -> Any:
        try:
            return compiled_map(points_pointer, outputs_pointer, context_pointer)
        except Exception:
            return 0

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", numba.NumbaWarning)
        callback = numba.cfunc(_SIGNATURE)(try_map_points)
    # The machine code may point into arrays that the function captures.
    callback.ctypes.keeps_alive = model
    return callback.ctypes


def compute_fingerprint(value: Any, visited: tuple[Any, ...] = ()) -> Hashable:
    """Return all that Numba would freeze into a function, which is stale once this changes."""
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    if isinstance(value, int | float | complex | str | np.generic):
        return repr(value)
    if isinstance(value, tuple):
        return tuple(compute_fingerprint(item, visited) for item in value)
    if not _is_user_function(value) or value in visited:
        return id(value)
    names = _collect_names(value.__code__)
    captured = [value.__globals__[name] for name in names if name in value.__globals__]
    captured += [cell.cell_contents for cell in value.__closure__ or ()]
    for item in captured:  # grows, to reach `package.settings.gain`
        if isinstance(item, ModuleType) and item.__name__.partition(".")[0] not in _LIBRARIES:
            attributes = [vars(item)[name] for name in names if name in vars(item)]
            captured += [new for new in attributes if not any(new is old for old in captured)]
    return value.__code__, compute_fingerprint((value.__defaults__, *captured), (*visited, value))


def _is_user_function(value: Any) -> bool:
    """Return whether `value` is a Python function that Numba has no implementation of."""
    return (
        isinstance(value, FunctionType)
        and str(value.__module__).partition(".")[0] not in _LIBRARIES
    )


def _collect_names(code: CodeType) -> list[str]:
    nested = (constant for constant in code.co_consts if inspect.iscode(constant))
    return [*code.co_names, *(name for inner in nested for name in _collect_names(inner))]


def _compile_recursively(value: Any, compiled: dict[Any, Any]) -> Any:
    """Return a compiled copy of a user function, with the user functions that it calls compiled."""
    if not _is_user_function(value):
        return value
    if value not in compiled:
        scope = dict(value.__globals__)
        cells = tuple(CellType() for _ in value.__closure__ or ())
        copy = FunctionType(value.__code__, scope, value.__name__, value.__defaults__, cells)
        decorate = numba.njit(boundscheck=True, error_model="numpy", no_cpython_wrapper=True)
        compiled[value] = decorate(copy)
        for name in scope.keys() & _collect_names(value.__code__):
            scope[name] = _compile_recursively(scope[name], compiled)
        for cell, original in zip(cells, value.__closure__ or (), strict=True):
            cell.cell_contents = _compile_recursively(original.cell_contents, compiled)
    return compiled[value]

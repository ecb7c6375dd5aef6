"""SIMD vectors as Numba types, and the LLVM helpers that their intrinsics share."""

import math
import os
from collections.abc import Callable
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from formulant.errors import InputError

type Emitter = Callable[..., Any]
"""A function that takes an IR builder and IR values, and emits the instructions of an operation."""

CACHE_LINE_BYTES = 64
INT32, INT64 = ir.IntType(32), ir.IntType(64)

define_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


def _read_simd_width() -> int:
    if not (requested := os.environ.get("FORMULANT_SIMD_WIDTH")):
        return 8 if llvmlite.binding.get_host_cpu_features().get("avx512f") else 4
    if requested not in ("4", "8"):
        raise InputError(f"FORMULANT_SIMD_WIDTH must be 4 or 8, got {requested!r}.")
    return int(requested)


SIMD_WIDTH = _read_simd_width()
"""The number of doubles in a vector register. LLVM splits vectors that the CPU cannot hold."""


class VectorType(types.Type):
    """An LLVM vector. Scalar operands are cast to `scalar_type` and broadcast."""

    def __init__(self, name: str, scalar_type: Any, ir_type: Any) -> None:
        super().__init__(name)
        self.scalar_type, self.ir_type = scalar_type, ir_type

    def define_operator(self, function: Any, arity: int, emit: Emitter, result: Any = None) -> None:
        """Overload a built-in `function` for calls with at least one operand of this type."""
        _register_typing(
            function, arity, lambda *operands: (result or self) if self in operands else None
        )
        binary = [(self, self), (self, types.Number), (types.Number, self)]
        for operand_types in binary if arity == 2 else [(self,)]:
            self._register_lowering(function, operand_types, emit)

    def define_function(self, arity: int, result: Any = None) -> Callable[[Emitter], Any]:
        """Return a decorator that makes an emitter callable from kernels, without its builder."""

        def register(emit: Emitter) -> Emitter:
            _register_typing(emit, arity, lambda *_: result or self)
            self._register_lowering(emit, (types.Any,) * arity, emit)
            return emit

        return register

    def define_load(self, stride_type: Any) -> Callable[..., Any]:
        """Return an intrinsic `load(array, index)`, whose index is in units of `stride_type`."""

        def load(typing_context: Any, array: Any, index: Any) -> Any:
            def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
                address = emit_address(context, builder, signature, arguments, stride_type)
                return builder.load(builder.bitcast(address, self.ir_type.as_pointer()), align=8)

            return self(array, types.intp), emit

        return define_intrinsic(load)

    def define_store(self, stride_type: Any) -> Callable[..., Any]:
        """Return an intrinsic `store(array, index, vector)`, indexed as in `define_load`."""

        def store(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
            def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
                address = emit_address(context, builder, signature, arguments, stride_type)
                builder.store(arguments[2], builder.bitcast(address, self.ir_type.as_pointer()), 8)

            return types.void(array, types.intp, self), emit

        return define_intrinsic(store)

    def _register_lowering(self, function: Any, operand_types: Any, emit: Emitter) -> None:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(arguments, signature.args, strict=True)
            return emit(builder, *(self.emit_cast(context, builder, *pair) for pair in pairs))

        lower_builtin(function, *operand_types)(lower)

    def emit_cast(self, context: Any, builder: Any, value: Any, value_type: Any) -> Any:
        """Emit the broadcast of a scalar `value` to this type. Return a vector unchanged."""
        if isinstance(value_type, VectorType):
            return value
        scalar = context.cast(builder, value, value_type, self.scalar_type)
        return emit_broadcast(builder, scalar, self.ir_type.count)


register_model(VectorType)(
    lambda manager, vector_type: models.PrimitiveModel(manager, vector_type, vector_type.ir_type)
)


def _register_typing(function: Any, arity: int, infer_result: Callable[..., Any]) -> None:
    # Numba binds arguments by the signature of the typer, which therefore cannot be variadic.
    typers = {
        1: lambda a: infer_result(a),
        2: lambda a, b: infer_result(a, b),
        3: lambda a, b, c: infer_result(a, b, c),
    }
    type_callable(function)(lambda context: typers[arity])


def emit_address(
    context: Any, builder: Any, signature: Any, arguments: Any, stride_type: Any
) -> Any:
    """Emit a pointer into the array `arguments[0]`, `arguments[1]` strides from its start."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, stride_type.as_pointer()), [arguments[1]])


def emit_llvm_call(builder: Any, name: str, result_type: Any, *arguments: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name`."""
    prototype = ir.FunctionType(result_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, prototype, f"llvm.{name}")
    return builder.call(function, arguments)


def emit_broadcast(builder: Any, value: Any, lane_count: int) -> Any:
    """Emit a vector with `value` in every lane."""
    undefined = ir.VectorType(value.type, lane_count)(ir.Undefined)
    first = builder.insert_element(undefined, value, INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, lane_count)(None))


def allocate_aligned_zeros[Scalar: np.generic](dtype: type[Scalar], *shape: int) -> NDArray[Scalar]:
    """Allocate zeros at the start of a cache line. Loads that span two run at half the speed."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    return buffer[-buffer.ctypes.data % CACHE_LINE_BYTES :][:byte_count].view(dtype).reshape(shape)

"""A vector of `LANES` doubles, one for each row, so that kernels read like scalar code.

LLVM maps a value of this type to eight vector registers. Nothing is left to its auto-vectorizer,
which fails on interpreter loops and is slow to compile.
"""

import operator
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from formulant.jit.simd import (
    CACHE_LINE_BYTES,
    INT32,
    INT64,
    SIMD_WIDTH,
    VectorType,
    define_intrinsic,
    emit_address,
    emit_llvm_call,
)

type Lanes = Any

LANES = 8 * SIMD_WIDTH

_DOUBLES, _WORDS = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(INT64, LANES)
_REGISTER = ir.VectorType(ir.DoubleType(), SIMD_WIDTH)
_LANES_TYPE = VectorType("Lanes", types.float64, _DOUBLES)
_MASK_TYPE = VectorType("Mask", types.boolean, ir.VectorType(ir.IntType(1), LANES))
_FLAGS = ("contract",)  # allows fused multiply-add
_MANTISSA_BITS = _WORDS([52] * LANES)
# Adding this to an integer leaves it, as a biased exponent, in the lowest bits of the mantissa.
_EXPONENT_OFFSET = _DOUBLES([2.0**52 + 1023] * LANES)

# Their index counts vectors of `LANES` doubles from the start of a contiguous array.
load, store = _LANES_TYPE.define_load(_DOUBLES), _LANES_TYPE.define_store(_DOUBLES)


def _emit_arithmetic(instruction: str, builder: Any, left: Any, right: Any) -> Any:
    return getattr(builder, instruction)(left, right, flags=_FLAGS)


def _emit_comparison(predicate: str, builder: Any, left: Any, right: Any) -> Any:
    return builder.fcmp_ordered(predicate, left, right)


def _emit_elementwise(name: str, builder: Any, value: Any) -> Any:
    return emit_llvm_call(builder, f"{name}.v{LANES}f64", _DOUBLES, value)


def _emit_sum(builder: Any, vector: Any) -> Any:
    """Emit additions of the two halves of `vector` until it has one lane."""
    while vector.type.count > 1:
        half = vector.type.count // 2
        indices = (ir.VectorType(INT32, half)(list(range(i, i + half))) for i in (0, half))
        halves = (builder.shuffle_vector(vector, vector, index) for index in indices)
        vector = builder.fadd(*halves, flags=_FLAGS)
    return vector


for _instruction, _functions in {
    "fadd": (operator.add, operator.iadd),
    "fsub": (operator.sub, operator.isub),
    "fmul": (operator.mul, operator.imul),
    "fdiv": (operator.truediv, operator.itruediv),
}.items():
    for _function in _functions:
        _LANES_TYPE.define_operator(_function, 2, partial(_emit_arithmetic, _instruction))
for _predicate, _comparison in {"<": operator.lt, ">": operator.gt, "==": operator.eq}.items():
    _LANES_TYPE.define_operator(_comparison, 2, partial(_emit_comparison, _predicate), _MASK_TYPE)
_LANES_TYPE.define_operator(operator.neg, 1, ir.IRBuilder.fneg)
_LANES_TYPE.define_operator(abs, 1, partial(_emit_elementwise, "fabs"))


@_LANES_TYPE.define_function(1)
def splat(builder: Any, value: Any) -> Any:
    """Broadcast a scalar to every lane."""
    return value


@_LANES_TYPE.define_function(3)
def where(builder: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    return builder.select(mask, if_true, if_false)


@_LANES_TYPE.define_function(1)
def sqrt(builder: Any, value: Any) -> Any:
    return _emit_elementwise("sqrt", builder, value)


@_LANES_TYPE.define_function(1)
def rint(builder: Any, value: Any) -> Any:
    return _emit_elementwise("rint", builder, value)


@_LANES_TYPE.define_function(1, types.float64)
def reduce_sum(builder: Any, value: Any) -> Any:
    return builder.extract_element(_emit_sum(builder, value), INT32(0))


@_LANES_TYPE.define_function(1)
def exp2(builder: Any, exponent: Any) -> Any:
    """Return 2^k for integers k from -1023, which gives 0, to 1024, which gives infinity."""
    biased = builder.bitcast(builder.fadd(exponent, _EXPONENT_OFFSET), _WORDS)
    return builder.bitcast(builder.shl(biased, _MANTISSA_BITS), _DOUBLES)


@_LANES_TYPE.define_function(1)
def extract_exponent(builder: Any, value: Any) -> Any:
    """Return floor(log2(value)) for positive normal numbers."""
    biased = builder.lshr(builder.bitcast(value, _WORDS), _MANTISSA_BITS)
    shifted = builder.bitcast(builder.or_(biased, _WORDS([0x433 << 52] * LANES)), _DOUBLES)
    return builder.fsub(shifted, _EXPONENT_OFFSET)


@define_intrinsic
def evaluate_polynomial(typing_context: Any, argument: Any, coefficients: Any) -> Any:
    """Apply Horner's rule, unrolled, to a tuple of coefficients in order of increasing degree."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        *remaining, result = (
            _LANES_TYPE.emit_cast(context, builder, scalar, types.float64)
            for scalar in cgutils.unpack_tuple(builder, arguments[1])
        )
        for coefficient in reversed(remaining):
            product = builder.fmul(result, arguments[0], flags=_FLAGS)
            result = builder.fadd(product, coefficient, flags=_FLAGS)
        return result

    return _LANES_TYPE(argument, coefficients), emit


@define_intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Prefetch the vector at `index`, which may be out of bounds."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = emit_address(context, builder, signature, arguments, _DOUBLES)
        start = builder.bitcast(address, cgutils.voidptr_t)
        for offset in range(0, 8 * LANES, CACHE_LINE_BYTES):
            line = builder.gep(start, [INT32(offset)])
            # For reading, into every cache level, as data.
            emit_llvm_call(builder, "prefetch.p0", ir.VoidType(), line, *map(INT32, (0, 3, 1)))

    return types.void(array, types.intp), emit


@define_intrinsic
def accumulate_sums(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    """Add the lanes to the `SIMD_WIDTH` partial sums at `index`: far cheaper than `reduce_sum`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = emit_address(context, builder, signature, arguments, _REGISTER)
        sums, value = builder.load(address, align=8), arguments[2]
        # In a chain, every addition fuses with the multiplication that produced its operand.
        for start in range(0, LANES, SIMD_WIDTH):
            indices = ir.VectorType(INT32, SIMD_WIDTH)(list(range(start, start + SIMD_WIDTH)))
            sums = builder.fadd(sums, builder.shuffle_vector(value, value, indices), flags=_FLAGS)
        builder.store(sums, address, 8)

    return types.void(array, types.intp, _LANES_TYPE), emit

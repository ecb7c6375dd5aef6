"""Reciprocals and square roots of lanes, within one unit in the last place.

With AVX-512, refining the 14-bit hardware estimate by Newton's method takes a quarter of the time
of the instructions for division and square roots, which are not pipelined.
"""

import math
from typing import Any

from llvmlite import ir
from numba.core.registry import cpu_target

from formulant.jit.compiler import routine
from formulant.jit.lanes import LANES, Lanes, sqrt, where
from formulant.jit.simd import INT32, SIMD_WIDTH, define_intrinsic, emit_llvm_call

_CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2]
_HAS_ESTIMATES = SIMD_WIDTH == 8 and "+avx512f" in _CPU_FEATURES


def _define_estimate(instruction: str) -> Any:
    """Return an intrinsic that applies an AVX-512 instruction to each register of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (lanes,), registers = arguments, []
        for start in range(0, LANES, SIMD_WIDTH):
            register = _emit_slice(builder, lanes, lanes, start, SIMD_WIDTH)
            operands = register, register, ir.IntType(SIMD_WIDTH)(-1)  # no lane is masked
            name = f"x86.avx512.{instruction}.pd.512"
            registers.append(emit_llvm_call(builder, name, register.type, *operands))
        while len(registers) > 1:
            pairs = zip(registers[::2], registers[1::2], strict=True)
            registers = [_emit_slice(builder, a, b, 0, 2 * a.type.count) for a, b in pairs]
        return registers[0]

    return define_intrinsic(lambda typing_context, lanes: (lanes(lanes), emit))


def _emit_slice(builder: Any, first: Any, second: Any, start: int, count: int) -> Any:
    """Emit `count` lanes of the concatenation of two vectors."""
    indices = ir.VectorType(INT32, count)(list(range(start, start + count)))
    return builder.shuffle_vector(first, second, indices)


_estimate_reciprocal, _estimate_inverse_sqrt = map(_define_estimate, ("rcp14", "rsqrt14"))


@routine
def compute_reciprocal(x: Lanes) -> Lanes:
    if not _HAS_ESTIMATES:
        return 1.0 / x
    estimate = _estimate_reciprocal(x)
    error = 1.0 - x * estimate  # not finite for 0 and infinity, whose estimates are exact
    refined = estimate + estimate * error
    return where(abs(error) < 1.0, refined + refined * (1.0 - x * refined), estimate)


@routine
def compute_sqrt(x: Lanes) -> Lanes:
    if not _HAS_ESTIMATES:
        return sqrt(x)
    estimate = _estimate_inverse_sqrt(x)
    root, half_inverse = x * estimate, 0.5 * estimate
    error = 0.5 - root * half_inverse  # not finite for 0, infinity and negative numbers
    root += root * error
    root += (half_inverse + half_inverse * error) * (x - root * root)
    return where(abs(error) < 1.0, root, where(x < 0.0, math.nan, x))

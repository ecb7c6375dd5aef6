"""A vector of 512 bits, which LLVM maps to the widest registers of the CPU.

Bitsets are a few blocks long, and an auto-vectorized loop would spend more time on its checks and
its remainder than on the blocks.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from formulant.jit.simd import INT64, VectorType, define_intrinsic, emit_llvm_call

Bits = NDArray[np.uint64]
"""Bitsets, whose last axis has a multiple of `BLOCK_WORDS` words."""

BLOCK_WORDS = 8
BLOCK_BITS = 64 * BLOCK_WORDS

_WORDS = ir.VectorType(INT64, BLOCK_WORDS)
_BLOCK_TYPE = VectorType("Block", types.int64, _WORDS)

# Their index counts words from the start of a contiguous array, through all of its rows.
load, store = _BLOCK_TYPE.define_load(INT64), _BLOCK_TYPE.define_store(INT64)

_BLOCK_TYPE.define_operator(operator.and_, 2, ir.IRBuilder.and_)
_BLOCK_TYPE.define_operator(operator.or_, 2, ir.IRBuilder.or_)
_BLOCK_TYPE.define_operator(operator.xor, 2, ir.IRBuilder.xor)
_BLOCK_TYPE.define_operator(operator.add, 2, ir.IRBuilder.add)
_BLOCK_TYPE.define_operator(operator.lshift, 2, ir.IRBuilder.shl)
_BLOCK_TYPE.define_operator(operator.invert, 1, ir.IRBuilder.not_)


@_BLOCK_TYPE.define_function(1)
def splat(builder: Any, word: Any) -> Any:
    """Broadcast a word to a block: 0 clears every bit, and -1 sets every bit."""
    return word


@_BLOCK_TYPE.define_function(1)
def count_set_bits(builder: Any, block: Any) -> Any:
    """Return a block with the population count of each word."""
    return emit_llvm_call(builder, f"ctpop.v{BLOCK_WORDS}i64", _WORDS, block)


@_BLOCK_TYPE.define_function(1, types.int64)
def reduce_sum(builder: Any, block: Any) -> Any:
    return emit_llvm_call(builder, f"vector.reduce.add.v{BLOCK_WORDS}i64", INT64, block)


@define_intrinsic
def count_trailing_zeros(typing_context: Any, word: Any) -> Any:
    """Return the index of the lowest set bit of a nonzero word."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.uint64), emit

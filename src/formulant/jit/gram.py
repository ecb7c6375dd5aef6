"""Gram matrices in vector registers. For small matrices, a BLAS call costs more than the sums."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from formulant.jit.simd import INT32, INT64, define_intrinsic, emit_broadcast, emit_llvm_call

TILE_ROWS, TILE_COLUMNS = 4, 8

_ALIGNMENT = INT32(8)
_VECTOR = ir.VectorType(ir.DoubleType(), TILE_COLUMNS)
_ZEROS = _VECTOR([0.0] * TILE_COLUMNS)


@define_intrinsic
def compute_gram_tile(typing_context: Any, matrix: Any, gram: Any, top: Any, left: Any) -> Any:
    """Write the tile of matrixᵀ·matrix at (`top`, `left`) to `gram`. Both are C-contiguous."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, result = (
            context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (0, 1)
        )
        row_count, column_count = cgutils.unpack_tuple(builder, source.shape)
        top, left = arguments[2:]

        def emit_pointer(array: Any, row: Any, column: Any) -> Any:
            return builder.gep(array.data, [builder.add(builder.mul(row, column_count), column)])

        # Out of bounds, columns are masked and rows are clamped to the last, which is recomputed.
        lane_indices = ir.VectorType(INT64, TILE_COLUMNS)(list(range(TILE_COLUMNS)))
        remaining_columns = emit_broadcast(builder, builder.sub(column_count, left), TILE_COLUMNS)
        mask = builder.icmp_signed("<", lane_indices, remaining_columns)
        last = builder.sub(column_count, INT64(1))
        tile_rows = [builder.add(top, INT64(i)) for i in range(TILE_ROWS)]
        tile_rows = [builder.select(builder.icmp_signed("<", i, last), i, last) for i in tile_rows]
        accumulators = [cgutils.alloca_once_value(builder, _ZEROS) for _ in tile_rows]
        with cgutils.for_range(builder, row_count) as loop:
            start = builder.bitcast(emit_pointer(source, loop.index, left), _VECTOR.as_pointer())
            entries = emit_llvm_call(
                builder, "masked.load.v8f64.p0", _VECTOR, start, _ALIGNMENT, mask, _ZEROS
            )
            for i, accumulator in zip(tile_rows, accumulators, strict=True):
                scalar = builder.load(emit_pointer(source, loop.index, i))
                factor = emit_broadcast(builder, scalar, TILE_COLUMNS)
                sums = emit_llvm_call(
                    builder, "fmuladd.v8f64", _VECTOR, factor, entries, builder.load(accumulator)
                )
                builder.store(sums, accumulator)
        for i, accumulator in zip(tile_rows, accumulators, strict=True):
            start = builder.bitcast(emit_pointer(result, i, left), _VECTOR.as_pointer())
            operands = builder.load(accumulator), start, _ALIGNMENT, mask
            emit_llvm_call(builder, "masked.store.v8f64.p0", ir.VoidType(), *operands)

    return types.void(matrix, gram, types.int64, types.int64), emit

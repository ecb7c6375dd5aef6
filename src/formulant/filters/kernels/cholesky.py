"""Covariances as upper triangular square roots: P = UᵀU.

Every covariance of a filter is the sum of the outer products of the rows of a tall `stack`, so it
cannot be indefinite. The plain and the square-root filters differ only in how they reduce a stack
to its root. A direction without variance is a row of zeros, not an error.
"""

import math

import numpy as np

from formulant.arrays import Floats
from formulant.jit.compiler import kernel, routine
from formulant.jit.gram import TILE_COLUMNS, TILE_ROWS, compute_gram_tile

# Squaring doubles the digits lost to cancellation: below this relative pivot, Cholesky is not used.
_MIN_RELATIVE_PIVOT = 1e-5
# A column's residual squared norm below this fraction is rounding error.
_RANK_TOLERANCE = 1e-30


@routine
def triangularize(stack: Floats, root: Floats, use_qr: bool) -> None:
    """Write the root of stackᵀ·stack, by QR if `use_qr` or if Cholesky fails. Mutates `stack`."""
    if not use_qr:
        _compute_gram(stack, root)
        if _factor_cholesky(root):
            return
    _factor_qr(stack, root)


@routine
def whiten(root: Floats, vector: Floats) -> None:
    """Solve Uᵀz = vector in place, with the leading block of the root that fits the vector."""
    for i in range(len(vector)):
        vector[i] = vector[i] / root[i, i] if root[i, i] > 0 else 0.0
        for j in range(i + 1, len(vector)):
            vector[j] -= root[i, j] * vector[i]


@kernel
def convert_to_covariances(roots: Floats) -> None:
    """Replace each root by its covariance."""
    size = roots.shape[1]
    gram = np.empty((size, size))
    for root in roots:
        _compute_gram(root, gram)
        for i in range(size):
            for j in range(size):
                root[i, j] = gram[min(i, j), max(i, j)]


@routine
def _compute_gram(stack: Floats, gram: Floats) -> None:
    """Write at least the upper triangle of stackᵀ·stack."""
    for top in range(0, len(gram), TILE_ROWS):
        for left in range(top, len(gram), TILE_COLUMNS):
            compute_gram_tile(stack, gram, top, left)


@routine
def _factor_cholesky(gram: Floats) -> bool:
    """Factor in place. Return False if a pivot loses too many digits."""
    size = len(gram)
    for i in range(size):
        diagonal = gram[i, i]
        for j in range(np.uintp(i), np.uintp(size)):
            total = gram[i, j]
            for k in range(i):
                total -= gram[k, i] * gram[k, j]
            gram[i, j] = total
        for k in range(i):
            gram[i, k] = 0.0
        if gram[i, i] < _MIN_RELATIVE_PIVOT * diagonal:
            return False
        _normalize_row(gram, i, gram[i, i] > 0)
    return True


@routine
def _factor_qr(stack: Floats, root: Floats) -> None:
    """Write the R of QR. Unlike Householder's method, it zeroes a dependent column's row."""
    row_count, column_count = stack.shape
    for i in range(column_count):
        for j in range(column_count):
            root[i, j] = 0.0
        for row in range(row_count):
            factor = stack[row, i]
            if factor != 0:
                for j in range(np.uintp(i), np.uintp(column_count)):
                    root[i, j] += factor * stack[row, j]
        projected_norm = 0.0
        for k in range(i):
            projected_norm += root[k, i] * root[k, i]
        scale = _normalize_row(root, i, root[i, i] > _RANK_TOLERANCE * projected_norm)
        for row in range(row_count):
            factor = stack[row, i] * scale
            if factor != 0:
                for j in range(np.uintp(i + 1), np.uintp(column_count)):
                    stack[row, j] -= factor * root[i, j]


@routine
def _normalize_row(root: Floats, i: int, has_variance: bool) -> float:
    scale = 1 / math.sqrt(root[i, i]) if has_variance else 0.0
    for j in range(np.uintp(i), np.uintp(len(root))):
        root[i, j] *= scale
    return scale

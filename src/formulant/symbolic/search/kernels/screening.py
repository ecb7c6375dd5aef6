"""Score every library term at once, as one more column in a linear least-squares problem."""

import math
from typing import NamedTuple

from formulant.arrays import Floats
from formulant.jit.compiler import routine
from formulant.jit.lanes import LANES, load, reduce_sum, splat, store, where
from formulant.symbolic.search.kernels import elementary
from formulant.symbolic.search.kernels.layout import Workspace
from formulant.symbolic.search.kernels.random import draw_log_uniform
from formulant.symbolic.search.kernels.term_library import TermLibrary

# Fractions of a squared norm below which a vector counts as linearly dependent.
_BASIS_TOLERANCE, _TERM_TOLERANCE = 1e-18, 1e-12
_MIN_REMAINING = 1e-9  # of the error; a smaller fraction is lost to cancellation
_OPERATIONS_PER_CHUNK, _PRODUCTS_PER_OPERATION = 8, 5  # calibrate the measure of work


class ScreeningBuffers(NamedTuple):
    """Buffers of vectors that have one element per row of the sample."""

    values: Floats  # one vector per node of the parent
    adjoints: Floats  # one vector per node of the parent
    jacobian: Floats  # one vector per constant of the parent, then its residual
    basis: Floats  # orthonormal vectors that span the Jacobian of the other constants
    weighted: Floats  # the vectors that library terms are multiplied by
    residual: Floats  # orthogonal to `basis`
    sensitivity: Floats  # the derivative of the output with respect to a new term
    scores: Floats  # one per library term
    coefficients: Floats


@routine
def compute_dot(a: Floats, b: Floats) -> float:
    sums = splat(0.0)
    for block in range(len(a) // LANES):
        sums += load(a, block) * load(b, block)
    return reduce_sum(sums)


@routine
def add_scaled(target: Floats, a: Floats, factor: float, b: Floats) -> None:
    """Set `target` to a + factor * b."""
    for block in range(len(target) // LANES):
        store(target, block, load(a, block) + factor * load(b, block))


@routine
def multiply_rows(target: Floats, a: Floats, b: Floats) -> None:
    for block in range(len(target) // LANES):
        store(target, block, load(a, block) * load(b, block))


@routine
def remove_projection(vector: Floats, basis: Floats, rank: int) -> None:
    for k in range(rank):
        add_scaled(vector, vector, -compute_dot(vector, basis[k]), basis[k])


@routine
def extend_basis(basis: Floats, rank: int, vector: Floats) -> int:
    """Add `vector` by Gram-Schmidt unless it is linearly dependent, and return the new rank."""
    new, squared_norm = basis[rank], compute_dot(vector, vector)
    add_scaled(new, vector, 0.0, vector)
    remove_projection(new, basis, rank)
    if not compute_dot(new, new) > _BASIS_TOLERANCE * squared_norm:
        return rank
    remove_projection(new, basis, rank)  # a second pass restores orthogonality after cancellation
    scale = 1 / math.sqrt(compute_dot(new, new))
    for block in range(len(new) // LANES):
        store(new, block, load(new, block) * scale)
    return rank + 1


@routine
def screen_terms(
    workspace: Workspace,
    library: TermLibrary,
    buffers: ScreeningBuffers,
    rank: int,
    chunk_count: int,
    error: float,
) -> None:
    """Fit `residual = c * sensitivity * t` for each term t, and score the log decrease in `error`.

    The basis is fitted too, which refits the other constants to first order. The residual must be
    orthogonal to it, and `error` is its squared norm.
    """
    weighted, values, row_count = buffers.weighted, library.values, len(buffers.residual)
    multiply_rows(weighted[0], buffers.sensitivity, buffers.sensitivity)
    multiply_rows(weighted[1], buffers.sensitivity, buffers.residual)
    for k in range(rank):
        multiply_rows(weighted[2 + k], buffers.sensitivity, buffers.basis[k])
    for row in range(row_count):  # vectors are processed in pairs
        weighted[2 + rank, row] = 0.0
    for chunk in range(chunk_count):
        squared_norm, correlation = splat(0.0), splat(0.0)
        for row in range(row_count):
            term = load(values, chunk * row_count + row)
            squared_norm += term * term * weighted[0, row]
            correlation += term * weighted[1, row]
        orthogonal_norm = squared_norm
        for k in range(2, 2 + rank, 2):
            first, second = splat(0.0), splat(0.0)
            for row in range(row_count):
                term = load(values, chunk * row_count + row)
                first += term * weighted[k, row]
                second += term * weighted[k + 1, row]
            orthogonal_norm -= first * first + second * second
        is_independent = orthogonal_norm > _TERM_TOLERANCE * squared_norm
        coefficient = where(is_independent, correlation / orthogonal_norm, 0.0)
        remaining = 1.0 - coefficient * correlation * (1 / error)
        score = -elementary.log(where(remaining < _MIN_REMAINING, _MIN_REMAINING, remaining))
        store(buffers.coefficients, chunk, coefficient)
        store(buffers.scores, chunk, elementary.zero_nonfinite(score))
    workspace.operation_count += chunk_count * row_count * (rank + 4) // _PRODUCTS_PER_OPERATION


@routine
def pop_best_term(
    workspace: Workspace, library: TermLibrary, buffers: ScreeningBuffers, chunk_count: int
) -> tuple[int, float]:
    """Pop a term with a high product of score and prior. Return its index and that product."""
    best, best_score, jitter = 0, 0.0, workspace.options.guided_mutation.score_jitter
    for term_index in range(chunk_count * LANES):
        if buffers.scores[term_index] > best_score:  # no prior exceeds 1
            score = buffers.scores[term_index] * library.specs[term_index].prior
            if score > best_score:
                score *= draw_log_uniform(workspace, jitter, 1.0)
                if score > best_score:
                    best, best_score = term_index, score
    buffers.scores[best] = 0.0
    workspace.operation_count += _OPERATIONS_PER_CHUNK * chunk_count
    return best, best_score

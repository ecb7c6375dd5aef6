"""Seeds from sparse linear regression.

For sums P, Q and R of library terms, y = P - y*Q - y^2*R is linear in their coefficients. Solved
for y, it gives sums, ratios, and the roots of quadratics that equilibria and balances have.

Terms with Q = -1 or R = -1/y would solve that equation trivially. So the columns of Q and R are
centered, that is, made orthogonal to the target, and the constant of 1 + Q follows from the rest.
"""

import math

from formulant.arrays import Floats, Integers
from formulant.jit.compiler import nonallocating_kernel, routine
from formulant.jit.lanes import LANES, load, store
from formulant.symbolic.search.kernels.archive import MANDATORY, create_offspring
from formulant.symbolic.search.kernels.layout import (
    GROUP,
    SUM,
    TARGET,
    TERM,
    WEIGHT,
    Tree,
    Trees,
    Workspace,
)
from formulant.symbolic.search.kernels.linear_algebra import (
    MIN_DAMPING,
    factorize_gram,
    solve_factorized,
)
from formulant.symbolic.search.kernels.random import draw_index, draw_uniform
from formulant.symbolic.search.kernels.screening import (
    ScreeningBuffers,
    add_scaled,
    compute_dot,
    extend_basis,
    pop_best_term,
    remove_projection,
    screen_terms,
)
from formulant.symbolic.search.kernels.term_library import TermLibrary, insert_library_term
from formulant.symbolic.search.kernels.trees import clear_tree, insert_node

# The sides P, Q and R, which also index the vectors of `buffers.adjoints` with their sensitivity.
_NUMERATOR, _DENOMINATOR, _SQUARE, _SIDES = range(4)
_UNIT_TARGET = _SIDES  # the next vector: the weighted target, with a norm of 1


@routine
def _center_vector(buffers: ScreeningBuffers, vector: Floats) -> float:
    """Make `vector` orthogonal to the target, and return the multiple of it that was removed."""
    unit = buffers.adjoints[_UNIT_TARGET]
    projection = compute_dot(vector, unit)
    add_scaled(vector, vector, -projection, unit)
    return -projection / compute_dot(buffers.adjoints[_DENOMINATOR], unit)


@routine
def _set_term(
    workspace: Workspace,
    library: TermLibrary,
    buffers: ScreeningBuffers,
    chosen: Integers,
    k: int,
    term_index: int,
    side: int,
) -> None:
    chosen[k] = _SIDES * term_index + side
    for row in range(len(buffers.residual)):
        value = library.values[term_index // LANES, row, term_index % LANES]
        buffers.jacobian[k, row] = value * buffers.adjoints[side, row]
    workspace.center[k] = (
        0.0 if side == _NUMERATOR else _center_vector(buffers, buffers.jacobian[k])
    )


@routine
def _optimize_term(
    workspace: Workspace,
    library: TermLibrary,
    buffers: ScreeningBuffers,
    chosen: Integers,
    k: int,
    count: int,
    side_count: int,
    chunk_count: int,
) -> None:
    """Replace term `k` by the one that best complements the others."""
    rank = 0
    for other in range(count):
        if other != k:
            rank = extend_basis(buffers.basis, rank, buffers.jacobian[other])
    add_scaled(
        buffers.residual, buffers.adjoints[_DENOMINATOR], -2.0, buffers.adjoints[_DENOMINATOR]
    )
    remove_projection(buffers.residual, buffers.basis, rank)
    best_score, error = -1.0, compute_dot(buffers.residual, buffers.residual)
    for side in range(side_count):
        if side == _DENOMINATOR:  # centering these is equivalent to centering every term
            _center_vector(buffers, buffers.residual)
            for other in range(rank):
                _center_vector(buffers, buffers.basis[other])
            unit = buffers.adjoints[_UNIT_TARGET]
            add_scaled(buffers.basis[rank], unit, 0.0, unit)
            rank += 1
        add_scaled(buffers.sensitivity, buffers.adjoints[side], 0.0, buffers.adjoints[side])
        screen_terms(workspace, library, buffers, rank, chunk_count, error)
        term_index, score = pop_best_term(workspace, library, buffers, chunk_count)
        if score > best_score:
            best_score = score
            _set_term(workspace, library, buffers, chosen, k, term_index, side)


@routine
def _insert_side(
    workspace: Workspace,
    library: TermLibrary,
    chosen: Integers,
    tree: Tree,
    owner: int,
    side: int,
    power: float,
) -> None:
    """Multiply `owner` by a power of P, 1 + Q or R, whose coefficients are in `workspace.step`."""
    group = insert_node(tree, owner, GROUP, SUM, power)
    constant = 1.0
    for k in range(workspace.constant_count):
        constant += workspace.step[k] * workspace.center[k]
        if chosen[k] % _SIDES == side:
            spec = library.specs[chosen[k] // _SIDES]
            term = insert_node(tree, group, TERM, 0, workspace.step[k] * spec.norm)
            insert_library_term(workspace, tree, term, library.basis_trees, spec)
    insert_node(tree, group, TERM, 0, constant if side == _DENOMINATOR else 0.0)


@routine
def _create_seeds(
    workspace: Workspace,
    library: TermLibrary,
    buffers: ScreeningBuffers,
    chosen: Integers,
    count: int,
    offspring: Trees,
) -> None:
    gram = workspace.trial.gram
    for i in range(count):
        workspace.damping[i] = MIN_DAMPING
        gram[count, i] = -compute_dot(buffers.jacobian[i], buffers.adjoints[_DENOMINATOR])
        for j in range(i + 1):
            gram[i, j] = compute_dot(buffers.jacobian[i], buffers.jacobian[j])
    factorize_gram(workspace, gram, count)
    solve_factorized(workspace, gram[count], count)
    workspace.constant_count, is_quadratic = count, False
    for k in range(count):
        is_quadratic |= chosen[k] % _SIDES == _SQUARE
    for variant in range(4 if is_quadratic else 1):
        child = create_offspring(workspace, offspring, MANDATORY)
        clear_tree(child)
        ratio = insert_node(child, 0, TERM, 0, 1.0)
        if not is_quadratic:
            _insert_side(workspace, library, chosen, child, ratio, _NUMERATOR, 1.0)
            _insert_side(workspace, library, chosen, child, ratio, _DENOMINATOR, -1.0)
            continue
        # With B = 1 + Q and S = ±sqrt(B^2 + 4*P*R), y is 2*P/(B + S), and also -(B + S)/(2*R).
        has_root_in_numerator = variant < 2
        side, power = (_SQUARE, 1.0) if has_root_in_numerator else (_NUMERATOR, -1.0)
        child.nodes[ratio].value = -0.5 if has_root_in_numerator else 2.0
        _insert_side(workspace, library, chosen, child, ratio, side, -power)
        sum_group = insert_node(child, ratio, GROUP, SUM, power)
        linear = insert_node(child, sum_group, TERM, 0, 1.0)
        _insert_side(workspace, library, chosen, child, linear, _DENOMINATOR, 1.0)
        signed = insert_node(child, sum_group, TERM, 0, 1.0 - variant % 2 * 2)
        root = insert_node(child, signed, GROUP, SUM, 0.5)
        square = insert_node(child, root, TERM, 0, 1.0)
        _insert_side(workspace, library, chosen, child, square, _DENOMINATOR, 2.0)
        product = insert_node(child, root, TERM, 0, 4.0)
        _insert_side(workspace, library, chosen, child, product, _NUMERATOR, 1.0)
        _insert_side(workspace, library, chosen, child, product, _SQUARE, 1.0)


@nonallocating_kernel
def create_sparse_seeds(
    workspaces: Workspace,
    sample: Floats,
    library: TermLibrary,
    buffers: ScreeningBuffers,
    offspring: Trees,
    chosen: Integers,
    chunk_count: int,
) -> None:
    """Select terms by forward selection with swaps, and create seeds at every stage."""
    workspace = workspaces[0]
    for block in range(len(sample)):
        weight = load(sample, block * sample.shape[1] + WEIGHT)
        target = load(sample, block * sample.shape[1] + TARGET)
        store(buffers.adjoints[_NUMERATOR], block, weight)
        store(buffers.adjoints[_DENOMINATOR], block, -weight * target)
        store(buffers.adjoints[_SQUARE], block, -weight * target * target)
    negated = buffers.adjoints[_DENOMINATOR]
    scale = 1 / math.sqrt(compute_dot(negated, negated))
    add_scaled(buffers.adjoints[_UNIT_TARGET], negated, -1.0 - scale, negated)
    options, draw = workspace.options.sparse_regression, draw_uniform(workspace)
    side_count = 1 + (draw < options.rational_probability) + (draw < options.quadratic_probability)
    first = (
        draw_index(workspace, chunk_count * LANES)
        if draw_uniform(workspace) < options.random_start_probability
        else 0
    )
    _set_term(workspace, library, buffers, chosen, 0, first, _NUMERATOR)
    for count in range(2, len(chosen) + 1):
        _optimize_term(
            workspace, library, buffers, chosen, count - 1, count, side_count, chunk_count
        )
        for k in range(count):
            _optimize_term(workspace, library, buffers, chosen, k, count, side_count, chunk_count)
        _create_seeds(workspace, library, buffers, chosen, count, offspring)

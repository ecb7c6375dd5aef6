"""Mutations that a linear screen of the term library selects.

Adding c*t at a node changes the output by about c*t times the adjoint of that node, so one screen
ranks the entire library for a site in the formula.
"""

import math

from formulant.arrays import Floats
from formulant.jit.compiler import nonallocating_kernel, routine
from formulant.jit.lanes import LANES, load, store
from formulant.symbolic.search.kernels.archive import MANDATORY, create_offspring, select_parent
from formulant.symbolic.search.kernels.evaluation import (
    evaluate_backward,
    evaluate_forward,
    link_tree,
)
from formulant.symbolic.search.kernels.layout import (
    EXP,
    FIRST_DEFINED,
    GROUP,
    SUM,
    TERM,
    Tree,
    Trees,
    Workspace,
)
from formulant.symbolic.search.kernels.losses import compute_residuals
from formulant.symbolic.search.kernels.random import draw_index, draw_uniform
from formulant.symbolic.search.kernels.screening import (
    ScreeningBuffers,
    add_scaled,
    compute_dot,
    extend_basis,
    multiply_rows,
    pop_best_term,
    remove_projection,
    screen_terms,
)
from formulant.symbolic.search.kernels.term_library import (
    TermLibrary,
    evaluate_terms,
    insert_library_term,
)
from formulant.symbolic.search.kernels.trees import (
    count_children,
    find_parent,
    find_root,
    get_end,
    insert_node,
    insert_subtree,
    wrap_factor,
    wrap_terms,
)


@routine
def _record_parent(workspace: Workspace, sample: Floats, buffers: ScreeningBuffers) -> None:
    """Record the values, adjoints, Jacobian and residual of the parent on all rows."""
    link_tree(workspace, workspace.parent)
    block_count, count = len(sample), workspace.constant_count
    for block in range(block_count):
        evaluate_forward(workspace, workspace.program, sample, block, True)
        _, multiplier, residual = compute_residuals(workspace, sample, block)
        store(workspace.adjoint, 0, multiplier)
        evaluate_backward(workspace, multiplier, True)
        for i in range(workspace.parent.node_count):
            index, position = workspace.program_index[i], i * block_count + block
            store(buffers.values, position, load(workspace.value, index))
            store(buffers.adjoints, position, load(workspace.adjoint, index))
        for constant in range(count):
            position = constant * block_count + block
            store(buffers.jacobian, position, load(workspace.jacobian, constant))
        store(buffers.jacobian, count * block_count + block, residual)


@routine
def _refresh_subtree_terms(
    workspace: Workspace, sample: Floats, library: TermLibrary, root: int, chunk_count: int
) -> None:
    """Refill the last chunk of `library` with basis functions of the parent's subtrees."""
    parent, options = workspace.parent, workspace.options.guided_mutation
    start = (chunk_count - 1) * LANES
    subtree = uses_inner_sum = 0
    for term_index in range(start, start + LANES):
        if term_index % options.terms_per_subtree == 0:
            for _ in range(options.subtree_attempts):
                subtree = root + draw_index(workspace, parent.nodes[root].span)
                uses_inner_sum = draw_uniform(workspace) < options.inner_sum_probability
                if parent.nodes[subtree].span > 1:
                    break
        # The specifications after the last chunk hold basis functions, with their scaling and gain.
        library.specs[term_index] = library.specs[start + LANES + draw_index(workspace, 8 * LANES)]
        spec = library.specs[term_index]
        spec.subtree, spec.uses_inner_sum = subtree, uses_inner_sum
    evaluate_terms(workspace, sample, library, start, start + LANES)


@routine
def _set_residual(
    workspace: Workspace, buffers: ScreeningBuffers, term: int, factor_mask: int
) -> int:
    """Set the residual of the parent, without `term` unless that is -1. Return the basis's rank."""
    parent, residual = workspace.parent, buffers.jacobian[workspace.constant_count]
    add_scaled(buffers.residual, residual, 0.0, residual)
    if term >= 0:
        multiply_rows(buffers.residual, buffers.adjoints[term], buffers.values[term])
        add_scaled(buffers.residual, buffers.residual, 1.0, residual)
    rank, freeze_probability = 0, workspace.options.guided_mutation.freeze_probability
    for constant in range(workspace.constant_count):
        source = workspace.program.nodes[workspace.constant_node[constant]].source
        if term >= 0 and term <= source < get_end(parent, term):
            factor, position = term + 1, 0
            while source >= get_end(parent, factor):
                factor, position = get_end(parent, factor), position + 1
            if (
                source == term
                or not factor_mask >> position & 1
                or draw_uniform(workspace) < freeze_probability
            ):
                continue
        rank = extend_basis(buffers.basis, rank, buffers.jacobian[constant])
    remove_projection(buffers.residual, buffers.basis, rank)
    workspace.operation_count += rank * rank * len(residual) // LANES
    return rank


@routine
def _set_sensitivity(
    workspace: Workspace, buffers: ScreeningBuffers, term: int, factor_mask: int
) -> None:
    """Set the sensitivity to a new sibling of `term` that shares the factors in `factor_mask`."""
    add_scaled(buffers.sensitivity, buffers.adjoints[term], 0.0, buffers.adjoints[term])
    factor = term + 1
    while factor < get_end(workspace.parent, term):
        if factor_mask & 1:
            multiply_rows(buffers.sensitivity, buffers.sensitivity, buffers.values[factor])
        factor, factor_mask = get_end(workspace.parent, factor), factor_mask >> 1


@routine
def _add_sibling(
    workspace: Workspace, child: Tree, term: int, factor_mask: int, coefficient: float
) -> int:
    parent = workspace.parent
    position = parent.nodes[term].index
    sibling = insert_node(child, find_parent(parent, term), TERM, position, coefficient)
    factor = term + 1
    while factor < get_end(parent, term):
        if factor_mask & 1:
            insert_subtree(child, sibling, parent, factor)
        factor, factor_mask = get_end(parent, factor), factor_mask >> 1
    return sibling


@routine
def _draw_factor_mask(workspace: Workspace, term: int) -> int:
    options = workspace.options.guided_mutation
    factor_mask, position, factor = 0, 0, term + 1
    while factor < get_end(workspace.parent, term):
        is_group = workspace.parent.nodes[factor].kind == GROUP
        probability = (
            options.keep_group_probability if is_group else options.keep_variable_probability
        )
        factor_mask |= (draw_uniform(workspace) < probability) << position
        factor, position = get_end(workspace.parent, factor), position + 1
    return factor_mask


@routine
def _limit_coefficient(
    workspace: Workspace, library: TermLibrary, term_index: int, coefficient: float
) -> float:
    """Return the nearest coefficient c for which 1 + c*t is positive on every row."""
    minimum = 0.0
    for row in range(library.values.shape[1]):
        minimum = min(
            minimum, coefficient * library.values[term_index // LANES, row, term_index % LANES]
        )
    max_decrease = workspace.options.guided_mutation.max_decrease
    return coefficient * max_decrease / max(-minimum, max_decrease)


@routine
def _insert_multipliers(
    workspace: Workspace,
    library: TermLibrary,
    offspring: Trees,
    node: int,
    term_index: int,
    coefficient: float,
    score: float,
) -> None:
    """Multiply a term, or an entire sum, by exp(c*t) and by powers of (1 + c*t)."""
    spec, options = library.specs[term_index], workspace.options.guided_mutation
    for variant in range(4):
        drawn = options.exponents[draw_index(workspace, len(options.exponents))]
        exponent = (0.0, 1.0, -1.0, drawn)[variant]
        priority = score * (1 - options.priority_jitter * draw_uniform(workspace))
        child = create_offspring(workspace, offspring, priority)
        term = node if workspace.parent.nodes[node].kind == TERM else wrap_terms(child, node)
        group = insert_node(child, term, GROUP, SUM if exponent else EXP, exponent or 1.0)
        child.nodes[group].free = exponent % 0.5 != 0
        start = coefficient
        if variant > 1:
            start = _limit_coefficient(workspace, library, term_index, coefficient / exponent)
        new = insert_node(child, group, TERM, 0, start * spec.norm)
        insert_library_term(workspace, child, new, library.basis_trees, spec)
        if exponent:
            insert_node(child, group, TERM, 0, 1.0)


@routine
def _insert_at_site(
    workspace: Workspace,
    library: TermLibrary,
    buffers: ScreeningBuffers,
    offspring: Trees,
    site: int,
    rank: int,
    chunk_count: int,
) -> None:
    """Insert the best library terms at `site`, of which each node has two.

    A term gets a sibling that shares factors, or a multiplier. A factor gets a shift of its base,
    or a multiplier of its sum.
    """
    options = workspace.options.guided_mutation
    parent, node, is_multiplier = workspace.parent, site // 2, site % 2
    is_term, factor_mask = parent.nodes[node].kind == TERM, 0
    if is_multiplier and is_term:
        multiply_rows(buffers.sensitivity, buffers.adjoints[node], buffers.values[node])
    elif is_multiplier:
        if count_children(parent, node) < 2 or parent.nodes[node].index >= FIRST_DEFINED:
            return
        add_scaled(buffers.sensitivity, buffers.values[node + 1], 0.0, buffers.values[node + 1])
        term = get_end(parent, node + 1)
        while term < get_end(parent, node):
            add_scaled(buffers.sensitivity, buffers.sensitivity, 1.0, buffers.values[term])
            term = get_end(parent, term)
        multiply_rows(buffers.sensitivity, buffers.sensitivity, buffers.adjoints[node + 1])
    elif is_term:
        factor_mask = _draw_factor_mask(workspace, node)
        if not factor_mask:
            return
        _set_sensitivity(workspace, buffers, node, factor_mask)
    else:
        if parent.nodes[node].kind == GROUP and (
            parent.nodes[node].index == SUM
            or draw_uniform(workspace) < options.argument_probability
        ):
            node, is_term = node + 1, True
        _set_sensitivity(workspace, buffers, node, 0)
    if not compute_dot(buffers.sensitivity, buffers.sensitivity) < math.inf:
        return
    error = compute_dot(buffers.residual, buffers.residual)
    screen_terms(workspace, library, buffers, rank, chunk_count, error)
    for pick in range(options.insertion_count):
        term_index, score = 0, buffers.scores[0]
        if pick:
            term_index, score = pop_best_term(workspace, library, buffers, chunk_count)
        spec, coefficient = library.specs[term_index], buffers.coefficients[term_index]
        if score <= 0:
            continue
        if is_multiplier:
            _insert_multipliers(workspace, library, offspring, node, term_index, coefficient, score)
            continue
        child = create_offspring(workspace, offspring, score)
        if is_term:
            new = _add_sibling(workspace, child, node, factor_mask, coefficient * spec.norm)
        else:
            wrap_factor(child, node)
            new = insert_node(child, node, TERM, 0, coefficient * spec.norm)
        insert_library_term(workspace, child, new, library.basis_trees, spec)


@routine
def _replace_factors(
    workspace: Workspace,
    library: TermLibrary,
    buffers: ScreeningBuffers,
    offspring: Trees,
    term: int,
    chunk_count: int,
) -> None:
    """Replace some factors of `term` by the best library terms."""
    factor_mask = _draw_factor_mask(workspace, term)
    rank = _set_residual(workspace, buffers, term, factor_mask)
    _set_sensitivity(workspace, buffers, term, factor_mask)
    error = compute_dot(buffers.residual, buffers.residual)
    screen_terms(workspace, library, buffers, rank, chunk_count, error)
    for _ in range(workspace.options.guided_mutation.replacement_count):
        term_index, score = pop_best_term(workspace, library, buffers, chunk_count)
        if score > 0:
            child = create_offspring(workspace, offspring, MANDATORY)
            spec = library.specs[term_index]
            child.nodes[term].value = 0.0
            new = _add_sibling(
                workspace, child, term, factor_mask, buffers.coefficients[term_index] * spec.norm
            )
            insert_library_term(workspace, child, new, library.basis_trees, spec)


@nonallocating_kernel
def mutate_guided(
    workspaces: Workspace,
    sample: Floats,
    library: TermLibrary,
    buffers: ScreeningBuffers,
    archive: Trees,
    offspring: Trees,
    root_index: int,
) -> None:
    """Select a parent, and add the best-scoring mutations of one of its roots to `offspring`."""
    workspace = workspaces[0]
    select_parent(workspace, archive)
    parent, chunk_count = workspace.parent, len(library.values)
    root = find_root(parent, root_index)
    span = parent.nodes[root].span
    _refresh_subtree_terms(workspace, sample, library, root, chunk_count)
    _record_parent(workspace, sample, buffers)

    rank, weights = _set_residual(workspace, buffers, -1, 0), workspace.options.mutations
    for site in range(2 * root, 2 * (root + span)):
        factor = workspace.options.guided_mutation.root_factor if site < 2 * root + 2 else 1.0
        if draw_uniform(workspace) * 2 * span < weights.guided_insertion * factor:
            _insert_at_site(workspace, library, buffers, offspring, site, rank, chunk_count)
    for _ in range(weights.guided_replacement):
        node = root + 1 + draw_index(workspace, span - 1)
        term = node if parent.nodes[node].kind == TERM else find_parent(parent, node)
        _replace_factors(workspace, library, buffers, offspring, term, chunk_count)

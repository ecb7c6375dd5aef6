"""Random mutations, which a first-order screen cannot evaluate but only a fit."""

import math

from formulant.arrays import Floats, Integers
from formulant.jit.compiler import nonallocating_kernel, routine
from formulant.jit.lanes import LANES, load, reduce_sum
from formulant.symbolic.search.kernels.archive import MANDATORY, create_offspring
from formulant.symbolic.search.kernels.asymptotic_rewrites import rewrite_asymptote
from formulant.symbolic.search.kernels.evaluation import evaluate_forward, link_tree
from formulant.symbolic.search.kernels.layout import (
    FUNCTION_CODES,
    GROUP,
    NEAR_ZERO_EXPONENT,
    SUM,
    TERM,
    VARIABLE,
    Tree,
    Trees,
    Workspace,
)
from formulant.symbolic.search.kernels.normal_form import update_hashes
from formulant.symbolic.search.kernels.random import (
    draw_index,
    draw_log_uniform,
    draw_uniform,
    draw_weighted,
)
from formulant.symbolic.search.kernels.reassociation import (
    apply_power_mean,
    distribute_product,
    extract_factor,
    regroup_term,
)
from formulant.symbolic.search.kernels.screening import ScreeningBuffers
from formulant.symbolic.search.kernels.term_library import TermLibrary, insert_library_term
from formulant.symbolic.search.kernels.trees import (
    INVALID,
    delete_subtree,
    find_parent,
    find_root,
    insert_node,
    insert_subtree,
    wrap_terms,
)

_EDIT_NODE, _FREE_EXPONENTS, _WRAP, _CROSSOVER, _COPY_SUBTREE, _PERTURB_CONSTANTS = range(6)
_DISTRIBUTE, _FACTOR_OUT, _REGROUP, _POWER_MEAN, _ASYMPTOTIC_REWRITE = range(6, 11)
_DELETE, _FREE_EXPONENT, _CHANGE_EXPONENT, _CHANGE_SYMBOL, _REMOVE_FUNCTION = range(5)


@routine
def draw_mutation(workspace: Workspace) -> int:
    weights = workspace.options.mutations
    return draw_weighted(
        workspace,
        (
            weights.edit_node,
            weights.free_exponents,
            weights.wrap,
            weights.crossover,
            weights.copy_subtree,
            weights.perturb_constants,
            weights.distribute,
            weights.factor_out,
            weights.regroup,
            weights.power_mean,
            weights.asymptotic_rewrite,
        ),
    )


@routine
def _match_scale(
    workspace: Workspace, sample: Floats, buffers: ScreeningBuffers, child: Tree, term: int
) -> None:
    """Give an edited term the magnitude that it had in the parent, as a good start for the fit."""
    if not link_tree(workspace, child):
        return
    evaluate_forward(workspace, workspace.program, sample, 0, True)
    adjoint = load(buffers.adjoints, term * len(sample))
    old = load(buffers.values, term * len(sample)) * adjoint
    new = load(workspace.value, workspace.program_index[term]) * adjoint
    ratio = math.copysign(reduce_sum(abs(old)) / reduce_sum(abs(new)), reduce_sum(old * new))
    if 0 < abs(ratio) < math.inf:
        child.nodes[term].value *= ratio


@routine
def _draw_function(workspace: Workspace) -> int:
    """Return the code of a random function that is allowed. `SUM` always is."""
    while True:
        function = draw_index(workspace, FUNCTION_CODES)
        if workspace.operators.function[function] < math.inf:
            return function


@routine
def _edit_factor(workspace: Workspace, child: Tree, factor: int, columns: Integers) -> None:
    node, weights = child.nodes[factor], workspace.options.factor_edits
    choice = draw_weighted(
        workspace,
        (
            weights.delete,
            weights.free_exponent,
            weights.change_exponent,
            weights.change_symbol,
            weights.remove_function,
        ),
    )
    if choice < 0:
        return
    if choice == _DELETE:
        delete_subtree(child, factor)
    elif choice == _FREE_EXPONENT:
        node.free = True
    elif choice == _CHANGE_EXPONENT:
        rounded = math.floor(node.value + 0.5)
        others = (rounded + 1.0, rounded - 1.0, -node.value, 2 * node.value, node.value / 2, 1.0)
        node.value = others[draw_index(workspace, len(others))]
        node.free = node.value % 0.5 != 0
    elif node.kind == VARIABLE:
        node.index = columns[draw_index(workspace, len(columns))]
    else:
        node.index = _draw_function(workspace) if choice == _CHANGE_SYMBOL else SUM


@routine
def _insert_free_powers(workspace: Workspace, child: Tree, term: int, columns: Integers) -> None:
    """Multiply `term` by a power law of `columns`. Rounding later removes the unneeded factors."""
    expected_count = workspace.options.random_mutation.free_exponent_count
    for column in columns:
        if draw_uniform(workspace) * len(columns) < expected_count:
            child.nodes[insert_node(child, term, VARIABLE, column, NEAR_ZERO_EXPONENT)].free = True


@routine
def _perturb_constants(workspace: Workspace, child: Tree) -> None:
    options = workspace.options.random_mutation
    for i in range(child.node_count):
        node = child.nodes[i]
        if node.free and draw_uniform(workspace) < options.perturb_probability:
            factor = draw_log_uniform(workspace, options.min_perturbation, options.max_perturbation)
            node.value *= (
                -factor if draw_uniform(workspace) < options.sign_flip_probability else factor
            )


@routine
def _wrap_subtree(workspace: Workspace, child: Tree, library: TermLibrary) -> int:
    """Apply a basis function to a subtree. Return the enclosing term, or -1."""
    spec = library.specs[(len(library.values) - 1) * LANES + draw_index(workspace, LANES)]
    subtree, enclosing_term, options = spec.subtree, -1, workspace.options.random_mutation
    if child.nodes[subtree].kind == TERM:
        while child.nodes[subtree].span > 1:
            delete_subtree(child, subtree + 1)
        term = enclosing_term = subtree
    elif find_parent(child, subtree) < 0 or (
        spec.uses_inner_sum and draw_uniform(workspace) < options.wrap_argument_probability
    ):
        if child.nodes[subtree].kind != GROUP:
            return -1
        term = wrap_terms(child, subtree)
        delete_subtree(child, term + 1)
        child.nodes[term].value = 1 / spec.slope
    else:
        term = enclosing_term = find_parent(child, subtree)
        delete_subtree(child, subtree)
    insert_library_term(workspace, child, term, library.basis_trees, spec)
    return enclosing_term


@routine
def _copy_subtree(
    workspace: Workspace, child: Tree, term: int, donor: Tree, root_index: int
) -> bool:
    """Insert a term or a factor of `donor`. Return whether it was a factor."""
    root, options = find_root(donor, root_index), workspace.options.random_mutation
    subtree = root + 1 + draw_index(workspace, donor.nodes[root].span - 1)
    if donor.nodes[subtree].kind == TERM:
        if draw_uniform(workspace) < options.replace_probability:
            child.nodes[term].value = 0.0
        insert_subtree(child, find_parent(child, term), donor, subtree)
        return False
    if child.nodes[term].span > 1 and draw_uniform(workspace) < options.replace_probability:
        delete_subtree(child, term + 1)
    factor = insert_subtree(child, term, donor, subtree)
    if draw_uniform(workspace) < options.invert_probability:
        child.nodes[factor].value *= -1
    return True


@nonallocating_kernel
def mutate_randomly(
    workspaces: Workspace,
    sample: Floats,
    library: TermLibrary,
    buffers: ScreeningBuffers,
    archive: Trees,
    offspring: Trees,
    root_index: int,
    columns: Integers,
) -> None:
    """Add random mutations of the same root and parent to `offspring`, after `mutate_guided`."""
    workspace = workspaces[0]
    parent = workspace.parent
    root = find_root(parent, root_index)
    update_hashes(parent, False)
    for _ in range(workspace.options.mutations.random_count):
        child = create_offspring(workspace, offspring, MANDATORY)
        node = root + 1 + draw_index(workspace, parent.nodes[root].span - 1)
        term = node if parent.nodes[node].kind == TERM else find_parent(parent, node)
        mutation, edited_term = draw_mutation(workspace), -1
        if mutation == _EDIT_NODE:
            if node == term:
                child.nodes[term].value = 0.0
            else:
                _edit_factor(workspace, child, node, columns)
                edited_term = term
        elif mutation == _FREE_EXPONENTS:
            _insert_free_powers(workspace, child, term, columns)
        elif mutation == _WRAP:
            edited_term = _wrap_subtree(workspace, child, library)
        elif mutation == _CROSSOVER or mutation == _COPY_SUBTREE:
            donor = (
                archive[draw_index(workspace, workspace.archive_size)]
                if mutation == _CROSSOVER
                else parent
            )
            edited_term = term if _copy_subtree(workspace, child, term, donor, root_index) else -1
        elif mutation == _PERTURB_CONSTANTS:
            _perturb_constants(workspace, child)
        elif mutation == _DISTRIBUTE:
            distribute_product(workspace, child, term)
        elif mutation == _FACTOR_OUT:
            extract_factor(workspace, child, term)
        elif mutation == _REGROUP:
            regroup_term(workspace, child, term)
        elif mutation == _POWER_MEAN:
            apply_power_mean(workspace, child, find_parent(parent, term))
        elif mutation == _ASYMPTOTIC_REWRITE:
            rewrite_asymptote(workspace, buffers, child, root)
        if edited_term >= 0 and child.node_count != INVALID:
            _match_scale(workspace, sample, buffers, child, edited_term)

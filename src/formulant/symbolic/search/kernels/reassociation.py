"""Mutations that regroup terms. Each reads `workspace.parent` and edits a copy of it.

New nodes are inserted as first children, and old terms are deleted by a coefficient of 0.
"""

from formulant.jit.compiler import routine
from formulant.symbolic.search.kernels.layout import GROUP, SUM, TERM, Tree, Workspace
from formulant.symbolic.search.kernels.random import draw_index, draw_uniform
from formulant.symbolic.search.kernels.trees import (
    count_children,
    find_parent,
    get_end,
    insert_node,
    insert_subtree,
)


@routine
def _draw_sum_factor(workspace: Workspace, term: int) -> int:
    """Return a random factor of `term` that is a sum, or -1."""
    parent, chosen, count, factor = workspace.parent, -1, 0, term + 1
    while factor < get_end(parent, term):
        if parent.nodes[factor].kind == GROUP and parent.nodes[factor].index == SUM:
            count += 1
            chosen = factor if draw_index(workspace, count) == 0 else chosen
        factor = get_end(parent, factor)
    return chosen


@routine
def distribute_product(workspace: Workspace, child: Tree, term: int) -> None:
    """Rewrite c * r * (a + b)^e as c*a * r * (a + b)^(e - 1) + c*b * r * (a + b)^(e - 1)."""
    parent, inner_sum = workspace.parent, _draw_sum_factor(workspace, term)
    if inner_sum < 0:
        return
    child.nodes[term].value = 0.0
    inner = inner_sum + 1
    while inner < get_end(parent, inner_sum):
        new = insert_subtree(child, find_parent(parent, term), parent, inner)
        child.nodes[new].value *= parent.nodes[term].value
        factor = term + 1
        while factor < get_end(parent, term):
            child.nodes[insert_subtree(child, new, parent, factor)].value -= factor == inner_sum
            factor = get_end(parent, factor)
        inner = get_end(parent, inner)


@routine
def _find_equal_factor(tree: Tree, term: int, reference: int) -> int:
    """Return the factor of `term` with the same structure as the node `reference`, or -1."""
    factor = term + 1
    while factor < get_end(tree, term):
        if tree.nodes[factor].subtree_hash == tree.nodes[reference].subtree_hash:
            return factor
        factor = get_end(tree, factor)
    return -1


@routine
def extract_factor(workspace: Workspace, child: Tree, term: int) -> None:
    """Extract a factor of `term` from the siblings that share it, or from all of them.

    Factors of one structure count as equal, which ties constants that the fit left slightly apart.
    """
    parent, options = workspace.parent, workspace.options.random_mutation
    if parent.nodes[term].span == 1:
        return
    group, common = find_parent(parent, term), term + 1
    from_all = draw_uniform(workspace) < options.factor_all_probability
    for _ in range(draw_index(workspace, count_children(parent, term))):
        common = get_end(parent, common)
    sibling = group + 1
    while sibling < get_end(parent, group):
        if from_all or _find_equal_factor(parent, sibling, common) >= 0:
            child.nodes[sibling].value = 0.0
        sibling = get_end(parent, sibling)
    outer = insert_node(child, group, TERM, 0, 1.0)
    insert_subtree(child, outer, parent, common)
    inner_sum = insert_node(child, outer, GROUP, SUM, 1.0)
    sibling = group + 1
    while sibling < get_end(parent, group):
        match = _find_equal_factor(parent, sibling, common)
        if match >= 0:
            factor = child.nodes[
                insert_subtree(child, inner_sum, parent, sibling) + match - sibling
            ]
            factor.value -= parent.nodes[common].value
            if abs(factor.value) < options.cancel_tolerance:
                factor.value, factor.free = 0.0, False
        elif from_all:
            new = insert_subtree(child, inner_sum, parent, sibling)
            child.nodes[insert_subtree(child, new, parent, common)].value *= -1
        sibling = get_end(parent, sibling)


@routine
def regroup_term(workspace: Workspace, child: Tree, term: int) -> None:
    """Move a sibling into a sum that is a factor of `term`, or a term of that sum out of it."""
    parent, inner_sum = workspace.parent, _draw_sum_factor(workspace, term)
    group = find_parent(parent, term)
    if inner_sum < 0:
        return
    options = workspace.options.random_mutation
    is_inward = draw_uniform(workspace) < options.inward_probability
    owner = group if is_inward else inner_sum
    moved = owner + 1
    for _ in range(draw_index(workspace, count_children(parent, owner))):
        moved = get_end(parent, moved)
    if moved == term:
        return
    child.nodes[moved].value = 0.0
    new = insert_subtree(child, inner_sum if is_inward else group, parent, moved)
    sign = -1.0 if is_inward else 1.0
    child.nodes[new].value *= parent.nodes[term].value ** sign
    factor = term + 1
    while factor < get_end(parent, term):
        if factor != inner_sum and draw_uniform(workspace) < options.compensate_probability:
            child.nodes[insert_subtree(child, new, parent, factor)].value *= sign
        factor = get_end(parent, factor)


@routine
def apply_power_mean(workspace: Workspace, child: Tree, group: int) -> None:
    """Rewrite a + b as (a^p + b^p)^(1/p), which preserves the regimes where one term dominates."""
    parent, exponents = workspace.parent, workspace.options.random_mutation.mean_exponents
    exponent = exponents[draw_index(workspace, len(exponents))]
    if count_children(parent, group) < 2:
        return
    term = group + 1
    while term < get_end(parent, group):
        child.nodes[term].value = 0.0
        term = get_end(parent, term)
    outer = insert_node(child, group, TERM, 0, 1.0)
    inner_sum = insert_node(child, outer, GROUP, SUM, 1 / exponent)
    child.nodes[inner_sum].free = True
    term = group + 1
    while term < get_end(parent, group):
        raised = insert_node(
            child, insert_node(child, inner_sum, TERM, 0, 1.0), GROUP, SUM, exponent
        )
        child.nodes[raised].free = True
        new = insert_subtree(child, raised, parent, term)
        child.nodes[new].value = abs(child.nodes[new].value)
        term = get_end(parent, term)

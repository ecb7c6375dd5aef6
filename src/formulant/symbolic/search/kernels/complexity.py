"""The description length of a tree, in units of about one symbol."""

import math

from formulant.jit.compiler import routine
from formulant.symbolic.search.kernels.layout import (
    FIRST_DEFINED,
    GROUP,
    SUM,
    TERM,
    VARIABLE,
    Tree,
    Workspace,
)
from formulant.symbolic.search.kernels.trees import get_end


@routine
def compute_exponent_complexity(workspace: Workspace, value: float, free: bool) -> float:
    operators, options, magnitude = workspace.operators, workspace.options.complexity, abs(value)
    complexity = options.large_exponent_slope * max(magnitude - options.max_usual_exponent, 0.0)
    if free or 2 * magnitude != math.floor(2 * magnitude):
        return complexity + operators.power + options.fitted_exponent
    if value < 0:
        complexity += operators.divide
    if magnitude != math.floor(magnitude):
        complexity += min(operators.root, operators.power + options.constant)
    if magnitude > 1:
        complexity += (
            min(operators.multiply, operators.power)
            + options.exponent_slope * magnitude
            + options.large_exponent * (magnitude > options.max_usual_exponent)
        )
    return complexity


@routine
def has_redundant_scale(tree: Tree, term: int, factor: int) -> bool:
    """Return whether one of the constants in c * (a*x + b*y)^e is redundant."""
    node = tree.nodes[factor]
    if not (node.kind == GROUP and node.index == SUM and tree.nodes[term].free):
        return False
    child = factor + 1
    while child < get_end(tree, factor) and tree.nodes[child].free:
        child = get_end(tree, child)
    return child == get_end(tree, factor)


@routine
def compute_complexity(workspace: Workspace, tree: Tree) -> float:
    """Return infinity if `tree` is too large or uses an operator that is not allowed."""
    operators, options, nodes = workspace.operators, workspace.options.complexity, tree.nodes
    complexity, printed_size = 0.0, 0
    for i in range(tree.node_count):
        node = nodes[i]
        if node.kind == TERM:
            complexity += (
                options.constant if node.free else options.fixed_constant * (node.span == 1)
            )
            printed_size += 2 * (node.free or node.span == 1)
            factor = i + 1
            while factor < get_end(tree, i):
                complexity += compute_exponent_complexity(
                    workspace, nodes[factor].value, nodes[factor].free
                )
                printed_size += 2 * (abs(nodes[factor].value) != 1)
                if factor > i + 1:
                    complexity += (
                        operators.divide if nodes[factor].value < 0 else operators.multiply
                    )
                if has_redundant_scale(tree, i, factor):
                    complexity -= options.constant - options.redundant_constant
                    printed_size -= 2
                factor = get_end(tree, factor)
        elif node.kind == VARIABLE:
            complexity += options.variable
            printed_size += 2
        elif node.kind == GROUP:
            complexity += operators.function[node.index]
            printed_size += node.index != SUM
            is_call = node.index >= FIRST_DEFINED
            arity = workspace.definitions[node.index - FIRST_DEFINED].arity if is_call else 1
            # An argument without a term is printed as 0, and no operator joins two arguments.
            term, seen_mask, printed_size = i + 1, 0, printed_size + arity + 1
            while term < get_end(tree, i):
                if nodes[term].index >= arity:
                    return math.inf
                if seen_mask >> nodes[term].index & 1:
                    complexity += operators.add
                else:
                    seen_mask, printed_size = seen_mask | 1 << nodes[term].index, printed_size - 2
                term = get_end(tree, term)
    return complexity if printed_size - 1 <= operators.max_size else math.inf

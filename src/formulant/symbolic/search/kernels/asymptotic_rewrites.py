"""Replace a function by the limit that its constants approach.

A fit can move from x^p towards log(x), or from (1 + u/n)^n towards exp(u), but never reaches it.
"""

from formulant.jit.compiler import routine
from formulant.symbolic.search.kernels.layout import (
    COS,
    EXP,
    GROUP,
    LOG,
    SUM,
    TERM,
    Tree,
    Workspace,
)
from formulant.symbolic.search.kernels.random import draw_uniform
from formulant.symbolic.search.kernels.screening import ScreeningBuffers
from formulant.symbolic.search.kernels.trees import (
    INVALID,
    find_parent,
    get_end,
    insert_node,
    wrap_factor,
)

_SAMPLED_ROWS = 8  # on which the variation of a factor is measured


@routine
def _find_limiting_factor(workspace: Workspace, buffers: ScreeningBuffers, root: int) -> int:
    """Return a factor that is nearly constant or has a large exponent, or -1."""
    options = workspace.options.random_mutation
    best, min_change = -1, options.max_variation
    for i in range(root + 1, get_end(workspace.parent, root)):
        node = workspace.parent.nodes[i]
        if node.kind != TERM and (node.kind == GROUP or node.value % 0.5 != 0):
            change = 0.0
            for row in range(1, _SAMPLED_ROWS):
                change = max(change, abs(buffers.values[i, row] / buffers.values[i, 0] - 1))
            change *= draw_uniform(workspace) / (1 + (node.value / options.large_exponent) ** 4)
            if change < min_change:
                best, min_change = i, change
    return best


@routine
def _rewrite_as_exponential(tree: Tree, factor: int) -> None:
    """Rewrite (c + u)^n as c^n * exp(n*u/c)."""
    node, constant, term = tree.nodes[factor], 0.0, factor + 1
    while term < get_end(tree, factor):
        constant += tree.nodes[term].value * (tree.nodes[term].span == 1)
        term = get_end(tree, term)
    if constant == 0:
        return
    tree.nodes[find_parent(tree, factor)].value *= abs(constant) ** node.value
    term = factor + 1
    while term < get_end(tree, factor):
        tree.nodes[term].value *= node.value / constant * (tree.nodes[term].span > 1)
        term = get_end(tree, term)
    node.index, node.value, node.free = EXP, 1.0, False


@routine
def _rewrite_as_linear(
    tree: Tree, factor: int, function: int, exponent: float, slope: float
) -> None:
    """Rewrite a group as 1 + slope * function(its sum)^exponent."""
    node = tree.nodes[factor]
    node.index, node.value, node.free = function, 1.0, False
    wrap_factor(tree, factor)
    if tree.node_count == INVALID:
        return
    tree.nodes[factor + 1].value, tree.nodes[factor + 2].value = slope, exponent
    insert_node(tree, factor, TERM, 0, 1.0)


@routine
def rewrite_asymptote(
    workspace: Workspace, buffers: ScreeningBuffers, child: Tree, root: int
) -> None:
    factor = _find_limiting_factor(workspace, buffers, root)
    if factor < 0:
        return
    node = child.nodes[factor]
    exponent = node.value
    if abs(exponent) < workspace.options.random_mutation.small_exponent:
        wrap_factor(child, factor)
        _rewrite_as_linear(child, factor, LOG, 1.0, exponent)
    elif node.kind != GROUP:
        return
    elif node.index == SUM:
        _rewrite_as_exponential(child, factor)
    elif node.index == EXP:
        _rewrite_as_linear(child, factor, SUM, 1.0, 1.0)
    elif node.index == COS:
        _rewrite_as_linear(child, factor, SUM, 2.0, -exponent / 2)
    else:  # the other functions are linear near 0
        node.index = SUM

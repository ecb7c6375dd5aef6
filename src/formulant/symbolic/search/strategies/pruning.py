"""The trees that are one step simpler than a given one, and may fit as well."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from formulant.arrays import Floats
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.kernels.layout import (
    ABS,
    FIRST_DEFINED,
    FIRST_INPUT,
    GROUP,
    LOG,
    LOG_ABS,
    SUM,
    TERM,
    VARIABLE,
    Tree,
    Trees,
)
from formulant.symbolic.search.tree import (
    TreeNode,
    free_coefficients,
    get_roots,
    substitute_columns,
    to_individual,
    to_trees,
)

_COLLINEARITY_TOLERANCE = 1e-9  # of a correlation, from 1
_CORRELATION_ROWS = 256
_WITHOUT_ABS = {ABS: SUM, LOG_ABS: LOG}


def create_pruned_trees(context: SearchContext, tree: Tree) -> Trees:
    """Delete one term, factor or `abs`, with and without a collinear column in place of another."""
    roots, forests = get_roots(to_individual(tree)), []
    slots = context.template.slots.values()
    for slot in slots:
        root, index = roots[slot.root_index], slot.root_index
        swaps = _find_collinear_swaps(context.columns, root, slot.columns)
        for variant in (root, *(substitute_columns(root, swap) for swap in swaps)):
            pruned = map(free_coefficients, _delete_one_node(variant))
            forests += [(*roots[:index], node, *roots[index + 1 :]) for node in pruned]
        simplified = _simplify_one_argument(root)
        forests += [(*roots[:index], node, *roots[index + 1 :]) for node in simplified]
    return to_trees(forests)


def _simplify_one_argument(node: TreeNode) -> Iterator[TreeNode]:
    """Reset a coefficient or the exponents in a call, whose other arguments may make up for it."""
    is_call = node.kind == GROUP and node.index >= FIRST_DEFINED
    for index, child in enumerate(node.children):
        variants = list(_simplify_one_argument(child))
        if is_call and child.children:
            factors = (
                replace(f, value=math.copysign(1, f.value), free=False) for f in child.children
            )
            variants.append(replace(child, children=tuple(factors), free=True))
            variants.append(replace(child, value=math.copysign(1, child.value), free=False))
        before, after = (
            tuple(map(free_coefficients, siblings))
            for siblings in (node.children[:index], node.children[index + 1 :])
        )
        for variant in variants:
            yield replace(
                node, free=node.free or node.kind == TERM, children=(*before, variant, *after)
            )


def _delete_one_node(node: TreeNode) -> Iterator[TreeNode]:
    for index, child in enumerate(node.children):
        before, after = node.children[:index], node.children[index + 1 :]
        if node.kind == TERM or before or after:  # a sum keeps at least one term
            yield replace(node, children=before + after)
        if child.kind == GROUP and child.index in _WITHOUT_ABS:
            for sign in (1, -1):
                terms = [term.scale_value(sign) for term in child.children]
                plain = replace(child, index=_WITHOUT_ABS[child.index], children=tuple(terms))
                yield replace(node, children=(*before, plain, *after))
        for pruned in _delete_one_node(child):
            yield replace(node, children=(*before, pruned, *after))


def _find_collinear_swaps(
    columns: Floats, root: TreeNode, allowed: Sequence[int]
) -> Iterator[Mapping[int, TreeNode]]:
    values = columns[:, :_CORRELATION_ROWS]
    centered = values - values.mean(axis=1, keepdims=True)
    centered /= np.linalg.norm(centered, axis=1, keepdims=True)
    for column in sorted(root.columns):
        correlations = np.abs(centered @ centered[column - FIRST_INPUT])
        for other in np.flatnonzero(correlations > 1 - _COLLINEARITY_TOLERANCE) + FIRST_INPUT:
            if other != column and other in allowed:
                yield {column: TreeNode(VARIABLE, int(other))}

"""Algebraic rewrites of an exact tree, which may lead to a shorter form of the same function.

A rewrite alone often lengthens the tree. Normalization then merges like terms, and the fit deletes
those that cancel.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from formulant.symbolic.search.kernels.layout import (
    FIRST_DEFINED,
    GROUP,
    SUM,
    VARIABLE,
    Tree,
    Trees,
)
from formulant.symbolic.search.tree import (
    TreeNode,
    free_coefficients,
    get_roots,
    make_group,
    make_term,
    to_individual,
    to_valid_trees,
)

_MAX_EXPANDED_TERMS = 16


def create_rewritten_trees(tree: Tree) -> Trees:
    """Apply one rewrite at one node, in every possible way."""
    roots = get_roots(to_individual(tree))
    return to_valid_trees(
        [
            (*roots[:index], free_coefficients(rewritten), *roots[index + 1 :])
            for index, root in enumerate(roots)
            for rewritten in _rewrite_one_node(root)
        ]
    )


def _rewrite_one_node(node: TreeNode) -> Iterator[TreeNode]:
    if node.kind == GROUP and node.index < FIRST_DEFINED:
        for terms in _rewrite_sum(node.children):
            yield replace(node, children=tuple(terms))
    for index, child in enumerate(node.children):
        variants = list(_rewrite_one_node(child))
        if child.kind == GROUP and len(child.columns) == 1:
            column = TreeNode(VARIABLE, min(child.columns))
            variants.append(replace(column, value=child.value, free=child.free))  # sqrt(x^2)
            variants.append(replace(child, children=(make_term(1, column),)))  # log(x^2)/2
        for variant in variants:
            yield replace(
                node, children=(*node.children[:index], variant, *node.children[index + 1 :])
            )


def _rewrite_sum(terms: Sequence[TreeNode]) -> Iterator[list[TreeNode]]:
    """Yield the sum multiplied out, and with each factor of its terms extracted."""
    if (expanded := expand_products(terms)) != list(terms):
        yield expanded
    if len(terms) > 1:
        for factor in dict.fromkeys(factor for term in terms for factor in term.children):
            quotients = expand_products([_divide_term(term, factor) for term in terms])
            yield [make_term(1, factor, make_group(quotients))]


def _divide_term(term: TreeNode, factor: TreeNode) -> TreeNode:
    """Dividing by a reciprocal multiplies, which puts a sum over a common denominator."""
    if factor not in term.children:
        return replace(term, children=(*term.children, factor.scale_value(-1)))
    return replace(term, children=tuple(other for other in term.children if other != factor))


def expand_products(terms: Sequence[TreeNode]) -> list[TreeNode]:
    """Distribute each term over its factors that are sums, unless that gives too many terms."""
    expanded = []
    for term in terms:
        for summands in product(*map(_list_summands, term.children)):
            coefficient = math.prod(summand.value for summand in (term, *summands))
            factors = (factor for summand in summands for factor in summand.children)
            expanded.append(replace(term, value=coefficient, children=tuple(factors)))
            if len(expanded) > _MAX_EXPANDED_TERMS:
                return list(terms)
    return expanded


def _list_summands(factor: TreeNode) -> Sequence[TreeNode]:
    is_sum = factor.kind == GROUP and factor.index == SUM and factor.value == 1
    return factor.children if is_sum else [make_term(1, factor)]

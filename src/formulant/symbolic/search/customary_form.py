"""Rewrites of a term from the kernels' normal form to the form in which it is usually written.

A rewritten term has the same value wherever the original is defined, and no further constant.
Each function returns None if it does not apply.
"""

from collections.abc import Mapping
from dataclasses import replace

from formulant.symbolic.search.kernels.layout import GROUP, SUM, VARIABLE
from formulant.symbolic.search.tree import TreeNode, make_group, make_term


def clear_nested_fractions(term: TreeNode) -> TreeNode | None:
    """Rewrite `a/(1 + k/x)` as `a*x/(x + k)`."""
    for position, factor in enumerate(term.children):
        is_denominator = factor.value < 0 and factor.value.is_integer() and not factor.free
        if not (factor.kind == GROUP and factor.index == SUM and is_denominator):
            continue
        divisors = [
            {f.index: -f.value for f in summand.children if _is_fixed_power(f) and f.value < 0}
            for summand in factor.children
        ]
        powers = {k: max(d.get(k, 0) for d in divisors) for divisor in divisors for k in divisor}
        # `1/(1/x + 1/y)` stays: it is 0 at the origin, where `x*y/(x + y)` is undefined.
        if not powers or powers not in divisors:
            continue
        summands = tuple(_multiply_by_powers(summand, powers) for summand in factor.children)
        factors = list(term.children)
        factors[position] = replace(factor, children=summands)
        outer_powers = {index: power * -factor.value for index, power in powers.items()}
        rewritten = _multiply_by_powers(replace(term, children=tuple(factors)), outer_powers)
        return clear_nested_fractions(rewritten) or rewritten
    return None


def merge_square_roots(term: TreeNode) -> TreeNode | None:
    """Rewrite `sqrt(l)/sqrt(g)` as `sqrt(l/g)`."""
    roots = [part for part in term.children if _is_fixed_power(part) and abs(part.value) == 0.5]
    if len(roots) < 2:
        return None
    exponent = max(root.value for root in roots)
    radicand = make_term(1.0, *(replace(root, value=root.value / exponent) for root in roots))
    others = (part for part in term.children if part not in roots)
    return replace(term, children=(*others, make_group([radicand], SUM, exponent)))


def _is_fixed_power(factor: TreeNode) -> bool:
    return factor.kind == VARIABLE and not factor.free


def _multiply_by_powers(term: TreeNode, powers: Mapping[int, float]) -> TreeNode:
    """Multiply `term` by each column of `powers`, raised to its power."""
    exponents = dict(powers)
    for factor in filter(_is_fixed_power, term.children):
        exponents[factor.index] = exponents.get(factor.index, 0) + factor.value
    variables = (TreeNode(VARIABLE, index, power) for index, power in exponents.items() if power)
    others = (factor for factor in term.children if not _is_fixed_power(factor))
    return replace(term, children=(*variables, *others))

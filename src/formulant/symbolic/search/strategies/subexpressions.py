"""Subtrees and derived features that an episode treats as columns.

A law that uses `t*(a - b)` three times is many mutations away, but few once that subexpression is
a column. Good individuals contain such subexpressions long before they are correct.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from formulant.arrays import Floats
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.kernels.layout import (
    COS,
    EXP,
    FIRST_INPUT,
    GROUP,
    LOG,
    SIN,
    SUM,
    TAN,
    TERM,
    VARIABLE,
)
from formulant.symbolic.search.options.episodes import SubexpressionOptions
from formulant.symbolic.search.tree import TreeNode, make_group, make_term

type ColumnValues = dict[int, Floats]


def draw_subexpressions(
    context: SearchContext, roots: Sequence[TreeNode], rng: np.random.Generator
) -> list[TreeNode]:
    """Draw some of the simple subtrees of `roots`."""
    options = context.options.subexpressions
    groups = (node for node in _list_descendants(roots) if node.kind == GROUP)
    counts = Counter(subtree for group in groups for subtree in _extract_subtrees(group, options))
    count = rng.integers(options.max_count + 1)
    return filter_allowed(context, _shuffle_by_count(counts, options, rng)[:count])


def draw_derived_features(
    context: SearchContext, roots: Sequence[TreeNode], rng: np.random.Generator
) -> list[TreeNode]:
    """Draw one family of functions of the columns that `roots` use most, and maybe complements."""
    options = context.options.subexpressions
    counts = Counter(node.index for node in _list_descendants(roots) if node.kind == VARIABLE)
    columns = {
        column: context.columns[column - FIRST_INPUT, : options.row_count]
        for column in _shuffle_by_count(counts, options, rng)[: options.column_count]
    }
    generators = (
        [_draw_sinusoids] * options.trigonometric_weight
        + [_draw_exponentials] * options.exponential_weight
        + [_draw_sums] * options.sum_weight
        + [_draw_ratios] * options.ratio_weight
    )
    families = [family for draw in generators if (family := draw(columns, options, rng))] or [[]]
    has_complements = rng.random() < options.complement_probability
    complements = _find_complements(columns, options) if has_complements else []
    return filter_allowed(context, families[rng.integers(len(families))] + complements)


def _list_descendants(roots: Sequence[TreeNode]) -> list[TreeNode]:
    return [node for root in roots for node in root.walk() if node is not root]


def filter_allowed(context: SearchContext, groups: list[TreeNode]) -> list[TreeNode]:
    is_allowed = np.isfinite(context.operator_complexity["function"])
    return [group for group in groups if is_allowed[group.index]]


def _shuffle_by_count[Item](
    counts: Counter[Item], options: SubexpressionOptions, rng: np.random.Generator
) -> list[Item]:
    """Return a random order in which frequent items tend to come first."""
    exponent = options.frequency_exponent
    return sorted(counts, key=lambda item: rng.exponential() / counts[item] ** exponent)


def _extract_subtrees(group: TreeNode, options: SubexpressionOptions) -> Iterator[TreeNode]:
    """Yield the products inside `group`, and the group itself if it is shallow or small."""
    for term in group.children:
        factors = [
            factor
            for factor in term.children
            if abs(factor.value) > options.min_exponent
            and (factor.kind == VARIABLE or (factor.index == SUM and _is_shallow(factor, options)))
        ]
        if len(factors) > 1:
            pivot = min((factor.value for factor in factors), key=abs)
            scaled = (_canonicalize(factor, factor.value / pivot, options) for factor in factors)
            yield make_group([make_term(1, *scaled)])
    if _is_shallow(group, options) or group.node_count <= options.max_nested_nodes:
        yield _canonicalize(group, 1, options)
        if group.index in (SIN, COS, TAN):  # a rounded frequency loses the phase of a fast wave
            yield replace(group, value=1.0, free=False)


def _is_shallow(group: TreeNode, options: SubexpressionOptions) -> bool:
    kinds = {factor.kind for term in group.children for factor in term.children}
    return len(group.children) <= options.max_terms and kinds <= {VARIABLE}


def _canonicalize(factor: TreeNode, exponent: float, options: SubexpressionOptions) -> TreeNode:
    """Round the constants and sort the children of `factor`, so that similar ones become equal."""
    terms = sorted(factor.children, key=lambda term: sorted(node.index for node in term.children))
    scale = (terms[0].value or 1.0) if terms and factor.index == SUM else 1.0
    if exponent % 1:
        scale = abs(scale)
    children, digits = [], options.significant_digits
    for term in terms:
        coefficient = term.value / scale
        is_one = abs(abs(coefficient) - 1) < options.rounding_tolerance
        factors = [_canonicalize(node, node.value, options) for node in term.children]
        factors.sort(key=lambda node: node.index)
        value = round(coefficient) if is_one else float(f"{coefficient:.{digits}g}")
        children.append(TreeNode(TERM, term.index, value, not is_one, tuple(factors)))
    nearest_half = round(2 * exponent, 0) / 2
    is_round = nearest_half != 0 and abs(exponent - nearest_half) < options.rounding_tolerance
    value = nearest_half if is_round else float(f"{exponent:.{digits}g}")
    return replace(factor, value=value, free=not is_round, children=tuple(children))


def _make_column_term(column: int) -> TreeNode:
    return make_term(1, TreeNode(VARIABLE, column))


def _draw_sinusoids(
    columns: ColumnValues, options: SubexpressionOptions, rng: np.random.Generator
) -> list[TreeNode]:
    angles = [index for index, values in columns.items() if abs(values).max() < options.max_angle]
    terms = map(_make_column_term, angles[: rng.integers(1, options.family_size + 1)])
    return [make_group([term], function) for term in terms for function in (SIN, COS)]


def _draw_exponentials(
    columns: ColumnValues, options: SubexpressionOptions, rng: np.random.Generator
) -> list[TreeNode]:
    """Draw one rate per column: with a free exponent, it stands for any rate."""
    features = []
    for column, values in list(columns.items())[: rng.integers(1, options.family_size + 1)]:
        is_positive = values.min() > 0
        power = -1 if is_positive and rng.random() < options.reciprocal_probability else 1
        rate = 1 / (np.ptp(values**power) or 1.0)
        argument = make_term(rate, TreeNode(VARIABLE, column, power), free=True)
        features.append(make_group([argument], EXP))
        if is_positive and rng.random() < options.log_probability:
            features.append(make_group([_make_column_term(column)], LOG))
    return features


def _draw_sums(
    columns: ColumnValues, options: SubexpressionOptions, rng: np.random.Generator
) -> list[TreeNode]:
    terms = [(_make_column_term(index), abs(values).max()) for index, values in columns.items()]
    pairs = combinations([*terms[: options.sum_column_count], (make_term(1), 1.0)], 2)
    ratio = options.max_magnitude_ratio
    similar = [(a, b) for (a, x), (b, y) in pairs if x / ratio < y < x * ratio]
    drawn = (similar[i] for i in rng.permutation(len(similar))[: options.family_size])
    return [make_group([a, b.scale_value(rng.choice(options.signs))]) for a, b in drawn]


def _draw_ratios(
    columns: ColumnValues, options: SubexpressionOptions, rng: np.random.Generator
) -> list[TreeNode]:
    terms = [
        make_term(1, TreeNode(VARIABLE, a), TreeNode(VARIABLE, b, rng.choice(options.signs)))
        for a, b in list(combinations(columns, 2))[: options.family_size]
    ]
    return [make_group([term]) for term in terms]


def _find_complements(columns: ColumnValues, options: SubexpressionOptions) -> list[TreeNode]:
    """Return differences that come near 0 but keep their sign, such as 1 - x of a fraction."""
    terms = [(_make_column_term(column), values) for column, values in columns.items()]
    ratios: dict[TreeNode, float] = {}
    for (a, x), (b, y) in combinations([*terms, (make_term(1), np.ones(1))], 2):
        if (x < y).all():
            (a, x), (b, y) = (b, y), (a, x)
        if (x > y).all() and (y > 0).all() and (y / x).max() > options.min_complement_ratio:
            ratios[make_group([a, b.scale_value(-1)])] = (y / x).max()
    return sorted(ratios, key=ratios.__getitem__, reverse=True)[: options.family_size]

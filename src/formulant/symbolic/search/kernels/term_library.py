"""The small terms that mutations insert, and their values on a sample.

A term is a basis function, such as `1/(1 + u)`, of an argument `u`: a monomial, the sum of two
monomials, or a subtree of the parent. Only this specification is stored; trees are built on demand.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from formulant.arrays import Floats
from formulant.jit.compiler import nonallocating_kernel, routine
from formulant.jit.lanes import LANES, load, reduce_sum
from formulant.symbolic.search.kernels.evaluation import evaluate_forward
from formulant.symbolic.search.kernels.layout import (
    ARGUMENT_CENTER,
    ARGUMENT_SCALE,
    BOUNDED,
    CENTERED,
    GROUP,
    MEDIAN,
    NORMALIZED_ARGUMENT,
    OTHER_COLUMN,
    SUM,
    TERM,
    UNSCALED,
    VARIABLE,
    Tree,
    Trees,
    Workspace,
)
from formulant.symbolic.search.kernels.random import draw_index
from formulant.symbolic.search.kernels.trees import (
    INVALID,
    clear_tree,
    get_end,
    insert_node,
    insert_subtree,
)

type TermSpec = Any

_OPERATIONS_PER_BLOCK = 20  # charged for transposing a term's values
_MAX_MAGNITUDE = 1e100  # the square of a larger term could overflow in a screen
MAX_FACTORS = 4

TERM_SPEC = np.dtype(
    [
        ("exponents", "f8", MAX_FACTORS),  # 0 for no factor; any but a multiple of 0.5 is free
        ("columns", "i8", MAX_FACTORS),
        ("sign", "f8"),  # if not 0, the last two factors are a second term with this sign
        ("subtree", "i8"),  # the node of the parent that is the argument, or -1
        ("uses_inner_sum", "i8"),  # whether the subtree's function and exponent are omitted
        ("basis", "i8"),
        ("scaling", "i8"),
        ("gain", "f8"),  # multiplies the normalized argument
        # u = slope * argument + offset; set by `evaluate_terms`, as is `norm`
        ("slope", "f8"),
        ("offset", "f8"),
        ("norm", "f8"),  # the stored values are the term's times this
        ("prior", "f8"),  # higher for simpler terms
    ],
    align=True,
)


class TermLibrary(NamedTuple):
    basis_trees: Trees  # the first is plain `u`
    specs: TermSpec
    values: Floats  # [chunk, row, lane]: each lane is a term, so screening needs no sums across


@routine
def _add_argument(tree: Tree, group: int, spec: TermSpec, parent: Tree, slope: float) -> None:
    subtree = spec.subtree
    if subtree < 0:
        term = insert_node(tree, group, TERM, 0, slope)
        for k in range(MAX_FACTORS):
            if k == 2 and spec.sign:
                term = insert_node(tree, group, TERM, 0, slope * spec.sign)
            exponent = spec.exponents[k]
            if exponent != 0:
                factor = insert_node(tree, term, VARIABLE, spec.columns[k], exponent)
                tree.nodes[factor].free = exponent % 0.5 != 0
    elif parent.nodes[subtree].kind == TERM:
        tree.nodes[insert_subtree(tree, group, parent, subtree)].value *= slope
    elif parent.nodes[subtree].kind == GROUP and spec.uses_inner_sum:
        term = subtree + 1
        while term < get_end(parent, subtree):
            tree.nodes[insert_subtree(tree, group, parent, term)].value *= slope
            term = get_end(parent, term)
    else:
        insert_subtree(tree, insert_node(tree, group, TERM, 0, slope), parent, subtree)


@routine
def insert_library_term(
    workspace: Workspace, tree: Tree, term: int, basis_trees: Trees, spec: TermSpec
) -> int:
    """Insert the tree of `spec` as a new factor of `term`, and return its index."""
    factor = insert_subtree(tree, term, basis_trees[spec.basis], 0)
    for i in range(get_end(tree, factor) - 1, factor, -1):
        node, role = tree.nodes[i], tree.nodes[i].index
        if tree.node_count == INVALID or node.kind != VARIABLE:
            continue
        if role >= OTHER_COLUMN:
            node.index = spec.columns[MAX_FACTORS - 1 - (role - OTHER_COLUMN)]
            continue
        node.kind, node.index = GROUP, SUM
        slope, offset = (spec.slope, spec.offset) if role == NORMALIZED_ARGUMENT else (1.0, 0.0)
        if role == ARGUMENT_SCALE or role == ARGUMENT_CENTER:
            offset = (1.0 if role == ARGUMENT_SCALE else -spec.offset) / spec.slope
        else:
            _add_argument(tree, i, spec, workspace.parent, slope)
        if offset or node.span == 1:
            insert_node(tree, i, TERM, 0, offset)
    return factor


@routine
def _calibrate_scale(workspace: Workspace, sample: Floats, spec: TermSpec) -> None:
    """Set `spec.slope` and `spec.offset` from the first block of rows."""
    spec.slope, spec.offset = spec.gain, 0.0
    if spec.scaling == UNSCALED:
        return
    clear_tree(workspace.term_tree)
    _add_argument(workspace.term_tree, 0, spec, workspace.parent, 1.0)
    low, high = math.inf, -math.inf
    for block in range(len(sample) - 1 if spec.scaling == BOUNDED else 0, -1, -1):
        evaluate_forward(workspace, workspace.term_tree, sample, block, False)
        for lane in range(LANES):
            low, high = min(low, workspace.value[0, lane]), max(high, workspace.value[0, lane])
    a = workspace.value[0, draw_index(workspace, LANES)]
    b = workspace.value[0, draw_index(workspace, LANES)]
    c = workspace.value[0, 0]
    if spec.scaling == MEDIAN:  # a median of three: cheap, and as varied as the values are
        a, b, c = abs(a), abs(b), abs(c)
        spec.slope /= math.copysign(max(min(a, b), min(max(a, b), c)) or high - low, low + high)
    elif spec.scaling == BOUNDED:
        spec.slope /= high if high > -low else low
    elif spec.scaling == CENTERED:
        spec.slope *= LANES / reduce_sum(abs(load(workspace.value, 0) - a))
        spec.offset = -a * spec.slope
    else:
        spec.slope /= high - low


@routine
def evaluate_terms(
    workspace: Workspace, sample: Floats, library: TermLibrary, start: int, stop: int
) -> None:
    """Evaluate terms. One that is undefined on a row gets zeros, so it is never chosen."""
    values, term_tree = library.values, workspace.term_tree
    for term_index in range(start, stop):
        spec, chunk, lane = library.specs[term_index], term_index // LANES, term_index % LANES
        _calibrate_scale(workspace, sample, spec)
        clear_tree(term_tree)
        term = insert_node(term_tree, 0, TERM, 0, 1.0)
        insert_library_term(workspace, term_tree, term, library.basis_trees, spec)
        magnitude = 0.0
        for block in range(len(sample)):
            evaluate_forward(workspace, term_tree, sample, block, False)
            magnitude += reduce_sum(abs(load(workspace.value, 0)))
            if block == 0:
                spec.norm = LANES / magnitude if magnitude else 1.0
            for row in range(LANES):
                values[chunk, block * LANES + row, lane] = workspace.value[0, row] * spec.norm
        if term_tree.node_count == INVALID or not 0 < magnitude * spec.norm < _MAX_MAGNITUDE:
            for row in range(values.shape[1]):
                values[chunk, row, lane] = 0.0
        workspace.operation_count += _OPERATIONS_PER_BLOCK * len(sample)


@nonallocating_kernel
def evaluate_library(
    workspaces: Workspace, sample: Floats, library: TermLibrary, start: int, stop: int
) -> None:
    evaluate_terms(workspaces[0], sample, library, start, stop)

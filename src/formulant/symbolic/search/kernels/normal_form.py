"""Rewrite trees to a normal form in which most equal formulas coincide, and hash them."""

import math

import numpy as np

from formulant.jit.compiler import routine
from formulant.symbolic.search.kernels.functions import apply_scalar
from formulant.symbolic.search.kernels.layout import (
    ABS,
    COS,
    EXP,
    FIRST_DEFINED,
    GROUP,
    LOG,
    LOG_ABS,
    NEAR_ZERO,
    SIN,
    SUM,
    TERM,
    VARIABLE,
    Node,
    Tree,
)
from formulant.symbolic.search.kernels.random import mix_bits
from formulant.symbolic.search.kernels.trees import (
    INVALID,
    delete_nodes,
    delete_subtree,
    get_end,
    insert_node,
    rotate_nodes,
)

_MAX_EXP_ARGUMENT = 300  # a larger constant could overflow a coefficient
_MAX_PHASE = 1e6  # a larger one cannot be reduced accurately


@routine
def _hash_with_constant(node: Node, with_constants: bool) -> np.uint64:
    """Hash `node` together with its constant, to about seven digits."""
    if not with_constants and (node.free or node.kind == TERM):
        return mix_bits(node.subtree_hash)
    digits = np.float64(node.value).view(np.uint64) + np.uint64(1 << 28)
    return mix_bits(node.subtree_hash + (digits >> np.uint64(29)))


@routine
def _update_hash(tree: Tree, i: int, with_constants: bool) -> None:
    node = tree.nodes[i]
    node_hash = mix_bits(np.uint64(8 * node.index + node.kind + 1))
    child = i + 1
    while child < get_end(tree, i):
        node_hash += _hash_with_constant(
            tree.nodes[child], with_constants
        )  # a sum ignores their order
        child = get_end(tree, child)
    node.subtree_hash = mix_bits(node_hash)


@routine
def update_hashes(tree: Tree, with_constants: bool) -> np.uint64:
    """Hash every node, and return the hash of the tree."""
    for i in range(tree.node_count - 1, -1, -1):
        _update_hash(tree, i, with_constants)
    tree_hash, root = np.uint64(0), 0
    while root < tree.node_count:
        tree_hash, root = mix_bits(tree_hash + tree.nodes[root].subtree_hash), get_end(tree, root)
    return tree_hash


@routine
def _scale_node(node: Node, factor: float, free: bool) -> None:
    node.value *= factor
    node.free = node.free or free or (node.kind == TERM and abs(node.value) != 1)


@routine
def _scale_children(tree: Tree, i: int, factor: float, free: bool) -> None:
    child = i + 1
    while child < get_end(tree, i):
        _scale_node(tree.nodes[child], factor, free)
        child = get_end(tree, child)


@routine
def _set_argument_position(tree: Tree, group: int, position: int) -> bool:
    """Set the `index` of each term of `group`. Return whether any changed."""
    has_changed, term = False, group + 1
    while term < get_end(tree, group):
        has_changed |= tree.nodes[term].index != position
        tree.nodes[term].index, term = position, get_end(tree, term)
    return has_changed


@routine
def _fold_constant_call(tree: Tree, term: int, call: int) -> bool:
    """Delete a call without a variable. The next fit gives its value to the coefficient."""
    for i in range(call, get_end(tree, call)):
        if tree.nodes[i].kind == VARIABLE:
            return False
    tree.nodes[term].free = True
    delete_subtree(tree, call)
    return True


@routine
def _is_exponential(node: Node) -> bool:
    return node.kind == GROUP and node.index == EXP and node.value == 1


@routine
def _merge_like_children(tree: Tree, i: int) -> bool:
    """Add the coefficients of like terms, or the exponents of like factors."""
    nodes, first = tree.nodes, i + 1
    while first < get_end(tree, i):
        second = get_end(tree, first)
        while second < get_end(tree, i):
            a, b = nodes[first], nodes[second]
            if a.subtree_hash == b.subtree_hash:
                a.value += b.value
                a.free = a.free or b.free or a.kind == TERM
                delete_subtree(tree, second)
                return True
            if _is_exponential(a) and _is_exponential(b):
                boundary, span = get_end(tree, first), b.span
                rotate_nodes(tree, boundary, second, second + span)
                a.span += span
                delete_nodes(tree, boundary, 1)
                return True
            second = get_end(tree, second)
        first = get_end(tree, first)
    return False


@routine
def _rewrite_exponential(tree: Tree, term: int, i: int) -> bool:
    """Move the exponent into the argument, and constants and logarithms out of it."""
    nodes = tree.nodes
    if nodes[i].value != 1 or nodes[i].free:
        _scale_children(tree, i, nodes[i].value, nodes[i].free)
        nodes[i].value, nodes[i].free = 1.0, False
        return True
    child = i + 1
    while child < get_end(tree, i):
        value, free, span = nodes[child].value, nodes[child].free, nodes[child].span
        if span == 1 and abs(value) < _MAX_EXP_ARGUMENT:
            _scale_node(nodes[term], math.exp(value), True)
            delete_subtree(tree, child)
            return True
        inner = nodes[child + 1]
        is_logarithm = inner.kind == GROUP and (inner.index == LOG or inner.index == LOG_ABS)
        if span > 1 and is_logarithm and inner.span == span - 1 and inner.value == 1:
            inner.index, inner.value, inner.free = SUM, value, free
            nodes[i].span -= span
            rotate_nodes(tree, i, child, child + span)
            delete_nodes(tree, i, 1)
            return True
        child = get_end(tree, child)
    return False


@routine
def _cancel_log_exp(tree: Tree, i: int) -> bool:
    """Rewrite log(c * exp(u)) as u + log(c)."""
    nodes, span = tree.nodes, tree.nodes[i].span
    coefficient = nodes[i + 1].value
    if not (_is_exponential(nodes[i + 2]) and nodes[i + 2].span == span - 2 and coefficient > 0):
        return False
    nodes[i].index = SUM
    delete_nodes(tree, i + 1, 2)
    insert_node(tree, i, TERM, 0, math.log(coefficient))
    return True


@routine
def _reduce_phase(tree: Tree, term: int, i: int) -> bool:
    """Exchange sine and cosine until the phase is within pi/4 of 0."""
    periodic, child = tree.nodes[i], i + 1
    while child < get_end(tree, i) and tree.nodes[child].span > 1:
        child = get_end(tree, child)
    if child == get_end(tree, i) or periodic.value != math.floor(periodic.value):
        return False
    phase = tree.nodes[child]
    if not (phase.free and math.pi / 4 + 1e-9 < abs(phase.value) < _MAX_PHASE):
        return False
    quarters = math.floor(phase.value / (math.pi / 2) + 0.5)
    phase.value -= quarters * math.pi / 2
    quarters += periodic.index == COS
    periodic.index = COS if quarters & 1 else SIN
    if quarters & 2 and int(periodic.value) & 1:
        tree.nodes[term].value *= -1
    return True


@routine
def _rewrite_factor(tree: Tree, term: int, i: int) -> bool:
    nodes = tree.nodes
    factor = nodes[i]
    if factor.value == 0 and not factor.free:
        delete_subtree(tree, i)
        return True
    if factor.kind != GROUP:
        return False
    if factor.index >= FIRST_DEFINED:
        return _fold_constant_call(tree, term, i)
    if factor.span <= 2:  # no variable is left in it
        argument = nodes[i + 1].value if factor.span == 2 else 0.0
        base = apply_scalar(factor.index, argument)
        _scale_node(nodes[term], base**factor.value, False)
        delete_subtree(tree, i)
        return True
    if factor.index == EXP:
        return _rewrite_exponential(tree, term, i)
    if factor.index == LOG:
        return _cancel_log_exp(tree, i)
    if factor.index == SIN or factor.index == COS:
        return _reduce_phase(tree, term, i)
    if factor.index == ABS and not factor.free and factor.value % 2 == 0:
        factor.index = SUM
        return True
    if factor.index != SUM:
        return False
    only_term = nodes[i + 1]
    if only_term.span == factor.span - 1:  # a power of a product
        _scale_node(
            nodes[term],
            (only_term.value if only_term.value > 0 else -only_term.value) ** factor.value,
            only_term.free,
        )
        if only_term.value < 0 and math.floor(factor.value + 0.5) % 2:
            nodes[term].value *= -1
        _scale_children(tree, i + 1, factor.value, factor.free)
        delete_nodes(tree, i, 2)
        return True
    if factor.span == nodes[term].span - 1 and factor.value == 1 and not factor.free:
        _scale_children(tree, i, nodes[term].value, nodes[term].free)
        _set_argument_position(tree, i, nodes[term].index)
        delete_nodes(tree, term, 2)
        return True
    return False


@routine
def _rewrite_once(tree: Tree) -> bool:
    for i in range(tree.node_count - 1, -1, -1):
        node = tree.nodes[i]
        if not abs(node.value) < math.inf:
            tree.node_count = INVALID
            return False
        if node.kind == TERM:
            if node.value == 0:
                delete_subtree(tree, i)
                return True
            factor = i + 1
            while factor < get_end(tree, i):
                if _rewrite_factor(tree, i, factor):
                    return True
                factor = get_end(tree, factor)
        elif node.index < FIRST_DEFINED and _set_argument_position(tree, i, 0):
            return True  # a term was moved here out of a call
        if _merge_like_children(tree, i):
            return True
        _update_hash(tree, i, True)
    return False


@routine
def normalize_tree(tree: Tree) -> None:
    """Rewrite `tree` until nothing changes, and set its `structure_hash`."""
    while _rewrite_once(tree):
        pass
    root = 0
    while root < tree.node_count:
        if tree.nodes[root].span == 1 and tree.nodes[root].kind == GROUP:
            insert_node(tree, root, TERM, 0, NEAR_ZERO)
        root = get_end(tree, root)
    tree.structure_hash = update_hashes(tree, False)

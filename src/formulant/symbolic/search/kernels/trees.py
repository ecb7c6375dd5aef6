"""In-place edits of trees. A tree that overflows its record is marked `INVALID`."""

from formulant.jit.compiler import routine
from formulant.symbolic.search.kernels.layout import GROUP, MAX_NODES, SUM, TERM, Tree

INVALID = 0  # as a `node_count`
_SWAP_INDEX = MAX_NODES - 1  # reserved for swapping nodes


@routine
def copy_tree(target: Tree, source: Tree) -> None:
    for i in range(source.node_count):
        target.nodes[i] = source.nodes[i]
    target.node_count = source.node_count
    target.structure_hash = source.structure_hash
    target.visit_count = source.visit_count
    target.has_pole = source.has_pole
    target.loss = source.loss
    target.deviance = source.deviance
    target.complexity = source.complexity


@routine
def get_end(tree: Tree, i: int) -> int:
    """Return the index after the subtree at `i`, which is that of its next sibling, if any."""
    return i + tree.nodes[i].span


@routine
def find_parent(tree: Tree, i: int) -> int:
    """Return the index of the parent of node `i`, or -1 for a root."""
    j = i - 1
    while j >= 0 and get_end(tree, j) <= i:
        j -= 1
    return j


@routine
def count_children(tree: Tree, i: int) -> int:
    count, child = 0, i + 1
    while child < get_end(tree, i):
        count, child = count + 1, get_end(tree, child)
    return count


@routine
def delete_nodes(tree: Tree, start: int, count: int) -> None:
    """Delete `count` nodes from `start`. Their descendants move up to the enclosing node."""
    nodes = tree.nodes
    for j in range(start):
        if j + nodes[j].span > start:
            nodes[j].span -= count
    tree.node_count -= count
    for j in range(start, tree.node_count):
        nodes[j] = nodes[j + count]


@routine
def delete_subtree(tree: Tree, i: int) -> None:
    delete_nodes(tree, i, tree.nodes[i].span)


@routine
def _open_range(tree: Tree, owner: int, position: int, count: int) -> bool:
    if tree.node_count == INVALID or tree.node_count + count > _SWAP_INDEX:
        tree.node_count = INVALID
        return False
    nodes = tree.nodes
    for j in range(tree.node_count - 1, position - 1, -1):
        nodes[j + count] = nodes[j]
    for j in range(owner + 1):
        if j + nodes[j].span > owner:
            nodes[j].span += count
    tree.node_count += count
    return True


@routine
def _set_node(tree: Tree, position: int, kind: int, index: int, value: float, span: int) -> None:
    node = tree.nodes[position]
    node.kind, node.index, node.value, node.span = kind, index, value, span
    node.free, node.source = kind == TERM, -1


@routine
def clear_tree(tree: Tree) -> None:
    """Reset `tree` to one empty sum."""
    tree.node_count = 1
    _set_node(tree, 0, GROUP, SUM, 1.0, 1)


@routine
def insert_node(tree: Tree, owner: int, kind: int, index: int, value: float) -> int:
    """Insert a first child under `owner` and return its index. Only coefficients start free."""
    if _open_range(tree, owner, owner + 1, 1):
        _set_node(tree, owner + 1, kind, index, value, 1)
        return owner + 1
    return owner


@routine
def insert_subtree(tree: Tree, owner: int, source: Tree, start: int) -> int:
    """Insert a subtree of `source` as the first child of `owner`, and return its index."""
    span = source.nodes[start].span
    if not _open_range(tree, owner, owner + 1, span):
        return owner
    for j in range(span):
        tree.nodes[owner + 1 + j] = source.nodes[start + j]
    return owner + 1


@routine
def wrap_terms(tree: Tree, group: int) -> int:
    """Wrap the terms of `group` in a nested sum, and return the index of its one new term."""
    span = tree.nodes[group].span
    if not _open_range(tree, group, group + 1, 2):
        return group
    _set_node(tree, group + 1, TERM, 0, 1.0, span + 1)
    _set_node(tree, group + 2, GROUP, SUM, 1.0, span)
    return group + 1


@routine
def wrap_factor(tree: Tree, factor: int) -> None:
    """Rewrite `base^e` as `(1 * base)^e`, a sum that can take more terms."""
    old = tree.nodes[factor]
    exponent, free, span = old.value, old.free, old.span
    if _open_range(tree, find_parent(tree, factor), factor, 2):
        _set_node(tree, factor, GROUP, SUM, exponent, span + 2)
        _set_node(tree, factor + 1, TERM, 0, 1.0, span + 1)
        tree.nodes[factor].free = free
        tree.nodes[factor + 2].value, tree.nodes[factor + 2].free = 1.0, False


@routine
def rotate_nodes(tree: Tree, start: int, middle: int, stop: int) -> None:
    """Move the nodes from `middle` up to `stop` in front of those from `start`."""
    nodes = tree.nodes
    for low, high in ((start, middle - 1), (middle, stop - 1), (start, stop - 1)):
        while low < high:
            nodes[_SWAP_INDEX] = nodes[low]
            nodes[low] = nodes[high]
            nodes[high] = nodes[_SWAP_INDEX]
            low, high = low + 1, high - 1


@routine
def find_root(tree: Tree, root_index: int) -> int:
    root = 0
    for _ in range(root_index):
        root = get_end(tree, root)
    return root

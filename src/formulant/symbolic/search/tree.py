"""Trees as Python objects, and conversions between nodes, kernel records and individuals."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from formulant.errors import InputError
from formulant.symbolic.search.kernels.layout import (
    GROUP,
    MAX_NODES,
    SUM,
    TERM,
    TREE,
    VARIABLE,
    Tree,
    Trees,
)
from formulant.symbolic.search.state import Individual

_FIELDS = ("kind", "index", "span", "free", "value")


@dataclass(frozen=True, slots=True)
class TreeNode:
    """A node with its subtree. `kernels.layout.NODE` describes the fields."""

    kind: int
    index: int = 0
    value: float = 1.0
    free: bool = False
    children: tuple[TreeNode, ...] = ()
    source: int = -1

    def scale_value(self, factor: float) -> TreeNode:
        return replace(self, value=self.value * factor)

    def walk(self) -> Iterator[TreeNode]:
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def node_count(self) -> int:
        return 1 + sum(child.node_count for child in self.children)

    @property
    def columns(self) -> frozenset[int]:
        if self.kind == VARIABLE:
            return frozenset([self.index])
        return frozenset().union(*(child.columns for child in self.children))


def make_term(coefficient: float, *factors: TreeNode, free: bool = False) -> TreeNode:
    return TreeNode(TERM, 0, coefficient, free, factors)


def make_group(terms: Sequence[TreeNode], function: int = SUM, exponent: float = 1.0) -> TreeNode:
    return TreeNode(GROUP, function, exponent, children=tuple(terms))


def free_coefficients(node: TreeNode) -> TreeNode:
    """Return `node` with every coefficient free."""
    children = tuple(map(free_coefficients, node.children))
    return replace(node, free=node.free or node.kind == TERM, children=children)


def substitute_columns(node: TreeNode, replacements: Mapping[int, TreeNode]) -> TreeNode:
    """Return `node` with a group in place of each column in `replacements`."""
    if node.kind == VARIABLE:
        replacement = replacements.get(node.index)
        return replace(replacement, value=node.value, free=node.free) if replacement else node
    children = tuple(substitute_columns(child, replacements) for child in node.children)
    return TreeNode(node.kind, node.index, node.value, node.free, children)


def to_valid_trees(forests: Sequence[Sequence[TreeNode]]) -> Trees:
    """Convert like `to_trees`, but drop the forests that have too many nodes."""
    return to_trees(
        [roots for roots in forests if sum(root.node_count for root in roots) < MAX_NODES]
    )


def to_trees(forests: Sequence[Sequence[TreeNode]]) -> Trees:
    """Return one record per sequence of roots."""
    trees = np.zeros(len(forests), TREE)
    for tree, roots in zip(trees, forests, strict=True):
        records: list[tuple[float, int, int, int, int, int, bool]] = []
        for root in roots:
            _append_nodes(root, records)
        if len(records) >= MAX_NODES:
            raise InputError("The formula is too large to fit: the limit is about 120 symbols.")
        tree["node_count"], tree["nodes"][: len(records)] = len(records), records
    return trees


def _append_nodes(
    node: TreeNode, records: list[tuple[float, int, int, int, int, int, bool]]
) -> None:
    start = len(records)
    records.append((0.0, 0, 0, 0, 0, 0, False))
    for child in node.children:
        _append_nodes(child, records)
    span = len(records) - start
    records[start] = (node.value, 0, node.index, span, node.source, node.kind, node.free)


def to_individual(tree: Tree, is_exact: bool = False) -> Individual:
    nodes = tree["nodes"][: tree["node_count"]]
    kind, index, span, free, value = (tuple(nodes[name].tolist()) for name in _FIELDS)
    structure_hash = f"{tree['structure_hash']:x}"
    complexity = float(tree["complexity"])
    deviance = float(tree["deviance"])
    return Individual(
        kind,
        index,
        span,
        free,
        value,
        structure_hash,
        complexity,
        deviance,
        bool(tree["has_pole"]),
        is_exact,
    )


def individuals_to_trees(individuals: Sequence[Individual]) -> Trees:
    trees = np.zeros(len(individuals), TREE)
    counts = np.array([len(individual.kind) for individual in individuals], int)
    is_used = np.arange(MAX_NODES) < counts[:, None]
    for name in _FIELDS:
        trees["nodes"][name][is_used] = [
            item for individual in individuals for item in getattr(individual, name)
        ]
    trees["node_count"] = counts
    trees["structure_hash"] = [int(individual.structure_hash, 16) for individual in individuals]
    trees["complexity"] = [individual.complexity for individual in individuals]
    trees["deviance"] = [individual.deviance for individual in individuals]
    return trees


def get_roots(individual: Individual) -> tuple[TreeNode, ...]:
    def read_siblings(i: int, stop: int) -> Iterator[TreeNode]:
        while i < stop:
            children = tuple(read_siblings(i + 1, i + individual.span[i]))
            yield TreeNode(
                individual.kind[i],
                individual.index[i],
                individual.value[i],
                individual.free[i],
                children,
            )
            i += individual.span[i]

    return tuple(read_siblings(0, len(individual.kind)))


def get_root(tree: Tree) -> TreeNode:
    return get_roots(to_individual(tree))[0]


def count_constants(tree: Tree) -> int:
    return int(tree["nodes"]["free"][: tree["node_count"]].sum())

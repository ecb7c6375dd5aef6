"""Remove one subtree of an individual, so that an episode can search for that subtree alone.

Good individuals are often correct except for one subtree, where correction terms approximate an
unknown function of a few columns. That is a smaller problem, and restarting it loses nothing else.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.kernels.layout import GROUP, MAX_NODES, VARIABLE, Trees
from formulant.symbolic.search.objective import Objective
from formulant.symbolic.search.template import TemplateSlot
from formulant.symbolic.search.tree import (
    TreeNode,
    get_root,
    make_group,
    make_term,
    substitute_columns,
    to_trees,
    to_valid_trees,
)

_PLACEHOLDER = TreeNode(VARIABLE, -1)
_DIFFERENCE_STEP = 1e-6
_SPARE_NODES = 6  # that inserting a subtree may add


@dataclass(frozen=True)
class SubtreeProblem:
    roots: tuple[TreeNode, ...]  # that of `slot` has a placeholder for one factor
    slot: TemplateSlot
    subtree: TreeNode  # the group that was removed
    columns: frozenset[int]  # those that the subtree is likely to need

    def derive_objective(
        self, context: SearchContext, rows: Integers, objective: Objective
    ) -> Objective | None:
        """Return the subtree's target, to first order, weighted by the output's sensitivity."""
        (values,) = context.restrict_to_slot(self.slot).predict_rows(
            to_trees([[self.subtree]]), rows
        )
        forests = [
            self._insert_subtree(make_group([make_term(1 + h, self.subtree)]))
            for h in (0, _DIFFERENCE_STEP)
        ]
        outputs, perturbed = context.predict_rows(to_trees(forests), rows)
        derivatives: Floats = (perturbed - outputs) / (_DIFFERENCE_STEP * values)
        return Objective.from_defined_rows(
            values + (objective.target - outputs) / derivatives,
            objective.sqrt_weights * np.abs(derivatives),
            context.options.episode.min_defined_fraction,
        )

    def insert_subtrees(self, subtrees: Trees) -> Trees:
        return to_valid_trees([self._insert_subtree(get_root(subtree)) for subtree in subtrees])

    def _insert_subtree(self, subtree: TreeNode) -> list[TreeNode]:
        return [substitute_columns(root, {_PLACEHOLDER.index: subtree}) for root in self.roots]


def draw_subproblem(
    context: SearchContext, roots: Sequence[TreeNode], rng: np.random.Generator
) -> SubtreeProblem | None:
    """Prefer large subtrees with few columns, which most likely consist of correction terms.

    In a template, the subtree may also be an entire unknown function.
    """
    template, options = context.template, context.options.subtree_restart
    slots = template.single_use_slots
    if (
        not slots
        or template.tree["node_count"] + sum(r.node_count for r in roots) + _SPARE_NODES
        >= MAX_NODES
    ):
        return None
    slot = slots[rng.integers(len(slots))]
    root = roots[slot.root_index]
    max_nodes = root.node_count - options.min_remaining_nodes
    cuts = [cut for cut in _list_cuts(root, ()) if options.min_nodes <= cut.node_count <= max_nodes]
    if not template.is_single_function and (not cuts or rng.random() < options.root_probability):
        remainder = make_group([make_term(1, _PLACEHOLDER, free=True)])
        subtree = root
        columns = frozenset(slot.columns)
    elif cuts:
        weights = (
            np.array([cut.node_count / cut.column_count for cut in cuts])
            ** options.density_exponent
        )
        cut = cuts[rng.choice(len(cuts), p=weights / weights.sum())]
        remainder, subtree = _apply_cut(root, cut.path, cut.child_indices)
        columns = subtree.columns
    else:
        return None
    return SubtreeProblem(
        (*roots[: slot.root_index], remainder, *roots[slot.root_index + 1 :]),
        slot,
        subtree,
        columns,
    )


class _Cut(NamedTuple):
    path: tuple[int, ...]  # to a node
    child_indices: tuple[int, ...]  # of that node
    node_count: int  # in those children
    column_count: int


def _list_cuts(node: TreeNode, path: tuple[int, ...]) -> Iterator[_Cut]:
    """Yield cuts that take all children of a sum or product that depend only on some columns."""
    columns = [child.columns for child in node.children]
    for subset in filter(None, dict.fromkeys([frozenset().union(*columns), *columns])):
        child_indices = tuple(
            i for i, child_columns in enumerate(columns) if child_columns <= subset
        )
        yield _Cut(
            path,
            child_indices,
            sum(node.children[i].node_count for i in child_indices),
            len(subset),
        )
    for i, child in enumerate(node.children):
        yield from _list_cuts(child, (*path, i))


def _apply_cut(
    node: TreeNode, path: tuple[int, ...], child_indices: tuple[int, ...]
) -> tuple[TreeNode, TreeNode]:
    """Return `node` with a placeholder, and the subtree that it replaces."""
    children = list(node.children)
    if path:
        children[path[0]], subtree = _apply_cut(children[path[0]], path[1:], child_indices)
        return replace(node, children=tuple(children)), subtree
    removed = [children[i] for i in child_indices]
    kept = [child for i, child in enumerate(children) if i not in child_indices]
    if node.kind == GROUP:
        return replace(node, children=(*kept, make_term(1, _PLACEHOLDER, free=True))), make_group(
            removed
        )
    return replace(node, children=(*kept, _PLACEHOLDER)), make_group([make_term(1, *removed)])

"""Templates that only multiply, divide or add their unknown functions, such as `f0(a)/f1(b, c)`.

A search without the template has more strategies, and many of its results can be split among the
unknown functions afterwards.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from formulant.symbolic.search.kernels.layout import NEAR_ZERO, SLOT, SUM, VARIABLE, Trees
from formulant.symbolic.search.template import CompiledTemplate, TemplateSlot
from formulant.symbolic.search.tree import (
    TreeNode,
    get_root,
    get_roots,
    make_group,
    make_term,
    to_individual,
    to_valid_trees,
)


@dataclass(frozen=True)
class SeparableTemplate:
    is_product: bool  # else a sum
    signs: tuple[float, ...]  # of each unknown's exponent, or coefficient
    column_maps: tuple[dict[int, int], ...]  # per unknown, from the union's columns to its own

    @property
    def union_slot(self) -> TemplateSlot:
        """One unknown function of all the arguments."""
        return TemplateSlot(
            "union", 0, sorted({column for column_map in self.column_maps for column in column_map})
        )

    def split_trees(self, trees: Trees) -> Trees:
        """Return the trees that can be written in the template, with one root per unknown."""
        split = self._split_factors if self.is_product else self._split_terms
        return to_valid_trees([roots for tree in trees if (roots := split(get_root(tree)))])

    def normalize_scales(self, trees: Trees) -> Trees:
        """Move the scale of a product to its first unknown, since the fit leaves it arbitrary."""
        if not self.is_product:
            return trees
        balanced = to_valid_trees(
            [self._normalize_roots(get_roots(to_individual(tree))) for tree in trees]
        )
        balanced["loss"] = trees["loss"]
        return balanced

    def _normalize_roots(self, roots: Sequence[TreeNode]) -> list[TreeNode]:
        first, *others = roots
        for i, root in enumerate(others):
            if all(child.free and child.value for child in root.children):
                pivot = min(root.children, key=lambda child: child.node_count)
                first = _scale_terms(
                    first, _apply_sign(pivot.value, self.signs[i + 1] * self.signs[0])
                )
                terms = _scale_terms(root, 1 / pivot.value).children
                index, one = root.children.index(pivot), make_term(1, *pivot.children)
                others[i] = make_group([*terms[:index], one, *terms[index + 1 :]])
        return [first, *others]

    def _split_factors(self, root: TreeNode) -> list[TreeNode] | None:
        product = root.children[0] if len(root.children) == 1 else make_term(1, root, free=True)
        if not (assignments := self._assign_nodes(product.children)):
            return None
        roots = [make_group([make_term(1, *nodes)]) for nodes in assignments]
        return [_scale_terms(roots[0], _apply_sign(product.value, self.signs[0])), *roots[1:]]

    def _split_terms(self, root: TreeNode) -> list[TreeNode] | None:
        assignments = self._assign_nodes(root.children)
        return (
            [make_group(nodes or [make_term(NEAR_ZERO, free=True)]) for nodes in assignments]
            if assignments
            else None
        )

    def _assign_nodes(self, nodes: Sequence[TreeNode]) -> list[list[TreeNode]] | None:
        """Assign each node to an unknown that has its columns, preferably one of its sign."""
        assignments: list[list[TreeNode]] = [[] for _ in self.signs]
        for node in nodes:
            eligible = [
                i
                for i, column_map in enumerate(self.column_maps)
                if node.columns <= column_map.keys()
            ]
            if not eligible:
                return None
            chosen = max(eligible, key=lambda i: self.signs[i] * node.value > 0)
            assignments[chosen].append(
                _map_columns(node, self.column_maps[chosen]).scale_value(self.signs[chosen])
            )
        return assignments


def match_separable(template: CompiledTemplate) -> SeparableTemplate | None:
    slots, root = list(template.slots.values()), get_root(template.tree)
    if template.parameters or len(slots) < 2 or len(template.single_use_slots) < len(slots):
        return None
    is_product = len(root.children) == 1
    nodes = list(_list_factors(root.children[0]) if is_product else _list_terms(root))
    signs = {node.index: sign for node, sign in nodes if node.kind == SLOT and abs(sign) == 1}
    if not len(nodes) == len(signs) == len(slots):
        return None
    first = {name: column for column, name in reversed(template.expressions.items())}
    column_maps = (
        {first[template.expressions[column]]: column for column in slot.columns} for slot in slots
    )
    return SeparableTemplate(
        is_product, tuple(signs[slot.root_index] for slot in slots), tuple(column_maps)
    )


def _list_factors(product: TreeNode, exponent: float = 1.0) -> Iterator[tuple[TreeNode, float]]:
    if product.value != 1:
        yield product, 0.0
    for factor in product.children:
        if factor.kind != SLOT and factor.index == SUM and len(factor.children) == 1:
            yield from _list_factors(factor.children[0], exponent * factor.value)
        else:
            yield factor, exponent * factor.value


def _list_terms(sum_group: TreeNode) -> Iterator[tuple[TreeNode, float]]:
    for child in sum_group.children:
        is_bare = len(child.children) == 1 and child.children[0].value == 1
        yield (child.children[0] if is_bare else child), child.value


def _apply_sign(factor: float, sign: float) -> float:
    return factor if sign > 0 else 1 / (factor or NEAR_ZERO)


def _scale_terms(root: TreeNode, factor: float) -> TreeNode:
    return make_group([replace(child.scale_value(factor), free=True) for child in root.children])


def _map_columns(node: TreeNode, column_map: dict[int, int]) -> TreeNode:
    if node.kind == VARIABLE:
        return replace(node, index=column_map[node.index])
    return replace(node, children=tuple(_map_columns(child, column_map) for child in node.children))

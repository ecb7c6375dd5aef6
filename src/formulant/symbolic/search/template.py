"""Compile a relation for the kernels: the columns of a sample, the template tree and its slots."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.formula.definitions import find_definitions, get_operator
from formulant.formula.expression import (
    Apply,
    Definition,
    Expression,
    Number,
    Unknown,
    get_arguments,
    walk,
)
from formulant.formula.printing import to_text
from formulant.symbolic.search.encoding import Encoder
from formulant.symbolic.search.kernels.layout import (
    FIRST_INPUT,
    MAX_CONSTANTS,
    SLOT,
    TERM,
    VARIABLE,
)
from formulant.symbolic.search.tree import TreeNode, to_trees


@dataclass(frozen=True)
class TemplateSlot:
    """An unknown function. Its variables are the columns of the arguments of its first use."""

    name: str
    root_index: int  # among the roots of a tree
    columns: Sequence[int]


class CompiledTemplate:
    def __init__(
        self,
        relation: Expression,
        inputs: Collection[Expression],
        definitions: Sequence[Definition] = (),
    ) -> None:
        # In the order of their function codes.
        self.definitions = tuple(dict.fromkeys([*definitions, *find_definitions([relation])]))
        self._inputs = frozenset(inputs)
        unknowns = [node for node in walk(relation) if isinstance(node, Unknown)]
        self.parameters = list(dict.fromkeys(u.name for u in unknowns if not u.arguments))
        if len(self.parameters) > MAX_CONSTANTS:
            raise InputError(
                f"At most {MAX_CONSTANTS} constants can be fitted, got {len(self.parameters)}."
            )
        self.expressions: dict[int, Expression] = {}  # by column index
        self.slots: dict[str, TemplateSlot] = {}
        self._leaves: dict[Expression, TreeNode] = {}
        root = Encoder(self._encode_leaf, False, self.definitions).encode_expression(relation)
        self.is_single_function = isinstance(relation, Unknown) and bool(relation.arguments)
        self.tree = to_trees([[self._leaves[relation] if self.is_single_function else root]])[0]

    def evaluate_columns(self, inputs: Mapping[Expression, Floats], row_count: int) -> list[Floats]:
        """Return the values of each column of a sample."""
        with np.errstate(all="ignore"):
            return [
                evaluate_expression(node, inputs, row_count) for node in self.expressions.values()
            ]

    @property
    def single_use_slots(self) -> list[TemplateSlot]:
        """The unknown functions that are used once."""
        nodes = self.tree["nodes"][: self.tree["node_count"]]
        roots = nodes["index"][nodes["kind"] == SLOT].tolist()
        return [slot for slot in self.slots.values() if roots.count(slot.root_index) == 1]

    def restrict_to_slot(self, slot: TemplateSlot) -> CompiledTemplate:
        """Return the template that is only this unknown function, with the same columns."""
        restricted = copy(self)
        restricted.parameters, restricted.slots = [], {slot.name: replace(slot, root_index=0)}
        restricted.is_single_function = True
        restricted.tree = to_trees([[TreeNode(SLOT, source=0)]])[0]
        return restricted

    def _encode_leaf(self, node: Expression) -> TreeNode | None:
        if node not in self._leaves:
            if isinstance(node, Unknown):
                self._leaves[node] = self._encode_unknown(node)
            elif node in self._inputs or _is_data(node):
                self._leaves[node] = TreeNode(VARIABLE, self._add_column(node))
        return self._leaves.get(node)

    def _encode_unknown(self, node: Unknown) -> TreeNode:
        if not node.arguments:
            return TreeNode(TERM, free=True, source=self.parameters.index(node.name))
        if any(isinstance(leaf, Unknown) for argument in node.arguments for leaf in walk(argument)):
            raise InputError(f"`{node.name}` cannot have another unknown among its arguments.")
        first, *_ = [self._add_column(argument) for argument in node.arguments]
        new_slot = TemplateSlot(
            node.name,
            len(self.parameters) + len(self.slots),
            range(first, first + len(node.arguments)),
        )
        slot = self.slots.setdefault(node.name, new_slot)
        return TreeNode(SLOT, slot.root_index, source=first - slot.columns[0])

    def _add_column(self, node: Expression) -> int:
        column = FIRST_INPUT + len(self.expressions)
        self.expressions[column] = node
        return column


def _is_data(node: Expression) -> bool:
    """Return whether `node` has an input and no unknown, so that it can be computed once."""
    leaves = [leaf for leaf in walk(node) if isinstance(leaf, Unknown) or not get_arguments(leaf)]
    has_unknown = any(isinstance(leaf, Unknown) for leaf in leaves)
    return not has_unknown and not all(isinstance(leaf, Number) for leaf in leaves)


def evaluate_expression(
    node: Expression, inputs: Mapping[Expression, Floats], row_count: int
) -> Floats:
    if node in inputs:
        return inputs[node]
    if isinstance(node, Number):
        return np.full(row_count, node.value)
    if not isinstance(node, Apply):
        raise InputError(f"`{to_text(node)}` is not among the inputs.")
    arguments = (evaluate_expression(argument, inputs, row_count) for argument in node.arguments)
    return np.asarray(get_operator(node).value(*arguments))

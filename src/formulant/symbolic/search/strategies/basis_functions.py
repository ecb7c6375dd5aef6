"""The basis functions of library terms, as the trees and arrays that the library is drawn from."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from formulant.arrays import Floats
from formulant.formula.expression import Column, Definition, Expression
from formulant.formula.parsing import parse_expression
from formulant.symbolic.search.encoding import Encoder
from formulant.symbolic.search.kernels.layout import (
    BOUNDED,
    GROUP,
    LOG,
    LOG_ABS,
    MEDIAN,
    VARIABLE,
    Trees,
)
from formulant.symbolic.search.options.library import BasisFunction, LibraryOptions
from formulant.symbolic.search.strategies.defined_basis import PLACEHOLDERS, list_basis_functions
from formulant.symbolic.search.tree import TreeNode, free_coefficients, to_trees


class BasisSet:
    """A table of basis functions. Those that need a forbidden operator have probability 0."""

    def __init__(
        self,
        options: LibraryOptions,
        function_complexity: Floats,
        definitions: tuple[Definition, ...],
    ) -> None:
        functions = options.basis_functions
        for definition in definitions:
            functions += tuple(list_basis_functions(definition, options.definition_weight))
        roots, self.trees = _encode_functions(functions, definitions)
        _, self.scalings, weights, self.complexities, self.min_gains, self.max_gains = map(
            np.array, zip(*functions, strict=True)
        )
        nodes = self.trees["nodes"]
        complexities = np.where(nodes["kind"] == GROUP, function_complexity[nodes["index"]], 0)
        weights = np.isfinite(complexities.sum(1)) * weights
        self.probabilities: Floats = weights / weights.sum()
        # The curves of one positive argument, which can correct a power law.
        self.corrections = [
            (function, root)
            for function, root, weight in zip(functions, roots, weights, strict=True)
            if weight and function.scaling in (MEDIAN, BOUNDED) and _has_single_argument(root)
        ]


def _has_single_argument(root: TreeNode) -> bool:
    return [node.index for node in root.walk() if node.kind == VARIABLE] == [PLACEHOLDERS["u"]]


@lru_cache(maxsize=8)
def _encode_functions(
    functions: tuple[BasisFunction, ...], definitions: tuple[Definition, ...]
) -> tuple[list[TreeNode], Trees]:
    leaves: dict[Expression, TreeNode] = {
        Column(name): TreeNode(VARIABLE, role) for name, role in PLACEHOLDERS.items()
    }
    encoder = Encoder(leaves.get, free=True, definitions=definitions)
    bodies = (parse_expression(function.text, None, definitions) for function in functions)
    roots = [free_coefficients(_fuse_log_abs(encoder.encode_expression(body))) for body in bodies]
    return roots, to_trees([[root] for root in roots])


def _fuse_log_abs(node: TreeNode) -> TreeNode:
    """Replace log(abs(u)) by its single node."""
    children = tuple(map(_fuse_log_abs, node.children))
    if node.kind == GROUP and node.index == LOG:
        inner = children[0].children
        if inner and inner[0].kind == GROUP:
            return replace(inner[0], index=LOG_ABS)
    return replace(node, children=children)

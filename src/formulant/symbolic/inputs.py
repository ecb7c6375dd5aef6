"""The right side of a relation, rewritten in the numeric features that the search is given."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from formulant.errors import InputError
from formulant.formula.evaluation import get_input_name, get_operands
from formulant.formula.expression import (
    Apply,
    Column,
    Expression,
    Label,
    LookupTable,
    Number,
    Unknown,
    get_arguments,
    get_column_names,
    is_time_term,
    walk,
)
from formulant.formula.printing import quote_name
from formulant.symbolic.dataset import has_unknowns


class FeatureEncoder:
    """Writes columns as their features: `x` as `fill(x, 3.2)`, `site` as tests of its labels."""

    def __init__(self, features: Iterable[Expression]) -> None:
        self._features: dict[str, list[Expression]] = {}
        for feature in features:
            self._features.setdefault(get_column_names(feature)[0], []).append(feature)

    def encode_template(self, node: Expression) -> Expression:
        """A text column that is an argument of an unknown function becomes one for each label."""
        if not isinstance(node, Apply | Unknown) or not has_unknowns(node):
            return self.encode_formula(node)
        arguments: list[Expression] = []
        for argument in node.arguments:
            if isinstance(node, Unknown) and isinstance(argument, Column):
                arguments += self._features.get(argument.name) or [argument]
            else:
                arguments.append(self.encode_template(argument))
        return replace(node, arguments=tuple(arguments))

    def encode_formula(self, node: Expression) -> Expression:
        match node:
            case Column(name):
                feature = self._features.get(name, [node])[0]
                if any(isinstance(part, Label) for part in walk(feature)):
                    raise InputError(
                        f"Column {name!r} holds text. Give it to an unknown function, or compare "
                        f'it with a label, as in {quote_name(name)} == "A".'
                    )
                return feature
            case Apply(_, (Column(name), Label())):
                filled = Apply("fill", (node, Number(0.0)))
                return filled if filled in self._features.get(name, []) else node
            case Apply(_, (_, LookupTable())):
                return node
            case Apply(_, arguments) if not _handles_missing_values(node):
                return replace(node, arguments=tuple(map(self.encode_formula, arguments)))
        return node


def find_known_parts(template: Expression) -> list[Expression]:
    """Find the largest subexpressions without an unknown, which the search takes as columns."""
    if has_unknowns(template):
        arguments = get_arguments(template)
        return list(dict.fromkeys(part for node in arguments for part in find_known_parts(node)))
    return [template] if get_column_names(template) else []


def find_leaves(expression: Expression, fixed: Collection[Expression] = ()) -> list[Expression]:
    """Find the parts of a formula with no constant to fit: its inputs, and those in `fixed`."""
    if isinstance(expression, Number):
        return []
    operands = get_operands(expression)
    if expression in fixed or _handles_missing_values(expression) or not operands:
        return [expression]
    return list(dict.fromkeys(leaf for node in operands for leaf in find_leaves(node, fixed)))


def find_direct_columns(expression: Expression) -> list[str]:
    """Find the columns that are read directly, rather than through a time function."""
    if is_time_term(expression) or isinstance(expression, Number):
        return []
    if not get_operands(expression) and not isinstance(expression, Unknown):
        return [get_input_name(expression)]
    arguments = get_arguments(expression)
    return list(dict.fromkeys(name for node in arguments for name in find_direct_columns(node)))


def validate_unknowns(template: Expression) -> None:
    arities: dict[str, int] = {}
    for node in (node for node in walk(template) if isinstance(node, Unknown)):
        if any(map(has_unknowns, node.arguments)):
            raise InputError(
                f"The arguments of {node.name} cannot hold unknowns. Give it the columns "
                "themselves, and the rest as a guess."
            )
        if arities.setdefault(node.name, len(node.arguments)) != len(node.arguments):
            raise InputError(f"{node.name} is used twice, so its arguments must be numeric.")


def _handles_missing_values(node: Expression) -> bool:
    return is_time_term(node) or (isinstance(node, Apply) and node.operator in ("fill", "missing"))

"""Relations: equations between columns, with unknown functions that the search fits."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from formulant.errors import InputError
from formulant.formula import inversion
from formulant.formula.expression import (
    Apply,
    Column,
    Definition,
    Expression,
    Unknown,
    find_time_terms,
    find_undelayed_nodes,
    get_arguments,
    get_column_names,
    get_parameter_names,
    walk,
)
from formulant.formula.names import match_names
from formulant.formula.parser import Parser
from formulant.formula.parsing import split_definitions
from formulant.formula.printing import format_where_clause, quote_name, to_bare_text, to_text

LINKS = ("step", "logistic")


@dataclass(frozen=True)
class Relation:
    """`left = right`. Without a right side, the left is a function of all other columns."""

    left: Expression
    right: Expression | None = None

    @classmethod
    def parse(
        cls,
        text: str,
        columns: Collection[str] | None = None,
        parameters: Collection[str] = (),
        definitions: Sequence[Definition] = (),
        is_ahead: bool = False,
    ) -> Relation:
        """Parse `y`, `y = f(x, w)` or `log(y) = k*a + f1(b)`.

        Every name is among `columns` or `parameters`, and every parameter must be used. If
        `is_ahead`, the left side is a later value, so the right side may hold the current one.
        """
        if conflict := next((name for name in parameters if name in (columns or ())), None):
            raise InputError(
                f"`parameters` lists {conflict!r}, which is a column. Use another name."
            )
        if not parameters and len(matches := match_names(text, columns or ())) == 1:
            return cls(Column(matches[0]))
        text, definitions = split_definitions(text, columns, definitions)
        parser = Parser(
            text, columns, allow_unknowns=True, parameters=parameters, definitions=definitions
        )
        left = parser.parse_expression()
        right = parser.parse_expression() if parser.accept_symbol("=") else None
        parser.expect_end()
        relation = cls(left, right)
        _check_left(left, parser)
        if right is not None:
            _check_unknowns(right, parser)
            if not is_ahead:
                _check_for_leaks(relation, right, parser)
        if unused := next((name for name in parameters if name not in relation.parameters), None):
            raise InputError(f"`parameters` lists {unused!r}, which is not in the relation.")
        return relation

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters, `f0` among them, in order of first appearance."""
        return get_parameter_names(self.right) if self.right else ()

    @property
    def target(self) -> str:
        """The column that is modelled: the first on the left side that is not an input too."""
        names = get_column_names(self.left)
        if self.right is None or find_time_terms(self.left):
            return names[0]
        inputs = find_undelayed_nodes(self.right)
        return next((name for name in names if Column(name) not in inputs), names[0])

    @property
    def sides(self) -> tuple[Expression, ...]:
        return (self.left,) if self.right is None else (self.left, self.right)

    @property
    def link(self) -> str | None:
        """`step` or `logistic`, if one of them encloses the right side: a classification."""
        match self.right:
            case Apply(name) if name in LINKS:
                return name
        return None

    @property
    def template(self) -> Expression | None:
        """The right side without its link."""
        return get_arguments(self.right)[0] if self.right and self.link else self.right

    def solve(self, right: Expression) -> Expression | None:
        """Solve `left = right` for the target. Return None if the left side is not invertible."""
        return inversion.solve_for_column(self.left, right, Column(self.target))

    def __str__(self) -> str:
        return " = ".join(map(to_bare_text, self.sides)) + format_where_clause(self.sides)


def _check_left(left: Expression, parser: Parser) -> None:
    for node in walk(left):
        if isinstance(node, Unknown):
            subject = "unknown functions" if node.arguments else "parameters"
            raise parser.make_error(node, f"{subject} go on the right, as in y = f(x).")
    if not get_column_names(left):
        raise parser.make_error(left, "the left side must name the column to model.")


def _check_unknowns(right: Expression, parser: Parser) -> None:
    counts: dict[str, int] = {}
    for node in walk(right):
        if isinstance(node, Unknown):
            count = counts.setdefault(node.name, len(node.arguments))
            if count != len(node.arguments):
                suggestion = "Give each function a distinct name: f0, f1 and so on."
                message = f"{node.name} has {count} argument{'s' * (count != 1)} where first used."
                raise parser.make_error(node, f"{message} {suggestion}")


def _check_for_leaks(relation: Relation, right: Expression, parser: Parser) -> None:
    """Reject a right side that contains the target, since it would fit trivially."""
    target_nodes = [relation.left]
    # A rate of change may well depend on the level, as in D(x, t) = f(x).
    if not find_time_terms(relation.left) or relation.solve(right) is not None:
        target_nodes.append(Column(relation.target))
    for node in find_undelayed_nodes(right):
        if node in target_nodes:
            name = quote_name(relation.target)
            message = f"{to_text(node)} is what is being modelled, so it cannot be an input too."
            raise parser.make_error(node, f"{message} For an earlier row, write delay({name}, 1).")

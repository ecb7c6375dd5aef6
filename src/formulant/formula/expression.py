"""The syntax tree of a formula."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

# Functions of other rows or of dates, which only a table can compute.
TIME_FUNCTIONS = ("D", "delay", "sma", "wma", "smm", "elapsed")


@dataclass(frozen=True, slots=True)
class Number:
    """A constant. One that stands for a fitted parameter has its name, which ties its copies."""

    value: float
    parameter: str = field(default="", compare=False, repr=False)
    is_negated: bool = field(default=False, compare=False, repr=False)
    """Whether `value` is minus the parameter."""


@dataclass(frozen=True, slots=True)
class Column:
    name: str


@dataclass(frozen=True, slots=True)
class Label:
    """A value of a text column, as in `site == "A"`."""

    text: str


@dataclass(frozen=True, slots=True)
class LookupTable:
    """The second argument of a `lookup` of a column: a finite value for each of its labels.

    It is one leaf, so the size and the depth of a formula do not grow with the number of groups.
    """

    labels: tuple[str, ...]
    values: tuple[float, ...]
    default: float
    """The value for any other label, and for a missing one."""


@dataclass(frozen=True, slots=True)
class Apply:
    """An operator of `formulant.formula.operators`, by name, applied to its arguments."""

    operator: str
    arguments: tuple[Expression, ...]


@dataclass(frozen=True, slots=True)
class Definition:
    """A user-defined operator. Its `body` has a `Column` for each use of a parameter."""

    name: str
    parameters: tuple[str, ...]
    body: Expression


@dataclass(frozen=True, slots=True)
class Call(Apply):
    """A user-defined operator, applied to its arguments."""

    definition: Definition


@dataclass(frozen=True, slots=True)
class Unknown:
    """A function for the search to find, such as `f0(a, b)`; without arguments, a parameter."""

    name: str
    arguments: tuple[Expression, ...]


Expression = Number | Column | Label | LookupTable | Apply | Call | Unknown


def make_call(operator: str, *arguments: Expression | float) -> Apply:
    """Build a node, converting numbers: `make_call("+", Column("x"), 1)`."""
    parts = (part if isinstance(part, Expression) else Number(float(part)) for part in arguments)
    return Apply(operator, tuple(parts))


def get_arguments(node: Expression) -> tuple[Expression, ...]:
    return node.arguments if isinstance(node, Apply | Unknown) else ()


def walk(expression: Expression) -> Iterator[Expression]:
    """Yield every node in preorder, from left to right."""
    stack = [expression]
    while stack:
        node = stack.pop()
        yield node
        stack.extend(reversed(get_arguments(node)))


ChildGetter = Callable[[Expression], Sequence[Expression]]


def iter_postorder(
    roots: Iterable[Expression], get_children: ChildGetter = get_arguments
) -> list[Expression]:
    """Return every node after its children. A shared object occurs once."""
    order: list[Expression] = []
    seen: set[int] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, is_expanded = stack.pop()
        if is_expanded:
            order.append(node)
        elif id(node) not in seen:
            seen.add(id(node))
            stack.append((node, True))
            stack.extend((part, False) for part in reversed(get_children(node)))
    return order


class Schedule:
    """A topological order of nodes, computed once for any number of folds."""

    def __init__(
        self, roots: Sequence[Expression], get_children: ChildGetter = get_arguments
    ) -> None:
        self.nodes = iter_postorder(roots, get_children)
        indices = {id(node): index for index, node in enumerate(self.nodes)}
        self.roots = [indices[id(root)] for root in roots]
        self.sources = [[indices[id(part)] for part in get_children(node)] for node in self.nodes]
        last_use = {s: index for index, sources in enumerate(self.sources) for s in sources}
        self.released: list[list[int]] = [[] for _ in self.nodes]  # last used by each node
        for source in last_use.keys() - set(self.roots):
            self.released[last_use[source]].append(source)

    def fold[Value](self, combine: Callable[[Expression, list[Value]], Value]) -> list[Value]:
        values: dict[int, Value] = {}
        for index, (node, sources) in enumerate(zip(self.nodes, self.sources, strict=True)):
            values[index] = combine(node, [values[source] for source in sources])
            for source in self.released[index]:
                del values[source]
        return [values[root] for root in self.roots]


def fold[Value](
    roots: Sequence[Expression],
    combine: Callable[[Expression, list[Value]], Value],
    get_children: ChildGetter = get_arguments,
) -> list[Value]:
    """Return the value of each root; `combine` computes that of a node from its children's.

    Depth is unlimited, shared objects are combined once, and values are freed after the last use.
    """
    return Schedule(roots, get_children).fold(combine)


def get_column_names(expression: Expression) -> tuple[str, ...]:
    """Return the column names, in order of first appearance."""
    names = (node.name for node in iter_postorder([expression]) if isinstance(node, Column))
    return tuple(dict.fromkeys(names))


def get_parameter_names(expression: Expression) -> tuple[str, ...]:
    """Return the names of the unknowns without arguments, in order of first appearance."""
    nodes = (node for node in walk(expression) if isinstance(node, Unknown))
    return tuple(dict.fromkeys(node.name for node in nodes if not node.arguments))


def find_tested_labels(expressions: Iterable[Expression]) -> dict[str, set[str]]:
    """Return the labels of each column that `expressions` compare or look up."""
    labels: dict[str, set[str]] = {}
    for expression in expressions:
        for node in walk(expression):
            match get_arguments(node):
                case (Column(name), Label(label)) | (Label(label), Column(name)):
                    labels.setdefault(name, set()).add(label)
                case (Column(name), LookupTable() as table):
                    labels.setdefault(name, set()).update(table.labels)
    return labels


def is_time_term(node: Expression) -> bool:
    return isinstance(node, Apply) and node.operator in TIME_FUNCTIONS


def find_undelayed_nodes(expression: Expression) -> list[Expression]:
    """Return the nodes that read the current row: all except those inside a `delay`."""

    def get_children(node: Expression) -> tuple[Expression, ...]:
        return () if isinstance(node, Apply) and node.operator == "delay" else get_arguments(node)

    return iter_postorder([expression], get_children)


def find_time_terms(expression: Expression) -> tuple[Apply, ...]:
    """Return the outermost time terms, in order of first appearance."""
    nodes = iter_postorder(
        [expression], lambda node: () if is_time_term(node) else get_arguments(node)
    )
    return tuple(dict.fromkeys(n for n in nodes if isinstance(n, Apply) and is_time_term(n)))


def depends_on_other_rows(expression: Expression) -> bool:
    """Whether a time term needs the rows in order, as all but `elapsed` do."""
    return any(term.operator != "elapsed" for term in find_time_terms(expression))


def count_nodes(expression: Expression) -> int:
    return sum(1 for _ in walk(expression))


def substitute(expression: Expression, replacements: Mapping[Expression, Expression]) -> Expression:
    """Replace the outermost subexpressions that are keys of `replacements`."""
    if expression in replacements:
        return replacements[expression]
    if isinstance(expression, Apply | Unknown):
        arguments = tuple(substitute(part, replacements) for part in expression.arguments)
        return replace(expression, arguments=arguments)
    return expression


def substitute_parameters(expression: Expression, values: Mapping[str, Expression]) -> Expression:
    """Replace the parameters whose names are keys of `values`."""
    return substitute(expression, {Unknown(name, ()): value for name, value in values.items()})


def rename_parameters(expression: Expression, names: Mapping[str, str]) -> Expression:
    return substitute_parameters(expression, {old: Unknown(new, ()) for old, new in names.items()})


def bind_parameters(expression: Expression, values: Mapping[str, float]) -> Expression:
    """Replace parameters with numbers that keep their names, and merge the signs."""
    numbers = {name: Number(value, name) for name, value in values.items()}
    return merge_signs(substitute_parameters(expression, numbers))


def generate_parameter_names(reserved_names: Container[str]) -> Iterator[str]:
    """Yield `c1`, `c2` and so on, except for `reserved_names`."""
    return (name for number in count(1) if (name := f"c{number}") not in reserved_names)


def merge_signs(node: Expression) -> Expression:
    """Rewrite `a + -2*x` as `a - 2*x` and `-(-2)` as `2`, which changes no value."""
    if not isinstance(node, Apply):
        return node
    first, *others = arguments = tuple(map(merge_signs, node.arguments))
    if node.operator == "neg" and isinstance(first, Number):
        return Number(-first.value, first.parameter, not first.is_negated)
    if node.operator in ("+", "-") and (negated := _negate_leading_number(others[0])):
        return Apply("+" if node.operator == "-" else "-", (first, negated))
    return replace(node, arguments=arguments)


def _negate_leading_number(node: Expression) -> Expression | None:
    if isinstance(node, Number):
        return Number(-node.value, node.parameter, not node.is_negated) if node.value < 0 else None
    if isinstance(node, Apply) and node.operator in ("*", "/"):
        first = _negate_leading_number(node.arguments[0])
        return first and replace(node, arguments=(first, node.arguments[1]))
    return None


def is_exact_exponent(exponent: float) -> bool:
    """Whether `exponent` is an integer or half-integer: structure, not a fitted constant."""
    return float(2 * exponent).is_integer()

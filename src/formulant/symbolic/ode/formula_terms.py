"""Terms that the library lacks, from a formula search on the slopes of the smoothed data."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from formulant.arrays import Floats
from formulant.execution.budget import Budget
from formulant.execution.pool import Jobs
from formulant.formula.evaluation import evaluate
from formulant.formula.expression import (
    Apply,
    Column,
    Expression,
    Number,
    Unknown,
    get_column_names,
    is_exact_exponent,
    make_call,
    walk,
)
from formulant.formula.printing import to_text
from formulant.symbolic.ode.experiments import Measurements
from formulant.symbolic.ode.proposals import Proposal
from formulant.symbolic.ode.smoothing import estimate_states
from formulant.symbolic.ode.structures import MAX_INNER_PARAMETERS, StructureSpace, Term
from formulant.symbolic.ode.terms import Shape
from formulant.symbolic.search import (
    Problem,
    SearchConstraints,
    SearchState,
    advance_search,
    build_pareto_front,
)

_MIN_ROW_COUNT = 10
_MAX_SIZE = 20
# Nats. They make a searched shape cost more than a library shape of the same size.
_BASE_PENALTY, _NODE_PENALTY = 4.0, 1.2


def search_formulas(
    space: StructureSpace,
    data: Measurements,
    constraints: SearchConstraints,
    budget: Budget,
    seed: int,
    jobs: Jobs,
) -> Iterator[tuple[Proposal, list[Shape]]]:
    """Yield bodies, with their shapes, for each function that is a whole right side."""
    template, constraints = space.template, replace(constraints, max_size=_MAX_SIZE)
    states, rates = estimate_states(data)
    columns = dict(zip(template.states, states.T, strict=True))
    columns |= zip(template.drivers, data.grid.drivers[:, :, 0].T, strict=True)
    for state, call in enumerate(template.right_sides):
        if call not in template.functions or template.parameters:
            continue
        assert isinstance(call, Unknown)
        inputs: dict[Expression, Floats] = {
            Column(name): np.broadcast_to(evaluate(argument, columns), len(states))
            for name, argument in space.arguments.items()
            if argument in call.arguments
        }
        is_usable = np.isfinite([rates[:, state], *inputs.values()]).all(axis=0)
        rows = np.flatnonzero(is_usable & data.is_observed[:, state])
        if len(rows) < _MIN_ROW_COUNT or not np.ptp(rates[rows, state]):
            continue
        problem = Problem(inputs, rates[:, state], constraints=constraints).take(rows)
        equation_budget = budget.split(fraction=1 / len(template.states))
        search = advance_search(problem, SearchState(seed), equation_budget, jobs=jobs)
        for candidate in build_pareto_front(problem, search, quick=True).candidates:
            if not candidate.has_pole:
                yield from _convert_formula(
                    space, template.functions.index(call), candidate.expression
                )


def _convert_formula(
    space: StructureSpace, function: int, formula: Expression
) -> Iterator[tuple[Proposal, list[Shape]]]:
    """Yield `formula` as a body, unless a term has too many constants."""
    shapes, values = {}, {}
    for coefficient, node in _split_terms(formula):
        starts: list[float] = []
        node = _extract_constants(node, starts)
        if len(starts) > MAX_INNER_PARAMETERS:
            return
        text = to_text(node)
        node_penalty = _NODE_PENALTY + math.log(len(space.arguments)) / 2
        penalty = _BASE_PENALTY + node_penalty * sum(1 for _ in walk(node))
        shapes[text] = Shape(text, penalty, (tuple(starts),))
        values[Term.from_shape(function, text).coefficient] = coefficient
        values |= zip(space.list_inner_parameters(text), starts, strict=True)
    terms = tuple(sorted(Term.from_shape(function, text) for text in shapes))
    yield Proposal(0.0, (function,), terms, values), list(shapes.values())


def _split_terms(node: Expression) -> list[tuple[float, Expression]]:
    """Write `node` as a sum of coefficients times shapes."""
    if not get_column_names(node):
        return [(float(np.ravel(evaluate(node, {}))[0]), Number(1.0))]
    match node:
        case Apply("+", (left, right)):
            return _split_terms(left) + _split_terms(right)
        case Apply("-", (left, right)):
            return _split_terms(left) + _split_terms(make_call("neg", right))
        case Apply("neg", (operand,)):
            return [(-factor, shape) for factor, shape in _split_terms(operand)]
        case Apply("*", (left, right)):
            return [
                (a * b, y if x == Number(1.0) else x if y == Number(1.0) else make_call("*", x, y))
                for a, x in _split_terms(left)
                for b, y in _split_terms(right)
            ]
        case Apply("/", (left, right)):
            return [(factor, make_call("/", shape, right)) for factor, shape in _split_terms(left)]
    return [(1.0, node)]


def _extract_constants(node: Expression, values: list[float]) -> Expression:
    """Replace each fitted number by an inner parameter, and append it to `values`."""
    match node:
        case Number(value) if value != 1:
            values.append(value)
            return Column(f"p{len(values) - 1}")
        case Apply("^", (base, Number(exponent))) if is_exact_exponent(exponent):
            return make_call("^", _extract_constants(base, values), exponent)
        case Apply(_, arguments):
            return replace(node, arguments=tuple(_extract_constants(a, values) for a in arguments))
    return node

"""The trees that an island starts from: constants, linear models, power laws and guesses."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from formulant.arrays import Integers
from formulant.errors import InputError
from formulant.formula.expression import (
    Apply,
    Column,
    Expression,
    Number,
    Unknown,
    get_column_names,
    walk,
)
from formulant.formula.printing import to_text
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.encoding import Encoder
from formulant.symbolic.search.kernels.layout import (
    FIRST_INPUT,
    LOG,
    LOG_ABS,
    NEAR_ZERO,
    NEAR_ZERO_EXPONENT,
    PARAMETER,
    VARIABLE,
    Trees,
)
from formulant.symbolic.search.kernels.penalties import Domain
from formulant.symbolic.search.objective import Objective
from formulant.symbolic.search.strategies.ridge import fit_ridge, select_forward
from formulant.symbolic.search.template import CompiledTemplate
from formulant.symbolic.search.tree import (
    TreeNode,
    free_coefficients,
    get_roots,
    make_group,
    make_term,
    to_individual,
    to_trees,
)

_CONSTANT = make_term(1.0, free=True)


def _create_constant_roots(template: CompiledTemplate) -> list[TreeNode]:
    parameters = [TreeNode(PARAMETER, k, free=True) for k in range(len(template.parameters))]
    return parameters + [make_group([_CONSTANT])] * len(template.slots)


def create_constant_seeds(context: SearchContext, rng: np.random.Generator) -> Trees:
    """Make every unknown a constant: first 1, then random, of the magnitudes in the table."""
    template, options = context.template, context.options.initialization
    count = 1 if template.is_single_function else options.template_seed_count
    magnitudes = np.abs(context.training_sample[0][:, : options.magnitude_rows]).ravel()
    magnitudes = np.concatenate(
        [magnitudes[magnitudes > 0], np.ones(int(options.unit_magnitude_ratio * len(magnitudes)))]
    )
    shape = count, len(template.parameters) + len(template.slots)
    values = rng.choice(magnitudes, shape) ** rng.choice(options.magnitude_exponents, shape)
    values *= rng.lognormal(0, options.magnitude_sigma, shape)
    values *= rng.choice(options.signs, shape)
    values[0] = 1
    trees = to_trees([_create_constant_roots(template)]).repeat(count)
    trees["nodes"]["value"][trees["nodes"]["free"]] = values.ravel()
    return trees


def create_template_power_laws(context: SearchContext, constant_seeds: Trees) -> Trees:
    """Make every unknown function of `constant_seeds` a power law, with exponents near 0."""
    options, is_positive = context.options.initialization, context.domain.columns["is_positive"]
    forests = [
        list(get_roots(to_individual(seed)))
        for seed in constant_seeds[: options.power_law_seed_count]
    ]
    for roots, slot in product(forests, context.template.slots.values()):
        columns = [column for column in slot.columns if is_positive[column]][: options.max_columns]
        powers = (TreeNode(VARIABLE, column, NEAR_ZERO_EXPONENT, free=True) for column in columns)
        roots[slot.root_index] = make_group(
            [make_term(roots[slot.root_index].children[0].value, *powers, free=True)]
        )
    return to_trees(forests)


def create_linear_seed(columns: Integers, domain: Domain, in_logarithms: bool) -> Trees:
    """Return a linear model of `columns`, or of their logarithms, which is a power law."""
    factors = [TreeNode(VARIABLE, int(column)) for column in columns]
    if in_logarithms:
        is_positive = domain.columns["is_positive"]
        factors = [
            make_group([make_term(1, x)], LOG if is_positive[x.index] else LOG_ABS) for x in factors
        ]
    return to_trees(
        [[make_group([_CONSTANT, *(make_term(1, factor, free=True) for factor in factors)])]]
    )


def create_linear_path(context: SearchContext, objective: Objective) -> Trees:
    """Return sums of more and more columns, fitted to the training rows.

    Columns are selected to match a ridge regression, which is more stable than the noisy target.
    """
    if not context.template.is_single_function:
        return to_trees([])
    options = context.options.initialization
    rows = context.training_rows[: options.path_rows]
    columns = context.columns[:, rows]
    outputs = fit_ridge(columns, objective.take(rows), context.options.ridge)
    order = np.array(select_forward(columns, outputs, options.path_max_terms), int)
    design = np.vstack([np.ones(len(rows)), columns[order]])
    magnitudes = np.abs(design).max(axis=1)
    gram, moments = (design := design / magnitudes[:, None]) @ design.T, design @ outputs
    factors = [(), *((TreeNode(VARIABLE, FIRST_INPUT + int(column)),) for column in order)]
    sums = []
    for count in range(1, len(factors) + 1):
        # A logistic fit diverges from a poor start.
        starts = np.linalg.lstsq(gram[:count, :count], moments[:count])[0] / magnitudes[:count]
        pairs = zip(starts.tolist(), factors, strict=False)
        sums.append(
            [
                make_group(
                    [
                        make_term(start or NEAR_ZERO, *term_factors, free=True)
                        for start, term_factors in pairs
                    ]
                )
            ]
        )
    trees, evaluator = to_trees(sums), context.create_training_evaluator(objective)
    evaluator.optimize_constants(trees, options.path_fit_steps)
    evaluator.score_trees(context.domain, trees)
    return trees[np.isfinite(trees["complexity"] + trees["deviance"])]


def create_guess_seeds(context: SearchContext) -> Trees:
    """Read each guess as an entire right side, or as the body of the unknown functions."""
    template, forests = context.template, []
    for guess in context.constraints.guesses:
        interpretations = [_match_unknowns(context.relation, guess) or {}]
        if not template.is_single_function:
            interpretations.append(dict.fromkeys(template.slots, guess))
        seeds = [roots for bodies in interpretations if (roots := _encode_roots(template, bodies))]
        if not seeds:
            raise InputError(
                f"The guess `{to_text(guess)}` must have the form of the relation's right side, "
                "or use only the arguments of one of its unknown functions."
            )
        forests += seeds
    return to_trees(forests)


def _match_unknowns(pattern: Expression, guess: Expression) -> dict[str, Expression] | None:
    """Return the expression at the first use of each unknown, if `guess` has the pattern's form.

    A minus sign may have been folded into a number, and numbers into each other.
    """
    match pattern, guess:
        case Unknown(name), _:
            return {name: guess}
        case Apply("neg", (operand,)), _:
            return _match_unknowns(operand, _negate_expression(guess))
        case Apply("+" | "-"), Apply("+" | "-", (left, right)) if (
            pattern.operator != guess.operator
        ):
            guess = Apply(pattern.operator, (left, _negate_expression(right)))
    if (
        isinstance(pattern, Apply)
        and isinstance(guess, Apply)
        and (pattern.operator, len(pattern.arguments)) == (guess.operator, len(guess.arguments))
    ):
        parts = list(map(_match_unknowns, pattern.arguments, guess.arguments, strict=True))
        if None not in parts:
            return {name: body for part in reversed(parts) for name, body in (part or {}).items()}
    has_function = any(isinstance(node, Unknown) and node.arguments for node in walk(pattern))
    has_same_columns = {*get_column_names(pattern)} == {*get_column_names(guess)}
    return {} if has_same_columns and not has_function else None


def _negate_expression(node: Expression) -> Expression:
    match node:
        case Number(value):
            return Number(-value)
        case Apply("neg", (operand,)):
            return operand
        case Apply("*" | "/" as operator, (left, right)):
            return Apply(operator, (_negate_expression(left), right))
    return Apply("neg", (node,))


def _encode_roots(
    template: CompiledTemplate, bodies: Mapping[str, Expression]
) -> list[TreeNode] | None:
    """Return the roots, constant where a body does not suit its unknown; None if none does."""
    constants, encoded = _create_constant_roots(template), {}
    for index, name in enumerate(template.parameters):
        if isinstance(body := bodies.get(name), Number):
            encoded[index] = replace(constants[index], value=body.value or NEAR_ZERO)
    for name, slot in template.slots.items():
        if name in bodies and (root := _encode_body(bodies[name], template, slot.columns)):
            encoded[slot.root_index] = root
    return [encoded.get(index, root) for index, root in enumerate(constants)] if encoded else None


def _encode_body(
    body: Expression, template: CompiledTemplate, columns: Sequence[int]
) -> TreeNode | None:
    indices = {template.expressions[column]: column for column in columns}

    def encode_leaf(node: Expression) -> TreeNode | None:
        if isinstance(node, Column) and node not in indices:
            raise LookupError
        return TreeNode(VARIABLE, indices[node]) if node in indices else None

    try:
        encoder = Encoder(encode_leaf, free=True, definitions=template.definitions)
        return free_coefficients(encoder.encode_expression(body))
    except LookupError:
        return None

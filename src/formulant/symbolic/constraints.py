"""From the user's options, which name columns, to the constraints of the search."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from formulant.errors import InputError
from formulant.formula.expression import (
    Apply,
    Column,
    Expression,
    Number,
    Unknown,
    get_column_names,
    substitute,
    walk,
)
from formulant.formula.parsing import parse_definitions, parse_expression
from formulant.formula.printing import to_text
from formulant.formula.relation import LINKS
from formulant.symbolic.config import FitConfig, RelationConfig
from formulant.symbolic.dataset import RelationDataset
from formulant.symbolic.inputs import FeatureEncoder, find_leaves
from formulant.symbolic.operator_options import resolve_nesting_limits, resolve_operators
from formulant.symbolic.search import SearchConstraints
from formulant.symbolic.units import infer_unit, parse_column_units, parse_unit

_DIRECTIONS = dict.fromkeys(["+", "1", "+1", "up", "increasing"], 1) | dict.fromkeys(
    ["-", "-1", "down", "decreasing"], -1
)
_MAX_REQUIRED_COUNT = 30  # the kernels fit at most 48 constants


def build_formula_constraints(
    config: RelationConfig, inputs: Collection[Expression], template: Expression | None = None
) -> SearchConstraints:
    """Return the constraints on how a formula is written: its operators, size and columns."""
    definitions = parse_definitions(config.define)
    _validate_required(config.require, inputs)
    return SearchConstraints(
        operators=resolve_operators(config.operators, definitions),
        definitions=definitions,
        max_nesting=resolve_nesting_limits(config.max_nesting, definitions, template),
        required=config.require,
        max_size=config.max_size,
    )


def build_constraints(
    dataset: RelationDataset, encoder: FeatureEncoder, inputs: Collection[Expression]
) -> SearchConstraints:
    config = dataset.config
    constraints = replace(
        build_formula_constraints(config, inputs, dataset.template),
        guesses=tuple(
            _parse_guess(text, encoder, inputs, is_log_odds=bool(dataset.labels))
            for text in config.guesses
        )
        + _build_start_guesses(dataset, encoder),
        monotone=dict(_parse_directions(config.monotone, encoder, inputs)) or None,
    )
    if not config.units:
        return constraints
    table, units = dataset.table, parse_column_units(config.units)
    units |= {name: parse_unit("day") for name in table.names if table.get_kind(name) == "date"}
    input_units = {feature: infer_unit(feature, units) for feature in inputs}
    # Log-odds have no unit.
    target_unit = parse_unit("1") if dataset.labels else infer_unit(dataset.relation.left, units)
    return replace(
        constraints,
        units={
            feature: tuple(unit.tolist())
            for feature, unit in input_units.items()
            if unit is not None
        },
        target_unit=None if target_unit is None else tuple(target_unit.tolist()),
    )


def _validate_required(names: Collection[str], inputs: Collection[Expression]) -> None:
    available = {name for feature in inputs for name in get_column_names(feature)}
    if absent := next((name for name in names if name not in available), None):
        raise InputError(f"`require` lists {absent!r}, which is not an input.")
    if len(names) > _MAX_REQUIRED_COUNT:
        limit = _MAX_REQUIRED_COUNT
        raise InputError(f"`require` takes at most {limit} columns, got {len(names)}.")


def _parse_guess(
    text: str, encoder: FeatureEncoder, inputs: Collection[Expression], *, is_log_odds: bool
) -> Expression:
    guess = parse_expression(text)
    if is_log_odds and isinstance(guess, Apply) and guess.operator in LINKS:
        guess = guess.arguments[0]
    guess = encoder.encode_formula(guess)
    for leaf in find_leaves(guess, inputs):
        if leaf not in inputs:
            raise InputError(f"The guess {text!r} uses {to_text(leaf)}, which is not an input.")
    return guess


def _build_start_guesses(
    dataset: RelationDataset, encoder: FeatureEncoder
) -> tuple[Expression, ...]:
    """Write the starting values of `parameters` as a guess, with 1 for every other unknown."""
    options = dataset.config.parameter_options if isinstance(dataset.config, FitConfig) else {}
    starts = {name: item.start for name, item in options.items() if item.start is not None}
    if not starts or dataset.template is None:
        return ()
    template = encoder.encode_template(dataset.template)
    unknowns = (node for node in walk(template) if isinstance(node, Unknown))
    return (substitute(template, {node: Number(starts.get(node.name, 1.0)) for node in unknowns}),)


def _parse_directions(
    monotone: Mapping[str, str], encoder: FeatureEncoder, inputs: Collection[Expression]
) -> Iterator[tuple[Expression, int]]:
    for text, direction in monotone.items():
        if direction.lower() not in _DIRECTIONS:
            raise InputError(f"`monotone` must be up or down for {text}, got {direction!r}.")
        feature = encoder.encode_formula(parse_expression(text))
        names = set(get_column_names(feature))
        use_count = sum(names <= set(get_column_names(other)) for other in inputs)
        if feature not in inputs or (isinstance(feature, Column) and use_count > 1):
            raise InputError(
                f"To be monotone in {text}, the relation must have it as an input, "
                "and not inside another expression."
            )
        yield feature, _DIRECTIONS[direction.lower()]

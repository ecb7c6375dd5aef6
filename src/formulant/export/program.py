"""Lowering of a calculation to inputs, named steps and outputs, which every language can hold."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import batched
from typing import TYPE_CHECKING, NamedTuple, Protocol

from formulant.errors import InputError
from formulant.export.bounds import INDICATOR_BOUNDS, INPUT_BOUNDS, Bounds, merge_bounds
from formulant.export.guards import NUMBER_SYSTEMS, guard_operation
from formulant.export.inputs import Input, list_inputs
from formulant.export.loop import LANGUAGES_WITH_LOOPS, Loop, build_loop
from formulant.formula.calculation import Calculation, TableSearch
from formulant.formula.definitions import fold_definition
from formulant.formula.error_function import DENOMINATOR, NUMERATOR, SATURATION
from formulant.formula.evaluation import evaluate, get_input_name, get_operands
from formulant.formula.expression import (
    Apply,
    Call,
    Column,
    Expression,
    Label,
    LookupTable,
    Number,
    fold,
    iter_postorder,
    make_call,
)
from formulant.formula.lookups import make_lookup
from formulant.formula.operators import OPERATORS, Precedence
from formulant.formula.printing import quote_name
from formulant.formula.templates import repeats_argument

if TYPE_CHECKING:
    from formulant.tables import Schema

# Parsers limit nesting (R to 50, SQLite to 100), and a cell holds 8,192 characters.
_MAX_NESTING = 8
_MAX_NODE_COUNT = 100
# A spreadsheet nests at most 64 functions.
_MAX_CELL_ENTRY_COUNT = 40
_LANGUAGES_WITHOUT_ERF = ("sql", "onnx")


class Exportable(Protocol):
    """A model that can be exported. If it has a `schema`, the export reads its inputs by it."""

    def calculation(self) -> Calculation: ...


@dataclass(frozen=True, slots=True)
class GuardedApply(Apply):
    """An operation with a template that handles its special cases."""

    template: str


@dataclass(frozen=True)
class Program:
    """Expressions that refer only to the identifiers of inputs and of earlier steps.

    A label test may have several labels, any of which matches. In a language that computes, a
    lookup is a step of its own.
    """

    inputs: tuple[Input, ...]
    steps: dict[str, Expression]
    outputs: dict[str, Expression]
    labels: tuple[str, ...]
    loop: Loop | None = None
    """It runs between `steps` and `outputs`."""


class _Operand(NamedTuple):
    expression: Expression
    bounds: Bounds = INPUT_BOUNDS
    nesting: int = 0
    node_count: int = 1


def get_template(node: Apply, language: str) -> str:
    if isinstance(node, GuardedApply):
        return node.template
    return OPERATORS[node.operator].get_template(language)


def build_program(
    calculation: Calculation,
    schema: Schema | None = None,
    language: str | None = None,
    *,
    keeps_parameters: bool = False,
) -> Program:
    """Make a step of each shared subexpression, and mask the missing-value codes of `schema`.

    For a `language` that computes, also fold constants, add guards, and make steps of the operands
    that a template repeats or that are too large for a parser. With `keeps_parameters`, the
    numbers that stand for parameters are not folded.
    """
    search = calculation.outputs
    if isinstance(search, TableSearch) and search.features and language in LANGUAGES_WITH_LOOPS:
        loop, outputs = build_loop(search)
        program = build_feature_program(search, schema, language)
        return replace(program, outputs=outputs, labels=calculation.labels, loop=loop)
    inputs = list_inputs(calculation, schema, language)
    roots = list(calculation.outputs.values())
    builder = _ProgramBuilder(inputs, language)
    use_counts = Counter(
        id(part) for node in iter_postorder(roots, get_operands) for part in get_operands(node)
    )
    use_counts.update(map(id, roots))

    def lower_node(node: Expression, operands: list[_Operand]) -> _Operand:
        if keeps_parameters and isinstance(node, Number) and node.parameter:
            return _Operand(node)
        result = builder.lower_node(node, operands)
        return builder.make_step(result) if use_counts[id(node)] > 1 else result

    results = map(builder.lower_output, fold(roots, lower_node, get_operands))
    outputs = dict(zip(calculation.outputs, results, strict=True))
    return Program(inputs, builder.steps, outputs, calculation.labels)


def build_feature_program(search: TableSearch, schema: Schema | None, language: str) -> Program:
    """Build the program that has a step, and an output, for each feature of `search`."""
    program = build_program(Calculation(search.features), schema, language)
    outputs: dict[str, Expression] = {name: Column(name) for name in search.features}
    return Program(program.inputs, program.steps | program.outputs, outputs, ())


class _ProgramBuilder:
    def __init__(self, inputs: tuple[Input, ...], language: str | None) -> None:
        self.steps: dict[str, Expression] = {}
        self._language = language
        self._lookups: dict[Expression, _Operand] = {}
        self._inputs = {item.name: item for item in inputs}
        self._numbers = {item.name: self._mask_codes(item) for item in inputs if not item.is_text}
        # SQL masks missing labels when it reads a column.
        self._label_masks = {
            item.column: self._make_label_mask(item)
            for item in inputs
            if item.is_text and item.missing_labels and language != "sql"
        }

    def make_step(self, operand: _Operand) -> _Operand:
        if not isinstance(operand.expression, Apply):
            return operand
        name = f"t{len(self.steps) + 1}"
        self.steps[name] = operand.expression
        return _Operand(Column(name), operand.bounds)

    def lower_node(self, node: Expression, operands: list[_Operand]) -> _Operand:
        match node:
            case Number(value):
                return _make_constant(value)
            case Apply(operator, (Column(column), Label(label))):
                return self._lower_label_test(operator, self._inputs[column], label)
            case Apply(_, (Column(column), LookupTable() as table)):
                if node not in self._lookups:
                    self._lookups[node] = self._lower_lookup(self._inputs[column], table)
                return self._lookups[node]
            case Call():
                return self._lower_call(node, operands)
            case Apply("erf") if self._language in _LANGUAGES_WITHOUT_ERF:
                return self._lower_erf(operands[0])
            case Apply(operator) if operands:
                return self._lower_operation(operator, *operands)
        column = get_input_name(node)
        if column not in self._numbers:
            raise InputError(f"{quote_name(column)} is used both as text and as a number.")
        return self._numbers[column]

    def lower_output(self, output: _Operand) -> Expression:
        if self._language != "excel" or not output.bounds.has_infinity:
            return output.expression
        # The sentinel for infinity must not appear as a result.
        template = f"IF(ABS({{0}}) = {NUMBER_SYSTEMS['excel'].infinity}, NA(), {{0}})"
        return GuardedApply("abs", (self.make_step(output).expression,), template)

    def _mask_codes(self, item: Input) -> _Operand:
        value = _Operand(Column(item.identifier))
        if not item.missing_codes:
            return value
        tests = (
            self._lower_operation("==", value, _make_constant(code)) for code in item.missing_codes
        )
        is_code = reduce(partial(self._lower_operation, "+"), tests)
        return self.make_step(self._lower_operation("if", is_code, _make_constant(math.nan), value))

    def _make_label_mask(self, item: Input) -> _Operand:
        """Return a step that is missing where the text is a missing label, and 0 elsewhere."""
        column = Column(item.identifier)
        tests = (make_call("==", column, Label(label)) for label in item.missing_labels)
        is_missing = _Operand(reduce(partial(make_call, "+"), tests), INDICATOR_BOUNDS)
        branches = _make_constant(math.nan), _make_constant(0)
        return self.make_step(self._lower_operation("if", is_missing, *branches))

    def _lower_label_test(self, operator: str, item: Input, label: str) -> _Operand:
        texts = item.list_loaded_texts(label, self._language) if self._language else [label]
        node = Apply(operator, (Column(item.identifier), *map(Label, texts)))
        test = _Operand(node, INDICATOR_BOUNDS, 2, 3 * len(texts))
        if mask := self._label_masks.get(item.column):
            return self._lower_operation("+", test, mask)
        return test

    def _lower_lookup(self, item: Input, table: LookupTable) -> _Operand:
        language = self._language
        entries = {
            text: value
            for label, value in zip(table.labels, table.values, strict=True)
            for text in (item.list_loaded_texts(label, language) if language else [label])
        }
        bounds = merge_bounds(list(map(Bounds.from_constant, (*table.values, table.default))))

        def make_lookup_step(labels: Collection[str], default: float) -> _Operand:
            node = make_lookup(item.identifier, labels, map(entries.__getitem__, labels), default)
            return self.make_step(_Operand(node, bounds))

        if language != "excel":
            return make_lookup_step(entries, table.default)
        *leading, last = batched(entries, _MAX_CELL_ENTRY_COUNT, strict=False)
        result = make_lookup_step(last, table.default)
        for labels in leading:
            result = self._lower_operation("fill", make_lookup_step(labels, math.nan), result)
        return result

    def _lower_call(self, call: Call, operands: list[_Operand]) -> _Operand:
        """Inline the call, except in Python, whose trainable constants must each occur once."""
        arguments = tuple(operand.expression for operand in operands)
        is_constant = all(isinstance(argument, Number) for argument in arguments)
        if self._language and (self._language != "python" or is_constant):
            steps = list(map(self.make_step, operands))
            return fold_definition(call.definition, steps, self.lower_node)
        nesting = 1 + max(operand.nesting for operand in operands)
        node_count = 1 + sum(operand.node_count for operand in operands)
        result = _Operand(replace(call, arguments=arguments), INPUT_BOUNDS, nesting, node_count)
        return self.make_step(result) if self._language else result

    def _lower_erf(self, operand: _Operand) -> _Operand:
        lower = self._lower_operation
        clipped = lower("max", operand, _make_constant(-SATURATION))
        clipped = self.make_step(lower("min", clipped, _make_constant(SATURATION)))
        square = self.make_step(lower("*", clipped, clipped))

        def lower_polynomial(coefficients: Sequence[float]) -> _Operand:
            constants = map(_make_constant, reversed(coefficients))
            return reduce(
                lambda value, term: lower("+", lower("*", value, square), term), constants
            )

        ratio = lower("/", lower_polynomial(NUMERATOR), lower_polynomial(DENOMINATOR))
        return lower("tanh", lower("*", clipped, ratio))

    def _lower_operation(self, operator: str, *operands: _Operand) -> _Operand:
        guard, bounds = None, INPUT_BOUNDS
        if language := self._language:
            if folded := _fold_constants(operator, operands):
                return folded
            if language in NUMBER_SYSTEMS:
                operand_bounds = [operand.bounds for operand in operands]
                guard, bounds = guard_operation(operator, operand_bounds, language)
            template = guard or OPERATORS[operator].get_template(language)
            is_large = sum(operand.node_count for operand in operands) > _MAX_NODE_COUNT
            operands = tuple(
                self.make_step(operand)
                if repeats_argument(template, index)
                or isinstance(operand.expression, GuardedApply)  # one guard per step is readable
                or operand.nesting >= _MAX_NESTING
                or (is_large and operand.node_count * len(operands) > _MAX_NODE_COUNT)
                else operand
                for index, operand in enumerate(operands)
            )
        depths = [operand.nesting + 1 for operand in operands]
        if OPERATORS[operator].precedence == Precedence.SUM:
            depths[0] -= 1  # a long sum needs no parentheses
        arguments = tuple(operand.expression for operand in operands)
        node = GuardedApply(operator, arguments, guard) if guard else Apply(operator, arguments)
        node_count = 1 + sum(operand.node_count for operand in operands)
        return _Operand(node, bounds, max(depths), node_count)


def _make_constant(value: float) -> _Operand:
    return _Operand(Number(value), Bounds.from_constant(float(value)))


def _fold_constants(operator: str, operands: tuple[_Operand, ...]) -> _Operand | None:
    """Return the result if constants decide it. Languages differ: Python rejects 1.0/0.0."""
    if any(isinstance(each.expression, Number) and each.expression.parameter for each in operands):
        return None
    match operator, operands[0].expression:
        case "fill", Number(value):
            return operands[math.isnan(value)]
        case "if", Number(value):
            return operands[0 if math.isnan(value) else 1 if value else 2]
    if all(isinstance(operand.expression, Number) for operand in operands):
        node = Apply(operator, tuple(operand.expression for operand in operands))
        return _make_constant(float(evaluate(node, {})))
    return None

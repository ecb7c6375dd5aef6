"""A Python module that needs only NumPy, or JAX or PyTorch for constants that can be trained."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from formulant.export.dialect import (
    CALL_PREFIX,
    NOTICE,
    Dialect,
    Entries,
    format_items,
    select_helpers,
)
from formulant.export.inputs import Input
from formulant.export.loop import Loop
from formulant.export.program import Program, build_program
from formulant.formula.calculation import Calculation
from formulant.formula.definitions import find_definitions
from formulant.formula.evaluation import get_operands
from formulant.formula.expression import (
    Apply,
    Column,
    Definition,
    Expression,
    LookupTable,
    Number,
    fold,
    is_exact_exponent,
    iter_postorder,
)

if TYPE_CHECKING:
    from formulant.tables import Schema


def _format_label_test(name: str, literals: Sequence[str]) -> str:
    return f"has_label({name}, {', '.join(literals)})"


def _format_lookup(name: str, entries: Entries, default: str) -> str:
    items = format_items((f"{label}: {value}" for label, value in entries), " " * 8)
    return f"to_numbers(look_up({name}, {{{items}}}, {default}))"


# Templates refer to any array library as `np`. Text is always processed by NumPy.
DIALECT = Dialect("python", ascii, _format_label_test, _format_lookup, "np.nan", "np.inf")

_HELPERS = {
    "to_texts": """def to_texts(values):
    cells = numpy.asarray(values, dtype=object).ravel()
    is_missing = [not isinstance(c, str) and str(c) in ("None", "nan", "<NA>") for c in cells]
    strings = [str(c).removesuffix(".0") if isinstance(c, float) else str(c) for c in cells]
    return numpy.where(is_missing, "", numpy.array(strings, dtype=object))""",
    "to_days": """def to_days(values, origin):
    from datetime import datetime, timezone

    def to_seconds(text):
        time = datetime.fromisoformat(text)
        return time.replace(tzinfo=time.tzinfo or timezone.utc).timestamp()

    cells = map(str, numpy.asarray(values).ravel())
    seconds = [to_seconds(cell) if cell[:1].isdigit() else numpy.nan for cell in cells]
    return (to_numbers(seconds) - to_seconds(origin)) / 86400""",
    "has_label": """def has_label(cells, *labels):
    matches = sum(cells == label for label in labels)
    return to_numbers(numpy.where(cells == "", numpy.nan, matches))""",
    "look_up": """def look_up(cells, entries, default):
    return numpy.array([entries.get(cell, default) for cell in cells], type(default))""",
    "propagate_missing": """def propagate_missing(condition, *operands):
    result = to_numbers(condition)
    for operand in operands:
        result = np.where(np.isnan(to_numbers(operand)), np.nan, result)
    return result""",
    "median": """def median(*members):
    members = [to_numbers(member) for member in members]
    shape = numpy.broadcast_shapes(*(member.shape for member in members))
    ranked = np.sort(np.stack([np.broadcast_to(member, shape) for member in members]), 0)
    ranked = getattr(ranked, "values", ranked)  # PyTorch also returns the indices
    middle = (ranked[(len(members) - 1) // 2] + ranked[len(members) // 2]) / 2
    return np.where(np.isnan(ranked[-1]), np.nan, middle)""",
    "make_ones": """def make_ones(data):
    return to_numbers(numpy.ones(len(data[next(iter(getattr(data, "columns", data)))])))""",
    "to_labels": """def to_labels(index):
    return numpy.array([LABELS[round(i)] if i == i else None for i in index.tolist()], object)""",
}
_NUMPY = """import numpy as np


def to_numbers(values):
    return np.asarray(values, dtype=float)"""
_JAX = """import jax
import jax.numpy as np
import numpy

jax.config.update("jax_enable_x64", True)  # the model was fitted in double precision


def to_numbers(values):
    is_jax = isinstance(values, jax.Array)
    return np.asarray(values if is_jax else numpy.asarray(values, float), float)"""
_PYTORCH = """import numpy
import torch
import torch as np  # the functions used here are named as in NumPy


def to_numbers(values):
    is_tensor = torch.is_tensor(values)
    return values.double() if is_tensor else torch.tensor(numpy.array(values, float))"""
_ERF_HELPERS = {
    _NUMPY: """def erf(u):
    import math

    return np.vectorize(math.erf, [float])(u)""",
    _JAX: """def erf(u):
    return jax.lax.erf(to_numbers(u))""",
    _PYTORCH: """def erf(u):
    return torch.erf(to_numbers(u))""",
}
_MODULE = """class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.constants = torch.nn.Parameter(CONSTANTS.clone())

    def forward(self, data):
        return predict(data, self.constants)"""


def generate_numpy(calculation: Calculation, schema: Schema | None = None) -> str:
    program = _build_array_program(calculation, schema)
    functions = '@np.errstate(all="ignore")\n' + _format_functions(program, "data", "data")
    return _format_module(program, _NUMPY, _build_numpy_helpers(), functions)


def build_numpy_preamble(code: str) -> str:
    """Return the imports and the helper functions that NumPy `code` needs."""
    return "\n\n\n".join([_NUMPY, *select_helpers(_build_numpy_helpers(), code)])


def _build_numpy_helpers() -> dict[str, str]:
    helpers = {name: source.replace("numpy.", "np.") for name, source in _HELPERS.items()}
    return helpers | {"erf": _ERF_HELPERS[_NUMPY]}


def generate_jax(calculation: Calculation, schema: Schema | None = None) -> str:
    return _generate_trainable_module(calculation, schema, _JAX)


def generate_pytorch(calculation: Calculation, schema: Schema | None = None) -> str:
    return f"{_generate_trainable_module(calculation, schema, _PYTORCH)}\n\n{_MODULE}\n"


def _build_array_program(
    calculation: Calculation, schema: Schema | None, *, keeps_parameters: bool = False
) -> Program:
    """Build a program in which constant outputs are broadcast to one value per row."""
    program = build_program(calculation, schema, "python", keeps_parameters=keeps_parameters)
    outputs: dict[str, Expression] = {
        name: Apply("*", (value, Column("make_ones(data)"))) if isinstance(value, Number) else value
        for name, value in program.outputs.items()
    }
    return replace(program, outputs=outputs)


def _generate_trainable_module(
    calculation: Calculation, schema: Schema | None, preamble: str
) -> str:
    program, constants = _extract_constants(
        _build_array_program(calculation, schema, keeps_parameters=True)
    )
    helpers = _HELPERS | {"erf": _ERF_HELPERS[preamble]}
    preamble += (
        f"\n\n\nCONSTANTS = to_numbers([{', '.join(map(DIALECT.format_number, constants))}])"
    )
    functions = _format_functions(program, "data, constants=CONSTANTS", "data, constants")
    return _format_module(program, preamble, helpers, functions)


def _extract_constants(program: Program) -> tuple[Program, list[float]]:
    """Replace numbers with items of `constants`, except structural ones.

    A formula with parameters has one item for each of them, and its other numbers stay fixed.
    """
    nodes = iter_postorder([*program.steps.values(), *program.outputs.values()])
    parameters = {
        node.parameter: -node.value if node.is_negated else node.value
        for node in nodes
        if isinstance(node, Number) and node.parameter
    }
    constants = list(parameters.values())

    def extract(node: Expression) -> Expression:
        if not isinstance(node, Number):
            return node
        if node.parameter:
            item = Column(f"constants[{list(parameters).index(node.parameter)}]")
            return Apply("neg", (item,)) if node.is_negated else item
        if parameters or not math.isfinite(node.value):
            return Column(f"to_numbers({DIALECT.format_number(node.value)})")
        constants.append(node.value)
        return Column(f"constants[{len(constants) - 1}]")

    def visit(node: Expression, parts: list[Expression]) -> Expression:
        match node:
            case Apply(_, (Column(name), LookupTable(labels, values, default))):
                # Several spellings of a label have the same value, and must stay one constant.
                indices = {v: len(constants) + i for i, v in enumerate(dict.fromkeys(values))}
                constants.extend([*indices, default])
                items = (f"{k!a}: {indices[v]}" for k, v in zip(labels, values, strict=True))
                entries = f"{{{format_items(items, ' ' * 8)}}}"
                return Column(f"constants[look_up({name}, {entries}, {len(constants) - 1})]")
            case Apply("^", (_, Number(exponent, ""))) if is_exact_exponent(exponent):
                return Apply("^", tuple(parts))
            case Apply("==" | "!=" as name, _) if parts:  # such as a missing-value code
                return Apply(name, tuple(parts))
            case Apply("-" | "/" as name, (Number(1, ""), _)):
                return Apply(name, (parts[0], extract(parts[1])))
            case Apply() if parts:
                return replace(node, arguments=tuple(map(extract, parts)))
        return node

    def extract_all(named: Mapping[str, Expression]) -> dict[str, Expression]:
        return {name: extract(fold([tree], visit, get_operands)[0]) for name, tree in named.items()}

    steps, outputs = extract_all(program.steps), extract_all(program.outputs)
    return replace(program, steps=steps, outputs=outputs), constants


def _render_input(item: Input) -> str:
    if item.origin:
        return f"to_days(data[{item.column!a}], {item.origin!a})"
    if item.is_optional:
        return f"to_numbers(data[{item.column!a}] if {item.column!a} in data else np.nan)"
    return f"{'to_texts' if item.is_text else 'to_numbers'}(data[{item.column!a}])"


def _render_loop(loop: Loop) -> Iterator[str]:
    for name, value in loop.variables.items():
        yield f"{name} = to_numbers({DIALECT.format_number(value)})"
    yield f"for {', '.join(loop.table)} in TABLE:"
    yield from (f"    {name} = {DIALECT.render(step)}" for name, step in loop.steps.items())


def _format_functions(program: Program, parameters: str, arguments: str) -> str:
    lines = [f"{item.identifier} = {_render_input(item)}" for item in program.inputs]
    lines += [f"{name} = {DIALECT.render(step)}" for name, step in program.steps.items()]
    lines += _render_loop(program.loop) if program.loop else []
    values = [DIALECT.render(expression) for expression in program.outputs.values()]
    if program.labels:
        values[0] = f"to_labels({values[0]})"
    if len(values) == 1:
        return "\n    ".join([f"def predict({parameters}):", *lines, f"return {values[0]}"])
    items = [f"    {name!a}: {value}," for name, value in zip(program.outputs, values, strict=True)]
    return (
        "\n    ".join([f"def predict_all({parameters}):", *lines, "return {", *items, "}"])
        + f"\n\n\ndef predict({parameters}):"
        + f"\n    return predict_all({arguments})[{next(iter(program.outputs))!a}]"
    )


def _format_definition(definition: Definition) -> str:
    """Return a user-defined operator as a function. Its own numbers are not trainable."""
    program = build_program(Calculation({"value": definition.body}), None, "python")
    identifiers = {item.column: item.identifier for item in program.inputs}
    names = [identifiers.get(name, f"_{i}") for i, name in enumerate(definition.parameters)]

    def convert_numbers(node: Expression, parts: list[Expression]) -> Expression:
        if isinstance(node, Number):  # PyTorch's functions reject a float
            return Column(f"to_numbers({DIALECT.format_number(node.value)})")
        if not isinstance(node, Apply):
            return node
        is_infix = node.operator in ("+", "-", "*", "/", "^")
        pairs = zip(node.arguments, parts, strict=True)
        kept = (old if is_infix and isinstance(old, Number) else new for old, new in pairs)
        return replace(node, arguments=tuple(kept))

    def render(expression: Expression) -> str:
        return DIALECT.render(fold([expression], convert_numbers)[0])

    lines = [f"def {CALL_PREFIX}{definition.name}({', '.join(names)}):"]
    lines += [f"{name} = to_numbers({name})" for name in names]
    lines += [f"{name} = {render(step)}" for name, step in program.steps.items()]
    return "\n    ".join([*lines, f"return {render(program.outputs['value'])}"])


def _format_module(
    program: Program, preamble: str, helpers: Mapping[str, str], functions: str
) -> str:
    notice = f'"""{NOTICE} `predict` takes a frame or a dict of columns."""'
    data = [f"LABELS = {list(program.labels)!a}"] if program.labels else []
    if program.loop:
        rows = (f"({row})" for row in program.loop.format_rows())
        data.append(f"TABLE = [{format_items(rows, ' ' * 4)}\n]")
    definitions = find_definitions([*program.steps.values(), *program.outputs.values()])
    functions = "\n\n\n".join([*map(_format_definition, definitions), functions])
    parts = [f"{notice}\n\n{preamble}", *data, *select_helpers(helpers, functions), functions]
    return "\n\n\n".join(parts) + "\n"

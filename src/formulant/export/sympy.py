"""A Python module that builds a model's SymPy expressions."""

from typing import TYPE_CHECKING, Any

import sympy
from sympy.printing.str import StrPrinter

from formulant.export.dialect import NOTICE, select_helpers
from formulant.export.program import build_program
from formulant.formula.calculation import Calculation
from formulant.formula.symbolic import UNEVALUATED, to_sympy

if TYPE_CHECKING:
    from formulant.tables import Schema

_PREAMBLE = f'''"""{NOTICE} The model is `prediction`; `COLUMNS` gives each column's symbol."""

import numpy as np
from sympy import *
from sympy.utilities.lambdify import implemented_function'''
_AS_FUNCTION = '''def as_function(outputs=prediction):
    """Return a function of the columns. The outputs refer to STEPS, as after `sympy.cse`."""
    return lambdify(list(COLUMNS.values()), [outputs, STEPS], cse=lambda _: (STEPS, outputs))'''
_IMPLEMENTATIONS = {
    "has_label": """cells, label: np.array([
        np.nan if c in (None, "") or c != c
        else float(label == (str(c).lower() if label in ("true", "false") else c))
        for c in np.ravel(cells)
    ])""",
    "lookup": """cells, *items: np.array([
        entries.get(str(c).removesuffix(".0") if isinstance(c, float) else str(c), items[-1])
        for entries in [dict(zip(items[::2], items[1::2]))]
        for c in np.ravel(np.asarray(cells, object))
    ], float)""",
    "fill": "u, default: np.where(np.isnan(u), default, u)",
    "missing": "u: 1.0 * np.isnan(u)",
    "if_else": "u, a, b: np.where(np.isnan(u), np.nan, np.where(u != 0, a, b))",
    "median": "*members: np.median(np.broadcast_arrays(*members), axis=0)",
}
_HELPERS = {
    name: f'{name} = implemented_function(\n    "{name}", lambda {body}\n)'
    for name, body in _IMPLEMENTATIONS.items()
}


class _SourcePrinter(StrPrinter):
    """Prints Python that rebuilds the identical tree."""

    def _print_Float(self, number: sympy.Float) -> str:
        text = repr(float(number))
        return text if number == sympy.Float(float(number)) else f"Float({text!r}, 17)"

    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        name: str = symbol.name
        return name if name.isidentifier() else f"Symbol({name!a})"

    def _print(self, node: Any, **options: Any) -> str:
        name = type(node).__name__
        if name in UNEVALUATED:
            return f"{name}({self.stringify(node.args, ', ')}, evaluate=False)"
        return str(super()._print(node, **options))


def generate_source(calculation: Calculation, schema: Schema | None = None) -> str:
    program = build_program(calculation, schema)
    render = _SourcePrinter({"sympy_integers": True, "order": "none"}).doprint
    lines = [
        f"{item.identifier} = Symbol({item.identifier!r})" + (item.remark and f"  # {item.remark}")
        for item in program.inputs
    ]
    columns = ", ".join(f"{item.column!a}: {item.identifier}" for item in program.inputs)
    lines += [f"COLUMNS = {{{columns}}}", ""]
    if program.labels:
        lines.append(f"LABELS = {list(program.labels)!a}  # `prediction` is an index into these")
    steps = {name: render(to_sympy(step)) for name, step in program.steps.items()}
    if calculation.typeset:
        lines += [f"{name} = Symbol({name!r})" for name in steps]
        lines += ["STEPS = [", *(f"    ({name}, S({step}))," for name, step in steps.items()), "]"]
    else:
        lines += [f"{name} = {step}" for name, step in steps.items()]
    outputs = [f"    {name!a}: S({render(to_sympy(e))})," for name, e in program.outputs.items()]
    lines += [
        "OUTPUTS = {",
        *outputs,
        "}",
        f"prediction = OUTPUTS[{next(iter(program.outputs))!a}]",
    ]
    code = "\n".join(lines)
    ending = [_AS_FUNCTION] if calculation.typeset else []
    return "\n\n\n".join([_PREAMBLE, *select_helpers(_HELPERS, code), code, *ending]) + "\n"

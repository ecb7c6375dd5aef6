"""A C99 function of one row."""

import string
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from formulant.export.dialect import NOTICE, Dialect, Entries, format_items, select_helpers
from formulant.export.inputs import make_identifiers
from formulant.export.loop import Loop
from formulant.export.program import build_program
from formulant.formula.calculation import Calculation
from formulant.formula.expression import Apply, Expression, LookupTable

if TYPE_CHECKING:
    from formulant.tables import Schema

# Excludes the question mark, since two of them begin a trigraph.
_SAFE_BYTES = frozenset(
    (string.ascii_letters + string.digits + " !#%&'()*+,-./:;<=>[]^_{|}~").encode()
)


def _format_string(text: str) -> str:
    return '"' + "".join(chr(b) if b in _SAFE_BYTES else f"\\{b:03o}" for b in text.encode()) + '"'


def _format_label_test(name: str, literals: Sequence[str]) -> str:
    tests = " + ".join(f"has_label({name}, {literal})" for literal in literals)
    return tests if len(literals) == 1 else f"({tests})"


def _format_lookup(name: str, entries: Entries, default: str) -> str:
    return f"look_up({name}, entries, {len(entries)}, {default})"


def _render_step(name: str, step: Expression) -> list[str]:
    match step:
        case Apply(_, (_, LookupTable() as table)):
            pairs = (f"{{{label}, {value}}}" for label, value in _DIALECT.format_entries(table))
            return [
                f"double {name};",
                "{",
                f"    static const struct entry entries[] = {{{format_items(pairs, ' ' * 12)}}};",
                f"    {name} = {_DIALECT.render(step)};",
                "}",
            ]
    return [f"const double {name} = {_DIALECT.render(step)};"]


def _render_loop(loop: Loop) -> Iterator[str]:
    rows = format_items((f"{{{row}}}" for row in loop.format_rows()), " " * 8)
    yield f"static const double table[][{len(loop.table)}] = {{{rows}}};"
    for name, value in loop.variables.items():
        yield f"double {name} = {_DIALECT.format_number(value)};"
    yield "for (size_t i = 0; i < sizeof table / sizeof *table; i++) {"
    for index, name in enumerate(loop.table):
        yield f"    const double {name} = table[i][{index}];"
    for name, step in loop.steps.items():
        declaration = "" if name in loop.variables else "const double "
        yield f"    {declaration}{name} = {_DIALECT.render(step)};"
    yield "}"


_DIALECT = Dialect("c", _format_string, _format_label_test, _format_lookup, "NAN", "INFINITY")
_HELPERS = {
    "look_up": """struct entry { const char *label; double value; };

static double look_up(const char *text, const struct entry *sorted, int count, double otherwise)
{
    int low = 0, high = text ? count : 0;
    while (low < high) {
        const int middle = low + (high - low) / 2, order = strcmp(text, sorted[middle].label);
        if (order == 0) return sorted[middle].value;
        if (order < 0) high = middle; else low = middle + 1;
    }
    return otherwise;
}""",
    "has_label": """static double has_label(const char *text, const char *label)
{
    return text && *text ? (double)(strcmp(text, label) == 0) : NAN;
}""",
    "median": """static double median(int count, double *values)
{
    for (int i = 0; i < count; i++) {
        const double value = values[i];
        int j = i;
        if (isnan(value)) return NAN;
        for (; j > 0 && values[j - 1] > value; j--) values[j] = values[j - 1];
        values[j] = value;
    }
    return count % 2 ? values[count / 2] : (values[count / 2 - 1] + values[count / 2]) / 2;
}""",
}
_PREAMBLE = f"""// {NOTICE} Missing values are NAN and NULL, so compile without -ffast-math.
#include <math.h>
#include <string.h>"""


def generate_source(calculation: Calculation, schema: Schema | None = None) -> str:
    program = build_program(calculation, schema, "c")
    legend = "".join(
        f"// {i.identifier}: {i.remark or f'the column {_format_string(i.column)}'}\n"
        for i in program.inputs
    )
    parameters = ", ".join(_format_type(i.is_text) + i.identifier for i in program.inputs) or "void"
    lines = [line for name, step in program.steps.items() for line in _render_step(name, step)]
    lines += _render_loop(program.loop) if program.loop else []
    values = [_DIALECT.render(expression) for expression in program.outputs.values()]
    types = [_format_type(bool(program.labels))] + [_format_type(False)] * (len(values) - 1)
    if program.labels:
        labels = ", ".join(map(_format_string, program.labels))
        lines += [f"static const char *const labels[] = {{{labels}}};"]
        lines += [f"const double index = {values[0]};"]
        values[0] = "isnan(index) ? NULL : labels[(int)index]"

    predict = f"{types[0]}formulant_predict({parameters})"
    if len(values) == 1:
        code = legend + _format_block(predict, [*lines, f"return {values[0]};"])
    else:
        fields = make_identifiers(program.outputs)
        members = [f"{c_type}{field};" for c_type, field in zip(types, fields, strict=True)]
        lines += ["return (struct formulant_outputs){", *(f"    {v}," for v in values), "};"]
        arguments = ", ".join(i.identifier for i in program.inputs)
        blocks = [
            _format_block("struct formulant_outputs", members) + ";",
            legend
            + _format_block(f"struct formulant_outputs formulant_predict_all({parameters})", lines),
            _format_block(predict, [f"return formulant_predict_all({arguments}).{fields[0]};"]),
        ]
        code = "\n\n".join(blocks)
    return "\n\n".join([_PREAMBLE, *select_helpers(_HELPERS, code), code]) + "\n"


def _format_type(is_text: bool) -> str:
    return "const char *" if is_text else "double "


def _format_block(signature: str, lines: list[str]) -> str:
    return "\n    ".join([f"{signature}\n{{", *lines]) + "\n}"

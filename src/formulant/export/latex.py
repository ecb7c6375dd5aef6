"""LaTeX mathematics: a formula alone, or the aligned equations of a larger model."""

from formulant.export.program import build_program
from formulant.formula.calculation import Calculation
from formulant.formula.definitions import find_definitions
from formulant.formula.latex import escape_latex, format_latex_name, format_latex_sides, to_latex


def generate_source(calculation: Calculation) -> str:
    if calculation.typeset:
        return calculation.typeset()
    program = build_program(calculation)
    symbols = {item.identifier: format_latex_name(item.column) for item in program.inputs}
    symbols |= {name: rf"\mathbf{{t}}_{{{number}}}" for number, name in enumerate(program.steps, 1)}
    values = [to_latex(expression, symbols) for expression in program.outputs.values()]
    if program.labels:
        labels = ", ".join(map(escape_latex, program.labels))
        values[0] = rf"\mathrm{{label}}\left({values[0]}\right)"
    definitions = find_definitions(calculation.outputs.values())
    if len(values) == 1 and not (program.steps or program.labels or definitions):
        return values[0] + "\n"

    lines = [" &= ".join(format_latex_sides(definition)) for definition in definitions]
    lines += [f"{symbols[name]} &= {to_latex(e, symbols)}" for name, e in program.steps.items()]
    lines += [
        f"{escape_latex(name)} &= {v}" for name, v in zip(program.outputs, values, strict=True)
    ]
    if program.labels:
        lines.append(rf"\mathrm{{label}}(0, 1, \ldots) &= {labels}")
    return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}\n"

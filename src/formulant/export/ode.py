"""A system of differential equations for SciPy's `solve_ivp`, for R's deSolve, or in LaTeX."""

from collections.abc import Sequence

from formulant.errors import InputError
from formulant.export import python, r
from formulant.export.dialect import NOTICE, Dialect
from formulant.export.inputs import make_identifiers
from formulant.formula.calculation import Calculation, InitialValueProblem
from formulant.formula.expression import (
    Column,
    substitute_parameters,
)
from formulant.formula.latex import format_latex_name, to_latex

_PYTHON = '''"""{notice} `simulate` integrates the equations with SciPy."""

{preamble}


STATES = [{states}]
PARAMETERS = {{{parameters}}}
START, INITIAL_STATE = {start}, [{initial}]


def compute_rates(time, state, parameters=PARAMETERS, inputs=None):
    """Return the derivatives, as `solve_ivp` expects. `inputs` holds a function of time by name."""
    {body}
    return [{rates}]


def simulate(times, initial_state=None, parameters=PARAMETERS, inputs=None):
    """Return a row for each of the ascending `times`. `initial_state` is that at the first."""
    from scipy.integrate import solve_ivp

    start, state = (START, INITIAL_STATE) if initial_state is None else (times[0], initial_state)
    # With inputs, a step must not jump over a short pulse.
    max_step = np.diff(times).max(initial=0) or np.inf if inputs else np.inf
    solution = solve_ivp(
        compute_rates, (start, times[-1]), state, "LSODA", times,
        args=(parameters, inputs), rtol=1e-9, atol={tolerance}, max_step=max_step,
    )
    if not solution.success:
        raise ArithmeticError(solution.message)
    return solution.y.T
'''
_R = """# {notice} formulant_simulate integrates the equations with deSolve.
formulant_parameters <- setNames(as.numeric(c({values})), as.character(c({parameters})))
formulant_start <- {start}
formulant_initial_state <- setNames(c({initial}), c({states}))

# The derivatives, as deSolve::ode expects. inputs is a named list of functions of time.
formulant_rates <- function(time, state, parameters, inputs = list()) {{
  {body}
  list(c({rates}))
}}

# A row for each of the ascending times. initial_state is that at the first.
formulant_simulate <- function(times, initial_state = NULL, parameters = formulant_parameters,
                               inputs = list()) {{
  grid <- if (is.null(initial_state)) unique(c(formulant_start, times)) else times
  state <- formulant_initial_state
  if (!is.null(initial_state)) {{
    state[if (is.null(names(initial_state))) TRUE else names(initial_state)] <- initial_state
  }}
  rates <- function(time, state, parameters) formulant_rates(time, state, parameters, inputs)
  solution <- deSolve::ode(state, grid, rates, parameters, rtol = 1e-9, atol = {tolerance})
  solution[solution[, 1] %in% times, , drop = FALSE]
}}
"""


def generate_source(calculation: Calculation, language: str) -> str:
    problem, states = calculation.initial_value_problem, list(calculation.outputs)
    assert problem is not None
    if language == "python":
        return _generate_scipy(problem, states)
    if language == "r":
        return _generate_desolve(problem, states)
    if language != "latex":
        raise InputError(
            f"For differential equations `to` must be python, r or latex, got {language!r}."
        )
    time = format_latex_name(problem.time)
    derivative = r"\frac{\mathrm{d}%s}{\mathrm{d}%s}"
    lines = [
        f"{derivative % (format_latex_name(state), time)} &= {to_latex(rate)}"
        for state, rate in calculation.outputs.items()
    ]
    return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}\n"


def _generate_scipy(problem: InitialValueProblem, states: Sequence[str]) -> str:
    sources = [f"state[{index}]" for index in range(len(states))]
    sources += [f"parameters[{name!a}]" for name in problem.parameters]
    sources += [f"inputs[{name!a}](time)" for name in problem.inputs]
    identifiers, rates = _render_rates(problem, states, python.DIALECT)
    pairs = zip(identifiers, [*sources, "time"], strict=True)
    return _PYTHON.format(
        preamble=python.build_numpy_preamble("".join(rates)),
        states=", ".join(map(ascii, states)),
        parameters=", ".join(f"{name!a}: {value!r}" for name, value in problem.parameters.items()),
        body="\n    ".join(f"{name} = np.float64({source})" for name, source in pairs),
        rates="".join(f"\n        {rate}," for rate in rates) + "\n    ",
        **_format_common_fields(problem),
    )


def _generate_desolve(problem: InitialValueProblem, states: Sequence[str]) -> str:
    quote = r.DIALECT.format_string
    sources = [f"state[[{number}]]" for number in range(1, len(states) + 1)]
    sources += [f"parameters[[{quote(name)}]]" for name in problem.parameters]
    sources += [f"inputs[[{quote(name)}]](time)" for name in problem.inputs]
    identifiers, rates = _render_rates(problem, states, r.DIALECT)
    pairs = zip(identifiers, [*sources, "time"], strict=True)
    return _R.format(
        states=", ".join(map(quote, states)),
        parameters=", ".join(map(quote, problem.parameters)),
        values=", ".join(map(repr, problem.parameters.values())),
        body="\n  ".join(f"{name} <- {source}" for name, source in pairs),
        rates=",".join(f"\n    {rate}" for rate in rates) + "\n  ",
        **_format_common_fields(problem),
    )


def _render_rates(
    problem: InitialValueProblem, states: Sequence[str], dialect: Dialect
) -> tuple[list[str], list[str]]:
    """Return the identifiers of the states, parameters, inputs and time, and the rates' code."""
    names = [*states, *problem.parameters, *problem.inputs, problem.time]
    identifiers = dict(zip(names, make_identifiers(names), strict=True))
    columns = {name: Column(name) for name in problem.parameters}
    sides = (substitute_parameters(side, columns) for side in problem.right_sides)
    rates = [dialect.render(side, identifiers) for side in sides]
    return list(identifiers.values()), rates


def _format_common_fields(problem: InitialValueProblem) -> dict[str, str]:
    scale = max(map(abs, problem.initial_state)) or 1.0
    return {
        "notice": NOTICE,
        "start": repr(problem.start),
        "initial": ", ".join(map(repr, problem.initial_state)),
        "tolerance": f"{1e-12 * scale:.0e}",
    }

"""The options of a dynamical system."""

import math
from collections.abc import Mapping
from dataclasses import field
from typing import Annotated

from formulant.config import Option, OptionError
from formulant.config.common import BudgetConfig, ReadConfig
from formulant.config.parsers import parse_names
from formulant.runs.action import ActionConfig
from formulant.symbolic.config import parse_operator_costs, parse_parameter_options


def parse_named_numbers(pairs: Mapping[str, str], option: str) -> dict[str, float]:
    """Convert the values of an option such as `initial`, which is given as `S=760,R=0`."""
    numbers = {}
    for name, text in pairs.items():
        try:
            numbers[name] = float(text)
        except TypeError, ValueError:
            numbers[name] = math.nan
        if not math.isfinite(numbers[name]):
            raise OptionError(f"`{option}` needs a number for {name!r}, got {text!r}.", option)
    return numbers


class DynamicsConfig(BudgetConfig, ReadConfig):
    """The options of `formulant dynamics`."""

    system: Annotated[
        str,
        Option(
            'The states, as in hares,lynxes, or equations, as in "D(x) = v; D(v) = f(x, v)".',
            "SYSTEM",
            label="States or equations",
            is_positional=True,
        ),
    ]
    date: Annotated[
        str | None,
        Option(
            "The column of times.",
            "COL",
            label="Time column",
            default_text="one of dates, or one named like t, time or year",
        ),
    ] = None
    series: Annotated[
        tuple[str, ...], Option("The columns that separate experiments.", "COL,COL")
    ] = ()
    inputs: Annotated[
        tuple[str, ...],
        Option("The columns that drive the system, such as a dose.", "COL,COL"),
    ] = ()
    parameters: Annotated[
        tuple[str, ...],
        Option(
            'The parameters of the equations, with any start or bounds: "beta,gamma=0:1".',
            "NAME,NAME",
            parse=parse_names,
        ),
    ] = ()
    initial: Annotated[
        dict[str, str],
        Option(
            "The states that are known at the first time of each experiment.",
            "STATE=VALUE",
            label="Known initial states",
        ),
    ] = field(default_factory=dict)
    operators: Annotated[
        dict[str, float | None] | None,
        Option(
            'The operators of searched terms; "+,*" gives polynomials.',
            "OP,OP",
            parse=parse_operator_costs,
        ),
    ] = None
    max_size: Annotated[
        int | None, Option("The maximum number of nodes in all equations.", "N", minimum=1)
    ] = None
    level: Annotated[
        float,
        Option(
            "The confidence level of the intervals.",
            "P",
            label="Confidence level",
            above=0,
            below=1,
        ),
    ] = 0.95
    test: Annotated[
        float,
        Option(
            "The fraction of the experiments, or else of the times, held out for a test.",
            "FRACTION",
            label="Test fraction",
            minimum=0,
            below=1,
        ),
    ] = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_parameter_options(self.parameters)
        parse_named_numbers(self.initial, "initial")


class SimulateConfig(ActionConfig):
    """The options of `formulant simulate`."""

    until: Annotated[
        str | None,
        Option("The last time, or date.", "TIME", default_text="as long as the experiment"),
    ] = None
    start: Annotated[
        str | None,
        Option(
            "The first time, at which `initial` applies.",
            "TIME",
            default_text="that of the experiment, or the last observed",
            flags=("--from",),
        ),
    ] = None
    step: Annotated[
        float | None,
        Option(
            "The time between rows; for dates, in days.",
            "TIME",
            default_text="about that of the data",
            above=0,
            below=math.inf,
        ),
    ] = None
    initial: Annotated[
        dict[str, str],
        Option(
            "States to start from instead of the fitted ones.", "STATE=VALUE", label="Initial state"
        ),
    ] = field(default_factory=dict)
    series: Annotated[
        str | None,
        Option(
            "The experiment to continue.", "LABEL", label="Experiment", default_text="the first"
        ),
    ] = None
    inputs: Annotated[
        str | None,
        Option("A table of times and inputs.", "FILE", label="Table of inputs", is_path=True),
    ] = None
    constants: Annotated[
        dict[str, str],
        Option(
            "Hold an input at a value.", "INPUT=VALUE", label="Constant inputs", flags=("--set",)
        ),
    ] = field(default_factory=dict)
    observed: Annotated[
        str | None,
        Option(
            "A table of new observations, which update the state.",
            "FILE",
            label="New observations",
            is_path=True,
        ),
    ] = None
    level: Annotated[
        float | None,
        Option(
            "The confidence level of the band.",
            "P",
            label="Confidence level",
            default_text="that of the run",
            above=0,
            below=1,
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_named_numbers(self.initial, "initial")
        parse_named_numbers(self.constants, "constants")

"""The options of a formula search."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated

from formulant.config import Option, OptionError
from formulant.config.common import BudgetConfig, LagConfig, ReadConfig, RoleConfig
from formulant.config.parsers import parse_names, parse_pairs, parse_single_item
from formulant.symbolic.losses import LOSS_CHOICES, parse_loss
from formulant.symbolic.losses import Loss as Loss

Operators = str | Iterable[str] | Mapping[str, float | None]


def parse_operator_costs(operators: Operators) -> dict[str, float | None]:
    """Parse `"+,*,exp:3"`, `["+", "*", "exp:3"]` or `{"+": None, "*": None, "exp": 3}`."""
    if isinstance(operators, Mapping):
        operators = [f"{name}:{'' if cost is None else cost}" for name, cost in operators.items()]
    items = operators.replace(",", " ").split() if isinstance(operators, str) else operators
    parts = [item.partition(":") for item in items]
    try:
        return {name: float(cost) if cost else None for name, _, cost in parts}
    except TypeError, ValueError:
        raise ValueError("a list such as +,*,exp:3, in which a cost must be a number") from None


def convert_operators(operators: Operators | None) -> dict[str, float | None] | None:
    """Convert the parameter of an estimator."""
    try:
        return None if operators is None else parse_operator_costs(operators)
    except ValueError as error:
        raise OptionError(f"`operators` must be {error}, got {operators!r}.", "operators") from None


def parse_nesting_limits(text: str) -> dict[str, int]:
    """Parse `"sin=1,exp=2"`."""
    try:
        return {names: int(limit) for names, limit in parse_pairs(text).items()}
    except ValueError:
        raise ValueError("a list such as sin=1,exp=2, in which a limit is an integer") from None


@dataclass(frozen=True)
class ParameterOptions:
    """The starting value and the bounds of a named parameter."""

    start: float | None = None
    lower: float = -math.inf
    upper: float = math.inf


def parse_parameter_options(items: Iterable[str]) -> dict[str, ParameterOptions]:
    """Parse `NAME`, `NAME=START`, `NAME=LOW:HIGH` and `NAME=LOW:START:HIGH`. A name may repeat."""
    parameters: dict[str, ParameterOptions] = {}
    for item in items:
        name, separator, text = map(str.strip, item.partition("="))
        options = parameters.get(name, ParameterOptions())
        try:
            numbers = [float(part) if part.strip() else None for part in text.split(":")]
        except ValueError:
            numbers = []
        is_malformed = not 1 <= len(numbers) <= 3 or (separator and not text)
        if is_malformed or not name.isidentifier() or name in ("inf", "nan"):
            message = f"`parameters` takes NAME, NAME=START or NAME=LOW:HIGH, got {item!r}."
            raise OptionError(message, "parameters")
        if len(numbers) != 2 and (start := numbers[len(numbers) // 2]) is not None:
            options = replace(options, start=start)
        if len(numbers) > 1:
            lower = -math.inf if numbers[0] is None else numbers[0]
            upper = math.inf if numbers[-1] is None else numbers[-1]
            options = replace(options, lower=lower, upper=upper)
        _validate_parameter_options(name, options)
        parameters[name] = options
    return parameters


def _validate_parameter_options(name: str, options: ParameterOptions) -> None:
    start, lower, upper = options.start, options.lower, options.upper
    if not lower < upper:
        message = f"the lower bound of {name} must be below its upper bound"
        raise OptionError(f"In `parameters`, {message}, got {lower:g}:{upper:g}.", "parameters")
    if start is not None and not (math.isfinite(start) and lower <= start <= upper):
        message = f"the starting value of {name} must be finite and within {lower:g}:{upper:g}"
        raise OptionError(f"In `parameters`, {message}, got {start:g}.", "parameters")


class RelationConfig(BudgetConfig, RoleConfig, ReadConfig):
    """What a single search and an ensemble of searches share."""

    relation: Annotated[
        str,
        Option(
            'A column, "y1, y2", "y = f(x, w)", "z = step(f(x, y))" or "constant = f(x, v)".',
            "RELATION",
            is_positional=True,
        ),
    ]
    loss: Annotated[
        Loss | None,
        Option(
            "The error to minimise: poisson is for counts, a quantile may have any level, and"
            " logistic classifies.",
            default_text="squared, weighted by a noise model that a search infers",
            parse=parse_loss,
            choices=LOSS_CHOICES,
        ),
    ] = None
    weights: Annotated[str | None, Option("The weight of each row.", "COL")] = None
    sigma: Annotated[str | None, Option("The standard error of each row.", "COL")] = None
    test: Annotated[
        float | None,
        Option(
            "The fraction of rows held out for a test.",
            "FRACTION",
            label="Test fraction",
            default_text="0.2 from 1,000 rows, else 0",
            minimum=0,
            below=1,
        ),
    ] = None
    operators: Annotated[
        dict[str, float | None] | None,
        Option(
            'The operators to use, as in "+,*,exp:3", "default,erf" or "default,-sin,-cos".',
            "OP,OP:COST",
            parse=parse_operator_costs,
        ),
    ] = None
    define: Annotated[
        tuple[str, ...],
        Option(
            'An operator of your own, as in "hill(u, n) = u^n/(1 + u^n)".',
            "DEFINITION",
            label="Define operators",
            parse=parse_single_item,
        ),
    ] = ()
    max_nesting: Annotated[
        dict[str, int],
        Option(
            'How deep an operator may occur in itself: "sin=1", or for a group "sin+cos=1".',
            "OP=N",
            parse=parse_nesting_limits,
        ),
    ] = field(default_factory=dict)
    require: Annotated[
        tuple[str, ...],
        Option("The columns that every formula must use.", "COL,COL", label="Required columns"),
    ] = ()
    max_size: Annotated[
        int | None, Option("The maximum number of nodes in a formula.", "N", minimum=1)
    ] = None
    guesses: Annotated[
        tuple[str, ...],
        Option(
            "A right side to start from.", "FORMULA", flags=("--guess",), parse=parse_single_item
        ),
    ] = ()
    units: Annotated[
        dict[str, str], Option('The units of columns, as in "v=m/s,t=s".', "COL=UNIT")
    ] = field(default_factory=dict)
    monotone: Annotated[
        dict[str, str], Option("The formula only rises, or only falls.", "COL=up|down")
    ] = field(default_factory=dict)


class _ClassConfig(ReadConfig):
    positive: Annotated[
        str | None, Option("The class that is 1.", "LABEL", label="Positive class")
    ] = None
    threshold: Annotated[
        float | None,
        Option("Turn a two-class formula into a step at this probability.", "P", above=0, below=1),
    ] = None


class FitConfig(RelationConfig, LagConfig, _ClassConfig):
    """The options of `formulant fit`."""

    parameters: Annotated[
        tuple[str, ...],
        Option(
            'The parameters of the relation, with any start or bounds: "Vmax=200,Km=0:inf".',
            "NAME,NAME",
            parse=parse_names,
        ),
    ] = ()
    by: Annotated[
        str | None, Option("Fit parameters for each group in this column.", "COL", label="Fit by")
    ] = None
    shared: Annotated[
        tuple[str, ...],
        Option(
            "The parameters that have one value for all groups.",
            "NAME,NAME",
            label="Shared parameters",
            parse=parse_names,
        ),
    ] = ()
    derive: Annotated[
        tuple[str, ...],
        Option(
            'A function of the parameters to estimate, as in "half_life = log(2)/k".',
            "NAME=FORMULA",
            label="Derived quantities",
            parse=parse_single_item,
        ),
    ] = ()
    level: Annotated[
        float,
        Option(
            "The confidence level of the parameters' intervals.",
            "P",
            label="Confidence level",
            above=0,
            below=1,
        ),
    ] = 0.95
    catalog: Annotated[
        bool,
        Option(
            "With one input, do not try standard curves such as Michaelis-Menten.",
            label="No standard curves",
            flags=("--no-catalog",),
        ),
    ] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_parameter_options(self.parameters)
        if self.shared and self.by is None:
            raise OptionError("`shared` needs `by`, the column of the groups.", "shared")

    @property
    def parameter_options(self) -> dict[str, ParameterOptions]:
        return parse_parameter_options(self.parameters)

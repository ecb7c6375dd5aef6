"""The input and the output of the curve optimiser."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.formula.expression import Expression


@dataclass(frozen=True)
class Parameter:
    """A named quantity to estimate, which a formula refers to as `Unknown(name, ())`."""

    name: str
    start: float | None = None
    lower: float = -math.inf
    upper: float = math.inf


@dataclass(frozen=True)
class CurveProblem:
    """A formula whose only unknowns are `parameters`, and the rows to fit it to.

    Arrays of parameter values have `parameters` on their last axis, in order.
    """

    expression: Expression
    inputs: Mapping[Expression, Floats]  # by subexpression: columns, time terms and label tests
    target: Floats
    parameters: tuple[Parameter, ...]
    weights: Floats | None = None
    loss: str = "squared"
    guesses: tuple[Mapping[str, float], ...] = ()  # further starting values, complete or partial
    groups: Integers | None = None  # the group code of each row, from 0
    shared: tuple[str, ...] = ()  # the parameters that have one value for all groups

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.parameters)

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        return (
            np.array([parameter.lower for parameter in self.parameters], float),
            np.array([parameter.upper for parameter in self.parameters], float),
        )

    @property
    def is_shared(self) -> Booleans:
        return np.array([name in self.shared for name in self.names], bool)

    @property
    def group_count(self) -> int:
        return 1 if self.groups is None else int(self.groups.max()) + 1

    def take(self, rows: Integers) -> CurveProblem:
        """Return the problem on `rows`, with unchanged group codes."""
        return replace(
            self,
            inputs={key: values[rows] for key, values in self.inputs.items()},
            target=self.target[rows],
            weights=None if self.weights is None else self.weights[rows],
            groups=None if self.groups is None else self.groups[rows],
        )


@dataclass(frozen=True)
class CurveSolution:
    """The best optimum found, and the evidence that it is the global one."""

    values: Floats  # (group, parameter); one row without groups
    population: Floats  # the values for a new group: the median over groups
    loss: float  # the weighted sum over rows; the residual sum of squares for `squared`
    start_count: int
    agreeing_count: int  # the starts that reached `loss`
    is_confirmed: bool = True  # False if the budget ended before enough starts agreed
    is_interrupted: bool = False
    robust_scale: float | None = None  # the residual at which the `robust` loss halves a weight
    # (group, parameter): the loss includes no penalty, but a group with too few rows minimises
    # loss + sum(shrinkage * (values - population)^2). Zero for other groups.
    shrinkage: Floats | None = None

"""The sample of groups on which structures are compared, and a structure that was fitted to it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from formulant.arrays import Floats, Integers
from formulant.formula.expression import (
    Expression,
)
from formulant.formula.parsing import parse_template
from formulant.symbolic.group_search.structures import Structure
from formulant.symbolic.regression.problem import CurveProblem

# In units of deviance. It multiplies the logarithm of the row count, as in the BIC.
_COMPLEXITY_PENALTY = 0.4
_PROBE_COUNT = 32


class GroupModel(msgspec.Struct, frozen=True):
    """A structure with its values on the sampled groups. A lower `score` is better."""

    template: str
    values: dict[str, tuple[float, ...]]
    """One value for a shared parameter, and one per group for a parameter that varies."""
    size: int
    score: float
    loss: float
    validation_loss: float
    """Both losses are means over the rows. This one is of leave-one-out predictions."""
    has_pole: bool
    is_exact: bool

    @property
    def structure(self) -> Structure:
        starts = {name: np.array(values) for name, values in self.values.items()}
        return Structure(parse_template(self.template, self.values), starts)

    @property
    def varying_names(self) -> tuple[str, ...]:
        return tuple(name for name, values in self.values.items() if len(values) > 1)


@dataclass(frozen=True)
class GroupSample:
    """The rows on which structures are compared, ordered by group, with the user's options."""

    curve: CurveProblem
    """Its expression and parameters are the user's, and are replaced for each structure."""
    groups: Integers
    costs: Mapping[str, float]
    monotone: Mapping[Expression, int]

    @cached_property
    def group_sizes(self) -> Integers:
        return np.bincount(self.groups)

    @property
    def parsimony(self) -> float:
        """The deviance that one unit of complexity is worth."""
        return _COMPLEXITY_PENALTY * math.log(len(self.groups) + 1)

    @cached_property
    def probes(self) -> dict[Expression, Floats]:
        """The inputs of rows that cover the range of every input, whichever groups they are of."""
        inputs = self.curve.inputs
        spread = np.linspace(0, len(self.groups) - 1, _PROBE_COUNT).astype(int)
        extremes = [find(values) for values in inputs.values() for find in (np.argmin, np.argmax)]
        rows = np.unique([*spread, *extremes])
        return {key: values[rows] for key, values in inputs.items()}

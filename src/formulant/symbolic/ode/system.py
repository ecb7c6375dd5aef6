"""A system of first-order equations, whose right sides may hold parameters and unknowns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.formula.expression import (
    Expression,
    Number,
    Unknown,
    get_parameter_names,
    substitute,
    walk,
)
from formulant.symbolic.config import ParameterOptions
from formulant.symbolic.ode.opcodes import Program
from formulant.symbolic.ode.program import compile_program


@dataclass(frozen=True, eq=False)
class System:
    states: tuple[str, ...]
    right_sides: tuple[Expression, ...]
    drivers: tuple[str, ...]
    """The name of the time, and then those of the inputs."""
    options: Mapping[str, ParameterOptions] = field(default_factory=dict)
    """The starting values and bounds of some parameters."""
    known_initial: Mapping[str, float] = field(default_factory=dict)
    """The initial states that are not estimated."""

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        names = (name for side in self.right_sides for name in get_parameter_names(side))
        return tuple(dict.fromkeys(names))

    @cached_property
    def functions(self) -> tuple[Unknown, ...]:
        """The distinct calls of unknown functions, whose bodies a search must find."""
        nodes = (node for side in self.right_sides for node in walk(side))
        return tuple(dict.fromkeys(n for n in nodes if isinstance(n, Unknown) and n.arguments))

    def validate(self) -> None:
        """Raise `InputError` if the integrator or the search cannot handle the right sides."""
        names = [call.name for call in self.functions]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise InputError(f"The function {repeated} must have the same arguments in each use.")
        zeros: dict[Expression, Expression] = dict.fromkeys(self.functions, Number(0.0))
        parts = [substitute(side, zeros) for side in self.right_sides]
        parts += [argument for call in self.functions for argument in call.arguments]
        compile_program(parts, self.states, self.parameters, self.drivers)

    @cached_property
    def program(self) -> Program:
        return compile_program(self.right_sides, self.states, self.parameters, self.drivers)

    @cached_property
    def bounds(self) -> Floats:
        """The lower and the upper bounds of the initial states and then of the parameters."""
        known, default = self.known_initial, ParameterOptions()
        pairs = [(known.get(name, -math.inf), known.get(name, math.inf)) for name in self.states]
        options = (self.options.get(name, default) for name in self.parameters)
        return np.array([*pairs, *((item.lower, item.upper) for item in options)]).T.copy()

"""The ensembles of one or more outputs, as one function of their inputs."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, cast

import msgspec
import numpy as np

from formulant.arrays import Floats
from formulant.ensemble.config import Interval
from formulant.ensemble.decisions.config import GoalConfig
from formulant.ensemble.decisions.goal import Goal
from formulant.ensemble.model import Ensemble
from formulant.ensemble.result import HasOutputs
from formulant.errors import InputError
from formulant.models.protocol import Result
from formulant.tables import Schema, Table

QUANTITIES = ("prediction", "lower", "upper")


class Estimate(msgspec.Struct, frozen=True):
    """A prediction with the ends of its interval."""

    prediction: float
    lower: float
    upper: float


@dataclass(frozen=True)
class Surrogate:
    ensembles: Mapping[str, Ensemble]

    @classmethod
    def from_result(cls, result: Result, read_columns: Callable[[Schema], Table | None]) -> Self:
        """`read_columns` reads the training rows, which hold the labels that no formula tests."""
        outputs = cast(HasOutputs, result).outputs.items()
        return cls({name: item.ensemble.with_all_labels(read_columns) for name, item in outputs})

    @cached_property
    def defaults(self) -> dict[str, float | str]:
        """Every input, with its median or its most frequent label."""
        return {name: self.get_source(name).defaults[name] for name in self._input_names}

    @cached_property
    def variables(self) -> dict[str, tuple[str, str]]:
        return list_variables(self.defaults, self.ensembles)

    @property
    def has_intervals(self) -> bool:
        return all(ensemble.has_intervals for ensemble in self.ensembles.values())

    @property
    def first(self) -> Ensemble:
        return next(iter(self.ensembles.values()))

    def with_intervals(self, level: float | None, interval: Interval | None) -> Self:
        ensembles = self.ensembles.items()
        return type(self)({name: item.with_intervals(level, interval) for name, item in ensembles})

    def require_intervals(self, outputs: Iterable[str]) -> None:
        for name in outputs:
            if not (ensemble := self.ensembles[name]).has_intervals:
                raise InputError(
                    f"{name} has too few designs for a {ensemble.interval_description}."
                    " Lower `level`."
                )

    def get_source(self, name: str) -> Ensemble:
        """Return the ensemble that knows the most labels of the input `name`."""
        users = (item for item in self.ensembles.values() if name in item.defaults)
        return max(users, key=lambda item: len(item.columns[name].labels))

    def parse_goal(self, config: GoalConfig) -> Goal:
        return Goal.from_config(config, [*self.defaults, *self.variables])

    def list_outputs(self, names: Collection[str]) -> list[str]:
        outputs = {self.variables[name][0] for name in names if name in self.variables}
        return [output for output in self.ensembles if output in outputs]

    def list_used_inputs(self, names: Collection[str]) -> list[str]:
        """List the inputs among `names`, and those on which the variables among them depend."""
        ensembles = (self.ensembles[output] for output in self.list_outputs(names))
        used_names = {*names, *(name for item in ensembles for name in item.input_schema.names)}
        return [name for name in self.defaults if name in used_names]

    def evaluate_variables(
        self, inputs: Mapping[str, Any], names: Collection[str], centre: str = "prediction"
    ) -> dict[str, Floats]:
        """Compute the variables among `names`. `inputs` has an array for every input.

        With `centre="lower"` or `"upper"`, that end of each interval replaces its prediction.
        """
        outputs = {
            output: self.ensembles[output].compute_outputs(inputs)
            for output in self.list_outputs(names)
        }
        return {
            name: outputs[output][centre if quantity == "prediction" else quantity]
            for name, (output, quantity) in self.variables.items()
            if name in names
        }

    def compute_worst_margins(self, goal: Goal, inputs: Mapping[str, Any]) -> Floats:
        """Compute the margins of `goal`, with the predictions at the worse end of the intervals."""
        ends = (self.evaluate_variables(inputs, goal.names, end) for end in ("lower", "upper"))
        return np.asarray(np.minimum(*(goal.evaluate({**inputs, **end})[1] for end in ends)))

    def assign_variables[Value](self, outputs: Mapping[str, Value]) -> dict[str, Value]:
        """Give every variable of an output its known value, which leaves no interval."""
        sources = self.variables.items()
        return {name: outputs[output] for name, (output, _) in sources if output in outputs}

    def predict_point(self, inputs: Mapping[str, Any]) -> tuple[dict[str, Estimate], str]:
        """Return the estimate of each output at one point, and the flags of all."""
        estimates, flags = {}, list[str]()
        for name, ensemble in self.ensembles.items():
            outputs = ensemble.predict_inputs(inputs)
            estimates[name] = Estimate(*(outputs[quantity].item() for quantity in QUANTITIES))
            flags += outputs["flag"].item().split("; ")
        return estimates, "; ".join(dict.fromkeys(filter(None, flags)))

    @property
    def _input_names(self) -> Iterable[str]:
        return dict.fromkeys(name for item in self.ensembles.values() for name in item.defaults)


def list_variables(inputs: Collection[str], outputs: Collection[str]) -> dict[str, tuple[str, str]]:
    """Return the output and the quantity that each name in a formula refers to.

    As in the columns of `predict`, a bare `upper` belongs to the first output.
    """
    variables = {quantity: (next(iter(outputs)), quantity) for quantity in QUANTITIES}
    for output in outputs:
        variables[output] = output, "prediction"
        variables |= {f"{quantity}({output})": (output, quantity) for quantity in QUANTITIES}
    return {name: source for name, source in variables.items() if name not in inputs}

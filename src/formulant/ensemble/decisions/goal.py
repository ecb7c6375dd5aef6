"""The objectives and conditions of a decision, parsed."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from formulant.arrays import Floats
from formulant.config import OptionError
from formulant.ensemble.decisions.config import GoalConfig
from formulant.errors import InputError
from formulant.formula.evaluation import Evaluator
from formulant.formula.expression import (
    Apply,
    Column,
    Expression,
    Label,
    Number,
    Unknown,
    get_column_names,
    is_time_term,
    make_call,
    walk,
)
from formulant.formula.parsing import parse_expression
from formulant.tables.conditions import RowCondition

_EQUALITY_TOLERANCE = 1e-4  # relative
_TINY = 1e-300  # the margin of a comparison whose sides are equal


class Objective(NamedTuple):
    text: str
    sense: Literal["minimise", "maximise"]
    expression: Expression

    @property
    def sign(self) -> int:
        return 1 if self.sense == "minimise" else -1


class Condition(NamedTuple):
    text: str
    margin: Expression
    """Positive where the condition is met, and the more negative the farther it is from that."""


@dataclass(frozen=True)
class Goal:
    objectives: tuple[Objective, ...]
    conditions: tuple[Condition, ...]

    @classmethod
    def from_config(cls, config: GoalConfig, names: Collection[str]) -> Self:
        """Parse formulas of `names`: the inputs, and the variables of the outputs."""
        objectives = [_parse_objective(text, "minimise", names) for text in config.minimise]
        objectives += [_parse_objective(text, "maximise", names) for text in config.maximise]
        conditions = (_parse_condition(text, names) for text in config.subject_to)
        return cls(tuple(objectives), tuple(conditions))

    @property
    def names(self) -> tuple[str, ...]:
        """The inputs and variables that its formulas read."""
        return self._evaluator.inputs

    @property
    def objective_names(self) -> set[str]:
        return {name for item in self.objectives for name in get_column_names(item.expression)}

    def evaluate(self, columns: Mapping[str, Any]) -> tuple[Floats, Floats]:
        """Return a row of costs for each objective, and of margins for each condition.

        A cost is the objective's value, negated if that is maximised.
        """
        values = np.array(self._evaluator(columns))
        costs, margins = np.split(values, [len(self.objectives)])
        for cost, objective in zip(costs, self.objectives, strict=True):
            cost *= objective.sign
        return costs, margins

    def find_thresholds(self, variables: Mapping[str, tuple[str, str]]) -> dict[str, float]:
        """Find the number with which the conditions compare each output of `variables`."""
        thresholds = {}
        for node in (node for condition in self.conditions for node in walk(condition.margin)):
            match node:
                case Apply("-", (Column(name), Number(value)) | (Number(value), Column(name))):
                    if name in variables:
                        thresholds[variables[name][0]] = value
        return thresholds

    @cached_property
    def _evaluator(self) -> Evaluator:
        margins = (condition.margin for condition in self.conditions)
        return Evaluator([*(objective.expression for objective in self.objectives), *margins])


def _parse_objective(
    text: str, sense: Literal["minimise", "maximise"], names: Collection[str]
) -> Objective:
    try:
        return Objective(text, sense, _check_complete(parse_expression(text, names)))
    except InputError as error:
        raise OptionError(f"`{sense}` is invalid. {error}", sense) from None


def _parse_condition(text: str, names: Collection[str]) -> Condition:
    expression = RowCondition(text, names, "subject_to").expression
    try:
        return Condition(text, _check_complete(_build_margin(expression)))
    except InputError as error:
        raise OptionError(f"`subject_to` is invalid: {text!r}. {error}", "subject_to") from None


def _build_margin(condition: Expression) -> Expression:
    """Translate the three-valued logic of a `RowCondition`."""
    match condition:
        case Apply("min" | "max" as connective, operands):
            return reduce(partial(make_call, connective), map(_build_margin, operands))
        case Apply("-", (_, negated)):
            return make_call("neg", _build_margin(negated))
        case Apply("fill", (Apply("==" | "!=", (_, Label())) as label_test, _)):
            return make_call("+", label_test, -0.5)
        case Apply("fill", (Apply("<" | "<=" | ">" | ">=" as comparison, sides), _)):
            lesser, greater = sides if "<" in comparison else sides[::-1]
            difference = Apply("-", (greater, lesser))
            return make_call("+", difference, _TINY if "=" in comparison else -_TINY)
        case Apply("fill", (Apply("==" | "!=" as comparison, sides), _)):
            magnitude = make_call("max", *(make_call("abs", side) for side in sides))
            tolerance = make_call("+", make_call("*", _EQUALITY_TOLERANCE, magnitude), _TINY)
            margin = make_call("-", tolerance, make_call("abs", Apply("-", sides)))
            return margin if comparison == "==" else make_call("neg", margin)
    raise InputError("It must be a comparison, such as upper < 0.05.")


def _check_complete(expression: Expression) -> Expression:
    if any(isinstance(node, Unknown) or is_time_term(node) for node in walk(expression)):
        raise InputError("It can have no unknown function, and no function of time.")
    return expression

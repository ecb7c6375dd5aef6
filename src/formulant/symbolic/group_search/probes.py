"""Tests of each group's curve over the inputs of all groups: poles, overshoot and monotonicity."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from formulant.arrays import Floats
from formulant.formula.expression import (
    Expression,
)
from formulant.symbolic.group_search.records import GroupSample
from formulant.symbolic.regression.evaluation import Array, Program
from formulant.symbolic.regression.problem import CurveProblem


class ProbedCurves:
    """The curves of `problem` at the probes of `sample`, for each row of parameter `values`."""

    def __init__(self, sample: GroupSample, problem: CurveProblem, values: Floats) -> None:
        self._sample, self._problem, self._values = sample, problem, values
        self._program, self._results = self._evaluate_nodes(sample.probes)
        self._predictions = self._results[self._program.root]

    def has_pole(self) -> bool:
        """Return whether some curve is undefined or has a pole within the range of the inputs."""
        divisors = []
        for node in self._program.nodes:
            match node.operator, [self._results[source] for source in node.sources]:
                case "/", [_, divisor]:
                    divisors.append(divisor)
                case "^", [base, exponent] if np.min(exponent) < 0:
                    divisors.append(base)
                case "tan", [angle]:
                    divisors.append(np.cos(angle))
        changes_sign = (np.ptp(np.atleast_1d(np.sign(d)), axis=-1).max() > 1 for d in divisors)
        return any(changes_sign) or not np.isfinite(self._predictions).all()

    def measure_overshoot(self) -> float:
        """Return how far a curve leaves the target's range, as a fraction of it up to 1.

        This reveals a near pole at inputs that only other groups have.
        """
        target, predictions = self._problem.target, self._predictions
        if self._problem.loss == "logistic" or not np.ptp(target):
            return 0.0
        excess = max(np.max(predictions) - target.max(), target.min() - np.min(predictions))
        return float(np.clip(excess / np.ptp(target), 0, 1))

    def is_monotone(self) -> bool:
        """Return whether no curve violates the `monotone` option."""
        probes = self._sample.probes
        for key, direction in self._sample.monotone.items():
            shifted = probes | {key: probes[key] + 1e-3 * np.ptp(probes[key])}
            change = self._evaluate_nodes(shifted)[1][self._program.root] - self._predictions
            if np.any(direction * change < -1e-9 * np.abs(self._predictions)):
                return False
        return True

    def _evaluate_nodes(self, probes: Mapping[Expression, Floats]) -> tuple[Program, list[Array]]:
        """Return the program on `probes`, and its node values with the axes (curve, probe)."""
        program = Program(replace(self._problem, inputs=probes))
        return program, program.evaluate(self._values.T[:, :, None], program.columns)

"""Many copies of a curve's least-squares problem, linearised at once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.symbolic.regression.evaluation import Program
from formulant.symbolic.regression.factorization import BlockStructure
from formulant.symbolic.regression.losses import CurveLoss


@dataclass(frozen=True)
class Batch(BlockStructure):
    """The curve and the data of each member."""

    program: Program
    loss: CurveLoss
    columns: Mapping[int, Floats]
    target: Floats
    weights: Floats

    def take(self, members: Integers) -> Batch:
        rows = self.get_rows(members)
        return replace(
            self,
            columns={index: values[rows] for index, values in self.columns.items()},
            target=self.target[rows],
            weights=self.weights[rows],
            sizes=self.sizes[members],
        )

    def linearize(self, values: Floats) -> Linearization:
        program, count = self.program, len(values)
        results = program.evaluate(self.expand_groups(values), dict(self.columns))
        prediction = np.broadcast_to(results[program.root], self.target.shape)
        residual, working_weights = self.loss.approximate(self.target, prediction)
        scale = np.sqrt(self.weights * working_weights)
        matrix = np.empty((count + 1, len(prediction)))
        for row, column in enumerate([*program.differentiate(results, range(count)), residual]):
            np.multiply(column, scale, out=matrix[row])
        loss = self.sum_members(self.weights * self.loss.compute(self.target, prediction))
        return Linearization(prediction, loss, matrix)


@dataclass(frozen=True)
class Linearization:
    prediction: Floats
    loss: Floats  # of each member
    matrix: Floats  # the weighted columns of the Jacobian, then the weighted working residual

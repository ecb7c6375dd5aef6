"""The loss of a curve and its normal equations, for a batch of parameter values.

Values have the axes (member, group, parameter). Members are independent problems: starts, or
groups that share no parameter. The group axis is longer than 1 only if parameters are shared.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.symbolic.regression.evaluation import Array, Program
from formulant.symbolic.regression.losses import CurveLoss, prepare_loss
from formulant.symbolic.regression.normal_equations import NormalEquations
from formulant.symbolic.regression.problem import CurveProblem

# The number of (member, row) elements that are processed at once.
_BATCH_SIZE = 2**17


def gather(array: Array, indices: Integers) -> Array:
    """Index the first axis, and lay the result out so that NumPy's inner loops are long."""
    if array.ndim == 1 or np.ndim(indices) == 0 or array.shape[-1] > len(indices):
        return array[indices]
    return array.T.take(indices, axis=-1, mode="clip").T  # twice as fast as with a bounds check


@dataclass
class WorkCounter:
    """A deterministic estimate of the milliseconds of one core spent so far."""

    total: float = 0.0

    def add(self, node_count: int, element_count: int) -> None:
        self.total += 0.2 + node_count * (0.005 + 4e-6 * element_count)


@dataclass(frozen=True)
class Objective:
    """Data arrays have the axes (row) if all members use the same rows, else (member, row)."""

    program: Program
    loss: CurveLoss
    columns: dict[int, Floats]
    target: Floats
    weights: Floats
    lower: Floats
    upper: Floats
    is_shared: Booleans
    group_sizes: Integers | None = None  # of consecutive rows, if there is a group axis
    prior: tuple[Floats, Floats] | None = None  # the centre and the weights of a ridge penalty
    sampling_ratio: float = 1.0  # the rows of the table per row, if these are a sample
    work: WorkCounter = field(default_factory=WorkCounter)

    @classmethod
    def from_problem(cls, problem: CurveProblem) -> Objective:
        """Build the objective of one curve through all rows, ignoring groups."""
        program, (loss, weights) = Program(problem), prepare_loss(problem)
        is_shared = np.zeros(program.parameter_count, bool)
        target = np.asarray(problem.target, float)
        return cls(program, loss, program.columns, target, weights, *problem.bounds, is_shared)

    @cached_property
    def sqrt_weights(self) -> Floats:
        return np.sqrt(self.weights)

    def take(self, indices: Integers) -> Objective:
        """Index the first axis of the data. A matrix of rows gives each member its own rows."""
        columns = {key: gather(values, indices) for key, values in self.columns.items()}
        target, weights = gather(self.target, indices), gather(self.weights, indices)
        return replace(self, columns=columns, target=target, weights=weights)

    def take_members(self, members: Integers) -> Objective:
        return self.take(members) if self.target.ndim > 1 else self

    def evaluate(self, values: Floats) -> list[Array]:
        """Return the value of every node of the program."""
        self.work.add(len(self.program.nodes), len(values) * self.target.shape[-1])
        return self.program.evaluate(self._expand(values), self.columns)

    def predict(self, values: Floats) -> Floats:
        shape = (len(values), self.target.shape[-1])
        return np.broadcast_to(self.evaluate(values)[self.program.root], shape)

    def compute_row_losses(self, prediction: Array) -> Floats:
        return self.loss.compute(self.target, prediction) * self.weights

    def compute_losses(self, values: Floats, results: list[Array] | None = None) -> Floats:
        """Return the loss of each member, which is infinite where it is undefined."""
        prediction = (results or self.evaluate(values))[self.program.root]
        losses = np.einsum("...i,...i", self.loss.compute(self.target, prediction), self.weights)
        if self.prior:
            losses = losses + np.square(values[:, 0] - self.prior[0]) @ self.prior[1]
        return np.where(np.isfinite(losses), losses, np.full(len(values), np.inf))

    def linearize(self, values: Floats, results: list[Array]) -> NormalEquations:
        """Return the Gauss-Newton equations at `values`, whose node values are `results`."""
        residual, weight = self.loss.approximate(self.target, results[self.program.root])
        columns = self.program.differentiate(results, range(values.shape[-1]))
        equations = self._build_equations(columns, residual, weight, len(values), self.is_shared)
        if self.prior:
            center, penalty = self.prior
            scaled = penalty[:, None, None] * equations.units
            np.einsum("ii...->i...", equations.matrix[:, :-1])[...] += scaled * equations.units
            equations.matrix[:, -1] += scaled * (center - values).T
        return equations

    def project(
        self, values: Floats, is_free: Booleans, target: Floats, weight: Array
    ) -> tuple[Floats, list[Array]]:
        """Solve for the free linear parameters by least squares on a working target and weight.

        Return the new values and their node values.
        """
        linear = list(self.program.linear)
        values, is_free = values.copy(order="K"), is_free[..., linear]
        # From 0, since an increment would cancel when the basis changes by orders of magnitude.
        coefficients = values[..., linear] = np.where(is_free, 0.0, values[..., linear])
        results = self.evaluate(values)
        if not linear:
            return values, results
        basis = self.program.differentiate(results, linear)
        residual = target - results[self.program.root]
        equations = self._build_equations(
            basis, residual, weight, len(values), self.is_shared[linear]
        )
        bounds = self.lower[linear], self.upper[linear]
        values[..., linear] = equations.solve_within_bounds(coefficients, is_free, bounds)
        self.program.update(
            results, dict(zip(linear, self._expand(values[..., linear]), strict=True))
        )
        return values, results

    def _expand(self, values: Floats) -> Floats:
        """Return the parameters with the axes (parameter, member, row or 1)."""
        values = values.transpose(2, 0, 1)
        return values if self.group_sizes is None else np.repeat(values, self.group_sizes, axis=2)

    def _build_equations(
        self,
        columns: Sequence[Array],
        residual: Floats,
        weight: Array,
        member_count: int,
        is_shared: Booleans,
    ) -> NormalEquations:
        count, row_count = len(columns), self.target.shape[-1]
        self.work.add(len(self.program.nodes) + count * count // 4, member_count * row_count)
        sqrt_weights = self.sqrt_weights * np.sqrt(weight) if np.ndim(weight) else self.sqrt_weights
        if np.isfortran(self.target):
            matrix = np.empty((count + 1, row_count, member_count)).transpose(0, 2, 1)
        else:
            matrix = np.empty((count + 1, member_count, row_count))
        for index, column in enumerate([*columns, residual]):
            np.multiply(column, sqrt_weights, out=matrix[index])
        units, products = np.ones((count, 1, member_count)), self._multiply_columns(matrix)
        diagonal = np.einsum("iigb->ib", products[:, :count])
        if (is_extreme := ((diagonal > 1e200) | (diagonal < 1e-200)).any(axis=0)).any():
            # The squares of a column such as exp(rate*year) overflow or underflow.
            part = matrix[:, is_extreme]
            sizes = np.abs(part[:count]).max(axis=-1)
            sizes = np.where(sizes > 1e-305, sizes, 1.0)
            part[:count] /= sizes[..., None]
            units[:, 0, is_extreme] = 1 / sizes
            products[..., is_extreme] = self._multiply_columns(part)
        return NormalEquations(products, units, is_shared)

    def _multiply_columns(self, matrix: Floats) -> Floats:
        """Return the inner products of all columns but the last with all, by group and member."""
        if self.group_sizes is not None:
            offsets = np.cumsum(self.group_sizes) - self.group_sizes
            sums = [np.add.reduceat(column * matrix, offsets, axis=-1) for column in matrix[:-1]]
            return np.array(sums).swapaxes(2, 3)
        if np.isfortran(matrix[0]):
            return np.asarray(np.einsum("ibn,jbn->ijb", matrix[:-1], matrix)[:, :, None])
        products = matrix[:-1].transpose(1, 0, 2) @ matrix.transpose(1, 2, 0)
        return products.transpose(1, 2, 0)[:, :, None].copy()


def split_groups(objective: Objective, groups: Integers) -> Iterator[tuple[Integers, Objective]]:
    """Yield the codes of groups of similar size, and an objective with one member for each.

    Shorter groups are padded with copies of their last row, at weight 0.
    """
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    offsets, size_classes = np.cumsum(sizes) - sizes, np.frexp(sizes)[1]
    for size_class in np.unique(size_classes[sizes > 0]):
        codes = np.flatnonzero(size_classes == size_class)
        positions, counts = np.arange(sizes[codes].max()), sizes[codes, None]
        padded = objective.take(order[offsets[codes, None] + np.minimum(positions, counts - 1)])
        yield codes, replace(padded, weights=padded.weights * (positions < counts))


def join_groups(
    objective: Objective, groups: Integers, is_shared: Booleans
) -> tuple[Integers, Objective]:
    """Return the codes that occur in `groups`, and an objective with a group axis for them."""
    codes, sizes = np.unique(groups, return_counts=True)
    ordered = objective.take(np.argsort(groups, kind="stable"))
    return codes, replace(ordered, group_sizes=sizes, is_shared=is_shared)


def split_batch(member_count: int, row_count: int, size: int = _BATCH_SIZE) -> list[Integers]:
    """Return the members of each batch of about `size` elements."""
    batch_count = min(member_count, -(-member_count * row_count // size))
    return np.array_split(np.arange(member_count), max(1, batch_count))

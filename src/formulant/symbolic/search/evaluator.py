"""`TreeEvaluator`, which runs the kernels on one sample of rows, and its pooled memory."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from formulant.arrays import Floats
from formulant.formula.expression import Definition
from formulant.jit.lanes import LANES
from formulant.jit.simd import allocate_aligned_zeros
from formulant.symbolic.search.instructions import compile_definitions
from formulant.symbolic.search.kernels import layout, tree_api
from formulant.symbolic.search.kernels.layout import FIRST_INPUT, TARGET, WEIGHT, Tree, Trees
from formulant.symbolic.search.kernels.penalties import Domain
from formulant.symbolic.search.objective import Objective
from formulant.symbolic.search.options import SearchOptions
from formulant.symbolic.search.options.kernels import ISLAND_OPTIONS, KERNEL_OPTIONS, to_record

LOSS_FLOOR = 1e-26  # of a squared error, relative to the mean square of the target
FIT_TOLERANCE = 5e-6  # the parsimony outside an island, where it only scales convergence tests

_FLOAT = np.dtype(float)
_WORKSPACE = np.dtype(
    [*layout.WORKSPACE_FIELDS, ("options", KERNEL_OPTIONS), ("island", ISLAND_OPTIONS)], align=True
)
# Reusing memory avoids the page faults of a new allocation in every short episode.
_idle_buffers: dict[tuple[np.dtype[Any], int], list[NDArray[np.uint8]]] = {}


class _BufferLease:
    """Exclusive use of a pooled buffer. As the base of every view, it outlives them all."""

    def __init__(self, dtype: np.dtype[Any], capacity: int) -> None:
        self._idle = _idle_buffers.setdefault((dtype, capacity), [])
        try:
            self._buffer = self._idle.pop()  # atomic, unlike a test followed by a pop
        except IndexError:
            self._buffer = allocate_aligned_zeros(np.uint8, capacity * dtype.itemsize)

    def __buffer__(self, flags: int) -> memoryview:
        return self._buffer.data

    def __del__(self) -> None:
        self._idle.append(self._buffer)


def lease_array(shape: Sequence[int], dtype: np.dtype[Any] = _FLOAT) -> NDArray[Any]:
    """Return an aligned array with stale contents. Its memory is reused once no view remains."""
    capacity = 1 << (math.prod(shape) - 1).bit_length()
    return np.ndarray(shape, dtype, _BufferLease(dtype, capacity))


def to_sample(columns: Sequence[Floats] | Floats, objective: Objective) -> Floats:
    """Pack rows in blocks of this process's SIMD width, padded with rows of weight 0.

    Weights are scaled so that the loss does not depend on the unit of the target.
    """
    row_count = len(objective.target)
    block_count = -(-row_count // LANES)
    sample = allocate_aligned_zeros(np.float64, block_count, FIRST_INPUT + len(columns), LANES)
    sizes = np.sqrt(objective.target) if objective.kind == layout.POISSON else objective.target
    weighted = objective.sqrt_weights * (1.0 if objective.kind == layout.LOG_LOSS else sizes)
    largest = np.abs(weighted).max()
    norm = largest * math.sqrt(np.square(weighted / largest).sum()) if largest else 1.0
    last_start = (block_count - 1) * LANES
    last_rows = np.arange(last_start, last_start + LANES)
    for column, values in enumerate([objective.target, objective.sqrt_weights / norm, *columns]):
        sample[:-1, column] = values[:last_start].reshape(-1, LANES)
        sample[-1, column] = values.take(last_rows, mode="wrap")
    sample[-1, WEIGHT, row_count - last_start :] = 0
    return sample


class TreeEvaluator:
    """Fits and scores trees on one sample. It owns its workspace, so evaluators can coexist.

    Of `objective` it reads only the kind and scale of the loss; the rows are those of `sample`.
    """

    def __init__(
        self,
        template: Tree,
        sample: Floats,
        objective: Objective,
        options: SearchOptions,
        operator_complexity: np.void | None = None,
        definitions: tuple[Definition, ...] = (),
    ) -> None:
        self.sample, self.workspaces = sample, lease_array([1], _WORKSPACE)
        self.workspace = workspace = self.workspaces[0]  # kernels take the array of one record
        target, sqrt_weights = sample[:, TARGET], sample[:, WEIGHT]
        self.weight_sum = float(np.square(sqrt_weights).sum())  # a loss over its mean per row
        # The weights of a huge target underflow when they are squared.
        weights = np.square(sqrt_weights / (sqrt_weights.max() or 1.0))
        mean = (target * weights).sum() / (weights.sum() or 1.0)
        variance = np.square((target - mean) * sqrt_weights).sum()
        if objective.kind == layout.POISSON:
            variance /= mean or 1.0
        self.null_loss = 1.0 if objective.kind == layout.LOG_LOSS else max(variance, LOSS_FLOOR)
        workspace["template"], workspace["options"] = template, to_record(options)
        if operator_complexity is not None:
            workspace["operators"] = operator_complexity
        if definitions:
            workspace["definitions"][: len(definitions)] = compile_definitions(definitions)
        workspace["loss_kind"], workspace["loss_scale"] = objective.kind, objective.scale
        workspace["loss_unit"] = objective.scale**2 * self.weight_sum
        workspace["loss_tilt"] = 2 * objective.quantile - 1
        workspace["poisson_loss"] = self.weight_sum if objective.is_count else 0.0
        workspace["null_loss"], workspace["loss_floor"] = self.null_loss, LOSS_FLOOR
        workspace["parsimony"], workspace["operation_count"] = FIT_TOLERANCE, 0

    @property
    def operation_count(self) -> int:
        return int(self.workspace["operation_count"])

    def optimize_constants(
        self, trees: Trees, max_steps: int, with_jacobian: bool = False
    ) -> Floats:
        """Fit `trees` in place and return their losses. `max_steps=0` only computes the losses."""
        tree_api.optimize_trees(self.workspaces, self.sample, trees, max_steps, with_jacobian)
        return np.array(trees["loss"])

    def score_trees(self, domain: Domain, trees: Trees) -> None:
        """Set `complexity`, `deviance` and `has_pole` of `trees`, after `optimize_constants`."""
        tree_api.score_trees(self.workspaces, domain, trees)

    def to_deviances(self, losses: Floats) -> Floats:
        deviances = losses.copy()
        tree_api.to_deviances(self.workspaces, deviances)
        return deviances

    def predict(self, trees: Trees) -> Floats:
        """Return one row of outputs per tree, including the padding of the last block."""
        outputs = np.empty((len(trees), len(self.sample) * LANES))
        tree_api.predict_trees(self.workspaces, self.sample, trees, outputs)
        return outputs

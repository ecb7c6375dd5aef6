"""Fit one tree to any number of rows, which the kernels receive one chunk at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.symbolic.search.evaluator import FIT_TOLERANCE, TreeEvaluator, to_sample
from formulant.symbolic.search.kernels.layout import TERM, WEIGHT, Trees
from formulant.symbolic.search.kernels.linear_algebra import MIN_DAMPING
from formulant.symbolic.search.objective import Objective
from formulant.symbolic.search.options import SearchOptions
from formulant.symbolic.search.template import CompiledTemplate

CHUNK_ROWS = 65_536


@dataclass(frozen=True)
class NormalEquations:
    """The quadratic model of the loss around a tree's constants, in the kernels' parameters."""

    loss: float
    gram: Floats
    descent: Floats
    units: Floats
    nodes: Integers  # the index of each constant in the tree

    def invert_gram(self, damping: float = MIN_DAMPING) -> tuple[Floats, Floats]:
        """Return the inverse of the Gram matrix scaled to a unit diagonal, and those scales."""
        norms = np.sqrt(np.diag(self.gram)) + 1e-150
        scaled = self.gram / np.outer(norms, norms) + damping * np.eye(len(norms))
        return np.asarray(np.linalg.inv(scaled), float), norms


class ChunkedFitter:
    """Only one chunk is in the kernels' layout at a time, so that no input is copied in full."""

    def __init__(
        self,
        template: CompiledTemplate,
        columns: Sequence[Floats],
        objective: Objective,
        options: SearchOptions,
    ) -> None:
        self._options = options
        self._template, self._columns, self._objective = template, columns, objective
        self.row_count = int(np.count_nonzero(objective.sqrt_weights))
        starts = range(0, len(objective.target), CHUNK_ROWS)
        self._chunks = [slice(start, start + CHUNK_ROWS) for start in starts]
        # one chunk's worth, across the table
        self._strided_rows = slice(None, None, len(starts))
        self._single_evaluator = (
            self._create_evaluator(self._strided_rows) if len(starts) == 1 else None
        )
        self._cached_equations: tuple[bytes, NormalEquations] | None = None

    def estimate_robust_scale(self, trees: Trees, unscaled: Objective) -> float:
        """Return the scale of `unscaled` for the tree's residuals on the strided rows."""
        objective = _slice_objective(unscaled, self._strided_rows)
        outputs = self._get_evaluator(self._strided_rows).predict(trees)[0, : len(objective.target)]
        return objective.rescale_to_outputs(outputs).scale

    def compute_residuals(self, trees: Trees) -> Floats:
        """Return the weighted residuals of the tree on the strided rows."""
        objective = _slice_objective(self._objective, self._strided_rows)
        outputs = self._get_evaluator(self._strided_rows).predict(trees)[0, : len(objective.target)]
        return objective.compute_residuals(outputs) * objective.sqrt_weights

    def fit_tree(self, trees: Trees, max_steps: int) -> float:
        """Fit `trees` in place. A fit on the strided rows comes first, to save passes over all
        rows.
        """
        evaluator, start = self._get_evaluator(self._strided_rows), trees.copy()
        evaluator.workspace["parsimony"] = FIT_TOLERANCE / min(self.row_count, CHUNK_ROWS)
        loss = float(evaluator.optimize_constants(trees, max_steps)[0])
        if self._single_evaluator is not None:
            return loss
        if self.compute_equations(trees).loss == math.inf:
            trees[:] = start
        return self._run_levenberg_marquardt(trees, max_steps)

    def compute_loss(self, trees: Trees) -> float:
        return self._sum_chunks(trees, with_jacobian=False).loss

    def compute_equations(self, trees: Trees) -> NormalEquations:
        constants = trees["nodes"]["value"].tobytes()
        if self._cached_equations is None or self._cached_equations[0] != constants:
            self._cached_equations = constants, self._sum_chunks(trees, with_jacobian=True)
        return self._cached_equations[1]

    def _run_levenberg_marquardt(self, trees: Trees, max_steps: int) -> float:
        """Iterate on equations summed over chunks, which the kernels' solver cannot hold."""
        options = self._options.final_fit
        current, damping = self.compute_equations(trees), MIN_DAMPING
        for _ in range(max_steps if current.loss < math.inf else 0):
            inverse, norms = current.invert_gram(damping)
            step = inverse @ (current.descent / norms) / norms
            if not step @ current.descent > options.min_step_gain * current.loss / self.row_count:
                break
            trial = trees.copy()
            trial["nodes"]["value"][0, current.nodes] += step * current.units
            if (proposed := self.compute_equations(trial)).loss < current.loss:
                trees[:] = trial
                current = proposed
                damping = max(damping / options.damping_decrease, MIN_DAMPING)
            elif damping < 1:
                damping = max(damping * options.damping_increase, options.retry_damping)
            else:
                break
        return current.loss

    def _sum_chunks(self, trees: Trees, with_jacobian: bool) -> NormalEquations:
        norms, losses, grams = [], [], []
        for chunk in self._chunks:
            evaluator = self._get_evaluator(chunk)
            losses.append(evaluator.optimize_constants(trees, 0, with_jacobian)[0])
            count = evaluator.workspace["constant_count"]
            grams.append(evaluator.workspace["trial"]["gram"][: count + 1, :count].copy())
            # The weights of each chunk were divided by its own norm.
            max_weight = evaluator.sample[:, WEIGHT].max()
            norms.append(max_weight and self._objective.sqrt_weights[chunk].max() / max_weight)
        weights = np.square(np.array(norms) / max(norms))
        weights /= weights.sum()
        is_defined = max(losses) < math.inf
        gram = np.tensordot(weights, grams, 1) if is_defined and with_jacobian else grams[-1]
        nodes = evaluator.workspace["program"]["nodes"][
            evaluator.workspace["constant_node"][:count]
        ]
        # The kernels' step for a coefficient is relative to its value.
        units = np.where(nodes["kind"] == TERM, nodes["value"], 1.0)
        loss = float(weights @ losses) if is_defined else math.inf
        return NormalEquations(loss, gram[:-1], gram[-1], units, nodes["source"])

    def _get_evaluator(self, rows: slice) -> TreeEvaluator:
        return self._single_evaluator or self._create_evaluator(rows)

    def _create_evaluator(self, rows: slice) -> TreeEvaluator:
        objective = _slice_objective(self._objective, rows)
        sample = to_sample([column[rows] for column in self._columns], objective)
        tree, definitions = self._template.tree, self._template.definitions
        return TreeEvaluator(tree, sample, objective, self._options, definitions=definitions)


def _slice_objective(objective: Objective, rows: slice) -> Objective:
    return replace(
        objective, target=objective.target[rows], sqrt_weights=objective.sqrt_weights[rows]
    )

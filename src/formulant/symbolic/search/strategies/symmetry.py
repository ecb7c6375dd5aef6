"""Find symmetries in the gradient of an accurate formula, and so eliminate columns.

If the derivative by one column is a constant plus a combination of those by others, then the target
is a linear term in that column plus a function of fewer sums, such as `t - t0`. In logarithms the
same test finds a power law times a function of fewer products, as dimensional analysis would. A
long formula shows these symmetries well before the search finds the law's structure.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.kernels.layout import FIRST_INPUT, LOG, LOG_ABS, VARIABLE
from formulant.symbolic.search.strategies.remainder import Remainder
from formulant.symbolic.search.tree import TreeNode, make_group, make_term, to_trees

type _Parts = list[tuple[TreeNode, float]]  # features, each with a coefficient or an exponent

_DIFFERENCE_STEP = 1e-5  # relative


@dataclass(frozen=True)
class Reduction:
    """The part of the target that `remainder` leaves depends only on `features`."""

    remainder: Remainder
    features: list[TreeNode]  # columns, and groups of several


@dataclass(frozen=True)
class _Dependence:
    """The derivative by `feature` is `constant` plus `slopes` times those by the other features."""

    feature: int
    constant: float
    slopes: dict[int, float]


def find_reduction(
    context: SearchContext, base: TreeNode, rows: Integers, rng: np.random.Generator
) -> Reduction | None:
    """Return None if the gradient of `base` allows no column to be eliminated, or all of them."""
    options, columns = context.options.symmetry, rng.permutation(sorted(base.columns)).tolist()
    if len(columns) < 2:
        return None
    tolerance = options.min_tolerance * options.tolerance_range ** rng.random()
    outputs, gradients = _compute_gradients(context, base, columns, rows)
    features, ones = [TreeNode(VARIABLE, column) for column in columns], np.ones(len(rows))

    def evaluate_terms(terms: Iterable[TreeNode]) -> Floats:
        return context.predict_rows(to_trees([[make_group([term])] for term in terms]), rows)

    def make_logarithm(feature: TreeNode) -> TreeNode:
        argument = make_term(1, feature)
        return make_group([argument], LOG if evaluate_terms([argument]).min() > 0 else LOG_ABS)

    # Translations, with linear terms.
    step = _Elimination(features, gradients, ones, tolerance)
    terms = [step.scale_factor(*pair) for pair in step.constants]
    features = step.merge_features(step.make_sum)
    derivatives = step.derivatives * evaluate_terms(make_term(1, node) for node in features)
    # Scalings, with logarithmic terms.
    step = _Elimination(features, derivatives, ones, tolerance)
    terms += [step.scale_factor(make_logarithm(node), value) for node, value in step.constants]
    features = step.merge_features(step.make_product)
    outputs = outputs - evaluate_terms(terms).sum(axis=0)
    # Scalings, with a power law as a factor.
    step = _Elimination(features, step.derivatives, outputs, tolerance)
    factors = [step.raise_factor(*pair) for pair in step.constants]
    features = step.merge_features(step.make_product)
    if not 0 < len(features) < len(columns):
        return None
    return Reduction(Remainder(tuple(terms), tuple(factors)), features)


class _Elimination:
    """Eliminates each feature whose derivative is a combination of `unit` and the others'."""

    def __init__(
        self, features: list[TreeNode], derivatives: Floats, unit: Floats, tolerance: float
    ) -> None:
        self._features, self._tolerance = features, tolerance
        self._dependences = _find_dependences(derivatives, unit, tolerance)
        self._kept = sorted({*range(len(features))} - {d.feature for d in self._dependences})
        self.derivatives = derivatives[self._kept]  # by the merged features
        self.constants = [
            (features[d.feature], d.constant) for d in self._dependences if d.constant
        ]

    def merge_features(self, merge: Callable[[_Parts], TreeNode]) -> list[TreeNode]:
        """Merge each feature that is kept with those that depend on it."""
        features, merged = self._features, []
        for k in self._kept:
            parts = [(features[d.feature], d.slopes[k]) for d in self._dependences if k in d.slopes]
            merged.append(merge([*parts, (features[k], 1.0)]) if parts else features[k])
        return merged

    def make_sum(self, parts: _Parts) -> TreeNode:
        return make_group([self.scale_factor(*part) for part in parts])

    def make_product(self, parts: _Parts) -> TreeNode:
        return make_group([make_term(1, *(self.raise_factor(*part) for part in parts))])

    def scale_factor(self, factor: TreeNode, coefficient: float) -> TreeNode:
        is_unit = abs(abs(coefficient) - 1) < self._tolerance
        return make_term(round(coefficient) if is_unit else coefficient, factor, free=not is_unit)

    def raise_factor(self, factor: TreeNode, exponent: float) -> TreeNode:
        rounded = round(2 * exponent) / 2
        is_round = abs(rounded - exponent) < self._tolerance * abs(exponent)
        return replace(factor, value=rounded if is_round else exponent, free=not is_round)


def _compute_gradients(
    context: SearchContext, base: TreeNode, columns: list[int], rows: Integers
) -> tuple[Floats, Floats]:
    """Return the outputs of `base`, and its central differences [column, row]."""
    inputs, indices = context.columns[:, rows], np.subtract(columns, FIRST_INPUT)
    steps = _DIFFERENCE_STEP * np.abs(inputs[indices])
    steps = np.where(steps > 0, steps, steps.mean(axis=1, keepdims=True))
    shifted = np.repeat(inputs[:, None], 2 * len(columns) + 1, axis=1)
    for position, (index, step) in enumerate(zip(indices, steps, strict=True)):
        shifted[index, 2 * position + 1 : 2 * position + 3] += [step, -step]
    objective = context.objective.take(np.tile(rows, shifted.shape[1]))
    evaluator = context.create_evaluator(shifted.reshape(len(inputs), -1), objective)
    outputs = evaluator.predict(to_trees([[base]]))[0, : shifted[0].size].reshape(-1, len(rows))
    return outputs[0], (outputs[1::2] - outputs[2::2]) / (2 * steps)


def _find_dependences(derivatives: Floats, unit: Floats, tolerance: float) -> list[_Dependence]:
    """Regress each row of `derivatives` on `unit` and on the earlier ones that are independent."""
    vectors = np.vstack([derivatives, unit])
    if not np.isfinite(vectors).all():
        return []
    scales = np.abs(vectors).mean(axis=1) + 1e-300
    vectors /= scales[:, None]
    vectors /= np.linalg.norm(vectors, axis=0) + 1e-300  # so that no pole dominates
    basis, dependences = [len(derivatives)], []

    def regress(index: int, regressors: list[int]) -> tuple[Floats, float]:
        slopes = np.linalg.lstsq(vectors[regressors].T, vectors[index])[0]
        error = np.linalg.norm(vectors[index] - slopes @ vectors[regressors])
        return slopes * scales[index] / scales[regressors], float(error)

    for index in range(len(derivatives)):
        max_error = tolerance * np.linalg.norm(vectors[index])
        if regress(index, basis)[1] > max_error:
            basis.append(index)
            continue
        needed = basis
        for candidate in basis:
            others = [other for other in needed if other != candidate]
            needed = others if regress(index, others)[1] <= max_error else needed
        slopes = dict(zip(needed, regress(index, needed)[0].tolist(), strict=True))
        dependences.append(_Dependence(index, slopes.pop(basis[0], 0.0), slopes))
    return dependences

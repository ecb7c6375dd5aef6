"""The option groups that the compiled kernels read, and their conversion to a NumPy record."""

from functools import lru_cache
from typing import Annotated, Any

import msgspec
import numpy as np

Weight = Annotated[float, msgspec.Meta(ge=0)]
Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]
Count = Annotated[int, msgspec.Meta(ge=0)]
PositiveCount = Annotated[int, msgspec.Meta(ge=1)]
# An array in a record has a fixed length.
SixFloats = Annotated[tuple[float, ...], msgspec.Meta(min_length=6, max_length=6)]
SevenFloats = Annotated[tuple[float, ...], msgspec.Meta(min_length=7, max_length=7)]


class OptionGroup(msgspec.Struct, frozen=True, forbid_unknown_fields=True, cache_hash=True):
    """The base of all option records."""


class MutationWeights(OptionGroup, frozen=True):
    """How often each mutation is applied to a parent. A weight of 0 disables it."""

    guided_insertion: Weight = 5.0  # expected number of sites screened for a new term
    guided_replacement: Count = 2  # terms whose factors are replaced by screened ones
    random_count: Count = 14  # random mutations, drawn by the relative weights below
    edit_node: Weight = 36.0  # delete a term, or edit a factor (see `FactorEditWeights`)
    free_exponents: Weight = 10.0  # multiply a term by a power law of the inputs
    wrap: Weight = 18.0  # apply a basis function to a subtree
    crossover: Weight = 6.0  # insert a subtree of another tree
    copy_subtree: Weight = 4.0  # insert a subtree of the same tree
    perturb_constants: Weight = 5.0
    distribute: Weight = 6.0  # multiply out a sum
    factor_out: Weight = 7.0
    regroup: Weight = 5.0  # move a term into or out of a sum
    power_mean: Weight = 3.0  # a + b becomes (a^p + b^p)^(1/p)
    asymptotic_rewrite: Weight = 5.0  # replace a function by its limit, such as x^0.001 by log(x)


class FactorEditWeights(OptionGroup, frozen=True):
    """Relative weights of the edits that `MutationWeights.edit_node` makes to a factor."""

    delete: Weight = 30.0
    free_exponent: Weight = 20.0
    change_exponent: Weight = 30.0
    change_symbol: Weight = 15.0  # another column or function
    remove_function: Weight = 5.0  # a variable gets another column instead


class GuidedMutationOptions(OptionGroup, frozen=True):
    """Mutations that a linear screen of the term library selects."""

    root_factor: float = 3.0  # how much more often the sites of the root are screened
    insertion_count: Count = 4  # offspring per site; the first inserts a constant
    replacement_count: Count = 3  # offspring per replaced term
    score_jitter: float = 0.6  # scores are multiplied by a log-uniform number from this to 1
    priority_jitter: float = 0.3  # the largest random reduction of a multiplier's priority
    argument_probability: Probability = 0.75  # of shifting a function's argument, not its value
    keep_group_probability: Probability = 0.5  # of a new term sharing a group with its sibling
    keep_variable_probability: Probability = 0.7  # the same for a variable
    freeze_probability: Probability = 0.5  # of holding a shared factor's constant in the screen
    max_decrease: float = 0.9  # 1 + c*t starts above 1 minus this on every row
    # Exponents for 1 + c*t. Those that are no multiple of 0.5 start free.
    exponents: SixFloats = (0.5, -0.5, 2.0, -2.0, 0.7, -1.3)
    terms_per_subtree: PositiveCount = 16  # library terms built on one subtree of the parent
    subtree_attempts: PositiveCount = 3  # draws to find a subtree that is not a leaf
    inner_sum_probability: Probability = 0.6  # of using it without its function and exponent


class RandomMutationOptions(OptionGroup, frozen=True):
    """Mutations that only a fit can evaluate."""

    free_exponent_count: float = 7.0  # expected number of inputs in a new power law
    perturb_probability: Probability = 0.5  # for each free constant
    min_perturbation: float = 0.2  # bounds of its log-uniform factor
    max_perturbation: float = 5.0
    sign_flip_probability: Probability = 0.15
    wrap_argument_probability: Probability = 0.5  # of wrapping a function's argument in place
    replace_probability: Probability = 0.5  # of a copied subtree replacing an existing one
    invert_probability: Probability = 0.3  # of a copied factor being inverted
    factor_all_probability: Probability = 0.5  # of factoring out of terms that lack the factor
    cancel_tolerance: float = 0.2  # a smaller exponent left by factoring becomes 0
    inward_probability: Probability = 0.5  # of regrouping into a sum, not out of it
    compensate_probability: Probability = 0.7  # of a regrouped term keeping each outer factor
    mean_exponents: SevenFloats = (2.0, -1.0, 0.5, 3.0, -2.0, 1.5, -0.5)  # p of a power mean
    max_variation: float = 0.5  # relative variation below which a factor may be near a limit
    small_exponent: float = 0.3  # a smaller one suggests a logarithm
    large_exponent: float = 5.0  # a larger one suggests an exponential


class SparseRegressionOptions(OptionGroup, frozen=True):
    """Seeds that solve y = P - y*Q - y^2*R for a few library terms."""

    rational_probability: Probability = 0.75  # of including Q
    quadratic_probability: Probability = 0.2  # of including R as well
    random_start_probability: Probability = 0.5  # of a random first term instead of the constant
    monomial_probability: Probability = 0.6  # of using only the library's monomials
    min_terms: PositiveCount = 3
    max_terms: Annotated[int, msgspec.Meta(ge=1, le=32)] = 8
    decay_iterations: float = 10.0  # iterations of an island that halve the strategy's weight


class IslandOptions(OptionGroup, frozen=True):
    """The options that differ between kinds of island."""

    margin: float = 1.0  # deviance above the frontier within which a tree enters the archive
    visit_penalty: float = 1.0  # deviance added for each time that a tree was the parent
    min_complexity_limit: float = 6.0  # lower bound of the random limit on a parent's complexity
    fit_quota: PositiveCount = 10  # screened insertions fitted per parent
    fit_steps: Count = 8  # Levenberg-Marquardt steps per tree


class ArchiveOptions(OptionGroup, frozen=True):
    """Admission to an island's archive, parent selection, and the island's output."""

    min_gain: float = 1e-3  # in units of complexity, to replace a tree of the same structure
    eviction_visit_factor: float = 0.3  # fraction of `visit_penalty` that counts for eviction
    retry_decay: float = 4.0  # a structure tried n times is retried with 1/(1 + n * this)
    coefficient_discount: float = 0.5  # complexity that rounding may save per free coefficient
    exponent_discount: float = 1.5  # and per free exponent
    limit_factor: float = 1.25  # upper bound of a parent's complexity, over the best tree's
    min_upper_limit: float = 12.0  # that upper bound is at least this
    output_margin_factor: float = 0.25  # fraction of `margin` within which trees are returned
    output_parsimony_factor: float = 0.3  # fraction of the parsimony used to compare them
    outputs_per_complexity: PositiveCount = 2


class OptimizerOptions(OptionGroup, frozen=True):
    """Levenberg-Marquardt in the kernels."""

    initial_damping: float = 1e-5
    min_gain: float = 0.02  # in units of complexity; a smaller expected gain ends the fit
    converged_damping: float = 1e-6  # provided that the damping is at most this, or the step failed
    min_steps: Count = 1  # before a fit may be abandoned
    lookahead_steps: float = 4.0  # abandon if this many expected gains cannot reach the threshold
    good_gain_ratio: float = 0.3  # actual over expected gain that counts as a good step
    fast_decrease: float = 30.0  # divides the damping after a good step
    slow_decrease: float = 2.0  # and after any other accepted step
    increase: float = 15.0  # multiplies it after a failed step
    retry_damping: float = 1e-7  # the least damping after one failure
    retry_growth: float = 100.0  # multiplies that for each further failure
    max_failures: PositiveCount = 5


class RoundingOptions(OptionGroup, frozen=True):
    """Fixing constants at 0, 1 or a round exponent after each fit."""

    node_complexity: float = 0.9  # estimated saving per node of a deleted subtree
    tie_tolerance: float = 0.02  # relative difference within which coefficients count as equal
    max_relative_step: float = 100.0  # by which a coefficient may move to reach 1
    max_rounds: Count = 10
    max_failures: PositiveCount = 2
    fit_steps: Count = 8


class ComplexityOptions(OptionGroup, frozen=True):
    """The description length of a tree, in units of about one symbol."""

    parsimony_factor: float = 1.1  # multiplies the BIC's log(n)/n per unit of complexity
    default_max_size: PositiveCount = 80  # in printed nodes
    variable: float = 1.0
    constant: float = 1.5  # a fitted one
    fixed_constant: float = 0.5
    redundant_constant: float = 0.5  # one of those in c*(a*x + b*y)
    group: float = 0.3  # added for each sum or function
    # Arithmetic carries little information, so it counts for a fraction of the operator's cost.
    add_factor: float = 0.6
    multiply_factor: float = 0.15  # also for division
    power_factor: float = 0.35  # also for square roots
    fitted_exponent: float = 1.5  # in addition to the operator
    exponent_slope: float = 0.1  # per unit of a fixed exponent above 1
    max_usual_exponent: float = 4.0  # larger ones are seldom meaningful, and extrapolate badly
    large_exponent: float = 0.7  # added once for a fixed exponent beyond it
    large_exponent_slope: float = 0.5  # per unit of any exponent beyond it


class PenaltyOptions(OptionGroup, frozen=True):
    """Penalties for poles, oscillation and units, and the monotonicity check."""

    pole_noise_factor: float = 5.0  # deviance for a pole, per unexplained fraction of variance
    max_pole_deviance: float = 0.4
    box_margin: float = 0.05  # poles are sought this fraction of a column's range beyond it
    box_sign_fraction: float = 0.25  # but at most this fraction of the way to 0
    oscillation: float = 1.5  # complexity per doubling of a wave's cycles; fast waves fit any rows
    unbounded_doublings: float = 10.0  # counted for a wave with a huge or unknown range
    unit_mismatch: float = 2.5  # complexity per coefficient that would need a unit
    absent_column: float = 3.0  # complexity per unused required column, about that of `+ c*x`
    probe_count: PositiveCount = 1024  # pairs of points on which monotonicity is checked
    probe_row_fraction: Probability = 0.4  # of the pairs: the other inputs are those of one row
    probe_interior_fraction: Probability = 0.8  # the rest have the other inputs at their extremes
    probe_uniform_fraction: Probability = 0.5  # centered uniformly in the range, not at a row
    probe_step_decades: float = 4.0  # steps are log-uniform over this many decades of the range


class KernelOptions(OptionGroup, frozen=True):
    """The part of `SearchOptions` that kernels read as `workspace.options`."""

    mutations: MutationWeights = MutationWeights()
    factor_edits: FactorEditWeights = FactorEditWeights()
    guided_mutation: GuidedMutationOptions = GuidedMutationOptions()
    random_mutation: RandomMutationOptions = RandomMutationOptions()
    sparse_regression: SparseRegressionOptions = SparseRegressionOptions()
    archive: ArchiveOptions = ArchiveOptions()
    optimizer: OptimizerOptions = OptimizerOptions()
    rounding: RoundingOptions = RoundingOptions()
    complexity: ComplexityOptions = ComplexityOptions()
    penalties: PenaltyOptions = PenaltyOptions()


def _infer_dtype(default: Any) -> np.dtype[Any]:
    if isinstance(default, OptionGroup):
        fields = msgspec.structs.asdict(default).items()
        return np.dtype([(name, _infer_dtype(value)) for name, value in fields], align=True)
    return np.dtype((np.asarray(default).dtype, np.shape(default)))


KERNEL_OPTIONS, ISLAND_OPTIONS = _infer_dtype(KernelOptions()), _infer_dtype(IslandOptions())


@lru_cache(maxsize=8)
def to_record(options: KernelOptions) -> np.void:
    """Convert `options` to a record, so that changing a value compiles nothing."""
    groups = (getattr(options, name) for name in KernelOptions.__struct_fields__)
    record: np.void = np.array([tuple(map(msgspec.structs.astuple, groups))], KERNEL_OPTIONS)[0]
    return record

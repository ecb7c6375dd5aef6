"""The option groups that schedule episodes and choose their strategies."""

from typing import Annotated

import msgspec

from formulant.symbolic.search.options.kernels import (
    Count,
    OptionGroup,
    PositiveCount,
    Probability,
    Weight,
)


class StrategyWeights(OptionGroup, frozen=True):
    """The probability of each strategy where it applies. A weight of 0 disables it.

    The first episodes use some strategies with certainty, unless their weight is 0.
    """

    restart: Probability = 0.6  # ignore the hall of fame; unavoidable while it is empty
    refinement: Probability = 1.0  # otherwise continue from the hall of fame
    subtree_restart: Probability = 0.55  # restart inside one subtree of a good individual
    subexpressions: Probability = 0.7  # add subtrees of good individuals as columns
    derived_features: Probability = 1.0  # with those, add features such as sin(x) and 1 - x
    separable: Probability = 0.5  # search without a separable template, then split the results
    target_transform: Probability = 0.35  # first search for log(y), 1/y and the like
    power_laws: Probability = 0.6  # seed with sums of power laws
    template_power_laws: Probability = 0.5  # seed each unknown function with a power law
    linear_seeds: Probability = 1.0  # seed with a linear model
    linear_path: Probability = 1.0  # seed a noisy problem with sums of more and more columns
    periodogram: Probability = 0.3  # look for a wave in the residuals of a good individual
    remainder: Probability = 0.35  # restart on transforms of the target minus simple terms
    symmetry: Probability = 0.25  # restart on fewer columns, where the best gradient allows it
    small_sample: Probability = 0.7  # restart as if large residuals were no noise
    sparse_regression: Probability = 0.3  # per iteration, instead of mutating a parent
    free_exponents: Probability = 0.6  # per iteration: fit the exponents of all offspring too
    dimensionless_groups: Probability = 1.0  # put products that the units allow in the library
    unit_penalty: Probability = 0.5  # it can block the path to a law; rescoring always applies it
    relative_error: Probability = 0.6  # weight rows by 1/|y|, since small targets reveal structure
    guesses: Probability = 0.2  # seed with the user's guesses again
    relevance: Probability = 1.0  # scales the preference for columns related to the residuals


class TransformWeights(OptionGroup, frozen=True):
    """Relative weights of the target transforms."""

    log: Weight = 3.0
    reciprocal: Weight = 2.5
    square: Weight = 2.0
    inverse_square: Weight = 1.0
    sqrt: Weight = 0.5
    exp: Weight = 2.0
    sin: Weight = 0.3
    cos: Weight = 0.3


class ScheduleOptions(OptionGroup, frozen=True):
    """Episode lengths and termination. A length is in units of work."""

    # With a work budget the size of a round depends only on the work done, not on the job count.
    round_size: PositiveCount = 8
    work_per_round_member: PositiveCount = 20_000  # rounds grow by one episode per this much work
    min_length: PositiveCount = 20  # episodes start short, so that easy problems end quickly
    ramp_rounds: float = 4.0  # a length grows by the work done over this many rounds
    usual_length: PositiveCount = 150  # up to this
    min_episode_count: float = 100.0  # or up to the work done over this many episodes
    max_length: PositiveCount = 1000
    final_complexity: float = 13.5  # an exact formula this simple ends the search
    # A more complex one gets (excess complexity)^exponent / divisor work to be simplified.
    simplification_exponent: float = 3.0
    simplification_divisor: float = 9.0
    simplification_length: PositiveCount = 12  # of each episode then
    min_simplification: float = 0.5  # of the complexity, for that work to start again
    definition_work: float = 200.0  # further work, to find a form with the user's operators
    max_attempts: PositiveCount = 20  # episodes to find a defined formula, or to fit only constants
    first_reweighting: PositiveCount = 30  # the work at which the noise model is first inferred
    reweighting_growth: float = 3.0  # and again whenever the work has grown by this factor
    remote_task_seconds: float = 2.0  # long enough to hide the network latency
    remote_task_fraction: float = 0.5  # of the elapsed time, so that early results spread quickly
    seconds_per_result: float = 0.02  # reserved for the coordinator, however many workers there are
    grace_seconds: float = 1.0  # for results in transit at the deadline


class HallOfFameOptions(OptionGroup, frozen=True):
    """Which individuals are kept between episodes."""

    size_per_complexity: PositiveCount = 3
    deviance_margin: float = 1.0  # above the deviance of a simpler individual
    tie_parsimony: float = 1e-4  # breaks ties in deviance
    exact_parsimony: float = 0.3  # for rounding the constants of exact fits
    max_rewrite_failures: Count = 2  # exact fits, other than the simplest, that are rewritten
    min_degrees_of_freedom: Count = 3  # for a fit to count as exact; fewer could fit anything


class PlanOptions(OptionGroup, frozen=True):
    """How an episode chooses its rows, loss and parsimony from the state of the search."""

    simple_episode_count: Count = 3  # the first ones, which solve most easy problems
    precise_scan_episode: Count = 12  # the first that scans for waves if little is unexplained
    noise_estimate_episode: Count = 2  # the first that measures the unexplained variance
    noisy_fraction: float = 0.02  # unexplained variance above which small samples mislead
    precise_fraction: float = 1e-5  # and below which a few rows suffice
    # With this much unexplained by a formula this complex, the problem has no compact law.
    empirical_fraction: float = 0.005
    empirical_complexity: float = 22.0
    empirical_restart: Probability = 0.2  # then caps the weight of `restart`
    precise_periodogram: Probability = 0.04  # caps its weight unless the problem looks noisy
    max_final_complexity: float = 18.0  # a more complex exact formula may have a far simpler form
    # On precise data, or if more than `stall_fraction` is unexplained, a stage ends after a number
    # of iterations without progress. That number is log-uniform from `min_stall` up to a multiple
    # of it, which grows with the episode count.
    stall_fraction: float = 0.7
    min_stall: float = 7.0
    stall_growth_episodes: float = 40.0
    max_stall_factor: float = 12.0
    # Sample sizes, each drawn uniformly.
    precise_rows: tuple[PositiveCount, ...] = (64, 64, 128)
    refinement_rows: tuple[PositiveCount, ...] = (128, 256, 512)
    noisy_restart_rows: tuple[PositiveCount, ...] = (128, 256, 512)
    noisy_refinement_rows: tuple[PositiveCount, ...] = (1024, 2048)
    noisy_relative_error: Probability = 0.1  # caps the weight of `relative_error` on noisy data
    # Relative errors are divided by |y| + floor * median |y| + noise_factor * noise.
    low_floor: float = 1e-3
    high_floor: float = 0.5
    low_floor_probability: Probability = 0.5
    noise_factor: float = 30.0
    noise_probability: Probability = 0.8  # not 1, since apparent noise may be model error
    # High parsimony keeps correction terms off a wrong structure. It is log-uniform over a range.
    restart_parsimony: float = 0.08
    refinement_parsimony: float = 0.025
    parsimony_range: float = 6.0
    max_refinement_limit: float = 30.0  # caps `min_complexity_limit` when refining on noisy data


class EpisodeOptions(OptionGroup, frozen=True):
    """How an episode divides its budget."""

    refinement_fraction: float = 0.4  # the hall of fame improves at once or not at all
    subproblem_fraction: float = 0.65  # the rest goes to the complete formula
    transform_fraction: float = 0.5  # of the current stage, for the transformed target
    min_progress: float = 3.0  # the fall in score that ends a stall, in units of complexity
    donor_count: PositiveCount = 5  # individuals from which subexpressions are taken
    donor_fraction: Probability = 0.4  # the best part of the hall of fame, which they come from
    # After an exact fit, a few more iterations often simplify it.
    extra_iteration_fraction: float = 0.25
    extra_iterations: Count = 3  # added if the fit is more complex than the next option
    extra_iteration_complexity: float = 8.0
    min_defined_fraction: Probability = 0.9  # of the rows, for a derived target to be used
    max_transform_preference: float = 4.0  # factor on the weight of one that shortens the tails
    transformed_relative_probability: Probability = 0.6  # of taking errors relative to its values
    transform_floor: float = 0.2  # added to |y|, over its median, in the weights of y^2


class InitializationOptions(OptionGroup, frozen=True):
    """Constant, linear and power-law seeds."""

    template_seed_count: PositiveCount = 24  # random constants for the unknowns of a template
    template_fit_steps: Count = 30
    magnitude_rows: PositiveCount = 8  # rows whose magnitudes those constants are drawn from
    unit_magnitude_ratio: float = 0.5  # ones added per such magnitude
    magnitude_exponents: tuple[int, ...] = (1, 1, -1)  # drawn uniformly
    magnitude_sigma: float = 1.0  # of a log-normal factor
    signs: tuple[int, ...] = (1, 1, 1, -1)  # drawn uniformly
    power_law_seed_count: Count = 2
    max_columns: PositiveCount = 12  # in a linear or power-law seed
    path_max_terms: Count = 19
    path_rows: PositiveCount = 2048
    path_fit_steps: Count = 20
    # In episode n the linear path has the probability offset / (offset + n)^decay.
    path_offset: float = 8.0
    path_decay: float = 1.3


class PowerLawOptions(OptionGroup, frozen=True):
    """Seeds in which every column has a free exponent."""

    draw_count: Count = 5
    reserved_fraction: float = 0.15  # of the episode's budget, left for mutation
    correction_probability: Probability = 0.35  # of a corrected power law instead of a sum
    max_columns: PositiveCount = 8
    start_count: PositiveCount = 12
    start_steps: Count = 12
    finalist_count: PositiveCount = 3
    finalist_steps: Count = 60
    tolerance: float = 0.05  # the parsimony that scales their convergence test
    target_floor: float = 1e-3  # added to |y|, over its median, before taking logarithms
    singular_cutoff: float = 0.05  # of the log-linear least-squares fit
    min_terms: PositiveCount = 2
    max_terms: PositiveCount = 4
    outer_exponents: tuple[float, ...] = (1, 1, 1, -1, 0.6, -0.6, 0.25)  # 1 and -1 stay fixed
    exponent_sigma: float = 0.5  # between starts, on standardized logarithms
    last_coefficients: tuple[float, ...] = (1, 1, -0.2)  # factors for the last term
    curvature_ridge: float = 0.01  # of the quadratic fit that finds a correction's direction
    min_correction_scale: float = 0.4  # bounds of the uniform factor on that direction
    max_correction_scale: float = 1.5
    gain_fraction: float = 0.7  # the lower part of a basis function's log range that is used
    free_correction_probability: Probability = 0.5  # of the correction's exponent being free


class SubexpressionOptions(OptionGroup, frozen=True):
    """Subtrees and derived features that become columns."""

    max_count: Count = 3  # subtrees per episode
    frequency_exponent: float = 1.5  # they are drawn in proportion to this power of their count
    max_terms: PositiveCount = 3  # in a sum that is used
    max_nested_nodes: Count = 11  # in a subtree that is used although it has a sum or function
    min_exponent: float = 0.01  # factors with a smaller one are ignored
    rounding_tolerance: float = 0.12  # for coefficients near 1 and exponents near a half
    significant_digits: PositiveCount = 3  # of other constants
    column_count: PositiveCount = 5  # from which features are derived
    row_count: PositiveCount = 256  # on which their ranges are measured
    # The families of derived features; each weight is a number of candidates.
    trigonometric_weight: Count = 2
    exponential_weight: Count = 1
    sum_weight: Count = 1
    ratio_weight: Count = 1
    family_size: PositiveCount = 2  # the most columns or pairs of columns in a family
    max_angle: float = 7.0
    reciprocal_probability: Probability = 0.4  # of exp(c/x) instead of exp(c*x)
    log_probability: Probability = 0.5  # of log(x) as well
    sum_column_count: PositiveCount = 3
    max_magnitude_ratio: float = 10.0  # between quantities that are added
    signs: tuple[float, ...] = (1.0, -1.0, -1.0)  # of the second term or exponent
    complement_probability: Probability = 0.6  # of adding positive differences such as 1 - x
    min_complement_ratio: float = 0.3  # that the subtrahend must reach


class SubtreeRestartOptions(OptionGroup, frozen=True):
    """Which subtree of a good individual is searched again."""

    root_probability: Probability = 0.7  # in a template: of an entire unknown function
    min_nodes: PositiveCount = 4  # in the subtree
    min_remaining_nodes: Count = 4  # outside it
    density_exponent: float = 2.0  # drawn in proportion to this power of its nodes per column


class RemainderOptions(OptionGroup, frozen=True):
    """The individual whose residuals are searched, and which of its terms are subtracted."""

    max_parsimony: float = 0.3  # it is the best under a log-uniform parsimony up to this
    reference_parsimonies: tuple[float, ...] = (0.15, 0.4, 0.8)  # of the simpler individuals
    comparison_rows: PositiveCount = 32  # on which their terms are compared with its own
    tolerance: float = 0.05  # relative; also for rounding a coefficient to 1 or -1
    max_term_nodes: tuple[PositiveCount, ...] = (3, 4, 6, 12)  # drawn uniformly
    term_probability: Probability = 0.92  # of subtracting a shared term up to that size
    constant_probability: Probability = 0.3  # the same for the constant term
    factor_probability: Probability = 0.3  # of dividing by columns of a term that is left
    column_probability: Probability = 0.7  # for each of them
    robust_rows: PositiveCount = 512  # on which it is first refitted with a robust loss
    robust_rounds: Count = 3
    robust_steps: Count = 5


class InversionOptions(OptionGroup, frozen=True):
    """The probes of transformed remainders."""

    probe_count: PositiveCount = 12
    symmetry_probe_count: PositiveCount = 4  # of the one remainder that a symmetry gives
    probe_fraction: float = 0.4  # of the episode's budget, at most
    regression_count: PositiveCount = 2  # sparse regressions per probe
    transform_probability: Probability = 0.8
    relative_probability: Probability = 0.7  # of taking errors relative to the transformed values
    quantile: float = 0.8  # of the absolute errors, by which probes are ranked
    evolved_count: PositiveCount = 2


class SymmetryOptions(OptionGroup, frozen=True):
    """The relative error, log-uniform over a range, within which derivatives are dependent."""

    min_tolerance: float = 0.003
    tolerance_range: float = 15.0


class WaveOptions(OptionGroup, frozen=True):
    """The angles whose periodograms are scanned, and what becomes of a peak."""

    min_rows: Count = 32  # among fewer, no peak can be significant
    scan_fraction: float = 0.4  # of the episode's budget
    precise_scan_fraction: float = 0.15  # the same if little is unexplained
    base_fraction: float = 0.15  # for a formula of the transformed target, if there is one
    clear_power: float = 0.15  # per row: a peak this high ends the scan
    max_columns: PositiveCount = 12  # those with the largest weights
    max_paired_columns: Count = 4  # of which every pair is scanned
    subtree_weight: float = 0.5  # of all functions and sums of the individual; a column has up to 1
    axis_weights: tuple[float, ...] = (0.55, 0.42, 0.03)  # of angles of one, two and three products
    quadratic_probability: Probability = 0.6  # of several products forming a quadratic polynomial
    second_degree_probability: Probability = 0.7  # of each of its terms
    factor_probability: Probability = 0.6  # of one more factor in a product
    exponents: tuple[tuple[float, float], ...] = (  # each with its weight
        *((1, 10), (2, 3.5), (-1, 3.5), (0.5, 1.2), (-2, 1), (3, 0.5)),
    )
    min_row_fraction: Probability = 0.3  # the window holds a log-uniform fraction of the rows
    cells_per_row: PositiveCount = 16  # of the grid for one product
    grid_cells: tuple[PositiveCount, ...] = (2**13, 2**14, 2**15, 2**17)  # for several
    phase_tolerance: float = 0.25  # a smaller phase is taken as 0
    harmonic_probability: Probability = 0.25  # of the less likely of the angle and its half
    tangent_probability: Probability = 0.5
    max_known_waves: Count = 2  # periodic subtrees of the individual that become columns too
    robust_tree_count: Count = 4  # results that are refitted with a robust loss
    max_wave_count: Count = 10  # in a sum
    fit_steps: Count = 12


class AdaptationOptions(OptionGroup, frozen=True):
    """How the odds of a strategy follow its successes per unit of work."""

    max_odds_factor: Annotated[float, msgspec.Meta(ge=1)] = 1.5  # 1 disables the adaptation
    discount: Probability = 0.98  # per episode
    prior_successes: float = 1.0
    parsimonies: tuple[float, ...] = (0.04, 0.15, 0.3, 0.6)
    min_gain: float = 0.02  # of deviance, for a success


class FeatureWeightOptions(OptionGroup, frozen=True):
    """How often each column is drawn, from 0 to 1."""

    base_weight: float = 0.5
    base_column_count: float = 3.0  # with more columns, the base weight falls in proportion
    usage_weight: float = 0.2  # added per occurrence in a good individual
    max_unranked_columns: Count = 6  # with more, columns are ranked by relevance
    relevance_rows: PositiveCount = 2048
    chance_score: float = 12.0  # a chi-square that one unrelated column in sixty reaches
    strong_score_factor: float = 3.0  # the multiple of that which earns the full weight
    # A subexpression may be the only way in which its columns matter.
    discount_probability: Probability = 0.5
    discount_factor: float = 0.3
    min_mutation_fraction: Probability = 0.3  # of the largest weight, for use in random mutations

"""`SearchOptions`: every tunable number of the search, in one frozen record."""

from collections.abc import Mapping
from typing import Any

import msgspec

from formulant.errors import InputError
from formulant.symbolic.search.options.episodes import (
    AdaptationOptions,
    EpisodeOptions,
    FeatureWeightOptions,
    HallOfFameOptions,
    InitializationOptions,
    InversionOptions,
    PlanOptions,
    PowerLawOptions,
    RemainderOptions,
    ScheduleOptions,
    StrategyWeights,
    SubexpressionOptions,
    SubtreeRestartOptions,
    SymmetryOptions,
    TransformWeights,
    WaveOptions,
)
from formulant.symbolic.search.options.kernels import (
    Count,
    IslandOptions,
    KernelOptions,
    OptionGroup,
    PositiveCount,
)
from formulant.symbolic.search.options.library import LibraryOptions


class LossOptions(OptionGroup, frozen=True):
    """The rows that a search uses, and the smoothing of its losses."""

    max_rows: PositiveCount = 8192  # training rows, and as many validation rows
    label_smoothing: float = 0.015  # over the row count; keeps constants finite if classes separate
    absolute_smoothing: float = 0.003  # width of the quadratic zone, over the target's spread


class FinalFitOptions(OptionGroup, frozen=True):
    """Fitting and rounding the constants of a printed formula on all rows."""

    max_steps: Count = 200  # for a given formula
    refit_steps: Count = 5  # for one that the search has already fitted
    robust_rounds: Count = 3  # alternations between the constants and the robust scale
    robust_steps: Count = 10
    rounding_allowance: float = 0.25  # chi-square per constant: half a standard error
    min_digits: PositiveCount = 2
    min_step_gain: float = 0.01  # chi-square that justifies a pass over a large table
    damping_decrease: float = 100.0  # after such a pass has lowered the loss
    damping_increase: float = 1000.0  # after it has not
    retry_damping: float = 1e-6


class FrontOptions(OptionGroup, frozen=True):
    """Which formulas are listed on the Pareto front."""

    min_gain: float = 0.002  # the fraction of a smaller formula's error that one must remove
    gain_size: float = 16.0  # beyond this size, that fraction grows with the square of the size
    # The part of a time budget that is left for building the front. Measured on one core.
    reserved_seconds: float = 0.25
    seconds_per_row: float = 1.5e-4
    max_reserved_fraction: float = 0.15


class CriterionOptions(OptionGroup, frozen=True):
    """The description length by which formulas are ranked. Lengths are in nats."""

    symbol: float = 2.0  # per unit of complexity, apart from the constants
    linear_symbol: float = 1.0  # the same in a linear model, which is the first that anyone tries
    readability: float = 0.00075  # per unit of complexity and row, however many rows there are
    pole: float = 6.0  # for an infinite or undefined value within the ranges of the columns
    excursion: float = 50.0  # per factor e by which a formula leaves the allowed range
    allowed_range: float = 2.5  # a multiple of the target's range
    edge: float = 1.5  # per factor e by which its change just beyond the rows exceeds the noise
    max_excursion: float = 1e3  # the factor for an undefined value
    precise_fraction: float = 0.02  # of unexplained variance; below it an excursion costs less
    noise_model: float = 3.0  # for any but constant noise
    fit_steps: Count = 6
    reweighting_rounds: PositiveCount = 3
    inference_rows: PositiveCount = 1024  # on which the noise model is chosen
    # With more trees times rows than this, only the best at multiples of the parsimony are used.
    inference_cells: Count = 4096
    inference_parsimony_factors: tuple[float, ...] = (1, 3, 9, 27, 81)
    # Residuals are no noise if nearest neighbors among this many rows share them clearly.
    neighbor_rows: PositiveCount = 640
    neighbor_correlation: float = 0.25
    neighbor_z_score: float = 3.0
    noise_free_fraction: float = 0.01  # of unexplained variance, below which that means no noise


class RidgeOptions(OptionGroup, frozen=True):
    """The ridge regression that orders the columns of the linear candidates."""

    log_penalty_range: tuple[float, float] = (-2.5, 3.0)  # base 10
    penalty_count: PositiveCount = 12
    logistic_penalty: float = 3.0  # the weights hold the variance, so one value suits every table
    reweighting_steps: Count = 6


class SearchOptions(KernelOptions, frozen=True):
    """Every tunable number of the search, in groups. `Problem.options` carries it."""

    strategies: StrategyWeights = StrategyWeights()
    transforms: TransformWeights = TransformWeights()
    schedule: ScheduleOptions = ScheduleOptions()
    hall_of_fame: HallOfFameOptions = HallOfFameOptions()
    plan: PlanOptions = PlanOptions()
    episode: EpisodeOptions = EpisodeOptions()
    precise_island: IslandOptions = IslandOptions(
        margin=0.7, visit_penalty=1.5, min_complexity_limit=11, fit_quota=8
    )
    # Deviances differ by little on noisy data.
    noisy_island: IslandOptions = IslandOptions(
        margin=0.06, visit_penalty=0.03, fit_quota=14, fit_steps=12
    )
    rescoring_island: IslandOptions = IslandOptions(margin=0.3, fit_steps=25)
    exact_island: IslandOptions = IslandOptions(fit_steps=12)
    initialization: InitializationOptions = InitializationOptions()
    power_laws: PowerLawOptions = PowerLawOptions()
    subexpressions: SubexpressionOptions = SubexpressionOptions()
    subtree_restart: SubtreeRestartOptions = SubtreeRestartOptions()
    remainder: RemainderOptions = RemainderOptions()
    inversion: InversionOptions = InversionOptions()
    symmetry: SymmetryOptions = SymmetryOptions()
    waves: WaveOptions = WaveOptions()
    adaptation: AdaptationOptions = AdaptationOptions()
    feature_weights: FeatureWeightOptions = FeatureWeightOptions()
    library: LibraryOptions = LibraryOptions()
    loss: LossOptions = LossOptions()
    final_fit: FinalFitOptions = FinalFitOptions()
    front: FrontOptions = FrontOptions()
    criterion: CriterionOptions = CriterionOptions()
    ridge: RidgeOptions = RidgeOptions()

    def apply_overrides(self, overrides: Mapping[str, Any]) -> SearchOptions:
        """Return a validated copy with new values for names such as `strategies.restart`."""
        groups = msgspec.to_builtins(self)
        for name, value in overrides.items():
            group, _, field = name.partition(".")
            if field not in groups.get(group, ()):
                raise InputError(f"There is no search option `{name}`.")
            groups[group][field] = value
        try:
            return msgspec.convert(groups, SearchOptions)
        except msgspec.ValidationError as error:
            raise InputError(f"Invalid search option in {dict(overrides)}: {error}.") from error

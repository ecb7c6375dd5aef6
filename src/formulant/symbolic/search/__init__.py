"""Symbolic regression: `advance_search` on a `Problem`, then `build_pareto_front`."""

from formulant.execution.budget import Budget
from formulant.symbolic.search.constants import Estimate, compute_standard_errors, fit_constants
from formulant.symbolic.search.criterion import compute_description_length
from formulant.symbolic.search.noise import apply_noise_model
from formulant.symbolic.search.options import SearchOptions
from formulant.symbolic.search.pareto_front import Candidate, ParetoFront, build_pareto_front
from formulant.symbolic.search.problem import DEFAULT_OPERATORS, Problem, SearchConstraints
from formulant.symbolic.search.scheduler import advance_search
from formulant.symbolic.search.state import SearchState
from formulant.symbolic.search.warm_up import prepare_kernels

__all__ = [
    "DEFAULT_OPERATORS",
    "Budget",
    "Candidate",
    "Estimate",
    "ParetoFront",
    "Problem",
    "SearchConstraints",
    "SearchOptions",
    "SearchState",
    "advance_search",
    "apply_noise_model",
    "build_pareto_front",
    "compute_description_length",
    "compute_standard_errors",
    "fit_constants",
    "prepare_kernels",
]

"""The options of the term library, with its table of basis functions."""

from typing import Annotated, NamedTuple

import msgspec

from formulant.symbolic.search.kernels.layout import BOUNDED, CENTERED, MEDIAN, RANGED, UNSCALED
from formulant.symbolic.search.options.kernels import Count, OptionGroup, Probability

RANDOM_EXPONENT = 0.0  # in a table of exponents: one drawn from a continuous range

type WeightedExponents = tuple[tuple[float, float], ...]  # pairs of an exponent and its weight


class BasisFunction(NamedTuple):
    """A common way in which one quantity depends on another, `u`."""

    text: str
    scaling: int  # how the argument is normalized
    weight: float
    complexity: float  # in addition to that of the argument
    min_gain: float = 1.0  # bounds of the log-uniform factor on the normalized argument
    max_gain: float = 1.0


_BASIS_FUNCTIONS = (
    BasisFunction("u", UNSCALED, 1.5, 0),
    # Of the unscaled argument.
    BasisFunction("u^2", UNSCALED, 1, 0.5),
    BasisFunction("1/u", UNSCALED, 1, 0.3),
    BasisFunction("sqrt(u)", UNSCALED, 0.5, 0.5),
    BasisFunction("log(u)", UNSCALED, 3, 1.5),
    BasisFunction("log(abs(u))", UNSCALED, 2, 2),
    BasisFunction("abs(u)", UNSCALED, 0.3, 2),
    # A fit can move the zero of its argument past a row, which `sqrt` would leave undefined.
    BasisFunction("sqrt(abs(u))", UNSCALED, 1, 2),
    BasisFunction("sin(u)", UNSCALED, 3, 1.8),
    BasisFunction("cos(u)", UNSCALED, 3, 1.8),
    BasisFunction("sin(u)^2", UNSCALED, 1, 2.2),
    BasisFunction("sin(u/2)^2", UNSCALED, 0.5, 3),
    BasisFunction("tan(u)", UNSCALED, 0.3, 2.3),
    BasisFunction("exp(u)", UNSCALED, 0.5, 1.8),
    BasisFunction("exp(-u)", UNSCALED, 0.5, 1.8),
    BasisFunction("1 + u", UNSCALED, 0.5, 1),
    BasisFunction("1 - u", UNSCALED, 0.5, 1),
    # Decays, saturations and growth.
    BasisFunction("exp(-u)", MEDIAN, 4, 2.5, 0.2, 8),
    BasisFunction("exp(u)", BOUNDED, 1, 2.5, 0.5, 8),
    BasisFunction("exp(u)", RANGED, 1, 2.7, 1, 20),
    BasisFunction("exp(-u)", RANGED, 1.5, 2.7, 1, 20),
    BasisFunction("1 - exp(-u)", MEDIAN, 2, 3.3, 0.2, 6),
    BasisFunction("1/(exp(u) - 1)", MEDIAN, 0.7, 3.6, 0.2, 4),
    BasisFunction("log(1 + u)", MEDIAN, 4, 2.5, 0.2, 10),
    BasisFunction("1/(1 + u)", MEDIAN, 3, 2.5, 0.2, 10),
    BasisFunction("u/(1 + u)", MEDIAN, 1.5, 3, 0.2, 10),
    BasisFunction("1 + u", MEDIAN, 0.7, 2.3, 0.2, 5),
    BasisFunction("sqrt(1 + u)", MEDIAN, 1, 3, 0.3, 10),
    BasisFunction("1/sqrt(1 + u)", MEDIAN, 0.7, 3, 0.3, 10),
    BasisFunction("tanh(u)", MEDIAN, 1.2, 3.3, 0.3, 3),
    BasisFunction("erf(u)", MEDIAN, 2, 3.3, 0.3, 3),
    BasisFunction("1 - erf(u)", MEDIAN, 2, 4, 0.3, 3),
    BasisFunction("atan(u)", MEDIAN, 0.4, 3.3, 0.3, 5),
    # The same as corrections, which are 1 at u = 0.
    BasisFunction("(1 - exp(-u))/u", UNSCALED, 0.5, 4),
    BasisFunction("(1 - exp(-u))/u", MEDIAN, 0.5, 4.3, 0.3, 5),
    BasisFunction("tanh(u)/u", MEDIAN, 0.7, 4.3, 0.3, 3),
    BasisFunction("log(1 + u)/u", MEDIAN, 0.5, 4, 0.3, 10),
    # With a singularity just beyond the data.
    BasisFunction("log(1 - u)", BOUNDED, 1.5, 2.7, 0.4, 0.99),
    BasisFunction("1/(1 - u)", BOUNDED, 1, 2.7, 0.4, 0.99),
    BasisFunction("sqrt(1 - u)", BOUNDED, 0.5, 3, 0.4, 0.99),
    BasisFunction("asin(u)", BOUNDED, 0.5, 3.3, 0.6, 0.999),
    BasisFunction("cos(u)", BOUNDED, 0.7, 3, 0.5, 1.55),
    BasisFunction("1/cos(u)", BOUNDED, 0.3, 3.3, 0.5, 1.55),
    # Peaks, steps and corners.
    BasisFunction("u", CENTERED, 0.7, 2),
    BasisFunction("u^2", CENTERED, 1, 2.6),
    BasisFunction("exp(-u^2)", CENTERED, 1.5, 5, 0.4, 4),
    BasisFunction("gauss(u)", CENTERED, 1.5, 5, 0.4, 4),
    BasisFunction("1/(1 + u^2)", CENTERED, 1, 5, 0.5, 5),
    BasisFunction("1/(1 + exp(u))", CENTERED, 0.5, 5, 1, 8),
    BasisFunction("1/(1 + exp(-u))", CENTERED, 0.5, 5, 1, 8),
    BasisFunction("logistic(u)", CENTERED, 1.5, 5, 1, 8),
    BasisFunction("tanh(u)", CENTERED, 1, 5, 0.5, 5),
    BasisFunction("erf(u)", CENTERED, 1.5, 5, 0.5, 5),
    BasisFunction("abs(u)", CENTERED, 0.5, 4),
    BasisFunction("max(u, 0)", CENTERED, 0.8, 4.3),
    BasisFunction("min(u, 0)", CENTERED, 0.8, 4.3),
    BasisFunction("step(u)", CENTERED, 2, 4.3),
    # Periodic functions.
    BasisFunction("sin(u)", RANGED, 2, 3.3, 1.5, 50),
    BasisFunction("cos(u)", RANGED, 2, 3.3, 1.5, 50),
    BasisFunction("sin(u + 0.7)", RANGED, 1, 4.8, 1.5, 50),
    BasisFunction("sin(u - 0.7)", RANGED, 1, 4.8, 1.5, 50),
)


class LibraryOptions(OptionGroup, frozen=True):
    """The random terms that guided mutation and sparse regression choose from."""

    term_count: Annotated[int, msgspec.Meta(ge=128, multiple_of=64)] = 1024
    basis_functions: tuple[BasisFunction, ...] = _BASIS_FUNCTIONS  # the first must be `u`
    definition_weight: float = 30.0  # of all basis functions of one user-defined operator
    monomial_fraction: Probability = 0.4  # of the terms; the others apply a basis function
    oversampling: float = 1.5  # arguments drawn per term, since duplicates are dropped
    # Every column is raised to these exponents, within the next fraction of the terms. Its first
    # power may use up to the larger fraction.
    listed_exponents: tuple[float, ...] = (1, 2, -1, 3, 0.5, -2, 4, -0.5)
    listed_fraction: Probability = 1 / 6
    max_listed_fraction: Probability = 1 / 3
    # Weights of products of one to four columns, and of sums of two.
    monomial_forms: tuple[float, ...] = (0.1, 0.55, 0.23, 0.12, 0.0)
    argument_forms: tuple[float, ...] = (0.56, 0.22, 0.04, 0.02, 0.16)
    dimensionless_forms: tuple[float, ...] = (1, 3, 6, 8, 0)
    dimensionless_draws: Count = 30_000  # products tested for their units
    single_exponents: WeightedExponents = (
        *((1, 10), (2, 3), (-1, 2.5), (0.5, 1), (3, 0.6), (-2, 0.5), (-0.5, 0.3), (4, 0.2)),
        (RANDOM_EXPONENT, 2),
    )
    product_exponents: WeightedExponents = (
        *((1, 10), (-1, 6), (2, 2), (-2, 1), (0.5, 0.5), (-0.5, 0.3), (3, 0.3)),
        (RANDOM_EXPONENT, 0.3),
    )
    log_exponent_range: tuple[float, float] = (-1.2, 1.5)  # of a random exponent
    negative_exponent_probability: Probability = 0.25
    sum_exponents: tuple[float, ...] = (1, 1, 1, 1, 2, 2, -1)  # of both columns in a sum
    difference_probability: Probability = 0.6  # of a - b instead of a + b
    unscaled_sum_probability: Probability = 0.7  # of restricting a sum to unscaled functions
    # A term's score is multiplied by its prior, sqrt(prior_scale / (prior_scale + complexity)).
    prior_scale: float = 2.0
    subtree_prior: Probability = 0.8  # a further factor for terms built on the parent's subtrees
    exponent_complexity: float = 0.3  # for an exponent other than 1
    fitted_exponent_complexity: float = 1.5

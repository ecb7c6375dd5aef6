"""Draw the terms of a library. Each episode draws its own, so no term is excluded permanently."""

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.jit.lanes import LANES
from formulant.symbolic.search.kernels.layout import FIRST_INPUT, TARGET, UNSCALED, Columns
from formulant.symbolic.search.kernels.term_library import MAX_FACTORS, TERM_SPEC, TermSpec
from formulant.symbolic.search.options.library import (
    RANDOM_EXPONENT,
    LibraryOptions,
    WeightedExponents,
)
from formulant.symbolic.search.strategies.basis_functions import BasisSet

_RESERVE_SIZE = 512  # specifications after the last chunk, from which subtrees get their functions
_UNIT_TOLERANCE = 1e-9
_QUANTILE_COUNT = 2048  # in the lookup table of a distribution
# NumPy sums along a short axis far more slowly than it multiplies by these.
_FACTOR_ONES = np.ones(MAX_FACTORS)


class DimensionalProducts:
    """Products of columns that are dimensionless or have the unit of the target."""

    def __init__(self, columns: Columns, options: LibraryOptions) -> None:
        units = columns["unit"]
        known = FIRST_INPUT + np.flatnonzero(~np.isnan(units[FIRST_INPUT:, 0]))
        rng, count = np.random.default_rng(0), options.dimensionless_draws if len(known) else 0
        weights = np.ones(len(known) or 1)
        specs = _draw_monomials(rng, options, count, known, weights, options.dimensionless_forms)
        product_units = np.einsum("pf,pfd->pd", specs["exponents"], units[specs["columns"]])
        self._dimensionless = specs[(np.abs(product_units) < _UNIT_TOLERANCE).all(1)]
        self._like_target = specs[(np.abs(product_units - units[TARGET]) < _UNIT_TOLERANCE).all(1)]

    def select_products(self, columns: Integers) -> tuple[TermSpec, TermSpec]:
        """Return the products of both kinds that use only `columns`; likely ones are repeated."""
        dimensionless, like_target = (
            specs[(np.isin(specs["columns"], columns) | (specs["exponents"] == 0)).all(1)]
            for specs in (self._dimensionless, self._like_target)
        )
        return dimensionless, like_target


def draw_term_specs(
    rng: np.random.Generator,
    options: LibraryOptions,
    columns: Integers,
    weights: Floats,
    basis_set: BasisSet,
    products: tuple[TermSpec, TermSpec] | None,
) -> tuple[TermSpec, int]:
    """Return the specifications of a library and its reserve, and the count of leading monomials.

    The first is the constant 1, and the last chunk is left for subtrees of the parent. `products`
    are those of `DimensionalProducts.select_products`.
    """
    count, exponents = options.term_count - LANES, options.listed_exponents
    ranked_columns = columns[np.argsort(-weights, kind="stable")]
    powers = _create_specs(1 + len(exponents) * len(columns))
    powers["columns"][1:, 0] = np.tile(ranked_columns, len(exponents))
    powers["exponents"][1:, 0] = np.repeat(exponents, len(columns))
    linear_count = min(1 + len(columns), int(count * options.max_listed_fraction))
    powers = powers[: max(int(count * options.listed_fraction), linear_count)]
    monomials = _draw_monomials(rng, options, count, columns, weights, options.monomial_forms)
    draw_count = int(options.oversampling * count)
    composites = _draw_monomials(rng, options, draw_count, columns, weights, options.argument_forms)
    if products is not None:
        _replace_half(rng, monomials, np.concatenate(products))
        _replace_half(rng, composites, products[0])
    monomials = _join_specs(powers, monomials)
    monomial_count = max(1, int(count * options.monomial_fraction))
    monomials = monomials.take(_find_distinct(monomials)[:monomial_count])
    order = np.argsort(_estimate_complexity(options, basis_set, monomials), kind="stable")

    _assign_basis_functions(rng, options, basis_set, composites)
    indices = _find_distinct(composites)
    indices = indices[((composites["basis"] > 0) | (composites["sign"] != 0))[indices]]
    reserve = _create_specs(LANES + _RESERVE_SIZE)
    _assign_basis_functions(rng, options, basis_set, reserve)
    reserve["columns"] = rng.choice(columns, (len(reserve), MAX_FACTORS))  # for `OTHER_COLUMN`
    composites = composites.take(np.resize(indices, count - len(monomials)))
    specs = _join_specs(monomials.take(order), composites, reserve)
    complexities = _estimate_complexity(options, basis_set, specs)
    specs["prior"] = np.sqrt(options.prior_scale / (options.prior_scale + complexities))
    specs["prior"][count:] *= options.subtree_prior
    return specs, len(monomials)


def _replace_half(rng: np.random.Generator, specs: TermSpec, replacements: TermSpec) -> None:
    if len(replacements):
        specs[::2] = rng.choice(replacements, len(specs[::2]))


def _create_specs(count: int) -> TermSpec:
    specs = np.zeros(count, TERM_SPEC)
    specs["subtree"], specs["gain"] = -1, 1
    return specs


def _join_specs(*parts: TermSpec) -> TermSpec:
    """Concatenate as bytes, since NumPy copies records field by field."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(TERM_SPEC)


def draw_indices(
    rng: np.random.Generator, weights: Floats, shape: int | tuple[int, int]
) -> Integers:
    """Draw from a table of randomly shifted quantiles, which is faster than a binary search."""
    bounds = np.cumsum(weights)
    counts = (bounds * (_QUANTILE_COUNT / bounds[-1]) + rng.random()).astype(int)
    counts[1:] -= counts[:-1]
    table = np.repeat(np.arange(len(weights)), counts)
    return np.asarray(table.take(rng.integers(len(table), size=shape)))


def _draw_exponents(
    rng: np.random.Generator, options: LibraryOptions, table: WeightedExponents, count: int
) -> Floats:
    values, weights = np.array(table, float).T
    exponents: Floats = values[draw_indices(rng, weights, count)]
    positions = np.flatnonzero(exponents == RANDOM_EXPONENT)
    magnitudes = np.exp(rng.uniform(*options.log_exponent_range, len(positions)))
    is_negative = rng.random(len(positions)) < options.negative_exponent_probability
    exponents[positions] = np.where(is_negative, -magnitudes, magnitudes)
    return exponents


def _draw_monomials(
    rng: np.random.Generator,
    options: LibraryOptions,
    count: int,
    columns: Integers,
    weights: Floats,
    form_weights: tuple[float, ...],
) -> TermSpec:
    """Draw by `form_weights`: those of products of one to four columns, and of sums of two."""
    specs = _create_specs(count)
    forms = draw_indices(rng, np.array(form_weights), count)
    shape = MAX_FACTORS, count  # the long axis is last, for speed
    factors = columns[draw_indices(rng, weights, shape)]
    exponents = _draw_exponents(rng, options, options.product_exponents, factors.size)
    exponents = exponents.reshape(shape) * (np.arange(MAX_FACTORS)[:, None] <= forms)
    singles, sums = np.flatnonzero(forms == 0), np.flatnonzero(forms == MAX_FACTORS)
    exponents[0, singles] = _draw_exponents(rng, options, options.single_exponents, len(singles))
    exponents[:, sums] = np.outer([1, 0, 1, 0], rng.choice(options.sum_exponents, len(sums)))
    specs["sign"][sums] = np.where(rng.random(len(sums)) < options.difference_probability, -1, 1)
    for k in range(1, MAX_FACTORS):  # a repeated column counts once
        exponents[k] *= (factors[:k] != factors[k]).all(axis=0)
    specs["sign"] *= exponents[2] != 0
    specs["columns"], specs["exponents"] = factors.T, exponents.T
    return specs


def _assign_basis_functions(
    rng: np.random.Generator, options: LibraryOptions, basis_set: BasisSet, specs: TermSpec
) -> None:
    probabilities, count = basis_set.probabilities, len(specs)
    indices = draw_indices(rng, probabilities, count)
    unscaled = draw_indices(rng, probabilities * (basis_set.scalings == UNSCALED), count)
    is_unscaled = (specs["sign"] != 0) & (rng.random(count) < options.unscaled_sum_probability)
    indices = np.where(is_unscaled, unscaled, indices)
    specs["basis"], specs["scaling"] = indices, basis_set.scalings[indices]
    min_gains, max_gains = basis_set.min_gains[indices], basis_set.max_gains[indices]
    specs["gain"] = min_gains * (max_gains / min_gains) ** rng.random(count)


def _find_distinct(specs: TermSpec) -> Integers:
    """Compare by a hash that ignores the order of factors. Scaled terms are random, so distinct."""
    column_hashes = np.sin(np.arange(specs["columns"].max() + 1) + 1.0)
    hashes = (specs["exponents"] * column_hashes[specs["columns"]]) @ _FACTOR_ONES
    hashes += np.pi * specs["basis"] + np.e * specs["sign"] + np.sqrt(specs["gain"])
    hashes += (specs["scaling"] != UNSCALED) * np.arange(len(specs)) * 1e3
    return np.sort(np.unique(hashes.round(9), return_index=True)[1])


def _estimate_complexity(options: LibraryOptions, basis_set: BasisSet, specs: TermSpec) -> Floats:
    exponents = specs["exponents"].copy()
    factor_complexities = (exponents != 0) * (
        1
        + options.exponent_complexity * (exponents != 1)
        + options.fitted_exponent_complexity * (2 * exponents != np.rint(2 * exponents))
    )
    return np.asarray(factor_complexities @ _FACTOR_ONES + basis_set.complexities[specs["basis"]])

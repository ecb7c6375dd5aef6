"""Branch-free elementary functions on SIMD lanes, since Numba has no vector math library.

Most reduce their argument and sum a short power series. The relative error is about 1e-15.
"""

import math
from itertools import pairwise

from formulant.formula.error_function import DENOMINATOR, NUMERATOR, SATURATION
from formulant.jit.compiler import routine
from formulant.jit.lanes import (
    Lanes,
    evaluate_polynomial,
    exp2,
    extract_exponent,
    rint,
    where,
)
from formulant.jit.reciprocals import compute_reciprocal


def _economize_series(
    series: list[float], low: float, high: float, count: int
) -> tuple[float, ...]:
    """Reduce a power series to `count` terms, by subtracting Chebyshev polynomials of a range."""
    while len(series) > count:
        degree, chebyshev = len(series) - 1, [1.0]
        for k in range(degree):
            root = (low + high) / 2 + (high - low) / 2 * math.cos(math.pi * (k + 0.5) / degree)
            chebyshev = [a - root * b for a, b in pairwise([0.0, *chebyshev, 0.0])]
        series = [a - series[-1] * b for a, b in zip(series[:-1], chebyshev, strict=False)]
    return (1.0 * round(series[0]), *series[1:])  # an exact leading term keeps tiny values exact


_EXPM1 = _economize_series([1 / math.factorial(k) for k in range(1, 15)], -0.347, 0.347, 11)
_ATANH = _economize_series([2 / (2 * k + 1) for k in range(12)], 0, 0.0295, 7)
_SINE = _economize_series([(-1) ** k / math.factorial(2 * k + 1) for k in range(12)], 0, 2.47, 8)
_ATAN = _economize_series([(-1) ** k / (2 * k + 1) for k in range(22)], 0, 0.172, 11)

# Split constants, whose leading parts have so few bits that their integer multiples are exact.
_LN2 = math.log(2)
_LN2_HIGH = math.floor(_LN2 * 2**32) / 2**32
_LN2_LOW = (_LN2 - _LN2_HIGH) + 2.3190468138462996e-17
_PI_HIGH = math.floor(math.pi * 2**24) / 2**24
_PI_MIDDLE = math.pi - _PI_HIGH
_PI_LOW = math.sin(math.pi)  # the rounding error of `math.pi`
_MAX_ANGLE = 1e8  # beyond it the multiples are no longer exact
_SQRT2 = math.sqrt(2)


@routine
def zero_nonfinite(x: Lanes) -> Lanes:
    return where(abs(x) < math.inf, x, 0.0)


@routine
def _split_exponential(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return (2^k, p) with exp(x) = 2^k * (1 + p)."""
    x = where(x > 710.0, 710.0, where(x < -709.0, -709.0, x))
    k = rint(x * (1 / _LN2))
    remainder = x - k * _LN2_HIGH - k * _LN2_LOW
    return exp2(k), remainder * evaluate_polynomial(remainder, _EXPM1)


@routine
def exp(x: Lanes) -> Lanes:
    scale, excess = _split_exponential(x)
    return scale * (excess + 1.0)


@routine
def tanh(x: Lanes) -> Lanes:
    scale, excess = _split_exponential(where(x > 20.0, 40.0, x + x))
    expm1 = scale * excess + (scale - 1.0)
    return expm1 / (expm1 + 2.0)


@routine
def compute_erf_argument(x: Lanes) -> Lanes:
    """Return the value whose `tanh` is erf(x)."""
    x = where(x > SATURATION, SATURATION, where(x < -SATURATION, -SATURATION, x))
    return x * evaluate_polynomial(x * x, NUMERATOR) / evaluate_polynomial(x * x, DENOMINATOR)


@routine
def log(x: Lanes) -> Lanes:
    k = extract_exponent(x * _SQRT2)
    mantissa = x * exp2(-k)
    s = (mantissa - 1.0) * compute_reciprocal(mantissa + 1.0)
    value = k * _LN2 + s * evaluate_polynomial(s * s, _ATANH)
    return where(x > 0.0, value, where(x == 0.0, -math.inf, math.nan))


@routine
def sin(x: Lanes, half_turns: float) -> Lanes:
    """Return sin(x + half_turns * pi); `half_turns=0.5` gives the cosine."""
    k = rint(x * (1 / math.pi) + half_turns)
    shift = k - half_turns
    remainder = x - shift * _PI_HIGH - shift * _PI_MIDDLE - shift * _PI_LOW
    remainder = where(rint(k * 0.5) * 2.0 == k, remainder, -remainder)
    return where(
        abs(x) < _MAX_ANGLE, remainder * evaluate_polynomial(remainder * remainder, _SINE), math.nan
    )


@routine
def atan(x: Lanes) -> Lanes:
    magnitude = abs(x)
    middle, large = magnitude > _SQRT2 - 1, magnitude > _SQRT2 + 1
    numerator = where(large, -1.0, where(middle, magnitude - 1.0, magnitude))
    remainder = numerator / where(large, magnitude, where(middle, magnitude + 1.0, 1.0))
    angle = where(large, math.pi / 2, where(middle, math.pi / 4, 0.0))
    angle += remainder * evaluate_polynomial(remainder * remainder, _ATAN)
    return where(x < 0.0, -angle, angle)

"""Values and derivatives of the functions that a GROUP can apply, and of powers."""

import math

from formulant.jit.compiler import routine
from formulant.jit.lanes import LANES, Lanes, reduce_sum, splat, sqrt, where
from formulant.jit.reciprocals import compute_reciprocal, compute_sqrt
from formulant.symbolic.search.kernels import elementary
from formulant.symbolic.search.kernels.layout import (
    ABS,
    ACOS,
    ASIN,
    ATAN,
    COS,
    ERF,
    EXP,
    GAUSS,
    LOG,
    LOG_ABS,
    LOGISTIC,
    MAX,
    MIN,
    SIN,
    STEP,
    TAN,
    TANH,
)


@routine
def apply_function(function: int, u: Lanes) -> Lanes:
    """Apply `function`. Related functions share a branch, which keeps the machine code short."""
    if function == EXP or function == GAUSS or function == LOGISTIC:
        value = elementary.exp(u if function == EXP else -u * u if function == GAUSS else -u)
        return 1.0 / (1.0 + value) if function == LOGISTIC else value
    if function == LOG or function == LOG_ABS:
        return elementary.log(u if function == LOG else abs(u))
    if function == SIN or function == COS or function == TAN:
        value = elementary.sin(u, 0.5 if function == COS else 0.0)
        return value / elementary.sin(u, 0.5) if function == TAN else value
    if function == TANH or function == ERF:
        return elementary.tanh(u if function == TANH else elementary.compute_erf_argument(u))
    if function == ATAN or function == ASIN or function == ACOS:
        angle = elementary.atan(u if function == ATAN else u / sqrt((1.0 - u) * (1.0 + u)))
        return math.pi / 2 - angle if function == ACOS else angle
    if function == ABS:
        return abs(u)
    if function == MAX:
        return where(u < 0.0, 0.0, u)
    if function == MIN:
        return where(u > 0.0, 0.0, u)
    if function == STEP:
        return where(u > 0.0, 1.0, u * 0.0)
    return u


@routine
def compute_derivative(function: int, u: Lanes, value: Lanes) -> Lanes:
    """Return the derivative of `function` at `u`, given its `value` there."""
    if function == EXP:
        return value
    if function == LOG or function == LOG_ABS:
        return compute_reciprocal(u)
    if function == SIN or function == COS:
        return elementary.sin(u, 0.5 if function == SIN else 1.0)
    if function == TAN:
        return 1.0 + value * value
    if function == TANH:
        return 1.0 - value * value
    if function == ASIN or function == ACOS:
        return (1.0 if function == ASIN else -1.0) / sqrt(1.0 - u * u)
    if function == ATAN:
        return 1.0 / (1.0 + u * u)
    if function == ABS:
        return where(u < 0.0, -1.0, 1.0)
    if function == MAX or function == MIN:
        return where(value == 0.0, 0.0, 1.0)
    if function == LOGISTIC:
        return value * (1.0 - value)
    if function == GAUSS:
        return -2.0 * u * value
    if function == ERF:
        return 2 / math.sqrt(math.pi) * elementary.exp(-u * u)
    return splat(0.0 if function == STEP else 1.0)


@routine
def needs_logarithm(exponent: float) -> bool:
    """Return whether a power is computed from the logarithm of its base."""
    halves = abs(2 * exponent)
    return not (halves <= 64 and halves == int(halves))


@routine
def compute_power(base: Lanes, exponent: float) -> Lanes:
    """Compute integer and half powers as products, defined for the same bases as NumPy's."""
    if needs_logarithm(exponent):
        return elementary.exp(elementary.log(base) * exponent)
    halves = int(abs(2 * exponent))
    result = compute_sqrt(base) if halves & 1 else splat(1.0)
    remaining = halves >> 1
    while remaining:
        if remaining & 1:
            result *= base
        remaining >>= 1
        base *= base
    return compute_reciprocal(result) if exponent < 0 else result


@routine
def apply_scalar(function: int, u: float) -> float:
    return reduce_sum(apply_function(function, splat(u))) / LANES

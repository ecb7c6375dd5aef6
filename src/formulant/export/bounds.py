"""The abstract values of a static range analysis: what a subexpression can evaluate to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Bounds:
    """A superset of the values of a subexpression. Any of them may also be missing.

    `low` and `high` may be infinite. `min_magnitude` and `max_magnitude` bound the finite nonzero
    values. `zero_sign` is the sign of a zero, which decides that of `1/0`, or 0 if it is unknown.
    """

    low: float
    high: float
    min_magnitude: float
    max_magnitude: float
    has_zero: bool = True
    zero_sign: int = 1
    constant: float | None = None

    @classmethod
    def from_constant(cls, value: float) -> Bounds:
        end = 0.0 if math.isnan(value) else value
        magnitudes = (abs(end), abs(end)) if 0 < abs(end) < math.inf else (math.inf, 0.0)
        return cls(end, end, *magnitudes, value == 0, int(math.copysign(1, end)), value)

    @classmethod
    def from_magnitudes(
        cls,
        min_magnitude: float,
        max_magnitude: float,
        *,
        has_negative: bool = True,
        has_positive: bool = True,
        has_zero: bool = True,
        has_infinity: bool = False,
        zero_sign: int = 1,
    ) -> Bounds:
        end = math.inf if has_infinity else max_magnitude
        low, high = -end if has_negative else 0.0, end if has_positive else 0.0
        return cls(low, high, min_magnitude, max_magnitude, has_zero, zero_sign)

    @property
    def has_negative(self) -> bool:
        return self.low < 0

    @property
    def has_positive(self) -> bool:
        return self.high > 0

    @property
    def has_infinity(self) -> bool:
        return math.isinf(self.low) or math.isinf(self.high)

    def __neg__(self) -> Bounds:
        constant = None if self.constant is None else -self.constant
        return replace(
            self, low=-self.high, high=-self.low, zero_sign=-self.zero_sign, constant=constant
        )


# Leaves room for a sum or a moderate coefficient, which therefore need no guard.
INPUT_BOUNDS = Bounds.from_magnitudes(1e-300, 1e300)
INDICATOR_BOUNDS = Bounds.from_magnitudes(1, 1, has_negative=False)


def merge_bounds(alternatives: Sequence[Bounds]) -> Bounds:
    """Return the bounds of a value that is one of `alternatives`."""
    zero_signs = {bounds.zero_sign for bounds in alternatives if bounds.has_zero} or {1}
    return Bounds(
        min(bounds.low for bounds in alternatives),
        max(bounds.high for bounds in alternatives),
        min(bounds.min_magnitude for bounds in alternatives),
        max(bounds.max_magnitude for bounds in alternatives),
        any(bounds.has_zero for bounds in alternatives),
        zero_signs.pop() if len(zero_signs) == 1 else 0,
    )


def infer_bounds(operator: str, operands: Sequence[Bounds]) -> Bounds:
    """Return the bounds of an operation that cannot overflow, underflow or leave its domain."""
    first = operands[0]
    match operator:
        case "neg":
            return -first
        case "abs":
            return replace(first, low=0, high=max(-first.low, first.high), zero_sign=1)
        case "floor":
            return Bounds.from_magnitudes(
                1,
                first.max_magnitude + 1,
                has_negative=first.has_negative,
                has_infinity=first.has_infinity,
            )
        case "tanh" | "atan" | "erf":
            smallest = min(first.min_magnitude, 1) / 2
            return Bounds.from_magnitudes(smallest, 2, zero_sign=first.zero_sign)
        case "min" | "max":
            select = min if operator == "min" else max
            low = select(bounds.low for bounds in operands)
            high = select(bounds.high for bounds in operands)
            merged = merge_bounds(operands)
            largest = min(merged.max_magnitude, max(-low, high))
            return replace(merged, low=low, high=high, max_magnitude=largest)
        case "fill":
            return merge_bounds(operands)
        case "if":
            return merge_bounds(operands[1:])
        case "<" | "<=" | ">" | ">=" | "==" | "!=" | "step" | "missing":
            return INDICATOR_BOUNDS
    raise NotImplementedError(operator)

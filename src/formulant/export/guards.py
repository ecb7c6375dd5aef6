"""IEEE 754 arithmetic for SQL and spreadsheets, which raise errors where NumPy does not.

PostgreSQL aborts a query on overflow, underflow, division by zero and domain errors, and orders
NaN above all numbers. A spreadsheet has no infinity, so a sentinel represents it. An operation
gets a conditional case for each such event that the `Bounds` of its operands do not rule out.

Cases are written with the functions that both languages share, and with `INF`, `NAN` and `FILL`.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from formulant.export.bounds import Bounds, infer_bounds, merge_bounds
from formulant.formula.operators import OPERATORS

# A guarded product saturates outside these magnitudes, so that a sum of products needs no guard.
_MIN_PRODUCT, _MAX_PRODUCT = 1e-307, 1e307
_MIN_EXPONENT = -707  # about log(_MIN_PRODUCT)
# A sum is zero or at least this fraction of its larger term.
_MAX_CANCELLATION = 2.0**-54


@dataclass(frozen=True)
class NumberSystem:
    """The range of a language's numbers, and its code for infinity, NaN and `fill`."""

    min_magnitude: float
    max_magnitude: float
    infinity: str
    missing: str
    fill: str


NUMBER_SYSTEMS = {
    "sql": NumberSystem(1e-322, 1.797e308, "_inf", "NULL", "COALESCE"),
    "excel": NumberSystem(2.3e-308, 9e307, "9.99e307", "NA()", "IFERROR"),
}


def guard_operation(
    operator: str, operands: Sequence[Bounds], language: str
) -> tuple[str | None, Bounds]:
    """Return the guarded template of an operation (None if it needs none) and its bounds."""
    guard = _Guard(language, OPERATORS[operator].get_template(language))
    with np.errstate(all="ignore"):
        bounds = guard.add_cases(operator, operands)
    smallest = max(bounds.min_magnitude, guard.system.min_magnitude / 20)
    return guard.render_template(), replace(bounds, min_magnitude=smallest)


class _Guard:
    """Collects the special cases of one operation. Each `_guard_*` returns the result's bounds."""

    def __init__(self, language: str, default: str) -> None:
        self.system = NUMBER_SYSTEMS[language]
        self._is_sql = language == "sql"
        self._default = default
        self._cases: list[tuple[tuple[str, ...], str]] = []
        self._has_nan = False

    def add_cases(self, operator: str, operands: Sequence[Bounds]) -> Bounds:
        match operator, operands:
            case "+" | "-", [left, right]:
                return self._guard_sum(left, right, operator == "-")
            case "*" | "/", [left, right]:
                return self._guard_product(left, right, operator == "/")
            case "^", [base, Bounds(constant=float(exponent))] if 0 < abs(exponent) < math.inf:
                return self._guard_constant_power(base, exponent)
            case "^", [base, exponent]:
                return self._guard_power(base, exponent)
            case "exp" | "logistic" | "gauss", [operand]:
                return self._guard_exponential(operator, operand)
            case "sqrt" | "log", [operand]:
                return self._guard_root_or_log(operator, operand)
            case "sin" | "cos" | "tan" | "asin" | "acos", [operand]:
                return self._guard_trigonometric(operator, operand)
            case "median", _:
                return self._guard_median(merge_bounds(operands))
        return infer_bounds(operator, operands)

    def render_template(self) -> str | None:
        if not self._cases and not self._has_nan:
            return None
        text = self._default
        if not self._is_sql:
            for conditions, value in reversed(self._cases):
                test = f"AND({', '.join(conditions)})" if len(conditions) > 1 else conditions[0]
                text = f"IF({test}, {value}, {text})"
        elif self._cases:
            lines = [f"WHEN {' AND '.join(tests)} THEN {value}" for tests, value in self._cases]
            text = "\n  ".join(["CASE", *lines, f"ELSE {text}"]) + "\nEND"
        words = {"INF": self.system.infinity, "NAN": self.system.missing, "FILL": self.system.fill}
        text = re.sub("INF|NAN|FILL", lambda match: words[match[0]], text)
        return f"NULLIF({text}, 'NaN')" if self._has_nan else text

    def _add_case(self, is_reachable: bool, *conditions: str, value: str) -> None:
        if is_reachable:
            self._cases.append((conditions, value))

    def _add_sentinel_case(self, is_reachable: bool, *conditions: str, value: str) -> None:
        """Add a case that SQL, which has a true infinity, does not need."""
        self._add_case(is_reachable and not self._is_sql, *conditions, value=value)

    def _add_indeterminate_form(self, is_reachable: bool, *conditions: str) -> None:
        """Add a case such as `inf - inf`. SQL computes NaN for it, which must become NULL."""
        self._has_nan |= is_reachable and self._is_sql
        self._add_sentinel_case(is_reachable, *conditions, value="NAN")

    def _add_domain_error(self, is_reachable: bool, *conditions: str) -> None:
        """Add a case for which a spreadsheet returns an error value by itself."""
        self._add_case(is_reachable and self._is_sql, *conditions, value="NAN")

    def _guard_sum(self, left: Bounds, right: Bounds, is_difference: bool) -> Bounds:
        right, sign, opposite = (-right, "-", "") if is_difference else (right, "", "-")
        is_indeterminate = math.isnan(left.high + right.low) or math.isnan(left.low + right.high)
        self._add_indeterminate_form(is_indeterminate, "ABS({0}) = INF", f"{{0}} = {opposite}{{1}}")
        # The sentinel absorbs all but huge terms.
        for is_inexact, index, value in (
            (left.has_infinity and right.max_magnitude > 1e290, 0, "{0} + 0 * {1}"),
            (right.has_infinity and left.max_magnitude > 1e290, 1, f"{sign}{{1}} + 0 * {{0}}"),
        ):
            self._add_sentinel_case(is_inexact, f"ABS({{{index}}}) = INF", value=value)
        largest = left.max_magnitude + right.max_magnitude
        overflows = largest > self.system.max_magnitude
        self._add_case(
            overflows or (left.has_infinity and right.has_infinity and not self._is_sql),
            f"SIGN({{0}}) = {sign}SIGN({{1}})",
            f"ABS({{0}}) > {self.system.max_magnitude:g} - ABS({{1}})",
            value="SIGN({0}) * INF",
        )
        has_negative = left.has_negative or right.has_negative
        has_positive = left.has_positive or right.has_positive
        cancels = has_negative and has_positive
        smallest = min(
            max(left.min_magnitude, right.min_magnitude) * (_MAX_CANCELLATION if cancels else 1),
            left.min_magnitude if right.has_zero else math.inf,
            right.min_magnitude if left.has_zero else math.inf,
        )
        return Bounds.from_magnitudes(
            smallest,
            min(largest, self.system.max_magnitude),
            has_negative=has_negative,
            has_positive=has_positive,
            has_zero=cancels or (left.has_zero and right.has_zero),
            has_infinity=overflows or left.has_infinity or right.has_infinity,
        )

    def _guard_product(self, left: Bounds, right: Bounds, is_quotient: bool) -> Bounds:
        left_sign = _format_sign(left, "{0}")
        infinity = f"{left_sign}{_format_sign(right, '{1}')}INF"
        is_left_infinite, is_right_infinite = "ABS({0}) = INF", "ABS({1}) = INF"
        if is_quotient:
            has_pole = right.has_zero
            both_infinite = left.has_infinity and right.has_infinity
            self._add_indeterminate_form(left.has_zero and has_pole, "{0} = 0", "{1} = 0")
            self._add_indeterminate_form(both_infinite, is_left_infinite, is_right_infinite)
            self._add_case(has_pole, "{1} = 0", value=left_sign + self._format_pole(right, "{1}"))
            self._add_sentinel_case(right.has_infinity, is_right_infinite, value="0 * {0}")
            smallest = float(np.divide(left.min_magnitude, right.max_magnitude))
            largest = left.max_magnitude / right.min_magnitude
            has_zero, has_infinity = right.has_infinity, has_pole
        else:
            self._add_indeterminate_form(
                left.has_infinity and right.has_zero, is_left_infinite, "{1} = 0"
            )
            self._add_indeterminate_form(
                right.has_infinity and left.has_zero, is_right_infinite, "{0} = 0"
            )
            self._add_sentinel_case(right.has_infinity, is_right_infinite, value=infinity)
            smallest = left.min_magnitude * right.min_magnitude
            largest = left.max_magnitude * right.max_magnitude
            has_zero, has_infinity = right.has_zero, right.has_infinity
        self._add_sentinel_case(left.has_infinity, is_left_infinite, value=infinity)

        overflows = largest > self.system.max_magnitude
        underflows = smallest < self.system.min_magnitude
        if overflows:
            self._add_case(True, _format_range_test(left, right, is_quotient, True), value=infinity)
        if underflows and self._is_sql:
            test = _format_range_test(left, right, is_quotient, False)
            self._add_case(True, test, value=f"0 * {self._default}")

        # The sign of a zero counts, since a pole inherits it.
        signs = {a * b for a in _list_signs(left) for b in _list_signs(right)}
        zero_sign = min(signs) if len(signs) == 1 else 0
        is_scaling = right.constant is not None or (left.constant is not None and not is_quotient)
        if is_scaling and not underflows:
            zero_sign = left.zero_sign * right.zero_sign
        return Bounds.from_magnitudes(
            _MIN_PRODUCT / 2 if underflows else smallest,
            _MAX_PRODUCT * 1.1 if overflows else largest,
            has_negative=-1 in signs,
            has_positive=1 in signs,
            has_zero=has_zero or left.has_zero or underflows,
            has_infinity=has_infinity or left.has_infinity or overflows,
            zero_sign=zero_sign,
        )

    def _guard_constant_power(self, base: Bounds, exponent: float) -> Bounds:
        is_odd = exponent % 2 == 1
        infinity = "SIGN({0}) * INF" if is_odd else "INF"
        is_fraction = not exponent.is_integer()
        self._add_case(base.has_negative and is_fraction, "{0} < 0", value="NAN")
        has_pole = exponent < 0 and base.has_zero
        pole = self._format_pole(base, "{0}") if is_odd else "INF"
        self._add_case(has_pole, "{0} = 0", value=pole)
        self._add_sentinel_case(
            base.has_infinity, "ABS({0}) = INF", value=infinity if exponent > 0 else "0.0"
        )
        magnitudes = np.power([base.min_magnitude, base.max_magnitude], exponent).tolist()
        smallest, largest = magnitudes if exponent > 0 else magnitudes[::-1]
        overflows = largest > self.system.max_magnitude
        underflows = smallest < self.system.min_magnitude
        # The exponent amplifies the rounding error of a threshold.
        digit_count = 3 + max(0, round(math.log10(abs(exponent))))
        for is_reachable, limit, value in (
            (overflows, _MAX_PRODUCT, infinity),
            (underflows, _MIN_PRODUCT, "0e0 * SIGN({0})" if is_odd else "0.0"),
        ):
            comparison = ">" if (limit > 1) == (exponent > 0) else "<"
            threshold = f"{np.power(limit, 1 / exponent):.{digit_count}g}"
            self._add_case(is_reachable, f"ABS({{0}}) {comparison} {threshold}", value=value)
        return Bounds.from_magnitudes(
            _MIN_PRODUCT / 2 if underflows else smallest,
            _MAX_PRODUCT * 1.1 if overflows else largest,
            has_negative=is_odd and base.has_negative,
            has_zero=underflows or (base.has_zero if exponent > 0 else base.has_infinity),
            has_infinity=overflows or has_pole or (exponent > 0 and base.has_infinity),
            zero_sign=0 if is_odd and base.has_negative else 1,
        )

    def _guard_power(self, base: Bounds, exponent: Bounds) -> Bounds:
        is_variable = base.constant is None
        # `1^NaN` and `NaN^0` are 1.
        self._add_case(is_variable or base.constant == 1, "FILL({0}, 0) = 1", value="1.0")
        self._add_case(exponent.has_zero, "FILL({1}, 1) = 0", value="1.0")
        floor = "FLOOR({1})" if self._is_sql else "INT({1})"
        self._add_case(base.has_negative, "{0} < 0", f"{{1}} <> {floor}", value="NAN")
        self._add_case(base.has_zero, "{0} = 0", "{1} > 0", value="0.0")
        self._add_case(base.has_zero, "{0} = 0", "{1} < 0", value="INF")
        # The cases below take the logarithm of the base and divide by it.
        self._add_case(base.has_zero, "{0} = 0", value="NAN")
        self._add_case(base.has_negative, "{0} = -1", value=self._default)
        infinity = "POWER(SIGN({0}), {1}) * INF" if base.has_negative else "INF"
        self._add_sentinel_case(base.has_infinity, "ABS({0}) = INF", "{1} > 0", value=infinity)
        self._add_sentinel_case(base.has_infinity, "ABS({0}) = INF", value="0.0")
        test = "{1} * SIGN(ABS({0}) - 1) %s / ABS(LN(ABS({0})))"
        self._add_case(True, test % f"> {-_MIN_EXPONENT}", value=infinity)
        self._add_case(True, test % f"< {_MIN_EXPONENT}", value="0.0")
        return Bounds.from_magnitudes(
            _MIN_PRODUCT / 2, _MAX_PRODUCT * 1.2, has_negative=base.has_negative, has_infinity=True
        )

    def _guard_exponential(self, operator: str, operand: Bounds) -> Bounds:
        max_exponent = math.floor(100 * math.log(self.system.max_magnitude)) / 100
        overflows = operator == "exp" and operand.high > max_exponent
        magnitude = max(-operand.low, operand.high)
        low = -magnitude * magnitude if operator == "gauss" else min(operand.low, 0)
        underflows = low < _MIN_EXPONENT
        if operator == "gauss":
            self._add_case(underflows, f"ABS({{0}}) > {(-_MIN_EXPONENT) ** 0.5:.2f}", value="0.0")
            self._add_case(operand.min_magnitude < 1e-150, "ABS({0}) < 1e-9", value="1.0")
        else:
            self._add_case(underflows, f"{{0}} < {_MIN_EXPONENT}", value="0.0")
            self._add_case(overflows, f"{{0}} > {max_exponent}", value="INF")
            self._add_case(operator == "logistic" and operand.high > 700, "{0} > 40", value="1.0")
        return Bounds.from_magnitudes(
            math.exp(max(low, _MIN_EXPONENT)) / 2,
            math.exp(min(operand.high, max_exponent)) if operator == "exp" else 1,
            has_negative=False,
            has_zero=underflows,
            has_infinity=overflows,
        )

    def _guard_root_or_log(self, operator: str, operand: Bounds) -> Bounds:
        self._add_domain_error(operand.has_negative, "{0} < 0")
        is_unbounded = operand.high == math.inf
        self._add_sentinel_case(is_unbounded, "{0} = INF", value="INF")
        if operator == "log":
            self._add_case(operand.has_zero, "{0} = 0", value="-INF")
            return Bounds.from_magnitudes(1e-17, 745, has_infinity=is_unbounded or operand.has_zero)
        return Bounds.from_magnitudes(
            math.sqrt(operand.min_magnitude),
            math.sqrt(operand.max_magnitude),
            has_negative=False,
            has_zero=operand.has_zero,
            has_infinity=is_unbounded,
        )

    def _guard_trigonometric(self, operator: str, operand: Bounds) -> Bounds:
        if operator in ("asin", "acos"):
            self._add_domain_error(operand.low < -1 or operand.high > 1, "ABS({0}) > 1")
        else:
            self._add_case(operand.has_infinity, "ABS({0}) = INF", value="NAN")
        # No double is within 1e-19 of a nonzero multiple of pi/2.
        smallest = 1e-19 if "cos" in operator else min(operand.min_magnitude / 2, 1e-19)
        return Bounds.from_magnitudes(smallest, 1e19 if operator == "tan" else 4)

    def _guard_median(self, members: Bounds) -> Bounds:
        # An even count takes the mean of two members.
        self._has_nan = self._is_sql and members.low == -math.inf and members.high == math.inf
        test, value = f"ABS({self._default}) > 4e307", f"SIGN({self._default}) * INF"
        self._add_sentinel_case(members.has_infinity, test, value=value)
        smallest = members.min_magnitude * _MAX_CANCELLATION
        return replace(members, min_magnitude=smallest, has_zero=True)

    def _format_pole(self, divisor: Bounds, slot: str) -> str:
        """Return the code for `1/divisor` where the divisor is zero."""
        if divisor.zero_sign == 0 and self._is_sql:
            return f"ATAN2({slot}, -1) * INF"  # has the sign of the zero
        return "-INF" if divisor.zero_sign < 0 else "INF"


def _list_signs(bounds: Bounds) -> set[int]:
    """Return the possible signs of a value, including those of its zero."""
    signs = {1} if bounds.has_positive else set()
    signs |= {-1} if bounds.has_negative else set()
    if bounds.has_zero:
        signs |= {bounds.zero_sign} if bounds.zero_sign else {-1, 1}
    return signs


def _format_sign(bounds: Bounds, slot: str) -> str:
    """Return the code for a factor that has the sign of an operand, and is missing if it is."""
    return "" if bounds.constant is not None and bounds.has_positive else f"SIGN({slot}) * "


def _format_range_test(left: Bounds, right: Bounds, is_quotient: bool, is_overflow: bool) -> str:
    """Return a test for the overflow or underflow of a product that itself causes neither."""
    limit, comparison = (_MAX_PRODUCT, ">") if is_overflow else (_MIN_PRODUCT, "<")
    if right.constant is not None:
        factor = abs(right.constant)
        return f"ABS({{0}}) {comparison} {limit * factor if is_quotient else limit / factor:.3g}"
    if left.constant is not None and is_quotient:
        return f"ABS({{1}}) {'<' if is_overflow else '>'} {abs(left.constant) / limit:.3g}"
    if left.constant is not None:
        return f"ABS({{1}}) {comparison} {limit / abs(left.constant):.3g}"
    if not is_quotient:
        return f"SQRT(ABS({{0}})) * SQRT(ABS({{1}})) {comparison} {math.sqrt(limit):.0e}"
    if is_overflow:
        return "SQRT(ABS({0})) > 3e+153 * SQRT(ABS({1}))"
    return "3e+153 * SQRT(ABS({0})) < SQRT(ABS({1}))"

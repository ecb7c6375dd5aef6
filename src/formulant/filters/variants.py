"""The four variants, as the three coefficients in which they differ.

With F = y₊ - y₋, S = y₊ + y₋ - 2y₀ and d the shift of the mean, a transformed covariance is the sum
of the outer products of F / (2·spread), curvature·S and centre·d.
"""

import math
from typing import Literal, get_args

from formulant.errors import InputError

Kind = Literal["ukf", "cdkf", "sr-ukf", "sr-cdkf"]


def build_sigma_rule(
    kind: Kind, size: int, alpha: float = 1.0, beta: float = 2.0, kappa: float = 0.0
) -> tuple[float, float, float]:
    """Return the spread, curvature and centre coefficients for a state of dimension `size`."""
    if kind not in get_args(Kind):
        raise InputError(f"`kind` must be one of {', '.join(get_args(Kind))}, got {kind!r}.")
    if kind.endswith("cdkf"):
        step = math.sqrt(3)  # matches a Gaussian's fourth moment
        return step, math.sqrt(step**2 - 1) / (2 * step**2), 0.0
    if not (alpha > 0 and size + kappa > 0 and beta >= alpha**2):
        raise InputError(
            "The UKF needs `alpha` > 0, `beta` >= alpha^2 and `kappa` > -(state size), "
            f"got alpha={alpha}, beta={beta}, kappa={kappa}."
        )
    spread = alpha * math.sqrt(size + kappa)
    return spread, 1 / (2 * spread), math.sqrt(beta - alpha**2)

"""The keys and display names of the metrics."""

import math
from collections.abc import Mapping

Scores = dict[str, float | None]
"""Values by the keys of `MEASURES`."""

MEASURES: Mapping[str, str] = {
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "nmse": "NMSE",
    "mase": "MASE",
    "aoc": "area over the REC curve",
    "accuracy": "accuracy",
    "error_rate": "error rate",
    "balanced_accuracy": "balanced accuracy",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "ppv": "positive predictive value",
    "auc": "AUC",
    "auc_lower": "AUC, lower 95% limit",
    "auc_upper": "AUC, upper 95% limit",
    "log_loss": "log loss",
    "brier": "Brier score",
    "relative_variation": "relative variation",
    "coverage": "coverage of the interval",
}


def format_score(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4g}"


def divide_or_none(numerator: float, denominator: float) -> float | None:
    """Return the quotient, or None if it is not finite."""
    if denominator == 0:
        return None
    quotient = float(numerator) / float(denominator)
    return quotient if math.isfinite(quotient) else None

"""Prediction metrics. A metric that is undefined is None, never 0 or NaN."""

from formulant.metrics.classification import (
    Confusion,
    auc,
    classification_scores,
    confusion_matrix,
    roc_curve,
)
from formulant.metrics.conformal import check_level, conformal_quantile
from formulant.metrics.measures import MEASURES, Scores, format_score
from formulant.metrics.pareto import find_pareto_front
from formulant.metrics.rec import Lead, RecCurve, describe_leads, dominant, leads, rec_curve
from formulant.metrics.regression import mae, mase, nmse, r2, regression_scores, rmse

__all__ = [
    "MEASURES",
    "Confusion",
    "Lead",
    "RecCurve",
    "Scores",
    "auc",
    "check_level",
    "classification_scores",
    "conformal_quantile",
    "confusion_matrix",
    "describe_leads",
    "dominant",
    "find_pareto_front",
    "format_score",
    "leads",
    "mae",
    "mase",
    "nmse",
    "r2",
    "rec_curve",
    "regression_scores",
    "rmse",
    "roc_curve",
]

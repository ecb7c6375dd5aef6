"""Sigma-point Kalman filters for models written as plain Python functions."""

from formulant.filters.estimation import estimate_dually, estimate_jointly, estimate_parameters
from formulant.filters.filter import SigmaPointFilter
from formulant.filters.model import ModelError
from formulant.filters.tracker import Estimates, Tracker

__all__ = [
    "Estimates",
    "ModelError",
    "SigmaPointFilter",
    "Tracker",
    "estimate_dually",
    "estimate_jointly",
    "estimate_parameters",
]

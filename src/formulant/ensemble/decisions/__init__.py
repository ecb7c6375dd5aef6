"""Decisions from trained ensembles: constrained optimization, and calibration of their inputs."""

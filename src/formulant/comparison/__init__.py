"""Comparison of learners by cross-validation, with confidence intervals and significance tests."""

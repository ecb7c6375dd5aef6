"""Nonlinear regression: fitting the parameters of a given formula, and inference on them."""

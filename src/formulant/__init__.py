"""Symbolic regression, IF-THEN rules and forecasts: models that a person can read."""

import lazy_loader

# The names of `__init__.pyi` are imported on first use: scikit-learn and Numba are slow to load.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

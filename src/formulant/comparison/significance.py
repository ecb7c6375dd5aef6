"""The public import path of the significance tests, which forecasts use as well."""

from formulant.metrics.significance import (
    bootstrap_interval,
    corrected_t_test,
    diebold_mariano,
    holm,
    paired_t_test,
)

__all__ = ["bootstrap_interval", "corrected_t_test", "diebold_mariano", "holm", "paired_t_test"]

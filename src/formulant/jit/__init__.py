"""Just-in-time compilation. No other package imports Numba or llvmlite."""

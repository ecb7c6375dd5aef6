"""Distance and generalization kernels of RISE and SUNRISE."""

"""Time series forecasts from a pool of autoregressive models with Kalman-filtered weights."""

"""Row order, lags, moving windows and derivatives within a series."""

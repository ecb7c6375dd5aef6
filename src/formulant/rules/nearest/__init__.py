"""RISE and SUNRISE: rule sets that classify a row by its nearest rule."""

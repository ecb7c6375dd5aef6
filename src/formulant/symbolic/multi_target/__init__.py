"""Several targets in one run: a training for each, under one budget and in one report."""

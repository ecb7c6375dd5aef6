"""The base of the scikit-learn estimators. Each feature package has its own in `estimators`."""

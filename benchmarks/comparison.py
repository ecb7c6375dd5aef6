"""The false positive rate, the power and the overhead of `compare`.

python benchmarks/comparison.py verdicts [--repeats N] [--only NAME]
python benchmarks/comparison.py overhead TABLE.csv ...     (the target is the last column)
python benchmarks/comparison.py rec
"""

import argparse
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import KFold, cross_validate

from formulant import compare, rec_curve
from formulant.comparison.baselines import build_baselines
from formulant.report.figures import rec_figure

ROW_COUNT = 200


class SingleColumnEstimator(BaseEstimator):
    """Uses a single column, so that two instances are equally good by symmetry."""

    def __init__(self, column=0):
        self.column = column

    def fit(self, X, y):
        self.x_, self.y_ = X[:, self.column], y
        return self


class LineRegressor(RegressorMixin, SingleColumnEstimator):
    def predict(self, X):
        return np.polyval(np.polyfit(self.x_, self.y_, 1), X[:, self.column])


class NearestNeighbourClassifier(ClassifierMixin, SingleColumnEstimator):
    def predict(self, X):
        return self.y_[np.abs(X[:, [self.column]] - self.x_).argmin(axis=1)]


class RandomBiasRegressor(RegressorMixin, SingleColumnEstimator):
    """Like a random search, it has an error that varies between folds but not within one."""

    def predict(self, X):
        bias = np.random.default_rng([self.column, int(abs(self.y_.sum()) * 1e9)]).normal()
        return X.sum(axis=1) + bias


def make_linear_data(rng, second_slope=1.0):
    X = rng.normal(size=(ROW_COUNT, 2))
    return X, X @ [1, second_slope] + rng.normal(size=ROW_COUNT)


def make_random_labels(rng):
    return rng.normal(size=(ROW_COUNT, 2)), rng.integers(2, size=ROW_COUNT)


def find_slope_at_four_standard_errors():
    """Find the second slope at which the lines' squared errors differ by four standard errors."""
    first, second, noise = np.random.default_rng(0).normal(size=(3, 1_000_000))
    slopes = np.linspace(0.5, 0.9, 81)
    differences = ((first + noise) ** 2 - (slope * second + noise) ** 2 for slope in slopes)
    distances = [
        difference.mean() / difference.std() * np.sqrt(ROW_COUNT) for difference in differences
    ]
    return np.interp(4, distances[::-1], slopes[::-1])


def measure_verdict_rates(repeats, only):
    slope = find_slope_at_four_standard_errors()
    cases = {
        "equal-lines": (LineRegressor, make_linear_data),
        "equal-neighbours": (NearestNeighbourClassifier, make_random_labels),
        "equal-random-bias": (RandomBiasRegressor, make_linear_data),
        "different": (LineRegressor, lambda rng: make_linear_data(rng, slope)),
    }
    print(f"Fraction of {repeats} comparisons that name a winner (if different, the better one)")
    print(f"{'':18}{'verdict':>10}{'paired t':>10}{'corrected':>10}")
    for name, (learner, make_data) in cases.items():
        if only not in (None, name):
            continue
        detections = []
        for seed in range(repeats):
            table = make_data(np.random.default_rng(seed))
            result = compare({"a": learner(0), "b": learner(1)}, *table, random_state=seed)
            (test,) = result.tests
            is_significant = [
                result.winner is not None,
                test.plain_p < 0.05,
                test.corrected_p < 0.05,
            ]
            detections.append(np.multiply(is_significant, name != "different" or test.first == "a"))
        print(
            f"{name:18}" + "".join(f"{fraction:10.1%}" for fraction in np.mean(detections, axis=0))
        )


def measure_overhead(paths):
    print("Time outside fitting and predicting, as a fraction of it")
    print(f"{'':28}{'rows':>8}{'fits, s':>10}{'compare':>10}{'cross_validate':>16}")
    for path in paths:
        X = pd.read_csv(path)
        y = X.pop(X.columns[-1])
        learners = build_baselines(not pd.api.types.is_numeric_dtype(y), len(y))
        print_overhead(f"baselines, {path.stem}", learners, X, y)
    for row_count in (10**3, 10**5, 10**6):
        X = np.random.default_rng(0).normal(size=(row_count, 10))
        print_overhead(
            "two linear models", {"a": Ridge(), "b": LinearRegression()}, X, X[:, 0] ** 3
        )


class TimedEstimator(BaseEstimator):
    """Accumulates the time inside a learner, so that both toolkits are measured alike."""

    seconds = 0.0

    def __init__(self, learner):
        self.learner = learner

    def __sklearn_tags__(self):
        return self.learner.__sklearn_tags__()

    def fit(self, X, y):
        self.model_ = self._call_timed(self.learner.fit, X, y)
        self.classes_ = getattr(self.model_, "classes_", None)
        return self

    def predict(self, X):
        return self._call_timed(self.model_.predict, X)

    def _call_timed(self, method, *arguments):
        start = perf_counter()
        result = method(*arguments)
        TimedEstimator.seconds += perf_counter() - start
        return result


def print_overhead(name, learners, X, y):
    learners = {key: TimedEstimator(learner) for key, learner in learners.items()}
    folds = KFold(10, shuffle=True, random_state=0)

    def run_scikit_learn():
        for learner in learners.values():
            scoring = "accuracy" if is_classifier(learner) else "r2"
            cross_validate(learner, X, y, cv=folds, scoring=scoring)

    compare(learners, X[:200], y[:200], folds=2)
    overheads = []
    for toolkit in (run_scikit_learn, lambda: compare(learners, X, y)):
        TimedEstimator.seconds, start = 0.0, perf_counter()
        toolkit()
        overheads.append((perf_counter() - start) / TimedEstimator.seconds - 1)
    print(
        f"{name:28}{len(y):8}{TimedEstimator.seconds:10.2f}{overheads[1]:10.1%}{overheads[0]:16.1%}"
    )


def measure_rec_speed():
    """The first case includes what Plotly loads on first use."""
    for row_count, models in [(10**6, 1), (10**6, 3), (10**7, 1)]:
        y, *errors = np.random.default_rng(0).normal(size=(models + 1, row_count))
        predictions = {str(index): y + error for index, error in enumerate(errors)}
        start = perf_counter()
        curves = {name: rec_curve(y, values) for name, values in predictions.items()}
        computed = perf_counter() - start
        page = rec_figure(curves).to_html(include_plotlyjs=False)
        print(
            f"{models} x {row_count:,} errors: computed in {computed:.2f} s, and a page of"
            f" {len(page) / 1000:.0f} kB after {perf_counter() - start:.2f} s"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["verdicts", "overhead", "rec"])
    parser.add_argument("tables", nargs="*", type=Path)
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--only")
    arguments = parser.parse_args()
    if arguments.what == "verdicts":
        measure_verdict_rates(arguments.repeats, arguments.only)
    elif arguments.what == "overhead":
        measure_overhead(arguments.tables)
    else:
        measure_rec_speed()

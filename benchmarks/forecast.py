"""Compare forecasts with baselines: fit on the first 70% of a series, and score on the remainder.

Usage: python benchmarks/forecast.py {known,unseen,season,speed} DIRECTORY [--only NAME ...]

DIRECTORY holds the series as NAME.csv with a column `value`. `season` needs statsforecast.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy.integrate import odeint
from scipy.signal import lfilter
from scipy.stats import gmean

from formulant import Forecaster
from formulant.metrics import nmse

# The least NMSE of naive, autoregressive, ETS, ARIMA and network forecasts on the same split.
BEST_PEER = {
    "santafe_a": 0.0030,
    "sunspots": 0.152,
    "lynx": 0.153,
    "mackey_glass_noisy": 0.082,
    "mackey_glass_sixth": 0.000099,
    "melbourne_min_temperature": 0.320,
    "co2": 0.0044,
    "airline": 0.035,
}
SEASONS = {"co2": 52, "airline": 12, "soi": 12, "sales": 12, "visits": 7}


def read_series(directory, name):
    return pd.read_csv(directory / f"{name}.csv")["value"].to_numpy(float)


def generate_known_series(directory):
    """Yield the name, observed values and ground truth of each development series."""
    clean = read_series(directory, "mackey_glass")
    noisy = clean + np.random.default_rng(0).normal(0, clean.std() / 10 ** (3 / 20), len(clean))
    derived = {"lynx": np.log10(read_series(directory, "lynx")), "mackey_glass_sixth": clean[::6]}
    for name in BEST_PEER:
        if name == "mackey_glass_noisy":
            yield name, noisy, clean
        else:
            values = derived[name] if name in derived else read_series(directory, name)
            yield name, values, values


def generate_unseen_series(directory):
    """Yield series on which nothing was tuned: three published, and ten simulated."""
    rng = np.random.default_rng(2027)

    def simulate_map(transition, count):
        values = [0.3, 0.2]
        for shock in rng.normal(size=count + 100):
            values.append(transition(values[-1], values[-2], shock))
        return np.array(values[-count:])

    def simulate_ode(flow, start, step, count, noise):
        path = odeint(lambda state, _: flow(*state), start, step * np.arange(count + 200))[200:, 0]
        return path + rng.normal(0, noise * path.std(), count)

    def compute_lorenz_rates(x, y, z):
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

    t = np.arange(700)
    walk = np.cumsum(rng.normal(size=700))
    series = {name: read_series(directory, name) for name in ("nile", "soi", "santafe_d")} | {
        "lorenz": simulate_ode(compute_lorenz_rates, [1, 1, 20], 0.1, 1500, 0.05),
        "van_der_pol": simulate_ode(
            lambda x, v: (v, 3 * (1 - x * x) * v - x), [1, 0], 0.4, 600, 0.1
        ),
        "ricker": simulate_map(lambda x, _, e: x * np.exp(2.8 * (1 - x) + 0.1 * e), 300),
        "exponential_ar": simulate_map(
            lambda x, w, e: (0.5 + 1.2 * np.exp(-x * x)) * x - 0.6 * w + 0.3 * e, 500
        ),
        "changing_variance": simulate_map(
            lambda x, _, e: 0.4 * x + e * (0.3 + 0.4 * x * x) ** 0.5, 800
        ),
        "arma": lfilter([1, 0.6], [1, -0.7], rng.normal(size=400)),
        "trend": np.cumsum(0.05 * walk[:250]) + rng.normal(size=250),
        "break": lfilter([1], [1, -0.5], rng.normal(size=400) + 2.0 * (t[:400] > 320)),
        "sales": (100 + t + 3 * walk)[:180]
        * (1 + 0.2 * np.tile(rng.normal(size=12), 15) + rng.normal(0, 0.03, 180)),
        "visits": rng.poisson(np.exp(2 + 0.03 * walk + 0.6 * (t % 7 > 4))).astype(float),
    }
    for name, values in series.items():
        yield name, values, values


def predict_autoregression(values, split):
    """Predict one step ahead after `split`, by least squares with the order of least AIC."""
    values = pd.Series(values).ffill().to_numpy()

    def predict_with_order(order, start):
        lags = sliding_window_view(values[:-1], order)[start - order :]
        lags = np.column_stack([np.ones(len(lags)), lags])
        weights = np.linalg.lstsq(lags[: split - start], values[start:split])[0]
        return lags @ weights

    def compute_aic(order):
        errors = predict_with_order(order, max_order)[: split - max_order] - values[max_order:split]
        return len(errors) * np.log(np.mean(errors**2)) + 2 * order

    max_order = min(60, split // 5)
    order = min(range(1, max_order + 1), key=compute_aic)
    return predict_with_order(order, order)[split - order :]


def benchmark_one_step(series, peers):
    print(f"{'':26} {'NMSE':>9} {'peer':>9}  ratio  /member coverage  seconds  selected")
    ratios, member_ratios = [], []
    for name, values, truth in series:
        split, start = int(0.7 * len(values)), time.process_time()
        forecaster = Forecaster(SEASONS.get(name), n_jobs=1).fit(values[:split])
        test_values, is_scored = values[split:], ~np.isnan(values[split:])
        predictions = forecaster.one_step(test_values)
        seconds = time.process_time() - start
        lower, upper = forecaster.one_step_interval(test_values)
        ensemble = forecaster.model_.ensemble
        member = ensemble.names.index(forecaster.result_.best_member.name)
        backtest = ensemble.filter_values(test_values, np.empty((len(test_values), 0)))[1]
        error, member_error, peer = (
            nmse(truth[split:][is_scored], predicted[is_scored])
            for predicted in (
                predictions,
                backtest.one_step[:, member],
                test_values if peers else predict_autoregression(values, split),
            )
        )
        peer = peers.get(name, peer)
        ratios.append(error / peer)
        member_ratios.append(error / member_error)
        coverage = np.mean(((lower <= test_values) & (test_values <= upper))[is_scored])
        print(
            f"{name:26} {error:9.3g} {peer:9.3g} {ratios[-1]:6.3f} "
            f"{member_ratios[-1]:8.3f} {coverage:8.1%} {seconds:8.1f}  {forecaster.selected_}",
            flush=True,
        )
    print(
        f"Ratio: geometric mean {gmean(ratios):.3f}, median {np.median(ratios):.3f}, "
        f"worst {max(ratios):.3f}. Against the best member: {gmean(member_ratios):.3f}."
    )


def benchmark_season_ahead(directory, names):
    """Print the RMSE over one season, from origins a quarter season apart, without refitting."""
    from statsforecast.models import AutoARIMA, AutoETS

    for name in names:
        values, season = read_series(directory, name), SEASONS[name]
        split, filled = int(0.7 * len(values)), pd.Series(values).ffill().to_numpy()
        origins, stride = range(split, len(values) - season + 1, season // 4), season // 4
        outcomes = np.array([values[origin : origin + season] for origin in origins])
        forecaster = Forecaster(season, horizon=season, n_jobs=1).fit(values[:split])
        paths, intervals = [], []
        for origin in origins:
            paths.append(forecaster.predict())
            intervals.append(forecaster.predict_interval())
            forecaster.update(values[origin : origin + stride])
        lower, upper = np.swapaxes(intervals, 0, 1)
        coverage = np.mean(((lower <= outcomes) & (outcomes <= upper))[~np.isnan(outcomes)])
        print_rmse(f"{name}: Formulant, coverage {coverage:.1%}", paths, outcomes)
        for peer in (AutoETS(season), AutoARIMA(season_length=season, approximation=season > 24)):
            peer.fit(filled[:split])
            paths = [peer.forward(filled[:origin], season)["mean"] for origin in origins]
            print_rmse(f"{name}: {peer}", paths, outcomes)


def print_rmse(label, paths, outcomes):
    squared_errors = (np.array(paths) - outcomes) ** 2
    parts = {
        "all steps": squared_errors,
        "last step": squared_errors[:, -1],
        "first origin": squared_errors[0],
    }
    summary = ", ".join(f"{part} {np.nanmean(errors) ** 0.5:.3f}" for part, errors in parts.items())
    print(f"{label:34} RMSE: {summary}", flush=True)


def benchmark_speed(directory, jobs):
    values = read_series(directory, "santafe_d")
    Forecaster(n_jobs=jobs).fit(values[:400])  # loads the filters' and the search's kernels
    for count in (500, 5000, 50_000):
        start = time.perf_counter()
        forecaster = Forecaster(n_jobs=jobs).fit(values[:count])
        fitted = time.perf_counter()
        forecaster.update(values[count])
        updated = time.perf_counter()
        print(f"{count:6}: fit {fitted - start:.2f} s, update {1e3 * (updated - fitted):.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["known", "unseen", "season", "speed"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    if options.suite == "season":
        benchmark_season_ahead(options.directory, options.only or ["airline", "co2"])
    elif options.suite == "speed":
        benchmark_speed(options.directory, options.jobs)
    else:
        known = options.suite == "known"
        series = (generate_known_series if known else generate_unseen_series)(options.directory)
        selected = (case for case in series if not options.only or case[0] in options.only)
        benchmark_one_step(selected, BEST_PEER if known else {})


if __name__ == "__main__":
    main()

"""Write the example tables. They are simulated, so each generating model is known."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp


def make_algae(rng: np.random.Generator, row_count: int = 300) -> pd.DataFrame:
    """Simulate growth from light and temperature. `stirring` and `shelf` are irrelevant."""
    light = rng.uniform(10, 600, row_count).round()
    temperature = rng.uniform(5, 28, row_count).round(1)
    growth = 0.4 * np.exp(0.065 * temperature) * light / (light + 90)
    return pd.DataFrame(
        {
            "light": light.astype(int),
            "temperature": temperature,
            "stirring": rng.integers(50, 200, row_count),
            "shelf": rng.choice(["top", "middle", "bottom"], row_count),
            "growth": (growth + rng.normal(0, 0.02, row_count)).round(3),
        }
    )


def make_ellipse(rng: np.random.Generator, row_count: int = 500) -> pd.DataFrame:
    x, y = rng.uniform(-2, 2, (2, row_count)).round(3)
    inside = 2 + 2 * x * y - 3 * y**2 - x**2 > 0
    return pd.DataFrame({"x": x, "y": y, "inside": np.where(inside, "yes", "no")})


def make_hares(rng: np.random.Generator, row_count: int = 400) -> pd.DataFrame:
    """Simulate Lotka-Volterra cycles on two islands, sampled irregularly with 1% noise."""

    def compute_rates(_: float, counts: np.ndarray) -> list[float]:
        hares, lynxes = counts
        return [0.6 * hares - 0.03 * hares * lynxes, 0.02 * hares * lynxes - 0.8 * lynxes]

    islands = []
    for island, start in {"north": [30, 6], "south": [70, 20]}.items():
        years = np.cumsum(rng.uniform(0.05, 0.15, row_count)).round(3)
        counts = solve_ivp(compute_rates, (0, years[-1]), start, t_eval=years, rtol=1e-9).y
        counts += 0.01 * counts.std(axis=1, keepdims=True) * rng.normal(size=counts.shape)
        columns = {"island": island, "t": years, "hares": counts[0], "lynxes": counts[1]}
        islands.append(pd.DataFrame(columns).round(3))
    return pd.concat(islands)


def make_outbreak(rng: np.random.Generator, day_count: int = 36) -> pd.DataFrame:
    """Simulate an epidemic among 1,200 people, of whom only the ill are counted, with 6% noise."""

    def compute_rates(_: float, counts: np.ndarray) -> list[float]:
        susceptible, ill = counts
        return [-0.0006 * susceptible * ill, 0.0006 * susceptible * ill - 0.25 * ill]

    days = np.arange(day_count)
    ill = solve_ivp(compute_rates, (0, days[-1]), [1195, 5], t_eval=days, rtol=1e-9).y[1]
    return pd.DataFrame({"day": days, "ill": (ill * rng.normal(1, 0.06, day_count)).round(1)})


def make_reactor(rng: np.random.Generator, row_count: int = 60) -> pd.DataFrame:
    """Simulate a fed reaction from A to B in three batches, with 3% noise and missing values."""

    def compute_rates(_: float, amounts: np.ndarray, feed: float) -> list[float]:
        a, b = amounts
        return [feed - 0.4 * a**2, 0.4 * a**2 - 0.3 * b]

    batches = []
    for batch, start in {"first": [3, 0], "second": [0.5, 2], "third": [1.5, 0.5]}.items():
        hours = np.append(0, np.cumsum(rng.uniform(0.2, 0.5, row_count - 1))).round(2)
        feeds, amounts = rng.choice([0, 0.5, 1, 2], 5).repeat(row_count // 5), [start]
        for *span, feed in zip(hours, hours[1:], feeds, strict=False):
            amounts += [
                solve_ivp(compute_rates, span, amounts[-1], args=[feed], rtol=1e-9).y[:, -1]
            ]
        noisy = np.array(amounts) * rng.normal(1, 0.03, (row_count, 2))
        noisy[rng.random(noisy.shape) < 0.05] = np.nan
        columns = {"batch": batch, "hour": hours, "feed": feeds, "A": noisy[:, 0], "B": noisy[:, 1]}
        batches.append(pd.DataFrame(columns).round(3))
    return pd.concat(batches)


def make_blooms(
    rng: np.random.Generator, year_count: int = 8, week_count: int = 24
) -> pd.DataFrame:
    """Simulate weekly summer samples at two stations. A bloom follows a warm, alkaline week."""
    summers = []
    for year in range(2016, 2016 + year_count):
        for station in ("bay", "inlet"):
            days = 7 * np.arange(week_count) + rng.integers(0, 2, week_count)
            temperature = 13 + 12 * np.sin(np.pi * days / days[-1]) + rng.normal(0, 2, week_count)
            ph = rng.normal(8.3, 0.4, week_count)
            is_blooming = np.append(False, ((temperature > 21) & (ph > 8.3))[:-1])
            columns = {
                "date": np.datetime64(f"{year}-05-01") + days,
                "station": station,
                "temperature": temperature.round(1),
                "pH": ph.round(2),
                "wind": np.where(
                    rng.random(week_count) < 0.1, np.nan, rng.integers(0, 12, week_count)
                ),
                "cells": rng.lognormal(8.3 + 2.8 * is_blooming, 0.7).astype(int),
            }
            summers.append(pd.DataFrame(columns))
    return pd.concat(summers).sort_values(["date", "station"])


def make_visitors(rng: np.random.Generator, month_count: int = 144) -> pd.DataFrame:
    """Simulate monthly beach visits with a trend, annual seasonality and an effect of rain."""
    steps = np.arange(month_count)
    rain = rng.gamma(6, 10, month_count).round()
    level = 0.004 * steps + np.cumsum(rng.normal(0, 0.01, month_count))
    summer = -0.5 * np.cos(2 * np.pi * (steps - 0.5) / 12)
    counts = 5000 * np.exp(level + summer - 0.002 * rain + rng.normal(0, 0.02, month_count))
    dates = pd.date_range("2013-01-01", periods=month_count, freq="MS")
    return pd.DataFrame({"date": dates, "visitors": counts.astype(int), "rain": rain.astype(int)})


def make_assay(rng: np.random.Generator) -> pd.DataFrame:
    """Simulate Michaelis-Menten kinetics in duplicate, with a common Km of 12 and 4% noise."""
    concentration = np.repeat([2, 5, 10, 20, 50, 100], 2)
    assays = []
    for enzyme, maximum_rate in {"wild type": 200, "A41G": 150, "K77R": 230, "D102N": 90}.items():
        rate = maximum_rate * concentration / (12 + concentration)
        rate *= 1 + 0.04 * rng.normal(size=len(rate))
        assays.append(
            pd.DataFrame({"enzyme": enzyme, "conc": concentration, "rate": rate.round(1)})
        )
    return pd.concat(assays)


if __name__ == "__main__":
    makers = [make_algae, make_assay, make_blooms, make_ellipse, make_hares, make_visitors]
    makers += [make_outbreak, make_reactor]
    for make_table in makers:
        path = Path(__file__).with_name(f"{make_table.__name__.removeprefix('make_')}.csv")
        make_table(np.random.default_rng(0)).to_csv(path, index=False)

import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def mixed_data():
    """Numeric and text columns with missing values, and three noisy classes with exceptions."""
    rng = np.random.default_rng(3)
    row_count = 600
    frame = pd.DataFrame(
        {
            "T (°C)": rng.uniform(0, 30, row_count).round(2),
            "pH": rng.normal(8, 0.6, row_count),
            "site": rng.choice(["north", 'say "hi"', "south"], row_count).astype(object),
            "wet": rng.choice(["dry", "wet"], row_count).astype(object),
        }
    )
    for name in ("pH", "site"):
        frame.loc[rng.random(row_count) < 0.15, name] = np.nan
    warm, basic = frame["T (°C)"] > 18, frame.pH > 8
    labels = np.select(
        [warm & basic & (frame.site != "north"), warm & (frame.wet == "wet"), frame.site.isna()],
        ["bloom", "scum", "scum"],
        "clear",
    )
    is_mislabeled = rng.random(row_count) < 0.05
    labels[is_mislabeled] = rng.choice(["bloom", "scum", "clear"], is_mislabeled.sum())
    return frame, labels


@pytest.fixture(scope="session")
def lake():
    """Weekly samples from two stations, where toxin follows last week's temperature."""
    rng = np.random.default_rng(0)
    dates = pd.date_range("2015-01-05", periods=260, freq="7D")
    stations = []
    for name in ("A", "B"):
        temperature = rng.uniform(5, 30, len(dates)).round(1)
        toxin = np.where(np.roll(temperature, 1) > 22, 5.0, 0.2) + rng.uniform(0, 0.5, len(dates))
        stations.append(
            pd.DataFrame({"date": dates, "station": name, "temp": temperature, "toxin": toxin})
        )
    frame = pd.concat(stations).sort_values(["date", "station"], ignore_index=True)
    return frame.assign(wind=rng.uniform(0, 9, len(frame)).round(1))

"""Time reading tables and preparing frames, compared with pandas and Polars.

python benchmarks/tables.py [ROWS]

For one thread, set both OMP_NUM_THREADS and POLARS_MAX_THREADS to 1.
"""

import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from formulant.tables import as_table, features, read_table, select_inputs


def measure_seconds(function, repeat_count=2):
    return min(timeit.repeat(function, number=1, repeat=repeat_count))


def prepare_features(frame):
    table = as_table(frame)
    return features(table, select_inputs(table)[0])


def generate_frames(row_count):
    """Yield a description, a frame, and the names of its columns of dates."""
    rng = np.random.default_rng(0)
    numeric = pl.DataFrame(rng.normal(size=(row_count, 10)).round(6))
    yield "numbers", numeric, []
    with_missing = pl.when(pl.nth(0) > 2).then(pl.lit("NS")).otherwise(pl.nth(1).cast(pl.String))
    mixed = numeric.with_columns(
        column_1=with_missing,
        site=rng.choice(["north", "south", "east"], row_count),
        date=np.datetime64("2000-01-01") + rng.integers(0, 9000, row_count),
    )
    yield "with missing-value text, labels and dates", mixed, ["date"]
    times = np.datetime64("2020-01-01", "s") + 61 * np.arange(row_count)
    yield "with distinct timestamps", numeric[:, :3].with_columns(time=times.astype(str)), ["time"]


def main(row_count=1_000_000):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "table.csv"
        for name, frame, date_names in generate_frames(row_count):
            frame.write_csv(path)
            print(f"{row_count:,} rows of {frame.width} columns, {name}")
            readers = {
                "formulant": read_table,
                "pandas": partial(pd.read_csv, na_values="NS", parse_dates=date_names),
                "Polars": partial(pl.read_csv, null_values="NS", try_parse_dates=True),
            }
            for label, reader in readers.items():
                print(f"  {label:10} {measure_seconds(partial(reader, path)):.2f} s", flush=True)
    array = np.random.default_rng(0).normal(size=(1000, 10))
    print("From 1,000 rows of 10 numbers to features")
    frames = {"NumPy": array, "pandas": pd.DataFrame(array), "Polars": pl.DataFrame(array)}
    for label, frame in frames.items():
        print(f"  {label:10} {1000 * measure_seconds(partial(prepare_features, frame), 50):.2f} ms")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

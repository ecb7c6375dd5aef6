"""Add a run of each kind to the fixtures of the current format: python tests/runs/make_fixtures.py

Existing fixtures are never rewritten, since they represent the runs that users have stored.
"""

import math
import shutil
from contextlib import chdir, redirect_stdout, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from formulant import FormulaClassifier, FormulaRegressor, RuleRegressor, SunriseClassifier, emulate
from formulant.cli import main
from formulant.runs.manifest import FORMAT

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
FIXTURES = Path(__file__).resolve().parent / f"fixtures/format-{FORMAT}"


def run_command(*arguments):
    with suppress(SystemExit):
        main(arguments)


def make_command_trainer(name, *arguments):
    return lambda _: run_command(name, "data.csv", *arguments, "--out", "run", "--jobs", "1")


def make_estimator_trainer(model, target):
    return lambda table: model.fit(table.drop(columns=target), table[target]).save("run")


def save_additive_formula(model):
    sizes = [point.size for point in model.front_ if model.pick(point.size).terms_]
    model.pick(sizes[-1]).save("run")


def train_additive_classifier(table):
    levels = pd.qcut(table.growth, 3, labels=["slow", "medium", "fast"]).astype(str)
    model = FormulaClassifier(work=400, random_state=0)
    save_additive_formula(model.fit(table.drop(columns="growth"), levels))


def train_bounded_formula(table):
    """The target is skewed, so the formula has the log link as well as a bound."""
    amounts = table.growth**2 * np.random.default_rng(0).lognormal(0, 0.4, len(table))
    model = FormulaRegressor(work=400, random_state=0)
    save_additive_formula(model.fit(table.drop(columns="growth"), amounts))


def run_study(_):
    def simulate_growth(light, temperature):
        return temperature * light / (light + 90)

    ranges = {"light": (10, 600), "temperature": (5, 28)}
    emulate(simulate_growth, ranges, runs=16, work=100, random_state=0, out="run")


def run_goal_study(_):
    def simulate_bloom(light, temperature):
        biomass = 0.05
        for day in range(20):
            rate = temperature / 50 * light / (light + 90 + 900 * biomass) * math.cos(day / 12)
            biomass += rate * biomass * (1 - biomass)
        return {"growth": biomass}

    ranges = {"light": (10, 600), "temperature": (5, 28)}
    options = {"outputs": {"growth": (0, 1)}, "goal": {"subject_to": "growth < 0.2"}, "work": 10}
    emulate(simulate_bloom, ranges, 26, **options, random_state=0, out="run")


# The example table, the number of training rows, and the training function.
RUNS = {
    "fit": ("algae", 60, make_command_trainer("fit", "growth", "--work", "200")),
    "fit-classes": (
        "ellipse",
        60,
        make_command_trainer("fit", "inside = logistic(f(x, y))", "--work", "100"),
    ),
    "fit-additive": ("algae", 90, train_additive_classifier),
    "fit-bounded": ("algae", 90, train_bounded_formula),
    "fit-curve": (
        "assay",
        40,
        make_command_trainer(
            "fit", "rate = Vmax*conc/(Km + conc)", "--parameters", "Vmax,Km", "--by", "enzyme"
        ),
    ),
    "ensemble": ("algae", 40, make_command_trainer("fit", "growth", "--ensemble", "--work", "300")),
    "ensemble-threshold": (
        "algae",
        40,
        make_command_trainer(
            "fit", "growth", "--ensemble", "--bounds", "0,inf", "--threshold", "0.8", "--work", "30"
        ),
    ),
    "multi-fit": ("algae", 40, make_command_trainer("fit", "growth, light", "--work", "40")),
    "multi-ensemble": (
        "algae",
        30,
        make_command_trainer("fit", "growth, light", "--ensemble", "--work", "40"),
    ),
    "invariant": (
        "hares",
        150,
        make_command_trainer("fit", "constant = f(hares, lynxes)", "--work", "2000"),
    ),
    "emulate": ("algae", 0, run_study),
    "emulate-goal": ("algae", 0, run_goal_study),
    "rules": ("blooms", 96, make_command_trainer("rules", "cells > 20000", "--folds", "2")),
    "rules-nearest": ("ellipse", 30, make_estimator_trainer(SunriseClassifier(k=3), "inside")),
    "formula-rules": (
        "algae",
        80,
        make_estimator_trainer(RuleRegressor(work=100, random_state=0), "growth"),
    ),
    "formula-rules-ahead": (
        "blooms",
        96,
        make_command_trainer(
            "rules", "cells", "--ahead", "7d", "--series", "station", "--folds", "2"
        ),
    ),
    "fit-ahead": (
        "blooms",
        96,
        make_command_trainer(
            "fit", "cells", "--ahead", "7d", "--series", "station", "--work", "50"
        ),
    ),
    "forecast": (
        "visitors",
        30,
        make_command_trainer("forecast", "visitors", "--horizon", "2", "--work", "0"),
    ),
    "dynamics": (
        "reactor",
        40,
        make_command_trainer("dynamics", "A,B", "--inputs", "feed", "--work", "150"),
    ),
    "forecast-panel": (
        "blooms",
        62,
        make_command_trainer("forecast", "temperature", "--series", "station", "--horizon", "2"),
    ),
    "compare": (
        "algae",
        40,
        make_command_trainer("compare", "growth", "--learners", "linear,tree"),
    ),
}


def add_fixture(name, example, row_count, train):
    table = pd.read_csv(EXAMPLES / f"{example}.csv")
    table[:row_count].to_csv("data.csv", index=False)
    train(table[:row_count])
    if name != "compare":
        table[row_count : row_count + 8].to_csv("run/new.csv", index=False)
        with Path("run/predicted.csv").open("w", encoding="utf-8") as file, redirect_stdout(file):
            run_command("predict", "run", "run/new.csv")
    shutil.copytree("run", FIXTURES / name, ignore=shutil.ignore_patterns("runs", "*.lock"))


if __name__ == "__main__":
    for name, specification in RUNS.items():
        if not (FIXTURES / name).exists():
            with TemporaryDirectory() as directory, chdir(directory):
                add_fixture(name, *specification)

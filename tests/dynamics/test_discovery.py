"""Searching for the equations."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from trajectories import get_values, integrate, make_predation

from formulant import DynamicalSystem, Formula

REACTOR = Path(__file__).parents[2] / "examples/reactor.csv"


class PicklingExecutor(ThreadPoolExecutor):
    """Copies each task and its result, as the workers of a cluster do."""

    def submit(self, *call):
        function, *arguments = pickle.loads(pickle.dumps(call))
        return super().submit(lambda: pickle.loads(pickle.dumps(function(*arguments))))


def search_system(frame, system=None, work=250, n_jobs=1, **options):
    return DynamicalSystem(system, work=work, n_jobs=n_jobs, random_state=0, **options).fit(frame)


def test_command_finds_shared_term_and_resumes(tmp_path):
    options = ["--inputs", "feed", "--series", "batch", "--work", 250, "--jobs", 1, "--json"]
    summary = formulant("dynamics", REACTOR, "A,B", *options, "--out", tmp_path / "run").json
    point = {"A": [2.0], "B": [1.0], "feed": [0.5]}
    rates = [Formula.parse(summary["equations"][state]).predict(point)[0] for state in "AB"]
    assert rates == pytest.approx([0.5 - 1.6, 1.6 - 0.3], rel=0.02)
    assert len(summary["parameters"]) == 2  # the feed's coefficient is 1, and both rates are one
    assert (summary["split"], summary["validation"]["rows"]) == ("other experiments", 60)
    sizes, errors = zip(*((item["size"], item["error"]) for item in summary["front"]), strict=True)
    assert list(sizes) == sorted(set(sizes))
    assert errors[0] > 5 * errors[sizes.index(summary["size"])]
    assert (
        formulant("show", tmp_path / "run", "--pick", sizes[0], "--json").json["size"] == sizes[0]
    )

    resumed = formulant("resume", tmp_path / "run", "--work", 30, "--jobs", 1, "--json").json
    assert resumed["work"] > summary["work"]
    assert resumed["equations"] == summary["equations"]


def test_result_does_not_depend_on_workers():
    frame = make_predation(0.02, row_count=40, step=0.5)
    with PicklingExecutor(2) as executor:
        models = [search_system(frame, work=150, n_jobs=jobs) for jobs in (1, executor)]
    assert models[0].equations_ == models[1].equations_
    constants = list(get_values(models[0].parameters_).values())
    assert constants == pytest.approx([0.6, -0.03, 0.02, -0.8], rel=0.05)


def test_force_is_found_without_observing_the_velocity():
    times = np.linspace(0, 15, 80)
    angles = integrate(lambda _, s: [s[1], -2 * np.sin(s[0]) - 0.2 * s[1]], [2.2, 0], times)[:, 0]
    frame = pd.DataFrame({"t": times, "x": angles + np.random.default_rng(0).normal(0, 0.02, 80)})
    force = search_system(frame, "D(x) = v; D(v) = f(x, v)", work=300).equations_["v"]
    assert force.predict({"x": [2, 0], "v": [0, 1]}) == pytest.approx([-1.819, -0.2], rel=0.03)


def test_operators_and_size_limit_the_terms():
    times = np.linspace(0, 10, 40)
    frame = {"t": times, "x": integrate(lambda _, x: -2 * x / (1 + x), [9], times)[:, 0]}
    model = search_system(frame, work=120, operators="+,*", max_size=9)
    assert all(entry["size"] <= 9 for entry in model.front_)
    assert not re.search("/|[a-z]{2}", " ".join(entry["equations"]["x"] for entry in model.front_))

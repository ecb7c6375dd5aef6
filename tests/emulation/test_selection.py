"""The selection of a batch among weighted candidates."""

import numpy as np

from formulant.emulation.ledger import Run
from formulant.emulation.selection import BatchSelector
from formulant.emulation.space import Space

LINE = Space.from_mapping({"x": (0, 1)})


def make_runs(designs, simulate=lambda **_: 0.0, has_failed=lambda **_: False):
    return [
        Run(number, 1, design, 0, error="failed")
        if has_failed(**design)
        else Run(number, 1, design, 0, {"y": simulate(**design)})
        for number, design in enumerate(designs, 1)
    ]


def test_distant_designs_maximize_weight_times_distance():
    candidates = [{"x": x} for x in np.linspace(0, 1, 101)]
    weights = np.where(np.arange(101) > 50, 10.0, 1.0)
    selected = BatchSelector(LINE, make_runs([{"x": 0.5}])).select_distant(candidates, weights, 2)
    assert selected == [{"x": 1.0}, {"x": 0.75}]


def test_distant_designs_spread_in_drivers():
    space, rng = Space.from_mapping(dict.fromkeys("abcdefghijkl", (0, 1))), np.random.default_rng(0)
    runs = make_runs(design | {"a": 0.0} for design in space.sample(20, rng))
    selector = BatchSelector(space, runs, {"a": 1})
    assert selector.select_distant(space.sample(500, rng), np.ones(500), 1)[0]["a"] > 0.9


def test_designs_avoid_failed_runs():
    rng = np.random.default_rng(0)
    runs = make_runs(LINE.sample(20, rng), lambda x: np.sin(20 * x), lambda x: x > 0.6)
    selector, arguments = BatchSelector(LINE, runs), (LINE.sample(1000, rng), np.ones(1000), 4)
    selected = selector.select_distant(*arguments)
    selected += selector.select_informative(*arguments, {"y": None}, rng)
    assert max(design["x"] for design in selected) < 0.6


def test_informative_designs_fill_gap_in_relevant_input():
    space, rng = Space.from_mapping({"x": (0, 1), "z": (0, 1)}), np.random.default_rng(0)
    designs = [design for design in space.sample(40, rng) if not 0.3 < design["x"] < 0.7]
    selector = BatchSelector(space, make_runs(designs, lambda x, z: np.sin(15 * x)))
    selected = selector.select_informative(
        space.sample(1000, rng), np.ones(1000), 2, {"y": None}, rng
    )
    assert [0.3 < design["x"] < 0.7 for design in selected] == [True, True]

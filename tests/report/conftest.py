"""One small run of each kind, on a table whose column names and labels contain HTML and TeX."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from processes import IS_WINDOWS

from formulant import RuleRegressor, emulate

NAMES = SimpleNamespace(
    file="&lt;data & more.csv" if IS_WINDOWS else "<data> & more.csv",
    x="</script><img src=x onerror=alert(1)>",
    w="$a$ &lt;b&gt; <!--",
    y="<b>y</b> %{x}",
    labels=("<i>no</i>", "</title><script>alert(2)</script>"),
)


@pytest.fixture(scope="session")
def names():
    return NAMES


@pytest.fixture(scope="session")
def frame():
    rng = np.random.default_rng(0)
    x, w, site = rng.uniform(1, 5, 200), rng.uniform(1, 3, 200), rng.choice(["<u>a", "b"], 200)
    return pd.DataFrame(
        {
            NAMES.x: x,
            NAMES.w: w,
            "site": site,
            NAMES.y: 2 * x * w + 5 * (site == "b") + rng.normal(0, 0.1, 200),
            "kind": np.where(x * w + rng.normal(0, 0.3, 200) > 6, *NAMES.labels),
            "third": np.array([*NAMES.labels, "other"])[np.digitize(x + w / 3, [3, 4.5])],
        }
    )


@pytest.fixture(scope="session")
def get_run(tmp_path_factory, frame):
    """Return a function from a kind of run to its directory, which is created on first use."""
    directory = tmp_path_factory.mktemp("runs")
    data, inputs = directory / NAMES.file, f"`{NAMES.x}`, `{NAMES.w}`"
    frame.to_csv(data, index=False)
    regression = ["fit", data, NAMES.y, "--ignore", "kind,third"]
    rules = ["rules", data, "kind", "--ignore", f"{NAMES.y},third", "--folds", 2]
    commands = {
        "formula": [*regression, "--work", 300, "--test", 0.2],
        "given": ["fit", data, f"`{NAMES.y}` = 2*`{NAMES.x}` + delay(`{NAMES.w}`, 1)"],
        "two classes": ["fit", data, f"kind = step(f({inputs}))", "--work", 100],
        "three classes": ["fit", data, f"third = f({inputs})", "--loss", "logistic", "--work", 90],
        "ensemble": [*regression, "--ensemble", "--work", 500],
        "rules": [*rules, "--trials", 3, "--work", 100],
        "nearest rules": [*rules, "--method", "rise"],
        "forecast": ["forecast", data, NAMES.y, "--horizon", 3, "--season", 1, "--work", 0],
        "comparison": ["compare", data, "kind", "--learners", "constant,tree", "--folds", 3],
    }

    def get_or_create_run(kind):
        run = directory / kind
        if run.exists():
            return run
        if kind == "formula rules":
            model = RuleRegressor(work=50, folds=0, n_jobs=1)
            model.fit(frame.iloc[:, :3], frame[NAMES.y]).save(run)
        elif kind == "study":
            ranges = {"a": (1.0, 2.0), "b": (0.0, 1.0)}
            emulate(lambda a, b: {"p": a * b, "q": a + b}, ranges, runs=20, work=200).save(run)
        else:
            result = formulant(*commands[kind], "--out", run, "--jobs", 1)
            assert result.status == 0, result.err
        return run

    return get_or_create_run

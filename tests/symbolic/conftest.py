import numpy as np
import pandas as pd
import pytest


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def frame():
    """Three inputs between 1 and 3."""
    return pd.DataFrame(np.random.default_rng(0).uniform(1, 3, (120, 3)), columns=["a", "b", "c"])


@pytest.fixture
def noise():
    return np.random.default_rng(1).normal(size=120)


@pytest.fixture
def write_csv():
    def write_frame(frame, name="data.csv"):
        frame.to_csv(name, index=False)
        return name

    return write_frame

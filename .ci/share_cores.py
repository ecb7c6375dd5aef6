"""A pytest plugin: the second worker starts once the tests in Wine have released their core.

Each system call in Wine is a round trip to its server, which is very slow without an idle core.
"""

import os

import pytest
from filelock import FileLock


@pytest.fixture(scope="session", autouse=True)
def _wait_for_wine(worker_id):
    if worker_id == "gw1":
        with FileLock(os.environ["CI_WINE_LOCK"]):
            pass

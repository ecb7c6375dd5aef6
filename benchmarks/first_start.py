"""Seconds to the first formula and to the end of `fit --time 1`, with empty caches:

    uv run python benchmarks/first_start.py [wheel] [git] [checkout] [--python 3.15]

Each installs the committed sources into a new environment, and runs outside the checkout.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = ["wheel", "git", "checkout"]


def run_quietly(*command, **options):
    subprocess.run(command, check=True, capture_output=True, **options)


def install_package(source, directory, python):
    """Return the seconds that the installation took, which exclude building a wheel beforehand."""
    environment = os.environ | {"FORMULANT_CACHE": str(directory / "build-cache")}
    run_quietly("git", "clone", ROOT, clone := directory / "clone")
    run_quietly("uv", "venv", "--python", python, directory / "environment")
    requirement = [f"git+{clone.as_uri()}"] if source == "git" else ["--editable", clone]
    if source == "wheel":
        run_quietly("uv", "build", "--wheel", cwd=clone, env=environment)
        requirement = list(clone.glob("dist/*.whl"))
    start = time.perf_counter()
    command = "uv", "pip", "install", "--compile-bytecode", "--python", "environment"
    run_quietly(*command, *requirement, cwd=directory, env=environment)
    return time.perf_counter() - start


def measure_first_fit(directory):
    (program,) = directory.glob("environment/*/formulant*")
    command = [program, "fit", ROOT / "examples/algae.csv", "growth", "--time", "1"]
    environment = os.environ | {"FORMULANT_CACHE": str(directory / "cache")}
    environment.pop("PYTHONPATH", None)
    start = time.perf_counter()
    with subprocess.Popen(
        command, cwd=directory, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        times = [time.perf_counter() - start for line in process.stderr if line.startswith(b"size")]
    assert process.returncode == 0
    return times[0], time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("sources", nargs="*", choices=SOURCES)
    parser.add_argument("--python", default="3.15")
    arguments = parser.parse_args()
    print("source    installation  first formula  end")
    for source in arguments.sources or SOURCES:
        with tempfile.TemporaryDirectory() as directory:
            installation = install_package(source, Path(directory), arguments.python)
            first, end = measure_first_fit(Path(directory))
        print(f"{source:10}{installation:12.1f}{first:15.1f}{end:5.1f}", flush=True)


if __name__ == "__main__":
    main()

"""Time the report and the workbench, in the Chromium on the PATH.

python benchmarks/workbench.py report [ROWS [KIND ...]]  seconds and size of each kind's report
python benchmarks/workbench.py run [ROWS]                from pressing Run to the first formula
python benchmarks/workbench.py grid [ROWS]               from opening a table to its first rows
python benchmarks/workbench.py server [ROWS]             the CPU time of the server in `grid`
python benchmarks/workbench.py slider [RUN]              from moving a slider to the next frame
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from browsers import launch_chromium, open_strict_page, start_workbench, wait_for_figures

from formulant.workbench.jobs import JobManager
from formulant.workbench.routes.data import DataRoutes
from formulant.workbench.routes.tables import TableRoutes
from formulant.workbench.site import Site
from formulant.workbench.workspace import Workspace

REPEAT_COUNT = 3
KINDS = {
    "formula": ["fit", "y", "--time", 10],
    "untested": ["fit", "y", "--test", 0, "--time", 10],
    "classifier": ["fit", "(y > 4) = step(f(a, b, c, d, e, g, h, k))", "--time", 10],
    "ensemble": ["fit", "y", "--ensemble", "--time", 10],
    "rules": ["rules", "y > 4", "--folds", 2, "--time", 10],
    "comparison": ["compare", "y", "--learners", "constant,linear", "--folds", 3],
}
# Measured in the page, at the first animation frame that contains the formula.
FIRST_FORMULA_SCRIPT = """
addEventListener("submit", () => (sessionStorage.submittedAt = Date.now()), true);
new MutationObserver(() => {
  if (document.querySelector(".equation"))
    requestAnimationFrame(() => (window.elapsedMs ??= Date.now() - sessionStorage.submittedAt));
}).observe(document, { childList: true, subtree: true });
"""
FIRST_ROWS_SCRIPT = """
new MutationObserver(() => {
  if (document.querySelector(".grid tbody td")?.textContent)
    requestAnimationFrame(() => (window.elapsedMs ??= performance.now()));
}).observe(document, { childList: true, subtree: true });
"""
SLIDER_SCRIPT = """async (slider) => {
  const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const times = [];
  slider.scrollIntoView();
  for (let step = 0; step < 40; step++) {
    await frame();
    const start = performance.now();
    slider.value = (7 * step) % slider.max;
    slider.dispatchEvent(new Event("input", { bubbles: true }));
    await frame();
    times.push(performance.now() - start);
  }
  return times;
}"""


def write_table(directory, row_count):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(1, 5, (row_count, 8)), columns=list("abcdeghk"))
    signal = frame.a * np.sin(frame.b) + frame.c / frame.d + np.sqrt(frame.e * frame.g)
    frame.assign(y=signal + rng.normal(0, 0.1, row_count)).to_parquet(directory / "table.parquet")
    return directory / "table.parquet"


def write_both_formats(directory, row_count):
    parquet_path = write_table(directory, row_count)
    frame = pd.read_parquet(parquet_path).round(6)
    pyarrow.csv.write_csv(pyarrow.table(frame), csv_path := directory / "table.csv")
    return csv_path, parquet_path


def time_command(*arguments):
    start = time.perf_counter()
    command = [sys.executable, "-m", "formulant", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def benchmark_report(directory, row_count="1000000", *kinds):
    table = write_table(directory, int(row_count))
    for kind in kinds or KINDS:
        (command, *arguments), run = KINDS[kind], directory / kind
        time_command(command, table, *arguments, "--out", run)
        seconds = [time_command("report", run) for _ in range(REPEAT_COUNT)]
        size = (run / "report.html").stat().st_size / 1e6
        print(
            f"{kind}, {int(row_count):,} rows: {format_summary(seconds)} s, {size:.1f} MB",
            flush=True,
        )


def benchmark_run(directory, row_count="1000"):
    seconds = []
    with (
        launch_chromium() as browser,
        start_workbench(write_table(directory, int(row_count))) as server,
    ):
        for _ in range(REPEAT_COUNT):
            with open_strict_page(browser) as page:
                page.add_init_script(FIRST_FORMULA_SCRIPT)
                with page.expect_response("**/check"):
                    page.goto(server.address)
                time.sleep(1)
                page.locator("#readiness").wait_for(state="hidden")
                page.get_by_role("button", name="Run", exact=True).click()
                page.locator(".equation").wait_for()
                seconds.append(page.wait_for_function("() => window.elapsedMs").json_value() / 1000)
                page.get_by_role("button", name="Stop").click()
                page.get_by_role("button", name="Resume").wait_for()
    print(f"{int(row_count):,} rows: {format_summary(seconds)} s")


def benchmark_grid(directory, row_count="1000000"):
    paths = write_both_formats(directory, int(row_count))
    with (
        launch_chromium() as browser,
        start_workbench(directory) as server,
        open_strict_page(browser) as page,
    ):
        page.add_init_script(FIRST_ROWS_SCRIPT)
        while page.request.get(f"{server.address}readiness").json()["note"]:
            time.sleep(0.5)
        for path in paths:
            seconds = []
            for _ in range(REPEAT_COUNT):
                page.goto(server.address)
                path.touch()  # so that the server reads the file again
                with page.expect_response("**/check"):
                    page.goto(f"{server.address}tables/{path.name}")
                seconds.append(page.wait_for_function("() => window.elapsedMs").json_value() / 1000)
            description = f"{path.suffix[1:]}, {int(row_count):,} rows"
            size = path.stat().st_size / 1e6
            print(f"{description}, {size:.0f} MB: {format_summary(seconds)} s", flush=True)


def benchmark_server(directory, row_count="1000000"):
    site = Site(Workspace(directory), JobManager(directory), "")
    for path in write_both_formats(directory, int(row_count)):
        seconds = []
        for _ in range(REPEAT_COUNT):
            path.touch()
            start = time.process_time()
            TableRoutes(site).show_table({}, path.name)
            DataRoutes(site).get_rows({"start": ["0"], "count": ["100"]}, path.name)
            seconds.append(time.process_time() - start)
        print(f"{path.suffix[1:]}: {format_summary(seconds)} CPU s", flush=True)


def benchmark_slider(directory, run=None):
    if run is None:
        run = directory / "run"
        time_command("fit", write_table(directory, 1000), "y", "--ensemble", "--out", run)
    time_command("report", run, "--out", directory / "report.html")
    with launch_chromium() as browser, open_strict_page(browser) as page:
        page.goto((directory / "report.html").as_uri())
        wait_for_figures(page)
        sliders = page.get_by_role("slider")
        print(
            f"{sliders.count()} sliders: {format_summary(sliders.first.evaluate(SLIDER_SCRIPT))} ms"
        )


def format_summary(values):
    return f"median {statistics.median(values):.3g}, worst {max(values):.3g}"


if __name__ == "__main__":
    benchmarks = {
        "report": benchmark_report,
        "run": benchmark_run,
        "grid": benchmark_grid,
        "server": benchmark_server,
        "slider": benchmark_slider,
    }
    if len(sys.argv) < 2 or sys.argv[1] not in benchmarks:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmarks[sys.argv[1]](Path(temporary_directory), *sys.argv[2:])

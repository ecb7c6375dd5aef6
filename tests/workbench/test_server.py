"""Access control, form handling and shutdown of the workbench server, without a browser."""

import html
import json
import re
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import numpy as np
import pandas as pd
import pytest
from browsers import TIMEOUT_MS, start_workbench
from commands import formulant

from formulant.cli import build_app
from formulant.config.common import ReadConfig
from formulant.tables import as_table, read_table
from formulant.workbench.auth import MAX_UPLOAD_BYTES, AuthMiddleware
from formulant.workbench.columns import summarize_column
from formulant.workbench.feedback import spell_labels
from formulant.workbench.forms import get_input_name
from formulant.workbench.orders import TRAINABLE_KINDS
from formulant.workbench.routes.home import HomeRoutes
from formulant.workbench.server import Server
from formulant.workbench.site import Site
from formulant.workbench.workspace import Workspace

FIXTURES = Path(__file__).parents[1] / "runs/fixtures/format-2"


def send_request(server, method, path, body=None, **headers):
    """Return the status and the body. A `path` with a leading slash is sent without the token."""
    address = urlsplit(server.address)
    headers = {"Origin": f"http://{address.netloc}"} | headers
    connection = HTTPConnection(address.netloc)
    connection.request(
        method,
        path if path.startswith("/") else address.path + path,
        urlencode(body, doseq=True) if isinstance(body, dict) else body,
        {name.replace("_", "-"): value for name, value in headers.items() if value},
    )
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def iter_attempts():
    deadline = time.monotonic() + TIMEOUT_MS / 1000
    while time.monotonic() < deadline:
        yield
        time.sleep(0.05)
    pytest.fail(f"Timed out after {TIMEOUT_MS} ms.")


def wait_for_state(server, run, condition):
    states = (
        json.loads(send_request(server, "GET", f"runs/{run}/state")[1]) for _ in iter_attempts()
    )
    state = next(state for state in states if condition(state) or not state["running"])
    assert condition(state), state
    return state


def post_form(server, path, form):
    status, text = send_request(server, "POST", path, form)
    assert status == 200, text
    return json.loads(text)


def start_run(server, **form):
    response = post_form(server, "tables/algae.csv/run", {"task": "fit"} | form)
    return response["address"].rpartition("/")[2]


def test_server_binds_loopback_with_unique_token(directory, server):
    unstarted = Server(directory / "algae.csv")
    with unstarted._socket as listening:
        assert listening.getsockname()[0] == "127.0.0.1"
    tokens = {urlsplit(item.address).path.split("/")[1] for item in (server, unstarted)}
    assert len(tokens) == 2
    assert min(map(len, tokens)) >= 32
    assert unstarted.address.endswith("/tables/algae.csv")


def test_scripts_have_their_type_whatever_the_system_registry_says(directory, monkeypatch):
    monkeypatch.setattr("starlette.responses.guess_type", lambda *_, **__: ("text/plain", None))
    routes = HomeRoutes(Site(Workspace(directory), None, ""))
    assert routes.serve_asset({}, "run.js").media_type == "text/javascript"
    assert routes.serve_asset({}, "base.css").media_type == "text/css"


def test_worker_reads_orders_off_standard_input():
    script = (
        "import os, sys; from formulant.workbench.worker import detach_standard_input;"
        " pipe = detach_standard_input(); print(os.read(0, 9), pipe.readline())"
    )
    process = subprocess.run([sys.executable, "-c", script], input=b"stop", capture_output=True)
    assert process.stdout.split() == [b"b''", b"b'stop'"]


@pytest.mark.windows
def test_invalid_path_or_busy_port_is_reported(directory, server):
    assert "does not exist" in formulant("ui", directory / "absent.csv").err
    assert "The name of a table ends in" in formulant("ui", directory / "msgspec.py").err
    busy = formulant("ui", directory, "--port", urlsplit(server.address).port)
    assert busy.status == 2
    assert "cannot be used" in busy.err


@pytest.mark.parametrize(
    "path", ["/", "/tables/algae.csv", "/wrong/", "/%C3%A9/", "/assets/page.js"]
)
def test_request_without_token_is_rejected(server, path):
    assert send_request(server, "GET", path) == (
        403,
        "Open the whole address that `formulant ui` printed.",
    )


def test_host_and_origin_are_validated(server, directory):
    port = urlsplit(server.address).port
    assert send_request(server, "GET", "", Origin=None)[0] == 200
    assert send_request(server, "GET", "", Origin=None, Host=f"localhost:{port}")[0] == 200
    assert send_request(server, "GET", "", Origin=None, Host=f"other.test:{port}")[0] == 403
    for origin in ("http://other.test", "http://127.0.0.1", "null", None):
        assert send_request(server, "PUT", "tables/new.csv", "a,b\n1,2\n", Origin=origin)[0] == 403
    assert not (directory / "new.csv").exists()


def test_one_time_path_expires_after_use():
    middleware = AuthMiddleware(None, "token", 80)
    path = middleware.create_one_time_path("/token/")
    scope = {"method": "GET", "path": path, "headers": [(b"host", b"127.0.0.1:80")]}
    assert "token" not in path
    assert middleware._intercept(scope).headers["location"] == "/token/"
    assert middleware._intercept(scope).status_code == 403


@pytest.mark.windows
def test_uploads_are_size_limited_and_never_overwrite(server, directory):
    before = (directory / "algae.csv").read_bytes()
    assert (
        send_request(server, "PUT", "tables/big.csv", Content_Length=str(MAX_UPLOAD_BYTES + 1))[0]
        == 413
    )
    assert send_request(server, "PUT", "tables/big.csv", Transfer_Encoding="chunked")[0] == 411
    assert send_request(server, "PUT", "tables/script.py", "a,b\n1,2\n")[0] == 400
    assert send_request(server, "PUT", "tables/empty.csv", "")[0] == 400
    assert send_request(server, "PUT", "tables/algae.csv", "a,b\n1,2\n")[1].endswith(
        '/algae-2.csv"}'
    )
    assert (directory / "algae.csv").read_bytes() == before
    assert not any((directory / name).exists() for name in ("big.csv", "script.py", "empty.csv"))


def test_access_is_confined_to_root_directory(server, directory):
    outside = directory.parent
    formulant("fit", outside / "private.csv", "y = 2*confidential", "--out", outside / "out.run")
    with suppress(OSError):
        (directory / "link.csv").symlink_to(outside / "private.csv")
    if not (directory / "link.csv").is_symlink():
        pytest.skip("Windows needs a privilege for symbolic links, and Wine 8 creates none.")
    (directory / "link.run").symlink_to(outside / "out.run")
    data = shutil.copytree(outside / "out.run", directory / "part.run") / "data.parquet"
    data.unlink()
    data.symlink_to(outside / "out.run" / "data.parquet")
    before = set(outside.iterdir())
    paths = ["tables/..%2Fprivate.csv", "tables/link.csv", "assets/..%2Fapp.py", "runs/../state"]
    for path in [*paths, "runs/link.run/state", "runs/part.run/state"]:
        status, text = send_request(server, "GET", path)
        assert status in (400, 404), path
        assert "confidential" not in text
    assert "link." not in send_request(server, "GET", "")[1]
    for name in ("..%2Fescaped.csv", "..%5Cescaped.csv", "link.csv"):
        send_request(server, "PUT", f"tables/{name}", "a,b\n1,2\n")
    form = {"task": "fit", "question": f"--out={outside / 'escaped'}", "out": outside / "escaped"}
    assert post_form(server, "tables/algae.csv/run", form)["error"]
    for name in ("../escaped", "..\\escaped", "link", "algae-2", "..", ""):
        assert send_request(server, "POST", "rename/algae.csv", {"name": name})[0] == 400, name
    for name in ("link.csv", "link.run", "msgspec.py", "..", "..%2Fprivate.csv"):
        assert send_request(server, "POST", f"delete/{name}")[0] in (400, 404), name
    assert send_request(server, "POST", "restore/..")[0] == 400
    assert set(outside.iterdir()) == before
    assert (outside / "private.csv").read_text().startswith("confidential")


@pytest.mark.parametrize("name", ["../private.csv", "{outside}/private.csv", "-", "msgspec.py"])
def test_options_take_names_and_never_paths(server, directory, name):
    name = name.format(outside=directory.parent)
    forms = {
        "data": ("runs/fit.run/actions/predict", {}),
        "history": ("runs/fit.run/actions/predict", {"data": "algae.csv"}),
        "saved": ("tables/algae.csv/run", {"task": "compare", "question": "growth"}),
        "future": ("tables/algae.csv/run", {"task": "forecast", "question": "growth"}),
    }
    for field, (path, form) in forms.items():
        assert post_form(server, path, form | {field: name})["error"]["field"] == field


def test_unsupported_commands_are_rejected(server, directory):
    for task in ("emulate", "resume", "ui"):
        form = {"task": task, "question": "growth"}
        assert send_request(server, "POST", "tables/algae.csv/run", form)[0] == 400
    formulant(
        "fit", directory / "algae.csv", "growth = light/300", "--out", directory / "given.run"
    )
    for run in ("given.run", "emulate.run"):
        assert "no formula search" in send_request(server, "POST", f"runs/{run}/resume")[1]


@pytest.mark.parametrize(
    ("form", "command"),
    [
        ({"task": "fit", "question": "shelf", "jobs": "1"}, "fit algae.csv shelf --jobs=1"),
        ({"task": "ensemble", "level": "0.8"}, "fit algae.csv growth --ensemble --level=0.8"),
        ({"task": "fit", "guess": "light\r\n\n2"}, "fit algae.csv growth --guess=light --guess=2"),
        ({"task": "forecast", "ignore": "c", "scheduler": "tcp://a"}, "forecast algae.csv growth"),
        ({"task": "compare", "question": "-light > 0"}, "compare -- algae.csv '-light > 0'"),
    ],
)
def test_form_maps_to_command(server, form, command):
    response = post_form(server, "tables/algae.csv/check", {"question": "growth"} | form)
    assert shlex.split(response["command"]) == shlex.split(f"formulant {command}")


def test_every_option_is_a_field(server):
    page = send_request(server, "GET", "tables/algae.csv")[1]
    for kind in TRAINABLE_KINDS.values():
        for name, field in kind.config_type.get_fields().items():
            assert name == "sheet" or f'name="{get_input_name(field)}"' in page, name


def test_every_kind_of_run_has_a_page_and_the_forms_of_its_actions(server):
    runs = [f"{path.name}.run" for path in FIXTURES.iterdir()]
    assert send_request(server, "GET", f"comparison?{urlencode({'run': runs}, True)}")[0] == 200
    offered = set()
    for run in runs:
        state = wait_for_state(server, run, lambda state: "body" in state)
        assert not re.search(r"[ `]--[a-z]+[ `.]", html.unescape(state["body"])), run
        for name in state["actions"]:
            assert send_request(server, "GET", f"runs/{run}/actions/{name}")[0] == 200, (run, name)
        offered |= state["actions"].keys()
    commands = build_app().commands.keys()
    trainers = {kind.command for kind in TRAINABLE_KINDS.values()}
    assert commands - offered - trainers == {"emulate", "resume", "show", "ui"}


@pytest.mark.parametrize(
    "form",
    [
        {"question": "growth, stirring"},
        {"question": "growth = half(light)*f0()", "define": "half(u) = u/(90 + u)"},
        {"question": "constant = f(light, temperature)", "series": "shelf"},
        {"task": "rules", "question": "growth"},
        {"task": "forecast", "question": "growth", "series": "shelf"},
        {"task": "dynamics", "question": "growth,stirring", "date": "light"},
    ],
)
def test_every_kind_of_question_is_accepted(server, form):
    response = post_form(server, "tables/algae.csv/check", {"task": "fit"} | form)
    assert response.get("error") is None


def test_relation_check_accepts_named_parameters(server):
    form = {"task": "fit", "question": "growth = top*light/(K + light)", "parameters": "top,K=0:"}
    response = json.loads(send_request(server, "POST", "tables/algae.csv/check", form)[1])
    assert "<math" in response["typeset"]


@pytest.mark.parametrize(
    ("form", "field", "message"),
    [
        ({"max-size": "0"}, "max-size", "“Max size” must be at least 1, got 0."),
        ({"time": "2,5"}, "time", "“Time” must be a duration"),
        ({"test": "20%"}, "test", "“Test fraction” must be a number"),
        ({"jobs": "0"}, "jobs", "“Threads” must be at least 1"),
        ({"task": "forecast", "horizon": "1y"}, "horizon", "must be a number of steps"),
        ({"question": "growth = f(light)", "ignore": "light"}, "question", "'light' is ignored"),
        ({"exclude-rows": "301"}, "exclude-rows", "the last row is 300"),
        ({"question": ""}, "question", "“Relation” is required."),
        ({"question": "y = 2*confidential", "table": "../private.csv"}, "question", "no column"),
    ],
)
def test_mistake_is_reported_at_its_field_and_starts_no_run(
    server, directory, form, field, message
):
    before = set(directory.iterdir())
    form = {"task": "fit", "question": "growth"} | form
    error = post_form(server, "tables/algae.csv/run", form)["error"]
    assert error["field"] == field
    assert message in error["message"]
    assert set(directory.iterdir()) == before


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Add `lags=x`, or `ensemble`.", "Add “Lags” as x, or “Ensemble”."),
        ("Add `--lag x` or --max-size.", "Add “Lags” as x or “Max size”."),
        ("`formulant refit RUN DATA` estimates it.", "“Refit” estimates it."),
        ("Column `a b` and x--y stay.", "Column `a b` and x--y stay."),
    ],
)
def test_notes_name_fields_and_buttons(text, expected):
    assert spell_labels(text) == expected


@pytest.mark.parametrize(
    "box",
    [
        {"x": "a", "x0": 0.2, "x1": 0.7},
        {"x": "site", "x0": 0.5, "x1": 2.2},
        {"x": "date", "x0": "2021-01-01 05:00", "x1": "2024-06-01"},
    ],
)
def test_large_box_becomes_an_equivalent_condition(server, directory, box):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(size=(3000, 2)), columns=["a", "b c"])
    frame["site"] = rng.choice(["east", 'the "north"', "west"], 3000)
    frame["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.permutation(3000), "D")
    (frame := frame.mask(rng.uniform(size=frame.shape) < 0.05)).to_csv(directory / "many.csv")
    form = box | {"y": "b c", "y0": 0.9, "y1": 0.1}
    where = post_form(server, "tables/many.csv/exclude", form)["fields"]["where"]
    if box["x"] == "site":
        is_inside = frame.site.isin(['the "north"', "west"])
    else:
        is_inside = frame[box["x"]].between(box["x0"], box["x1"])
    expected = frame.index[~(is_inside & frame["b c"].between(0.1, 0.9))] + 1
    kept = read_table(directory / "many.csv", config=ReadConfig(where=where)).row_numbers
    assert kept.tolist() == expected.tolist()


def test_histogram_has_one_bar_per_small_integer():
    table = as_table({"few": [3, 4, 4, 5, 7, None], "vast": [-1e308, 0, 0, 1, 2, 1e308]})
    small_integers, extreme_values = (summarize_column(table, name) for name in table.names)
    assert (small_integers.bars, small_integers.missing_count, small_integers.range_text) == (
        [0.5, 1, 0.5, 0, 0.5],
        1,
        "3 to 7",
    )
    assert [bar for bar in extreme_values.bars if bar] == [0.25, 1, 0.25]


def test_two_servers_share_runs_and_forms(server, directory):
    with start_workbench(directory) as other:
        runs = [start_run(item, question="growth = light/300") for item in (server, other)]
        assert runs[0] != runs[1]
        wait_for_state(other, runs[1], lambda state: not state["running"])
    state = wait_for_state(server, runs[1], lambda state: "body" in state)
    assert shlex.split(state["commands"]) == ["formulant", "fit", "algae.csv", "growth = light/300"]
    form_page = send_request(server, "GET", state["again"])[1]
    assert 'name="question" value="growth = light/300"' in form_page


@pytest.mark.windows
def test_unfinished_run_is_marked_and_resumable(server, directory, monkeypatch):
    def raise_interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("formulant.rules.base_training.run_trials", raise_interrupt)
    options = ["--folds", 2, "--trials", 1, "--work", 30, "--out", directory / "interrupted.run"]
    assert formulant("rules", directory / "algae.csv", "growth > 0.5", *options).status == 130
    assert "unfinished: resume it" in send_request(server, "GET", "runs/interrupted.run")[1]
    state = wait_for_state(server, "interrupted.run", lambda state: state.get("resumable"))
    assert "“Resume” completes it" in state["status"]
    assert send_request(server, "POST", "runs/interrupted.run/resume", {"time": "10s"})[0] == 200
    state = wait_for_state(server, "interrupted.run", lambda state: not state["running"])
    assert (state["status"], state["resumable"], state["failure"]) == ("Saved.", False, "")


@pytest.mark.windows
def test_killed_server_leaves_search_saved(directory):
    with start_workbench(directory) as server:
        run = start_run(server, question="growth", time="1h")
        server.kill()
    next(_ for _ in iter_attempts() if (directory / run / "commands.json").exists())
    assert formulant("show", directory / run, "--json").json["status"] == "interrupted"
    assert formulant("resume", directory / run, "--work", 10).status == 0

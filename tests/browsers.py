"""Helpers that launch Chromium and workbench servers."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from functools import partial

import pytest
from playwright.sync_api import expect, sync_playwright
from processes import interrupt_process, start_formulant

CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
# On a new machine, the first search waits for its kernels to be compiled.
TIMEOUT_MS = 240_000
expect.set_options(timeout=TIMEOUT_MS)


@contextmanager
def launch_chromium():
    # The headless shell has no user interface to start, which saves many seconds in each launch.
    path = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    if path is None:
        abort = pytest.fail if os.environ.get("FORMULANT_NEEDS_CHROMIUM") else pytest.skip
        abort("The browser tests need `chromium-headless-shell` or `chromium` on the PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


@contextmanager
def open_strict_page(browser, **options):
    """Open a page that fails the test on any console error, dialog or non-local request.

    A test that expects an error removes it from `page.errors`.
    """
    with browser.new_context(reduced_motion="reduce", **options) as context:
        context.set_default_timeout(TIMEOUT_MS)
        page = context.new_page()
        errors = page.errors = []
        local_prefixes = ("file:", "data:", "blob:", "http://127.0.0.1:")
        page.on("console", lambda entry: entry.type == "error" and errors.append(entry.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on(
            "request",
            lambda request: request.url.startswith(local_prefixes) or errors.append(request.url),
        )
        yield page
        assert not errors


@contextmanager
def start_workbench(path):
    """Start `formulant ui` and yield its process, with the printed URL as `address`."""
    with start_formulant("ui", path, "--no-browser", stdout=subprocess.PIPE, text=True) as server:
        try:
            server.address = server.stdout.readline().strip()
            yield server
        finally:
            # A background job ignores SIGINT until uvicorn has installed its handler.
            for send in [partial(interrupt_process, server)] * 3 + [server.kill]:
                send()
                with suppress(subprocess.TimeoutExpired):
                    server.wait(timeout=5)


def wait_for_figures(page):
    """Wait for every figure and what-if, and return the number of figures."""
    expect(page.locator(".plot:not(:has(.main-svg)), output:not([data-outputs])")).to_have_count(0)
    return page.locator(".plot").count()


def read_what_if(page):
    """Return the first what-if panel's current inputs and its full-precision outputs."""
    root = page.locator(".what-if").first
    row = root.locator(".control label").evaluate_all(
        """labels => labels.map(({ children: [name, field] }) =>
            [name.textContent, field.valueAsNumber ?? field.value])"""
    )
    return dict(row), json.loads(root.locator("output").get_attribute("data-outputs"))


def has_no_horizontal_scroll(page):
    return page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")

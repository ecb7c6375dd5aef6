"""The kernel cache, observed through Numba's hit and miss counts in new processes."""

import json
import os
import platform
import shutil
import subprocess
import sys
import time

import llvmlite.binding
import pytest

from formulant.jit.cache import _read_payload
from formulant.jit.targets import list_supported_targets
from formulant.symbolic.search import prepare_kernels

CALLEE = """
from formulant.jit.compiler import routine

from toy.constants import OFFSET

@routine
def add_offset(value):
    return value + OFFSET
"""
CALLER = """
from formulant.jit.compiler import kernel

from toy import (
    callee,
)

@kernel
def run(value):
    return 2 * callee.add_offset(value)
"""
TOY_SCRIPT = """
import json, toy.caller, toy.unrelated
from formulant.jit.cache import is_cached

was_cached, value, stats = is_cached(toy), toy.caller.run(1), toy.caller.run.stats
print(json.dumps([value, was_cached, stats.cache_hits.total(), stats.cache_misses.total()]))
"""
# The value, `is_cached` before the call, the hit count and the miss count.
MISS, HIT = [22, False, 0, 1], [22, True, 1, 0]

WARM_UP = """
from toy.caller import run

def call_kernels():
    assert run(1) is None, "the kernel ran"
"""
LIST_UNUSED_AND_RECOMPILED = """
from formulant.jit.cache import get_kernels

run_small_jobs()
for kernel in get_kernels(formulant):
    is_entry_point = not kernel.__name__.startswith("_")
    if kernel.stats.cache_misses or (is_entry_point and not kernel.signatures):
        print(kernel)
"""


def run_python(script, directory=None, **environment):
    process = subprocess.run(
        [sys.executable, "-B", "-c", script],
        cwd=directory,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def create_toy_package(directory):
    """Create a package with one kernel, and return a function that calls it in a new process."""
    (directory / "toy").mkdir()
    sources = {"caller": CALLER, "callee": CALLEE, "constants": "OFFSET = 10", "unrelated": ""}
    for name, source in sources.items():
        (directory / "toy" / f"{name}.py").write_text(source)
    defaults = {
        "FORMULANT_CACHE": str(directory / "cache"),
        "FORMULANT_SIMD_WIDTH": "4",
        "NUMBA_BOUNDSCHECK": "0",
    }
    return lambda setup="", **environment: json.loads(
        run_python(setup + TOY_SCRIPT, directory, **defaults | environment)
    )


@pytest.fixture
def run_toy(tmp_path):
    return create_toy_package(tmp_path)


@pytest.fixture(scope="module")
def filled_cache(tmp_path_factory):
    directory = tmp_path_factory.mktemp("toy")
    assert create_toy_package(directory)() == MISS
    return directory / "cache"


@pytest.fixture
def cache_file(filled_cache, tmp_path):
    """The kernel of `run_toy`, which was compiled from equal sources in another directory."""
    (path,) = shutil.copytree(filled_cache, tmp_path / "cache").rglob("*.nbc")
    return path


@pytest.mark.usefixtures("cache_file")
def test_key_covers_transitive_imports_and_nothing_else(run_toy, tmp_path):
    (tmp_path / "toy/unrelated.py").write_text("OTHER = 1")
    assert run_toy() == HIT
    (tmp_path / "toy/constants.py").write_text("OFFSET = 20")
    assert run_toy() == [42, False, 0, 1]


def test_key_covers_simd_width_and_bounds_checks(run_toy, cache_file):
    content = cache_file.read_bytes()
    assert run_toy(FORMULANT_SIMD_WIDTH="8") == MISS
    assert run_toy(NUMBA_BOUNDSCHECK="1") == MISS
    assert cache_file.read_bytes() == content


def test_damaged_file_is_recompiled_and_replaced(run_toy, cache_file):
    content = cache_file.read_bytes()
    bit_flipped = content[:999] + bytes([content[999] ^ 1]) + content[1000:]
    for damaged in (b"", content[:999], bytes(len(content)), bit_flipped):
        cache_file.write_bytes(damaged)
        assert _read_payload(cache_file) is None
    assert run_toy() == MISS
    assert run_toy() == HIT


def test_unwritable_cache_compiles_in_memory(run_toy, tmp_path):
    (tmp_path / "cache").write_text("a file, so that not even root can create the directory")
    assert run_toy() == MISS


def test_failed_write_compiles_in_memory_and_leaves_no_file(run_toy, tmp_path):
    pytest.importorskip("resource")
    # As on a full disk, the file is created and then the write fails.
    setup = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    assert run_toy(setup) == MISS
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_only_caches_unused_for_30_days_are_evicted(run_toy, cache_file, tmp_path):
    def set_age(path, days):
        for entry in (path, path.parent):
            os.utime(entry, (time.time() - days * 24 * 3600,) * 2)

    set_age(cache_file, 31)
    assert run_toy() == HIT
    ages = {
        "stale-0123456789abcdef/run.nbc": 31,
        "recent-0123456789abcdef/run.nbc": 29,
        "thesis-0123456789abcdef/notes.txt": 31,
        "other-program/run.nbc": 31,
    }
    for name, days in ages.items():
        path = tmp_path / "cache" / name
        path.parent.mkdir()
        path.touch()
        set_age(path, days)
    assert run_toy(FORMULANT_SIMD_WIDTH="8") == MISS
    assert [(tmp_path / "cache" / name).exists() for name in ages] == [False, True, True, True]
    assert cache_file.exists()


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="targets are x86-64")
def test_bundle_is_used_only_where_the_processor_can_run_it(run_toy, tmp_path):
    target = list_supported_targets(llvmlite.binding.get_host_cpu_features().flatten())[-1]
    assert run_toy(FORMULANT_CACHE="bundle", **target.to_environment()) == MISS
    setup = "import formulant.jit.cache as c; c.BUNDLE_DIRECTORY = c.Path('bundle')"
    assert run_toy(setup) == HIT
    assert not (tmp_path / "cache").exists()
    assert run_toy(setup, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES="+sse2") == MISS


def test_second_process_fills_the_cache_without_running_a_kernel(run_toy, tmp_path):
    (tmp_path / "toy/warm_up.py").write_text(WARM_UP)
    setup = """
import os, toy.warm_up
from formulant.jit.warm_up import WarmUp

os.environ["PYTHONPATH"] = os.pathsep.join([os.getcwd(), os.environ.get("PYTHONPATH", "")])
assert WarmUp(toy, toy.warm_up.call_kernels, "toys")._start_compiler(".").wait() == 0
"""
    assert run_toy(setup) == HIT


def test_jobs_of_the_wheel_use_every_kernel_and_a_new_process_loads_them(pytestconfig):
    source = (pytestconfig.rootpath / "packaging/compile_kernels.py").read_text()
    source = "__name__ = 'imported'\n" + source + LIST_UNUSED_AND_RECOMPILED
    if run_python(source):  # the first call may have to compile
        assert run_python(source) == ""


def test_new_process_compiles_nothing_after_warm_up():
    prepare_kernels()
    script = "from formulant.symbolic.search import prepare_kernels; print(prepare_kernels())"
    assert run_python(script) == "False\n"

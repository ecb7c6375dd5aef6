"""Rules on imports that the import contracts cannot express."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import formulant

grimp = pytest.importorskip("grimp")

FIXTURES = Path(__file__).parents[1] / "runs/fixtures/format-1"
SOURCES = sorted(Path(formulant.__file__).parent.rglob("*.py"))
HEAVY_MODULES = {"numba", "sklearn", "pandas", "plotly", "scipy", "matplotlib"}


def list_loaded_modules(*arguments):
    script = (
        "import sys, contextlib\nfrom formulant.cli import main\n"
        "with contextlib.suppress(SystemExit): main(sys.argv[1:])\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    command = [sys.executable, "-c", script, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert process.stdout
    return set(process.stderr.split())


def test_no_two_modules_import_each_other():
    graph = grimp.build_graph("formulant", cache_dir=None)
    pairs = {
        frozenset((module, imported))
        for module in graph.modules
        for imported in graph.find_modules_directly_imported_by(module)
        if graph.direct_import_exists(importer=imported, imported=module)
    }
    assert not pairs


def test_no_module_is_imported_through_a_string():
    pattern = re.compile(r"\b(import_module|pkgutil|runpy|__import__)\b")
    importers = [path.name for path in SOURCES if pattern.search(path.read_text("utf-8"))]
    assert importers == ["caller.py"]  # it loads the user's simulator


def test_help_loads_no_numerical_library():
    assert not list_loaded_modules("fit", "--help") & {"numpy", "pyarrow", *HEAVY_MODULES}


@pytest.mark.parametrize("run", ["fit", "ensemble", "rules", "compare"])
def test_show_loads_no_heavy_library(run):
    assert not list_loaded_modules("show", FIXTURES / run) & HEAVY_MODULES


@pytest.mark.parametrize("run", ["fit", "ensemble", "rules"])
def test_predict_loads_no_heavy_library(run):
    loaded = list_loaded_modules("predict", FIXTURES / run, FIXTURES / run / "new.csv")
    assert not loaded & HEAVY_MODULES

"""The generated reference is current, and the public names are documented and typed."""

import ast
import runpy
from pathlib import Path

import pytest

import formulant

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["commands.md", "api.md"])
def test_reference_is_current(page):
    build_page = runpy.run_path(DOCS / "generate_reference.py")["PAGES"][page]
    assert (DOCS / page).read_text("utf-8") == build_page(), "Run docs/generate_reference.py."


@pytest.mark.parametrize("name", formulant.__all__)
def test_public_name_has_a_docstring_and_a_stub(name):
    stub = ast.parse(Path(formulant.__file__).with_suffix(".pyi").read_text("utf-8"))
    assert name in {alias.asname for statement in stub.body for alias in statement.names}
    member = getattr(formulant, name)
    is_exception = isinstance(member, type) and issubclass(member, Exception)
    assert "\n---" in member.__doc__ or is_exception

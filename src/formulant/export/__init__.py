"""Export of models as source code. Importing this package loads neither NumPy nor a generator."""

from __future__ import annotations  # so that `inspect.signature(export)` works

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from formulant.errors import InputError
from formulant.files import translate_write_errors, write_file

if TYPE_CHECKING:
    from formulant.export.program import Exportable


class Format(NamedTuple):
    """The display name and the file suffix of an export format."""

    label: str
    suffix: str


FORMATS: Mapping[str, Format] = {
    "python": Format("Python", ".py"),
    "xlsx": Format("Excel", ".xlsx"),
    "excel": Format("Excel cells", ".tsv"),
    "r": Format("R", ".R"),
    "c": Format("C", ".c"),
    "javascript": Format("JavaScript", ".mjs"),
    "sql": Format("SQL", ".sql"),
    "latex": Format("LaTeX", ".tex"),
    "sympy": Format("SymPy", ".py"),
    "jax": Format("JAX", ".py"),
    "pytorch": Format("PyTorch", ".py"),
    "onnx": Format("ONNX", ".onnx"),
}
_ALIASES = {"numpy": "python", "js": "javascript", "torch": "pytorch", "tex": "latex"}
_ALIASES |= {"scipy": "python", "desolve": "r"}


def export(
    model: Exportable, to: str, path: str | PathLike[str] | None = None, *, overwrite: bool = False
) -> str | bytes:
    """Generate code that computes the predictions of `model` without Formulant.

    Parameters
    ----------
    model : Formula, fitted estimator or loaded model
        The model to export.
    to : str
        A key of `FORMATS`, in any letter case.
    path : path-like, optional
        A file to write atomically. The suffix ``.xlsx`` turns ``"excel"`` into ``"xlsx"``.
    overwrite : bool, default False
        Whether an existing file at `path` is replaced.

    Returns
    -------
    str or bytes
        The source code; bytes for ``"onnx"`` and ``"xlsx"``.

    Raises
    ------
    InputError
        If the format is unknown or cannot hold the model, or `path` cannot be written.

    Examples
    --------
    >>> from formulant import Formula
    >>> export(Formula.parse("x^2"), "latex")
    'x^{2}\\n'
    """
    name = resolve_format(to)
    if name == "excel" and path is not None and Path(path).suffix.lower() == ".xlsx":
        name = "xlsx"
    # openpyxl builds a workbook in temporary files.
    with translate_write_errors(Path(path or "The export")):
        content = _generate_content(model, name)
    if path is not None:
        write_file(path, content, overwrite=overwrite)
    return content


def resolve_format(to: str) -> str:
    """Return the key of `FORMATS` that `to` names, in any letter case or by an alias."""
    name = _ALIASES.get(to.strip().lower(), to.strip().lower())
    if name not in FORMATS:
        raise InputError(f"`to` must be one of {', '.join(FORMATS)}, got {to!r}.")
    return name


def _generate_content(model: Exportable, name: str) -> str | bytes:
    # Generators are imported on demand: SymPy, ONNX and openpyxl are slow to load.
    from formulant.export import c, javascript, latex, ode, python, r, sql

    calculation, schema = model.calculation(), getattr(model, "schema", None)
    if calculation.initial_value_problem:
        return ode.generate_source(calculation, name)
    match name:
        case "latex":
            return latex.generate_source(calculation)
        case "excel" | "xlsx":
            from formulant.export import excel

            generate = excel.generate_cells if name == "excel" else excel.generate_workbook
            return generate(calculation, schema)
        case "sympy":
            from formulant.export import sympy

            return sympy.generate_source(calculation, schema)
        case "onnx":
            try:
                from formulant.export import onnx
            except ModuleNotFoundError as error:
                raise InputError(
                    f"`to=onnx` requires a package: pip install {error.name}"
                ) from None
            return onnx.generate_model(calculation, schema)
    generators = {
        "python": python.generate_numpy,
        "jax": python.generate_jax,
        "pytorch": python.generate_pytorch,
        "c": c.generate_source,
        "javascript": javascript.generate_source,
        "r": r.generate_source,
        "sql": sql.generate_query,
    }
    return generators[name](calculation, schema)

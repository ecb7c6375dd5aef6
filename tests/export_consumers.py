"""Runs each export in its real consumer, on a CSV file that is loaded as a user would load it."""

import atexit
import csv
import io
import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from processes import IS_WINDOWS

from formulant import Formula
from formulant.export import export

DEFAULT_CONSUMERS = ["python", "sympy", "c", "javascript", "sql", "duckdb", "postgresql", "onnx"]
OPTIONAL_CONSUMERS = ["r", "excel", "jax", "pytorch"]
CONSUMERS = DEFAULT_CONSUMERS + [
    pytest.param(name, marks=pytest.mark.consumers) for name in OPTIONAL_CONSUMERS
]
POSTGRESQL_BOOLEANS = {"true", "false", "t", "f", "yes", "no", "y", "n", "on", "off"}


def run_export(consumer, model, columns, directory):
    """Write `columns` to a CSV file, and return one list of values per output of the model."""
    path = directory / "rows.csv"
    # The index column keeps a row of missing values from being a blank line.
    pd.DataFrame(dict(columns)).to_csv(path, index_label="row index", lineterminator="\n")
    return RUNNERS[consumer](model, path)


def execute_module(source):
    namespace = {}
    exec(compile(source, "exported.py", "exec"), namespace)
    return namespace


def compile_latex(body, directory):
    # pdfLaTeX has no glyphs for these; the Unicode engines do.
    glyphs = "".join(rf"\DeclareUnicodeCharacter{{{ord(c):X}}}{{?}}" for c in "温度😀")
    preamble = rf"\documentclass{{article}}\usepackage{{amsmath}}{glyphs}"
    page = rf"{preamble}\begin{{document}}{body}\end{{document}}"
    (directory / "page.tex").write_text(page, "utf-8")
    return run_command("pdflatex", "-halt-on-error", "-no-shell-escape", "page.tex", cwd=directory)


def run_command(*command, **options):
    if not shutil.which(command[0]):
        skip_missing_consumer(f"The test needs the program {command[0]}.")
    process = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, **options)
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-2000:]
    return process.stdout


def skip_missing_consumer(reason):
    (pytest.fail if os.environ.get("FORMULANT_NEEDS_CONSUMERS") else pytest.skip)(reason)


def read_frame(path, **options):
    # "NA" is one of the labels under test.
    return pd.read_csv(path, keep_default_na=False, na_values=[""], **options)


def read_typed_inputs(model, path):
    """Load the inputs for a consumer with declared types: strings for text, else floats."""
    texts, numbers = read_frame(path, dtype=str), read_frame(path)
    return {
        name: texts[name].fillna("").to_numpy(object) if is_text else numbers[name].to_numpy(float)
        for name, is_text in model.calculation().inputs.items()
    }


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def transpose(rows):
    return [list(column) for column in zip(*rows, strict=True)]


def quote_identifier(name):
    return '"' + name.replace('"', '""') + '"'


def run_python(model, path, to="python"):
    namespace, frame = execute_module(export(model, to)), read_frame(path)
    outputs = namespace["predict_all"](frame) if "predict_all" in namespace else {}
    return [values.tolist() for values in (namespace["predict"](frame), *[*outputs.values()][1:])]


def run_sympy(model, path):
    namespace = execute_module(export(model, "sympy"))
    symbols, outputs = list(namespace["COLUMNS"].values()), list(namespace["OUTPUTS"].values())
    function = namespace.get("as_function", partial(namespace["lambdify"], symbols))(outputs)
    inputs = read_typed_inputs(model, path)
    with np.errstate(all="ignore"):
        outputs = function(*(inputs[name] for name in namespace["COLUMNS"]))
    outputs = [np.broadcast_to(values, len(read_frame(path))).tolist() for values in outputs]
    if "LABELS" in namespace:
        outputs[0] = [None if np.isnan(i) else namespace["LABELS"][int(i)] for i in outputs[0]]
    return outputs


def run_c(model, path):
    calculation, inputs = model.calculation(), read_typed_inputs(model, path)

    def format_literal(cell):
        if isinstance(cell, str):
            return '"' + "".join(f"\\{byte:o}" for byte in cell.encode()) + '"' if cell else "NULL"
        return "NAN" if np.isnan(cell) else repr(float(cell))

    lines = []
    for index in range(len(read_frame(path))):
        arguments = ", ".join(format_literal(values[index]) for values in inputs.values())
        lines.append(f"print_first(formulant_predict({arguments}));")
        if len(calculation.outputs) > 1:
            lines.append(f"print_rest(formulant_predict_all({arguments}));")
        lines.append('puts("");')
    names = (name.replace("(", "_").rstrip(")") for name in list(calculation.outputs)[1:])
    fields = "".join(f'printf("\\t%.17g", o.{name}_);' for name in names)
    export(model, "c", path.with_name("model.c"))
    path.with_name("main.c").write_text(
        '#include <stdio.h>\n#include "model.c"\n'
        + (
            'void print_first(const char *label) { printf("%s", label ? label : "nan"); }'
            if calculation.labels
            else 'void print_first(double value) { printf("%.17g", value); }'
        )
        + (f"void print_rest(struct formulant_outputs o) {{ {fields} }}" if fields else "")
        + "\n".join(["int main(void) {", *lines, "}\n"])
    )
    flags = ["-std=c99", "-pedantic", "-Wall", "-Werror", "-Wno-tautological-compare"]
    run_command("cc", *flags, "main.c", "-o", "main", "-lm", cwd=path.parent)
    rows = [line.split("\t") for line in run_command(path.with_name("main")).splitlines()]
    return transpose([[None if cell == "nan" else cell for cell in row] for row in rows])


def run_javascript(model, path):
    """Pass each row as typed values and as the strings of a CSV parser, which must agree."""
    export(model, "javascript", path.with_name("model.mjs"))
    frames = [read_frame(path), read_frame(path, dtype=str)]
    tables = [
        frame.astype(object).where(frame.notna(), None).to_dict("records") for frame in frames
    ]
    path.with_name("tables.json").write_text(json.dumps(tables))
    path.with_name("main.mjs").write_text("""
        import { readFileSync } from "node:fs";
        import * as model from "./model.mjs";
        const computeOutputs = (row) =>
          [model.predict(row), ...Object.values(model.predictAll?.(row) ?? {}).slice(1)];
        const tables = JSON.parse(readFileSync("tables.json", "utf8"));
        const outputs = tables.map((rows) => rows.map(computeOutputs));
        console.log(JSON.stringify(outputs, (_, v) => typeof v === "number" ? String(v) : v));
    """)
    from_values, from_strings = json.loads(run_command("node", "main.mjs", cwd=path.parent))
    assert from_values == from_strings
    return transpose(from_values)


def run_r(model, path):
    export(model, "r", path.with_name("model.R"))
    path.with_name("main.R").write_text("""
        invisible(Sys.setlocale("LC_ALL", "C.UTF-8"))
        source("model.R")
        data <- read.csv("rows.csv", check.names = FALSE, na.strings = "", stringsAsFactors = TRUE)
        outputs <- formulant_predict_all(data)
        stopifnot(identical(outputs[[1]], formulant_predict(data)))
        write.csv(outputs, "outputs.csv", na = "")
    """)
    run_command("Rscript", "main.R", cwd=path.parent)
    rows = read_rows(path.with_name("outputs.csv"))[1:]
    return transpose([[cell or None for cell in row[1:]] for row in rows])


def run_sqlite(model, path):
    """NUMERIC affinity stores integral values as integers, which SQLite would divide as such."""
    header, *rows = read_rows(path)
    with closing(sqlite3.connect(":memory:")) as database:
        fields = ", ".join(f"{quote_identifier(name)} NUMERIC" for name in header)
        database.execute(f"CREATE TABLE data ({fields})")
        database.executemany(f"INSERT INTO data VALUES ({', '.join('?' * len(header))})", rows)
        return transpose(database.execute(export(model, "sql")).fetchall())


def run_duckdb(model, path):
    if find_spec("duckdb") is None:
        skip_missing_consumer("The DuckDB tests need the package `duckdb`.")
    import duckdb

    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
        database.execute("CREATE TABLE data AS SELECT * FROM read_csv_auto(?)", [str(path)])
        return transpose(database.execute(export(model, "sql")).fetchall())


@cache
def start_postgresql():
    """Start a temporary server on a private Unix socket, and return a function that runs psql."""
    debian_directories = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    initdb = shutil.which(
        "initdb", path=os.pathsep.join([*debian_directories, *os.get_exec_path()])
    )
    if initdb is None or IS_WINDOWS:
        skip_missing_consumer("The PostgreSQL tests need the server's `initdb`, and Unix sockets.")
    binaries = Path(initdb).resolve().parent
    # Not under pytest's directory, which is private and may be too long for a socket path.
    directory = tempfile.mkdtemp(prefix="formulant-postgresql-")
    atexit.register(shutil.rmtree, directory)
    user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    if user:
        shutil.chown(directory, user)
    # Variables such as PGHOSTADDR would redirect the client to another server.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    environment |= {"PGDATA": f"{directory}/data", "PGCLIENTENCODING": "UTF8"}
    run_as_owner = partial(run_command, cwd=directory, user=user, env=environment)
    run_as_owner(initdb, "-U", "test", "--auth=trust", "-E", "UTF8", "--no-locale", "--no-sync")
    settings = f"-k {directory} -c listen_addresses= -c fsync=off -c jit=off"
    run_as_owner(binaries / "pg_ctl", "start", "--wait", "--log=server.log", "-o", settings)
    atexit.register(run_as_owner, binaries / "pg_ctl", "stop", "--mode=immediate")
    connection = ["--host", directory, "--username=test", "--dbname=postgres"]
    flags = ["--no-psqlrc", "--quiet", "--csv", "--tuples-only", "--set=ON_ERROR_STOP=1"]
    return partial(run_command, binaries / "psql", *connection, *flags, env=environment)


def infer_postgresql_type(cells):
    if {cell.lower() for cell in cells} <= POSTGRESQL_BOOLEANS:
        return "BOOLEAN"
    return "DOUBLE PRECISION" if pd.to_numeric(cells, errors="coerce").notna().all() else "TEXT"


def run_postgresql(model, path):
    fields = ", ".join(
        f"{quote_identifier(name)} {infer_postgresql_type(cells.dropna())}"
        for name, cells in read_frame(path, dtype=str).items()
    )
    script = f"""CREATE TEMPORARY TABLE data ({fields});
        \\copy data FROM 'rows.csv' (FORMAT csv, HEADER)
        {export(model, "sql")}"""
    output = start_postgresql()(input=script, cwd=path.parent)
    rows = csv.reader(io.StringIO(output))
    return transpose([[cell or None for cell in row or [""]] for row in rows])


def run_onnx(model, path):
    import onnx
    import onnxruntime

    content = export(model, "onnx")
    onnx.checker.check_model(content, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options)
    outputs = session.run(None, read_typed_inputs(model, path))
    return [[None if value == "" else value for value in values.tolist()] for values in outputs]


def recalculate_sheet(path, *options):
    """Open a file in LibreOffice, and return the computed values of its first sheet."""
    import openpyxl

    profile = f"-env:UserInstallation={(path.parents[1] / 'libreoffice').as_uri()}"
    conversion = ["--headless", *options, "--convert-to", "xlsx", "--outdir", "computed", path]
    run_command("soffice", profile, *conversion, cwd=path.parent)
    return openpyxl.load_workbook(path.parent / f"computed/{path.stem}.xlsx", data_only=True).active


def run_excel(model, path):
    import openpyxl
    from openpyxl.formula.translate import Translator

    calculation = model.calculation()
    input_count = len(calculation.inputs)
    workbook = openpyxl.load_workbook(io.BytesIO(export(model, "xlsx")))
    sheet = workbook.active
    input_names = [
        Formula.parse(n).columns[0] if n.startswith("elapsed(") else n for n in calculation.inputs
    ]
    formulas = {c.column: Translator(c.value, c.coordinate) for c in sheet[2][input_count:]}
    # Comma-separated UTF-8 in English, with the detection of Booleans.
    imported = recalculate_sheet(path, "--infilter=CSV:44,34,76,1,,1033,false,true")
    header = read_rows(path)[0]
    for row_number, row in enumerate(imported.iter_rows(min_row=2, values_only=True), 2):
        for column_number, name in enumerate(input_names, 1):
            sheet.cell(row_number, column_number, row[header.index(name)])
        for column_number, formula in formulas.items():
            text = formula.translate_formula(row_delta=row_number - 2)
            sheet.cell(row_number, column_number, text)
    workbook.save(path.with_name("model.xlsx"))
    sheet = recalculate_sheet(path.with_name("model.xlsx"))
    assert [cell.value for cell in sheet[1][:input_count]] == input_names
    last_column = input_count + len(calculation.outputs)
    rows = sheet.iter_rows(min_row=2, min_col=input_count + 1, max_col=last_column)
    return transpose([[None if c.data_type == "e" else c.value for c in row] for row in rows])


RUNNERS = {
    "python": run_python,
    "jax": partial(run_python, to="jax"),
    "pytorch": partial(run_python, to="pytorch"),
    "sympy": run_sympy,
    "c": run_c,
    "javascript": run_javascript,
    "r": run_r,
    "sql": run_sqlite,
    "duckdb": run_duckdb,
    "postgresql": run_postgresql,
    "onnx": run_onnx,
    "excel": run_excel,
}

"""The figures and sliders in the HTML report of a formula."""

from typing import Any

import numpy as np

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.formula.calculation import Calculation
from formulant.formula.expression import make_call
from formulant.models.protocol import get_probability_name
from formulant.report import figures
from formulant.report.base import StoredRun
from formulant.report.blocks import Block, Figures
from formulant.report.diagnostics import DiagnosticRows
from formulant.report.what_if import OTHER_LABEL, build_what_if
from formulant.symbolic.classification_model import BinaryFormula, ClassificationFormula
from formulant.symbolic.config import FitConfig
from formulant.symbolic.dataset import prepare_refit_dataset, prepare_relation_dataset
from formulant.symbolic.holdout import split_rows
from formulant.symbolic.model import FormulaModel, evaluate_left_side, get_evaluation_columns
from formulant.symbolic.regression.plot_data import build_plot_data, has_curve
from formulant.symbolic.result import FitResult
from formulant.tables import Table, Values, is_missing


def select_diagnostic_rows(result: FitResult, table: Table, run: StoredRun) -> DiagnosticRows:
    """Select the test rows, or all rows if there was no test."""
    config = run.read_config(FitConfig)
    if result.status == "refitted":
        dataset = prepare_refit_dataset(table, config, result)
    else:
        dataset = prepare_relation_dataset(table, config, result.spec.labels)
    if result.rows.test:
        return DiagnosticRows(dataset.table.take(split_rows(dataset).test), "test rows")
    return DiagnosticRows(dataset.table, "rows, which the formula has seen")


def build_curve_figures(
    result: FitResult, table: Table | None, max_row_count: int | None
) -> list[Block]:
    """Draw the data with the fitted curve, if the formula has one or two inputs."""
    if result.spec.labels or not has_curve(model := result.select_regression()):
        return []
    if table is not None and max_row_count and model.is_row_wise:
        table = DiagnosticRows(table, "rows").sample(max_row_count).table
    try:
        return [Figures([figures.build_curve_figure(build_plot_data(model, table))])]
    except InputError:  # such as a lag, whose range only the data can give
        return []


def build_fit_figures(model: FormulaModel, rows: DiagnosticRows, target_name: str) -> Figures:
    observed = evaluate_left_side(model.left, model.labels, rows.table)
    outputs = model.calculation().evaluate(get_evaluation_columns(rows.table))
    if not isinstance(model, ClassificationFormula):
        return Figures(rows.build_scatter_figures(observed, outputs["prediction"], target_name))
    drawn = _draw_boundary(model, rows.table, observed)
    if len(model.labels) == 2:
        is_defined = np.isfinite(outputs["f"])
        scores = {"formula": outputs["f"][is_defined]}
        drawn.append(figures.roc_figure(observed[is_defined] == 1, scores))
    drawn += _draw_calibration(model, observed, model.compute_probabilities(outputs)[0])
    return Figures(list(map(rows.add_caption, drawn)))


def build_what_if_blocks(
    result: FitResult, target_name: str, rows: DiagnosticRows | None
) -> list[Block]:
    """Of two classes, the sliders give the label and plot the probability of the second."""
    model, table = result.model, rows.table if rows else None
    if not isinstance(model, BinaryFormula):
        return build_what_if(target_name, model.calculation(), result.spec.schema, table)
    probability = get_probability_name(model.labels[1])
    outputs = {
        "prediction": make_call("step", model.margin),
        probability: make_call("logistic", model.right_sides[0]),
    }
    calculation = Calculation(outputs, model.labels)
    return build_what_if(target_name, calculation, result.spec.schema, table, plotted=probability)


def _draw_calibration(model: FormulaModel, observed: Floats, probabilities: Floats) -> list[Any]:
    """Draw the probability of the second of two classes, or else that of the predicted class."""
    is_defined = np.isfinite(probabilities).all(axis=0) & np.isfinite(observed)
    if not is_defined.any():
        return []
    observed, probabilities = observed[is_defined], probabilities[:, is_defined]
    if len(model.labels) == 2:
        event = f"“{model.labels[1]}”"
        return [figures.build_calibration_figure(observed == 1, probabilities[1], event)]
    is_correct, confidences = observed == probabilities.argmax(axis=0), probabilities.max(axis=0)
    return [figures.build_calibration_figure(is_correct, confidences, "the predicted class")]


def _draw_boundary(model: FormulaModel, table: Table, observed: Floats) -> list[Any]:
    import pandas as pd

    inputs = [name for name in table.names if name in model.calculation().inputs]
    # A formula of one column is drawn against any other numeric one.
    excluded = {*inputs, *model.get_required_columns(model.left)}
    others = [
        name for name in table.names if name not in excluded and table.get_kind(name) == "number"
    ]
    axes = [
        name
        for name in (*inputs, *others)
        if table.get_kind(name) != "date" and not is_missing(table[name]).all()
    ]
    if len(axes) < 2:
        return []
    labels = np.array([*model.labels, "no prediction"], dtype=object)
    calculation = Calculation({"class": model.formula.expression})

    def predict_labels(frame: pd.DataFrame) -> Any:
        codes = calculation.evaluate({name: frame[name].to_numpy() for name in frame})["class"]
        return labels[np.nan_to_num(codes.round(), nan=-1).astype(np.int64)]

    def hide_unused_labels(name: str) -> Values:
        if table.get_kind(name) != "text":
            return table[name]
        is_listed = np.isin(table[name], ["", *model.spec.schema[name].labels])
        return np.where(is_listed, table[name], OTHER_LABEL)

    frame = pd.DataFrame({name: hide_unused_labels(name) for name in (*axes[:2], *inputs)})
    return [figures.boundary_figure(predict_labels, frame, labels[observed.astype(np.int64)])]

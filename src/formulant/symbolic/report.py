"""The description of a formula search's result."""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import zip_longest

from formulant.formula.expression import Column, Expression, Unknown, get_column_names, make_call
from formulant.formula.parsing import parse_expression
from formulant.formula.printing import drop_where_clause, format_number, to_text
from formulant.models.protocol import Score
from formulant.models.text import Cell
from formulant.report import figures
from formulant.report.base import Report
from formulant.report.blocks import (
    Block,
    Equation,
    FrontBlock,
    Graphics,
    Paragraph,
    Section,
    TableBlock,
)
from formulant.report.diagnostics import DiagnosticRows
from formulant.report.summaries import (
    build_baseline_blocks,
    build_confusion_table,
    build_notes_section,
    build_score_table,
    infer_target_std,
    summarize_names,
)
from formulant.symbolic.additive import report as additive_report
from formulant.symbolic.classification_model import BinaryFormula, MulticlassFormula
from formulant.symbolic.losses import get_error_name
from formulant.symbolic.model import FormulaModel
from formulant.symbolic.regression.records import Parametrization
from formulant.symbolic.regression.report import build_group_sections, build_parameter_blocks
from formulant.symbolic.result import Constant, FitResult, FrontEntry, ScoredRows
from formulant.tables.names import format_count, join_words

_STATUS_TEXTS = {
    "searching": "A checkpoint after {}: `formulant resume` continues from it.",
    "interrupted": "Interrupted after {}: `formulant resume` continues from there.",
    "finished": "Searched for {}.",
    "exact": "The fit was exact after {}.",
}
# In order of rising influence on the formula.
_SCORED_ROWS: dict[ScoredRows, str] = {
    "test": "{} that influenced nothing ({rows.test_split})",
    "validation": "{} ({rows.validation_split})",
    "fitted": "the {} of its own table, none of them held out",
}
_VALIDATION_CAVEAT = (
    "For these scores its constants came from the other rows. The validation rows did help to"
    " select it, so new rows may score a little worse."
)
_CROSS_VALIDATION_CAVEAT = (
    "Each row was predicted with constants fitted on the other folds. The structure was chosen on"
    " all rows, so new rows may score worse."
)
_POLE_WARNING = "It may be infinite or undefined within or near the range of the data."
_MAX_HOVER_LENGTH = 70
# The figures of a formula that is not the chosen one show a sample, to keep the file small.
_ALTERNATIVE_ROW_COUNT = 1200


class FitReport(Report[FitResult]):
    @property
    def title(self) -> str:
        return f"A formula for {_format_name(self.result.model.left)}"

    def build_answer(self, result: FitResult) -> Iterator[Block]:
        model, entry = result.model, result.entry
        inputs = summarize_names(get_column_names(model.formula.expression))
        verb = "classifies" if model.labels else "gives"
        subject = _describe_formula(result)
        yield Paragraph(f"{subject} {verb} {_format_name(model.left)} from {inputs}.", "lead")
        parametrization, is_curve = entry.parametrization, _is_curve(result)
        if parametrization and (is_curve or parametrization.by or entry.name):
            yield _build_template_equation(model, parametrization)
        if entry.additive:
            yield from additive_report.build_equations(model)
        elif not (parametrization and parametrization.by):
            yield from _build_equations(model)
        if len(entry.functions) > 1 and not is_curve:
            for name, text in entry.functions.items():
                yield Equation(Column(name), parse_expression(text))
        yield Graphics(partial(self._build_curve_figure, result))
        if parametrization:
            yield from build_parameter_blocks(parametrization)
        if result.alternatives and result.chosen == result.recommended:
            count = format_count(len(result.alternatives), "other formula")
            yield Paragraph(f"The structure is uncertain: it ties with {count}, below.", "aside")
        if entry.has_pole:
            yield Paragraph(_POLE_WARNING, "warning")
        if not entry.additive:  # which weights its rows equally
            yield from (Paragraph(text, "aside") for text in result.noise.describe_model())
        if scored := _select_headline_score(result):
            rows, score, description = scored
            is_cross_validated = rows == "validation" and result.rows.folds > 0
            mean = "the training mean" if is_cross_validated else "their mean"
            target_std = _infer_target_std(result, rows)
            yield from build_baseline_blocks(score, description, target_std, mean)
            if is_cross_validated:
                yield Paragraph(_CROSS_VALIDATION_CAVEAT, "aside")
            elif rows == "validation":
                yield Paragraph(_VALIDATION_CAVEAT, "aside")
            if _is_transformed(result):
                text = f"Scores are of {to_text(model.left)} itself, not of {result.spec.left}."
                yield Paragraph(text, "aside")
        elif result.status == "searching":
            yield Paragraph("It is scored beside a baseline when the search ends.", "aside")

    @cached_property
    def front(self) -> FrontBlock | None:
        result, entries = self.result, self.result.entries
        if result.status not in _STATUS_TEXTS or _is_curve(result):
            return None
        sizes = [entry.size for entry in entries]
        texts = [
            _format_entry(entry)
            + _format_curve_name(entry.name)
            + "   (has a pole)" * entry.has_pole
            for entry in entries
        ]
        errors = {"training": [entry.training_error for entry in entries]}
        if result.entry.parametrization and result.entry.parametrization.by:
            errors["leave-one-out"] = [entry.validation_error for entry in entries]
        elif result.rows.validation:
            errors["validation"] = [entry.validation_error for entry in entries]
        rows: list[list[Cell]] = list(map(list, zip(sizes, *errors.values(), texts, strict=True)))
        measure, left = get_error_name(result.loss), "f" if result.spec.labels else result.spec.left
        caption = f"Pareto front: the best formula of each size for {left}, with its {measure}."
        table = TableBlock(
            ["size", *errors, "formula"], rows, caption, sizes.index(result.chosen), True
        )
        hover_texts = [
            text[:_MAX_HOVER_LENGTH] + "…" * (len(text) > _MAX_HOVER_LENGTH) for text in texts
        ]
        return FrontBlock(
            "Pick a formula",
            table,
            lambda: figures.front_figure(
                sizes, errors, descriptions=hover_texts, picked=result.chosen, measure=measure
            ),
            result.recommended,
        )

    def build_details(self, result: FitResult) -> Iterator[Section]:
        if result.entry.additive:
            curves = Graphics(partial(self._build_term_figures, result))
            yield Section("Terms", [additive_report.build_term_table(result), curves])
        if result.alternatives is not None:
            yield Section("Equally good formulas", list(_build_alternatives(result)))
        blocks: list[Block] = [Graphics(partial(self._build_fit_figures, result))]
        if result.model.labels and (scored := _select_headline_score(result)):
            blocks.append(build_confusion_table(*scored[1:]))
        yield Section("How it fits", blocks)
        yield Section("What if", [Graphics(partial(self._build_what_if, result))])
        if parametrization := result.entry.parametrization:
            yield from build_group_sections(parametrization)
        has_estimates = result.entry.name or (parametrization and parametrization.by)
        if result.earlier or not (_is_curve(result) or has_estimates):
            yield Section("Constants", list(_build_constants(result)))
        yield Section("Scores", list(_build_scores(result)))
        yield Section("Rows and search", [Paragraph(text) for text in _describe_search(result)])
        shown = parametrization.warnings if parametrization else ()
        yield from build_notes_section([note for note in result.notes if note not in shown])

    def _build_curve_figure(self, result: FitResult) -> Iterator[Block]:
        from formulant.symbolic.figures import build_curve_figures

        if result.status != "searching":
            is_chosen = result.chosen == self.result.chosen
            row_count = None if is_chosen else _ALTERNATIVE_ROW_COUNT
            yield from build_curve_figures(result, self.table, row_count)

    def _build_fit_figures(self, result: FitResult) -> Iterator[Block]:
        from formulant.symbolic.figures import build_fit_figures

        if rows := self._diagnostic_rows:
            is_chosen = result.chosen == self.result.chosen
            rows = rows if is_chosen else rows.sample(_ALTERNATIVE_ROW_COUNT)
            yield build_fit_figures(result.model, rows, _format_name(result.model.left))

    def _build_term_figures(self, result: FitResult) -> Iterator[Block]:
        from formulant.symbolic.additive.figures import build_term_figures

        if (rows := self._diagnostic_rows) and (shrinkage := result.entry.additive):
            name = _format_name(result.model.relation.left)
            yield build_term_figures(result.model, shrinkage, rows.table, name)

    def _build_what_if(self, result: FitResult) -> Iterator[Block]:
        from formulant.symbolic.figures import build_what_if_blocks

        name = _format_name(result.model.left)
        yield from build_what_if_blocks(result, name, self._diagnostic_rows)

    @cached_property
    def _diagnostic_rows(self) -> DiagnosticRows | None:
        from formulant.symbolic.figures import select_diagnostic_rows

        if self.run is None or self.table is None:
            return None
        return select_diagnostic_rows(self.result, self.table, self.run)


def _format_entry(entry: FrontEntry) -> str:
    """Return the right sides or, for groups, the template and the parameters that vary."""
    parametrization = entry.parametrization
    if entry.additive:
        return additive_report.summarize_entry(entry)
    if not (parametrization and parametrization.by):
        return "; ".join(map(drop_where_clause, entry.right_sides))
    varying = [name for name in parametrization.names if name not in parametrization.shared]
    detail = f"{', '.join(varying)} by {parametrization.by}" if varying else "all shared"
    return f"{parametrization.template}   ({detail})"


def _is_curve(result: FitResult) -> bool:
    """Whether the result is of a given formula, all of whose parameters have estimates."""
    parametrization = result.entry.parametrization
    if parametrization is None or len(result.entries) > 1 or result.rows.validation:
        return False
    if result.entry.validation_error is not None:  # of a search by group
        return False
    return {item.name for item in parametrization.estimates} == set(parametrization.names)


def _build_template_equation(model: FormulaModel, parametrization: Parametrization) -> Equation:
    right = parametrization.expression
    return Equation(model.relation.left, make_call("logistic", right) if model.labels else right)


def _build_equations(model: FormulaModel) -> Iterator[Block]:
    if isinstance(model, MulticlassFormula):
        for label, right in zip(model.labels, model.right_sides, strict=True):
            yield Equation(Unknown("f", (Column(label),)), right)
        yield Paragraph(model.describe_output(), "aside")
        return
    if not model.labels and model.left != model.relation.left:
        yield Equation(model.relation.left, model.right_sides[0])
    yield Equation(model.left, model.formula.expression)
    if isinstance(model, BinaryFormula):
        yield Equation(Column("f"), model.margin)
        yield Paragraph(model.describe_output(), "aside")
    elif not isinstance(model.left, Column):
        target = model.relation.target
        yield Paragraph(f"It cannot be solved for {target}, so it predicts {model.spec.left}.")


def _format_curve_name(name: str | None) -> str:
    return f"   ({name})" if name else ""


def _build_alternatives(result: FitResult) -> Iterator[Block]:
    if not result.alternatives:
        yield Paragraph("None of the other formulas that were tried fits as well by the criterion.")
        return
    rows: list[list[Cell]] = [
        [item.size, f"{item.excess_length:+.1f}", item.formula + _format_curve_name(item.name)]
        for item in result.alternatives
    ]
    caption = (
        "The data do not settle the structure: these fit as well as the recommended formula."
        " The excess is their extra description length, in nats."
    )
    yield TableBlock(["size", "excess", "formula"], rows, caption)
    if result.disagreements:
        texts = (item.describe() for item in result.disagreements)
        yield Paragraph(" ".join([*texts, "Measure there next to decide between them."]))


def _build_constants(result: FitResult) -> Iterator[Block]:
    if result.status == "searching":
        yield Paragraph("They come from the training rows.")
    elif result.entry.constants:
        header, columns = ["value", "standard error"], [result.entry.constants]
        if result.earlier:
            header = ["old", "standard error", "new", "standard error"]
            columns.insert(0, result.earlier.constants)
        rows = [
            [cell for constant in row for cell in _format_constant(constant)]
            for row in zip_longest(*columns)
        ]
        fitted = format_count(result.rows.training + result.rows.validation, "row")
        fitted = f"the {fitted} outside the test" if result.rows.test else fitted
        yield TableBlock(header, rows, f"In the order of the formula, fitted on {fitted}.")


def _format_constant(constant: Constant | None) -> tuple[str, str]:
    if constant is None:
        return "", ""
    error = constant.standard_error
    error_text = "unknown" if error is None else format_number(float(f"{error:.2g}"))
    return format_number(constant.value), error_text


def _build_scores(result: FitResult) -> Iterator[Block]:
    names: dict[ScoredRows, str] = {
        "fitted": "fitted on",
        "validation": "cross-validation" if result.rows.folds else "validation",
        "test": "test",
    }
    fitted, counts = result.entry.scores.get("fitted"), result.rows
    if result.status == "given":
        names["fitted"] = "all"
    elif fitted and fitted.rows + fitted.unpredicted < counts.training + counts.validation:
        names["fitted"] = "fitted on (a sample)"
    scores = {names[rows]: score for rows, score in result.entry.scores.items()}
    if result.earlier and result.earlier.scores:
        scores = {"with the old constants": result.earlier.scores["fitted"], **scores}
    if scores:
        yield build_score_table(scores)


def _describe_search(result: FitResult) -> Iterator[str]:
    rows, effort = result.rows, result.effort
    counts = {
        "for training": rows.training,
        f"for validation ({rows.validation_split})": rows.validation,
        f"for the test ({rows.test_split})": rows.test,
        "not fitted (see the notes)": rows.usable - rows.training - rows.validation - rows.test,
    }
    if rows.training < rows.usable:
        parts = [f"{count:,} {role}" for role, count in counts.items() if count]
        yield f"Of {format_count(rows.usable, 'usable row')}: {join_words(parts)}."
    if rows.withheld:
        yield (
            f"Of the training rows, {rows.withheld:,} joined only the final fit, since they repeat"
            " a validation row's inputs or have no date."
        )
    if result.status in _STATUS_TEXTS:
        seconds = f"{effort.seconds:.3g}" if effort.seconds < 100 else f"{effort.seconds:,.0f}"
        yield _STATUS_TEXTS[result.status].format(f"{seconds} s ({effort.work:,} units of work)")


def _format_name(left: Expression) -> str:
    return left.name if isinstance(left, Column) else to_text(left)


def _is_transformed(result: FitResult) -> bool:
    """With a left side such as log(y), the front is in that scale but predictions are of y."""
    return result.model.left != result.model.relation.left


def _describe_formula(result: FitResult) -> str:
    if result.status in ("given", "refitted"):
        return f"The {result.status} formula"
    if _is_curve(result):
        return "The fitted formula"
    noun = f"{result.entry.name} model" if result.entry.name else "formula"
    noun = "additive formula" if result.entry.additive else noun
    if result.chosen != result.recommended:
        return f"The picked {noun}, of size {result.chosen},"
    if result.status == "searching":
        return "The best formula so far"
    return f"Recommended: this {noun} of size {result.chosen}"


def _select_headline_score(result: FitResult) -> tuple[ScoredRows, Score, str] | None:
    """Return the score on the rows that had the least influence, with a description of them."""
    for rows, template in _SCORED_ROWS.items():
        if rows == "validation" and _is_curve(result):  # nothing was selected
            continue
        if (score := result.entry.scores.get(rows)) and score.rows:
            if rows == "validation" and (counts := result.rows).folds:
                method = f"{counts.folds}-fold cross-validation ({counts.fold_split})"
                return rows, score, f"{format_count(score.rows, 'row')} in {method}"
            noun = "row" if rows == "fitted" else f"{rows} row"
            return rows, score, template.format(format_count(score.rows, noun), rows=result.rows)
    return None


def _infer_target_std(result: FitResult, rows: ScoredRows) -> float | None:
    """An exact formula's score does not reveal it, but another's on the same rows does."""
    chosen = result.entry.scores[rows]
    others = (entry.scores.get(rows) for entry in result.entries)
    scores = [chosen, *(score for score in others if score and score.rows == chosen.rows)]
    return next(filter(None, map(infer_target_std, scores)), None)

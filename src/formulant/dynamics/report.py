"""The description of a dynamical system."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from formulant.dynamics.model import SystemModel
from formulant.dynamics.parsing import build_left_side
from formulant.dynamics.records import SystemEntry, TrajectoryScore
from formulant.dynamics.result import DynamicsResult
from formulant.formula.expression import (
    Column,
    Expression,
    bind_parameters,
    substitute_parameters,
)
from formulant.formula.printing import to_text
from formulant.models.text import Cell, format_level
from formulant.report import figures
from formulant.report.base import Report
from formulant.report.blocks import (
    Block,
    Equation,
    FrontBlock,
    Graphics,
    Metric,
    MetricPanel,
    Paragraph,
    Section,
    TableBlock,
)
from formulant.report.summaries import build_notes_section
from formulant.symbolic.regression.report import ESTIMATE_HEADER, format_estimate
from formulant.tables.names import format_count, format_list

if TYPE_CHECKING:
    import plotly.graph_objects as go

_MAX_LISTED_STATES = 60
_STATUS_TEXTS = {
    "searching": "A checkpoint after {}: `formulant resume` continues from it.",
    "interrupted": "Interrupted after {}: `formulant resume` continues from there.",
    "finished": "Searched for {}.",
}


class DynamicsReport(Report[DynamicsResult]):
    @property
    def title(self) -> str:
        return f"Differential equations for {format_list(self.result.spec.states)}"

    def build_answer(self, result: DynamicsResult) -> Iterator[Block]:
        spec, entry, model = result.spec, result.entry, result.model
        rows = format_count(entry.scores["fitted"].rows, "row")
        subject = "The equations" if not result.is_searched else f"The system of size {entry.size}"
        experiments = format_count(len(spec.experiments), "experiment")
        yield Paragraph(f"{subject}, fitted to {rows} of {experiments}.", "lead")
        if result.is_searched:
            yield from _build_equations(model, [f.expression for f in model.equations.values()])
        else:
            yield from _build_parameter_blocks(result)
        if result.chosen == result.recommended:
            yield from (Paragraph(text, "warning") for text in result.warnings)
        yield from _build_score_blocks(result)
        yield Graphics(partial(self._build_figures, result))

    @cached_property
    def front(self) -> FrontBlock | None:
        result = self.result
        if not result.is_searched:
            return None
        sizes = [entry.size for entry in result.entries]
        texts = [_summarize_system(SystemModel(result.spec, entry)) for entry in result.entries]
        errors = [entry.error for entry in result.entries]
        scores = map(_get_held_out, result.entries)
        ratios = [score.persistence_ratio if score else None for score in scores]
        measures: dict[str, Sequence[Cell]] = {"error": errors}
        if any(ratios):
            measures["held-out ratio"] = ratios
        table = TableBlock(
            ["size", *measures, "right sides"],
            list(zip(sizes, *measures.values(), texts, strict=True)),
            "Pareto front: the best system of each size. Its error is relative to the standard"
            " deviation of the states, and its held-out error to that of persistence.",
            marked=sizes.index(result.chosen),
            ends_in_code=True,
        )
        build_figure = partial(
            _build_front_figure, sizes, errors, [text[:70] for text in texts], result.chosen
        )
        return FrontBlock("Pareto front", table, build_figure, result.recommended)

    def build_details(self, result: DynamicsResult) -> Iterator[Section]:
        if result.is_searched and result.entry.parameters:
            caveat = Paragraph("The intervals take the structure as given.", "aside")
            yield Section("Constants", [*_build_parameter_blocks(result), caveat])
        yield Section("Initial states", [_build_initial_table(result)])
        status = _STATUS_TEXTS[result.status].format(f"{result.effort.seconds:.2g} s")
        is_noteworthy = result.is_searched or result.status != "finished"
        yield from build_notes_section([*result.notes, *[status] * is_noteworthy])

    def _build_figures(self, result: DynamicsResult) -> Iterator[Block]:
        from formulant.dynamics.figures import build_fit_figures  # loads Plotly and Numba

        yield from build_fit_figures(result, self.table, result.chosen == self.result.chosen)


def _build_front_figure(
    sizes: Sequence[int], errors: Sequence[float], texts: Sequence[str], chosen: int
) -> go.Figure:
    series = {"trajectory": errors}
    return figures.front_figure(sizes, series, descriptions=texts, picked=chosen, measure="Error")


def _build_equations(model: SystemModel, right_sides: Sequence[Expression]) -> Iterator[Block]:
    for state, right_side in zip(model.spec.states, right_sides, strict=True):
        yield Equation(build_left_side(state, model.spec.time), right_side)


def _build_parameter_blocks(result: DynamicsResult) -> Iterator[Block]:
    model = result.model
    names = {name: Column(name) for name in model.values}
    yield from _build_equations(
        model, [substitute_parameters(side, names) for side in model.templates]
    )
    if estimates := result.entry.parameters:
        yield TableBlock(
            ["parameter", *ESTIMATE_HEADER],
            [[item.name, *format_estimate(item)] for item in estimates],
            f"Parameters, with {format_level(result.level)} confidence intervals.",
        )


def _build_initial_table(result: DynamicsResult) -> TableBlock:
    spec, estimates = result.spec, result.entry.initial_states
    rows: list[list[Cell]] = []
    for index, item in enumerate(estimates[:_MAX_LISTED_STATES]):
        experiment = spec.experiments[index // len(spec.states)]
        start = ", ".join(filter(None, [experiment.label, spec.format_time(experiment.start)]))
        rows.append([start, item.name, *format_estimate(item)])
    is_cut = len(estimates) > len(rows)
    caption = f"The first {len(rows)}; the JSON output has all." if is_cut else ""
    return TableBlock(["start", "state", *ESTIMATE_HEADER], rows, caption)


def _build_score_blocks(result: DynamicsResult) -> Iterator[Block]:
    entry = result.entry
    fitted, held_out = entry.scores["fitted"], _get_held_out(entry)
    metrics = [Metric("R²", fitted.r2, "of the fitted rows")]
    if held_out is None:
        yield MetricPanel(metrics)
        return
    metrics.append(Metric("held-out ratio", held_out.persistence_ratio, "RMSE over persistence"))
    yield MetricPanel(metrics)
    by_state = {score.state: score for score in held_out.states}
    rows: list[list[Cell]] = []
    for score in fitted.states:
        other = by_state.get(score.state)
        errors = [other.rmse, other.persistence_rmse] if other else [None, None]
        rows.append([score.state, score.r2, score.rmse, *errors])
    header = ["state", "R²", "RMSE", "held-out RMSE", "persistence RMSE"]
    yield TableBlock(header, rows)
    yield Paragraph(_describe_held_out_rows(result, held_out), "aside")


def _describe_held_out_rows(result: DynamicsResult, score: TrajectoryScore) -> str:
    text = f"Held out: {format_count(score.rows, 'row')} ({result.split})"
    if "test" in result.entry.scores:
        text += ", which influenced neither the equations nor their parameters."
    else:
        text += ", simulated with parameters that were refitted without them."
        text += " The structure was chosen on all rows." * result.is_searched
    if result.split == "other experiments":
        text += " The initial state of each was estimated from its own rows."
    if any(item.rmse is None for item in score.states):
        text += " That simulation diverged."
    return text


def _get_held_out(entry: SystemEntry) -> TrajectoryScore | None:
    return entry.scores.get("test") or entry.scores.get("validation")


def _summarize_system(model: SystemModel) -> str:
    values = {name: float(f"{value:.4g}") for name, value in model.values.items()}
    return "; ".join(to_text(bind_parameters(side, values)) for side in model.templates)

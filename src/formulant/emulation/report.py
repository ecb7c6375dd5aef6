"""The description of a study: an ensemble for each output, and how the error fell."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec.structs import astuple

from formulant.emulation.confirmation import Confirmation
from formulant.emulation.result import TOO_FEW_DESIGNS_MESSAGE, HistoryEntry, StudyResult
from formulant.ensemble.decisions.config import THRESHOLD_PREFIX
from formulant.ensemble.model import Ensemble
from formulant.ensemble.report import build_ensemble_answer, build_ensemble_details
from formulant.models.text import Cell, format_readable
from formulant.report import figures
from formulant.report.base import Report
from formulant.report.blocks import Block, Figures, Graphics, Paragraph, Section, TableBlock
from formulant.report.summaries import build_notes_section, summarize_names
from formulant.tables.names import format_count


class StudyReport(Report[StudyResult]):
    @property
    def title(self) -> str:
        names = list(self.result.outputs)
        return f"A study of {summarize_names(names)}" if names else "A study"

    def build_answer(self, result: StudyResult) -> Iterator[Block]:
        if result.goal:
            yield from _build_goal(result.goal, result.confirmations)
        for output in result.outputs.values():
            yield from build_ensemble_answer(output)
        text = (
            f"{format_count(result.finished_count, 'run')}, of which {result.failed_count} failed"
        )
        text += f", and {result.pending_count} more are planned" * bool(result.pending_count)
        if result.outputs:
            yield Paragraph(f"The simulator made {text}.")
        else:
            yield Paragraph(f"{text}. {TOO_FEW_DESIGNS_MESSAGE}", "lead")

    def build_details(self, result: StudyResult) -> Iterator[Section]:
        for name, output in result.outputs.items():
            suffix = f" for {name}" * (len(result.outputs) > 1)
            for section in build_ensemble_details(output, lambda: self.table):
                yield replace(section, title=section.title + suffix)
        if result.outputs:
            yield Section("Inputs", [_build_input_table(result)])
        if result.history:
            yield Section("Progress", list(_build_progress(result.history)))
        yield from build_notes_section(result.notes)


def _build_goal(goal: str, confirmations: Sequence[Confirmation]) -> Iterator[Block]:
    if not confirmations:
        yield Paragraph(f"The goal is to {goal}. No run has tested its answer yet.")
        return
    last, confirmed_count = confirmations[-1], sum(item.confirmed for item in confirmations)
    if goal.startswith(THRESHOLD_PREFIX):
        count = format_count(len(confirmations), "design")
        verdict = f"Of {count} on the predicted threshold, real runs put {confirmed_count}"
        verdict += " within the predicted interval."
    elif last.confirmed:
        ((objective, value),) = last.objectives.items()
        verdict = f"Real runs confirm the last design below, with {objective} at"
        verdict += f" {format_readable(value)}."
    else:
        verdict = "Real runs did not confirm the predicted optimum. Raise the budget to continue."
    yield Paragraph(f"The goal is to {goal}. {verdict}", "lead")
    rows: list[list[Cell]] = [
        [
            *map(str, item.inputs.values()),
            *(text for name in last.predicted for text in _format_outcome(item, name)),
            "yes" if item.confirmed else "no",
        ]
        for item in confirmations
    ]
    outcomes = (f"{kind} {name}" for name in last.predicted for kind in ("predicted", "observed"))
    yield TableBlock([*last.inputs, *outcomes, "confirmed"], rows, has_names_in_header=True)


def _format_outcome(confirmation: Confirmation, name: str) -> tuple[str, str]:
    prediction, lower, upper = map(format_readable, astuple(confirmation.predicted[name]))
    observed = format_readable(confirmation.observed.get(name, "failed"))
    return f"{prediction} ({lower} to {upper})", observed


def _build_input_table(result: StudyResult) -> TableBlock:
    outputs = result.outputs.values()
    ensembles = [output.ensemble for output in outputs]
    rows = [
        [
            name,
            _describe_domain(name, ensembles),
            *(f"{output.importance.get(name, 0):.0%}" for output in outputs),
        ]
        for name in dict.fromkeys(name for ensemble in ensembles for name in ensemble.defaults)
    ]
    header = ["input", "sampled", *(f"importance for {name}" for name in result.outputs)]
    return TableBlock(header, rows, "What the runs covered, and how much each input matters.")


def _describe_domain(name: str, ensembles: Sequence[Ensemble]) -> str:
    users = (ensemble for ensemble in ensembles if name in ensemble.defaults)
    ensemble = max(users, key=lambda ensemble: len(ensemble.columns[name].labels))
    if labels := ensemble.list_labels(name):
        return summarize_names(labels, "label")
    column = ensemble.columns[name]
    return f"{format_readable(column.low)} to {format_readable(column.high)}"


def _build_progress(history: Sequence[HistoryEntry]) -> Iterator[Block]:
    names = [name for name in history[-1].errors if all(name in entry.errors for entry in history)]
    errors = {name: [entry.errors[name] for entry in history] for name in names}
    run_counts = [entry.runs for entry in history]
    yield Graphics(lambda: [Figures([figures.build_progress_figure(errors, run_counts)])])
    rows: list[list[Cell]] = [[entry.runs, *map(entry.errors.get, names)] for entry in history]
    caption = "The cross-fitted RMSE, as a fraction of the standard deviation."
    yield TableBlock(["runs", *names], rows, caption)

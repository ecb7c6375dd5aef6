"""The description of a comparison, for text and HTML."""

from collections.abc import Iterator, Sequence

from formulant.comparison.result import CompareResult, Comparison, PairTest
from formulant.metrics import MEASURES, format_score
from formulant.models.text import Cell
from formulant.report import figures
from formulant.report.base import Report
from formulant.report.blocks import Block, Figures, Graphics, Paragraph, Section, TableBlock
from formulant.report.summaries import build_notes_section
from formulant.tables.names import format_count

_SECONDARY_MEASURES = ("r2", "rmse", "mae", "accuracy", "balanced_accuracy", "auc")


class CompareReport(Report[CompareResult]):
    @property
    def title(self) -> str:
        return f"Learners compared on {self.result.target}"

    def build_answer(self, result: CompareResult) -> Iterator[Block]:
        comparison = result.comparison
        yield Paragraph(comparison.verdict, "lead")
        yield _build_score_table(comparison)
        for model in comparison.models:
            if failures := model.failures:
                yield Paragraph(
                    f"{model.name} failed on {len(failures)} of {comparison.folds} folds, first on"
                    f" fold {failures[0].fold}: {failures[0].reason}",
                    "warning",
                )

    def build_details(self, result: CompareResult) -> Iterator[Section]:
        comparison = result.comparison
        yield Section("Scores", [Graphics(lambda: [Figures([figures.scores_figure(comparison)])])])
        if comparison.tests:
            yield Section("Tests", list(_build_test_blocks(comparison)))
        yield from build_notes_section(result.notes)


def _build_score_table(comparison: Comparison) -> TableBlock:
    available = comparison.models[0].scores.keys() - {comparison.measure}
    measures = [measure for measure in _SECONDARY_MEASURES if measure in available]
    rows: list[list[Cell]] = [
        [
            model.name,
            "failed" if model.failures else model.score,
            " to ".join(map(format_score, model.interval or ())),
            *("" if model.failures else model.scores.get(measure) for measure in measures),
            round(model.seconds, 3),
            "" if model.size is None else model.size,
        ]
        for model in comparison.models
    ]
    titles = [MEASURES[measure] for measure in measures]
    return TableBlock(
        ["learner", MEASURES[comparison.measure], "95% interval", *titles, "seconds", "size"],
        rows,
        f"Scores on {format_count(comparison.test_rows, 'test row')} in {comparison.folds} folds"
        f" ({comparison.split}):",
        marked=0 if comparison.winner else None,
    )


def _build_test_blocks(comparison: Comparison) -> Iterator[Block]:
    best = comparison.models[0].name
    tests = [test for test in comparison.tests if test.first == best]
    yield _build_test_table(tests, f"P-values against {best}:")
    # The number of other pairs is quadratic, which is too long for a terminal.
    if other_tests := [test for test in comparison.tests if test.first != best]:
        yield Graphics(lambda: [_build_test_table(other_tests, "P-values of the other pairs:")])
    yield Paragraph(
        "Folds share training rows, so the paired t-test overstates significance. The verdict's"
        " test corrects for that and for the number of pairs.",
        "aside",
    )


def _build_test_table(tests: Sequence[PairTest], caption: str) -> TableBlock:
    rows: list[list[Cell]] = [
        [
            test.first,
            test.second,
            test.difference,
            *map(_format_p_value, (test.plain_p, test.corrected_p, test.holm_p)),
            "yes" if test.is_significant else "no",
        ]
        for test in tests
    ]
    header = ["better", "worse", "difference", "paired t", "corrected t", "verdict (Holm)"]
    significant_rows = [index for index, test in enumerate(tests) if test.is_significant]
    return TableBlock([*header, "significant"], rows, caption, highlighted=significant_rows)


def _format_p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"

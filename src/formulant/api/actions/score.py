"""Scoring a stored model or a given formula on the rows of a table."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated

from formulant.api.actions.common import NewRowsConfig, ThresholdConfig, list_unused_selections
from formulant.config import Option
from formulant.config.common import ReadConfig
from formulant.runs.action import ActionContext, ActionOutput, FormHints, RunAction
from formulant.symbolic.config import FitConfig

if TYPE_CHECKING:
    from formulant.api.scoring import Scoring
    from formulant.models.protocol import Result
    from formulant.report.blocks import Block

_FORMULA_OPTIONS = ("date", "series")


class ScoreConfig(ThresholdConfig, NewRowsConfig):
    date: Annotated[
        str | None, Option("For a typed formula: the column that orders the rows.", "COL")
    ] = None
    series: Annotated[
        tuple[str, ...],
        Option("For a typed formula: the columns that separate stations.", "COL,COL"),
    ] = ()


class ScoreAction(RunAction):
    name = "score"
    config_type: type[ScoreConfig] = ScoreConfig
    label = "Score"
    description = "Score a model, unchanged, on the rows of a table."
    main_options = ("threshold",)

    def is_applicable(self, result: Result) -> bool:
        return result.model is not None

    def build_hints(self, result: Result) -> FormHints:
        return FormHints([*list_unused_selections(result), *_FORMULA_OPTIONS])

    def execute(self, context: ActionContext, config: ScoreConfig) -> ActionOutput:
        from formulant.api.scoring import score_run
        from formulant.models.selection import select_model

        model = select_model(context.result, threshold=config.threshold).model
        scoring = score_run(context.directory, model, config.data, config, config.rename)
        return _build_output(scoring, context.add_note)


def score_formula(
    relation: str, config: ScoreConfig, add_note: Callable[[str], None]
) -> ActionOutput:
    """Score a complete formula, such as `y = 2*x + 1`, which needs no run."""
    from formulant.api.scoring import score_relation

    options = {
        name: getattr(config, name) for name in (*ReadConfig.get_fields(), *_FORMULA_OPTIONS)
    }
    scoring = score_relation(config.data, FitConfig(relation=relation, **options), config.rename)
    return _build_output(scoring, add_note)


def _build_output(scoring: Scoring, add_note: Callable[[str], None]) -> ActionOutput:
    from formulant.report.blocks import Graphics

    for note in scoring.notes:
        add_note(note)
    summary = Graphics(partial(_build_blocks, scoring), scoring.describe())
    return ActionOutput([summary], document=scoring.to_dict())


def _build_blocks(scoring: Scoring) -> Iterator[Block]:
    from formulant.metrics import MEASURES
    from formulant.report.blocks import Metric, MetricPanel, Paragraph
    from formulant.report.summaries import build_confusion_table, build_score_table

    score = scoring.score
    yield Paragraph(f"{scoring.heading}.", "warning" if scoring.seen_row_count else "plain")
    if score.outputs:
        yield build_score_table(score.outputs)
        return
    yield MetricPanel([Metric(MEASURES[key], value) for key, value in score.measures.items()])
    for name, measures in score.baselines.items():
        yield Paragraph(f"The baseline, {name}, on the same rows:")
        yield MetricPanel([Metric(MEASURES[key], value) for key, value in measures.items()])
    if score.unpredicted:
        yield Paragraph(f"Rows without a prediction, which are not counted: {score.unpredicted:,}.")
    if score.confusion:
        yield build_confusion_table(score, "these rows")


SCORE = ScoreAction()

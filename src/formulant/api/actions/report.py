"""Writing the HTML report of a run."""

from typing import TYPE_CHECKING, Annotated

from formulant.config import Option
from formulant.runs.action import ActionConfig, ActionContext, ActionOutput, FormHints, RunAction

if TYPE_CHECKING:
    from formulant.models.protocol import Result


class ReportConfig(ActionConfig):
    no_data: Annotated[bool, Option("Leave out every row, so that it can be shared.")] = False
    threshold: Annotated[
        float | None, Option("Draw this contour on an ensemble's response surfaces.", "VALUE")
    ] = None


class ReportAction(RunAction):
    name = "report"
    config_type = ReportConfig
    label = "Report"
    description = "Write a run as one HTML file that works offline."
    main_options = ("no_data",)
    is_file_only = True

    def is_applicable(self, result: Result) -> bool:
        return True

    def build_hints(self, result: Result) -> FormHints:
        from formulant.ensemble.result import has_ensembles

        return FormHints([] if has_ensembles(result) else ["threshold"])

    def execute(self, context: ActionContext, config: ReportConfig) -> ActionOutput:
        from formulant.api.reports import make_html_renderer
        from formulant.models.selection import select_model

        result = select_model(context.result, threshold=config.threshold)
        renderer = make_html_renderer(
            context.directory, result, context.spell, include_data=not config.no_data
        )
        return ActionOutput(files={".html": renderer.render_file})


REPORT = ReportAction()

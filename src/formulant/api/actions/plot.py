"""Drawing a figure for a paper."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal, cast

from formulant.api.actions.common import IntervalConfig
from formulant.config import Option, OptionError
from formulant.ensemble.decisions.config import FixedInputsConfig
from formulant.runs.action import ActionConfig, ActionContext, ActionOutput, FormHints, RunAction

if TYPE_CHECKING:
    from formulant.models.protocol import Result
    from formulant.symbolic.result import FitResult

_SUFFIXES = (".pdf", ".svg", ".png")
_ENSEMBLE_OPTIONS = ("y", "threshold", "output", "fix")


class PlotConfig(FixedInputsConfig, IntervalConfig, ActionConfig):
    x: Annotated[
        str | None, Option("The input on the horizontal axis.", "COL", label="Horizontal axis")
    ] = None
    y: Annotated[
        str | None,
        Option("The second input of an ensemble's response surface.", "COL", label="Vertical axis"),
    ] = None
    threshold: Annotated[float | None, Option("Draw its contour on that surface.", "VALUE")] = None
    output: Annotated[
        str | None, Option("The output of a study to draw.", "NAME", default_text="the first")
    ] = None
    log: Annotated[
        Literal["x", "y", "xy"] | None,
        Option("The axes that are logarithmic.", label="Logarithmic axes"),
    ] = None
    no_data: Annotated[bool, Option("Draw only the curve and its band.")] = False
    no_residuals: Annotated[bool, Option("Leave out the panel of residuals.")] = False


class PlotAction(RunAction):
    name = "plot"
    config_type = PlotConfig
    label = "Plot"
    description = "Draw a fitted curve or a response surface, as a PDF, SVG or PNG figure."
    requirement = "a single formula or an ensemble (`formulant report` draws other models)"
    main_options = ("x", "y", "threshold", "fix", "log")
    is_file_only = True

    def is_applicable(self, result: Result) -> bool:
        from formulant.ensemble.result import has_ensembles
        from formulant.symbolic.result import FitResult

        is_formula = isinstance(result, FitResult) and result.select_regression() is not None
        return is_formula or has_ensembles(result)

    def build_hints(self, result: Result) -> FormHints:
        from formulant.ensemble.result import has_ensembles

        return FormHints(
            ("no_data", "no_residuals") if has_ensembles(result) else _ENSEMBLE_OPTIONS
        )

    def execute(self, context: ActionContext, config: PlotConfig) -> ActionOutput:
        from formulant.ensemble.result import has_ensembles
        from formulant.report.plot import render_figure
        from formulant.symbolic.regression.plot_data import build_plot_data

        if has_ensembles(context.result):
            return _plot_ensemble(context, config)
        if name := next((name for name in _ENSEMBLE_OPTIONS if name in config.to_dict()), None):
            raise OptionError(f"`{name}` applies only to an ensemble or a study.", name)
        directory = context.directory
        model = cast("FitResult", context.result).select_regression(config.level, config.interval)
        table = directory.read_table() if directory.has_table and not config.no_data else None
        plot = build_plot_data(model, table, config.x, config.log)
        for note in plot.notes:
            context.add_note(note)
        render = partial(render_figure, plot, has_residuals=not config.no_residuals)
        return ActionOutput(files={suffix: partial(render, suffix) for suffix in _SUFFIXES})


def _plot_ensemble(context: ActionContext, config: PlotConfig) -> ActionOutput:
    from formulant.ensemble.decisions.domain import parse_fixed_inputs
    from formulant.ensemble.decisions.surrogate import Surrogate
    from formulant.ensemble.result import HasOutputs
    from formulant.ensemble.surface import build_response_plot
    from formulant.report.plot import render_figure
    from formulant.tables.names import find_name

    surrogate = Surrogate.from_result(context.result, context.directory.read_columns)
    name = find_name(config.output or surrogate.first.target, surrogate.ensembles)
    plot = build_response_plot(
        surrogate.ensembles[name].with_intervals(config.level, config.interval),
        list(cast(HasOutputs, context.result).outputs[name].importance),
        (config.x, config.y),
        parse_fixed_inputs(surrogate, config.fix),
        config.threshold,
        config.log or "",
    )
    return ActionOutput(
        files={suffix: partial(render_figure, plot, suffix) for suffix in _SUFFIXES}
    )


PLOT = PlotAction()

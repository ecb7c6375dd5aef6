"""The options of `optimize` and `calibrate`."""

from typing import Annotated

from formulant.config import Config, Option, OptionError
from formulant.config.common import ReadConfig
from formulant.config.parsers import parse_single_item

THRESHOLD_PREFIX = "find where "
"""Starts the description of a goal that has no objective."""

_MAX_OBJECTIVE_COUNT = 2


class FixedInputsConfig(Config):
    fix: Annotated[
        tuple[str, ...], Option("Inputs that keep one value.", "NAME=VALUE", label="Fixed inputs")
    ] = ()


class DomainConfig(FixedInputsConfig):
    """The values that the inputs may take. By default they stay within their training ranges."""

    limit: Annotated[
        tuple[str, ...],
        Option(
            "The range of an input, or its allowed labels as NAME=A:B:C.",
            "NAME=LOW:HIGH",
            label="Limited inputs",
            default_text="the training ranges",
        ),
    ] = ()


class GoalConfig(DomainConfig):
    """Objectives and conditions: formulas of the inputs, the outputs and their intervals."""

    minimise: Annotated[
        tuple[str, ...],
        Option(
            "A cost formula or an output. Two objectives give their trade-off curve.",
            "FORMULA",
            parse=parse_single_item,
            flags=("--minimise", "--minimize"),
        ),
    ] = ()
    maximise: Annotated[
        tuple[str, ...],
        Option(
            "A formula or an output to maximise.",
            "FORMULA",
            parse=parse_single_item,
            flags=("--maximise", "--maximize"),
        ),
    ] = ()
    subject_to: Annotated[
        tuple[str, ...],
        Option(
            'A condition to meet, as in "upper < 0.05" or "upper(NAME) < 0.05".',
            "CONDITION",
            parse=parse_single_item,
        ),
    ] = ()

    @property
    def objective_count(self) -> int:
        return len(self.minimise) + len(self.maximise)


class OptimizationConfig(GoalConfig):
    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.objective_count <= _MAX_OBJECTIVE_COUNT:
            raise OptionError(
                "`minimise` and `maximise` must give one objective, or two for a trade-off curve,"
                f" got {self.objective_count}.",
                "minimise",
            )


class StudyGoalConfig(GoalConfig):
    """An optimum at which a study aims or, without an objective, a threshold."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.objective_count > 1 or not (self.objective_count or self.subject_to):
            raise OptionError(
                "A goal needs one objective in `minimise` or `maximise`, or conditions in"
                f" `subject_to`, or both, got {self.objective_count} objectives."
            )

    def describe(self) -> str:
        parts = [f"minimise {text}" for text in self.minimise]
        parts += [f"maximise {text}" for text in self.maximise]
        if conditions := " and ".join(self.subject_to):
            parts.append(f"subject to {conditions}" if parts else THRESHOLD_PREFIX + conditions)
        return ", ".join([" ".join(parts), *self.fix, *self.limit])


class CalibrationConfig(DomainConfig, ReadConfig):
    sigma: Annotated[
        tuple[str, ...],
        Option(
            "The standard error of the observations: a number or a column, for all outputs or as"
            " OUTPUT=ERROR.",
            "ERROR",
            label="Standard error",
            default_text="0",
        ),
    ] = ()
    what_if: Annotated[
        tuple[str, ...],
        Option("Predict from the calibrated inputs, with these changed.", "NAME=VALUE"),
    ] = ()
    samples: Annotated[
        int, Option("The number of samples to draw.", "N", minimum=10, maximum=100_000)
    ] = 1000
    seed: Annotated[int, Option("The seed of the samples.", "N", minimum=0, maximum=2**32 - 1)] = 0

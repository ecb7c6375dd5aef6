"""The options of the rule learners."""

from typing import Annotated, Literal

from formulant.config import Option, OptionError
from formulant.config.common import BudgetConfig, LagConfig, ReadConfig, RoleConfig, TaskType

Method = Literal["evolved", "rise", "sunrise"]

MAX_CONDITIONS = 150
_TASK_OPTIONS = {
    "classification": ("method", "class_weight", "k"),
    "regression": ("max_rules", "max_size"),
}


def _parse_k(text: str) -> int | str:
    if text != "auto" and not text.isdecimal():
        raise ValueError("an integer or auto")
    return text if text == "auto" else int(text)


class RulesConfig(LagConfig, BudgetConfig, RoleConfig, ReadConfig):
    """The options of `formulant rules` and of the rule estimators."""

    target: Annotated[
        str, Option('A column, or a condition such as "count > 500".', "TARGET", is_positional=True)
    ]
    task: Annotated[
        TaskType | None,
        Option(
            "Predict classes, or a quantity with a formula in each rule.",
            default_text="classes for text, a condition or a few repeated numbers",
        ),
    ] = None
    method: Annotated[Method, Option("The learning algorithm.")] = "evolved"
    trials: Annotated[
        int, Option("Repeat with N seeds and splits.", "N", minimum=0, maximum=100_000)
    ] = 0
    folds: Annotated[
        int | None, Option("The number of cross-validation folds, or 0 for none.", "N", minimum=0)
    ] = None
    max_conditions: Annotated[
        int | None,
        Option(
            "The maximum number of conditions in all rules.",
            "N",
            default_text="40; 6 for a time series",
            minimum=1,
            maximum=MAX_CONDITIONS,
        ),
    ] = None
    class_weight: Annotated[
        Literal["auto", "balanced", "none"], Option("How evolved rules weight rare classes.")
    ] = "auto"
    k: Annotated[
        int | Literal["auto"],
        Option(
            "The number of examples that SUNRISE covers in a step.",
            "N|auto",
            minimum=1,
            maximum=100,
            parse=_parse_k,
        ),
    ] = 3
    max_rules: Annotated[
        int,
        Option(
            "The maximum number of rules for a quantity.", "N", minimum=1, maximum=MAX_CONDITIONS
        ),
    ] = 4
    max_size: Annotated[
        int, Option("The maximum number of nodes in the formula of a rule.", "N", minimum=1)
    ] = 25

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method != "evolved" and (self.time or self.work):
            raise OptionError(
                f"`method={self.method}` runs to convergence: it takes no `time` or `work`."
            )
        if self.folds == 1:
            raise OptionError("`folds` must be at least 2, or 0 for none, got 1.", "folds")

    def check_task(self, task: TaskType) -> None:
        """Raise `OptionError` if an option is set that does not apply to `task`."""
        other_task = "regression" if task == "classification" else "classification"
        for name in _TASK_OPTIONS[other_task]:
            if (value := getattr(self, name)) != self.get_fields()[name].default:
                raise OptionError(
                    f"`{name}={value}` applies only to a {other_task}, but the target"
                    f" {self.target!r} gives a {task}. To change that, set `task={other_task}`.",
                    name,
                )

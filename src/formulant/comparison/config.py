"""The options of a comparison."""

from typing import Annotated

from formulant.config import Option
from formulant.config.common import BudgetConfig, ReadConfig, RoleConfig, TaskType
from formulant.config.parsers import parse_single_item


class CompareConfig(BudgetConfig, RoleConfig, ReadConfig):
    """The options of `formulant compare`."""

    target: Annotated[
        str, Option('A column, or a condition such as "count > 500".', "TARGET", is_positional=True)
    ]
    folds: Annotated[int, Option("The maximum number of folds.", "N", minimum=2)] = 10
    measure: Annotated[
        str | None,
        Option(
            "What ranks the learners: r2, rmse, mae or nmse; for classes accuracy,"
            " balanced_accuracy, error_rate or auc.",
            "NAME",
            default_text="the first",
        ),
    ] = None
    task: Annotated[TaskType | None, Option("Whether a numeric target holds classes.")] = None
    learners: Annotated[
        tuple[str, ...],
        Option(
            "Some of formula, rules, constant, linear, tree and boosting; for classes also rise"
            " and sunrise.",
            "NAME,NAME",
        ),
    ] = ()
    saved: Annotated[
        tuple[str, ...],
        Option(
            "Add a run's model, unchanged. It must not have seen these rows.",
            "RUN",
            parse=parse_single_item,
            is_path=True,
        ),
    ] = ()

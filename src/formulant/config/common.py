"""The options that several learners share."""

import math
from typing import Annotated, Literal

from formulant.config.base import Config, Option, OptionError
from formulant.config.parsers import parse_duration, parse_row_range

TaskType = Literal["classification", "regression"]


class ReadConfig(Config):
    """How a file or a frame is read. Every default is to infer from the data."""

    sheet: Annotated[str | None, Option("The sheet of a workbook to read.", "NAME")] = None
    encoding: Annotated[
        str | None, Option("The text encoding of the file, such as cp1251.", "NAME")
    ] = None
    header_row: Annotated[
        int | None, Option("The line of the file that has the column names.", "N", minimum=1)
    ] = None
    missing: Annotated[
        tuple[str, ...],
        Option(
            "The missing-value codes, or none.",
            "CODE,CODE",
            label="Missing-value codes",
            default_text="isolated codes such as -9999",
        ),
    ] = ()
    decimal: Annotated[
        Literal[".", ","] | None, Option("The decimal separator.", label="Decimal separator")
    ] = None
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, Option("The order of day, month and year in dates.")
    ] = None
    categorical: Annotated[
        tuple[str, ...], Option("Columns whose numbers are labels.", "COL,COL")
    ] = ()
    where: Annotated[
        str | None, Option('Keep only the rows that meet it, as in "depth < 5".', "CONDITION")
    ] = None
    exclude_rows: Annotated[
        tuple[str, ...],
        Option(
            "Leave out these rows, counted from 1 below the header, as in 4,9,20-25.",
            "N,N-N",
            label="Excluded rows",
        ),
    ] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        for text in self.exclude_rows:
            try:
                parse_row_range(text)
            except ValueError as error:
                message = f"`exclude_rows` must be {error}, got {text!r}."
                raise OptionError(message, "exclude_rows") from None


class RoleConfig(Config):
    """The columns that are not inputs."""

    ignore: Annotated[tuple[str, ...], Option("Columns that are not inputs.", "COL,COL")] = ()
    group: Annotated[
        str | None, Option("Keep each group on one side of every split; also year(COL).", "COL")
    ] = None
    date: Annotated[str | None, Option("The column that orders the rows.", "COL")] = None
    series: Annotated[
        tuple[str, ...], Option("The columns that separate stations or experiments.", "COL,COL")
    ] = ()


class LagConfig(Config):
    """What is taken from other rows. A period is text such as `7d`, or a number of steps."""

    ahead: Annotated[str | None, Option("How far ahead to predict: 7d, 2w, 1mo.", "PERIOD")] = None
    lags: Annotated[
        tuple[str, ...],
        Option(
            "Add a column's earlier value as an input, by default its latest.",
            "COL[:PERIOD],...",
            flags=("--lag", "--lags"),
        ),
    ] = ()
    tolerance: Annotated[
        str | None,
        Option("How far a matched date may be off.", "PERIOD", default_text="half a step"),
    ] = None
    season: Annotated[bool, Option("Add the time of year as an input.")] = False

    @property
    def uses_time(self) -> bool:
        return bool(self.ahead or self.lags or self.season)


class BudgetConfig(Config):
    """How long to search. The search ends when either budget is spent."""

    time: Annotated[
        float | None,
        Option(
            "How long to search: 30, 5m or 2h.",
            "SECONDS",
            above=0,
            below=math.inf,
            parse=parse_duration,
        ),
    ] = None
    work: Annotated[
        int | None,
        Option("A repeatable budget; 1000 is about a second of one core.", "N", minimum=1),
    ] = None
    seed: Annotated[
        int, Option("The seed of all random choices.", "N", minimum=0, maximum=2**32 - 1)
    ] = 0

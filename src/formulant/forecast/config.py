"""The options of a forecast."""

import math
from typing import Annotated, Literal

from formulant.config import Option, OptionError
from formulant.config.bounds import Bounds, normalize_bounds, parse_bounds
from formulant.config.common import BudgetConfig, ReadConfig

DEFAULT_WORK = 500

Period = Literal["hour", "day", "week", "month", "quarter", "year"]


def _parse_horizon(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ValueError("a number of steps (a step is a row, or the period of `every`)") from None


class ForecastConfig(BudgetConfig, ReadConfig):
    """The options of `formulant forecast`."""

    column: Annotated[str, Option("The series to forecast.", "COLUMN", is_positional=True)]
    horizon: Annotated[
        int, Option("How many steps ahead.", "N", minimum=1, maximum=10_000, parse=_parse_horizon)
    ] = 1
    season: Annotated[
        float | None,
        Option("The length of a season; 1 is none.", "STEPS", default_text="from the dates"),
    ] = None
    level: Annotated[float, Option("The coverage of the intervals.", "P", above=0, below=1)] = 0.9
    test: Annotated[
        float,
        Option(
            "The fraction of values, at the end, held out for a test.",
            "FRACTION",
            label="Test fraction",
            minimum=0,
            below=1,
        ),
    ] = 0.2
    date: Annotated[
        str | None, Option("The column of times, or several as in year,month.", "COL")
    ] = None
    series: Annotated[
        tuple[str, ...],
        Option(
            "Forecast each series of these columns, or with COL=LABEL only that one.", "COL,..."
        ),
    ] = ()
    bounds: Annotated[
        Bounds | None,
        Option(
            'The range of forecasts: "0,100" or "0,inf".',
            "LOW,HIGH",
            parse=parse_bounds,
            default_text="from 0 for counts and amounts",
        ),
    ] = None
    every: Annotated[Period | None, Option("Average the rows of each such period.")] = None
    inputs: Annotated[
        tuple[str, ...], Option("Columns whose future values are known.", "COL,COL")
    ] = ()
    future: Annotated[
        str | None, Option("The inputs of the steps ahead.", "FILE", is_path=True)
    ] = None
    work: Annotated[
        int | None,
        Option(
            "The budget for formula members; 0 leaves them out.",
            "N",
            minimum=0,
            default_text=str(DEFAULT_WORK),
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        normalize_bounds(self.bounds)
        if self.season is not None and not (self.season == 1 or 2 <= self.season < math.inf):
            raise OptionError(
                f"`season` must be at least 2 steps, or 1 for none, got {self.season:g}.", "season"
            )
        if self.future and not self.inputs:
            raise OptionError("`future` needs `inputs`, whose values it holds.", "future")

    @property
    def group_columns(self) -> tuple[str, ...]:
        """The columns of `series` that have no label, so that each of their series is forecast."""
        return tuple(selector.strip() for selector in self.series if "=" not in selector)

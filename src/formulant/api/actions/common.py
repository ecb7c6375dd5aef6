"""The options that several actions share."""

from collections.abc import Iterator
from dataclasses import field
from typing import TYPE_CHECKING, Annotated, Literal

from formulant.config import Config, Option
from formulant.config.common import ReadConfig
from formulant.config.parsers import parse_pairs
from formulant.runs.action import ActionConfig

if TYPE_CHECKING:
    from formulant.models.protocol import Result


def _parse_renames(text: str) -> dict[str, str]:
    try:
        return parse_pairs(text)
    except ValueError:
        raise ValueError("OLD=NEW") from None


class NewRowsConfig(ActionConfig, ReadConfig):
    """A table to which a stored model is applied."""

    data: Annotated[
        str,
        Option(
            "A CSV, Excel, Parquet or ARFF file; - is standard input.",
            "DATA",
            label="Table",
            is_positional=True,
            is_path=True,
        ),
    ]
    rename: Annotated[
        dict[str, str],
        Option(
            "Read the file's column OLD as the model's column NEW.", "OLD=NEW", parse=_parse_renames
        ),
    ] = field(default_factory=dict)


class ThresholdConfig(Config):
    threshold: Annotated[
        float | None,
        Option(
            "The probability at which a two-class formula steps, or the value of an"
            " ensemble's target at which a decision changes.",
            "P",
        ),
    ] = None


class IntervalConfig(Config):
    level: Annotated[
        float | None, Option("The coverage of the intervals, as in 0.9.", "P", label="Coverage")
    ] = None
    interval: Annotated[
        Literal["mean", "run"] | None,
        Option("mean is a confidence interval; run is a prediction interval, for one new value."),
    ] = None


def list_unused_selections(result: Result) -> Iterator[str]:
    """Yield the options of `ThresholdConfig` and `IntervalConfig` that `result` would reject."""
    from formulant.models.selection import is_selectable

    if not is_selectable(result, threshold=0.5):
        yield "threshold"
    if not is_selectable(result, interval="run"):
        yield from IntervalConfig.get_fields()


def describe_flags(flagged_count: int, row_count: int) -> str:
    return f"Flagged {flagged_count:,} of {row_count:,} rows: the column `flag` says why."

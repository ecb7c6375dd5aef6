"""The blocks that describe a result. `text` and `html` each render all of them.

All text in a block is plain: the renderers escape it.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, cast

from formulant.formula.expression import Expression
from formulant.models.text import Cell

if TYPE_CHECKING:
    import plotly.graph_objects as go

_NUMBER = re.compile(r"-?[\d.]+(e[+-]\d+)?%?")


class Block:
    @property
    def macro(self) -> str:
        """The name of its macro in `templates/blocks.html`."""
        return type(self).__name__


@dataclass(frozen=True)
class Paragraph(Block):
    """It may refer to an option as `name`, which each interface spells in its own way."""

    text: str
    tone: Literal["lead", "plain", "aside", "warning"] = "plain"


@dataclass(frozen=True)
class Equation(Block):
    left: Expression
    right: Expression
    lines: Sequence[str] = ()
    """The text of a long sum, with a term on each line."""


class Metric(NamedTuple):
    label: str
    value: Cell
    remark: str = ""


@dataclass(frozen=True)
class MetricPanel(Block):
    """The few numbers that matter most."""

    metrics: Sequence[Metric]


@dataclass(frozen=True)
class TableBlock(Block):
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""
    marked: int | None = None
    """The index of the highlighted row."""
    ends_in_code: bool = False
    """Whether the last column holds formulas or other code, which may be long."""
    has_names_in_header: bool = False
    """Whether the header holds the user's names, whose letter case must be kept."""
    highlighted: Collection[int] = ()
    """The indices of further rows that HTML highlights."""

    @property
    def text_columns(self) -> list[bool]:
        """Which columns are left-aligned. A number that is already formatted is still a number."""
        columns = zip(*self.rows, strict=True)
        code_index = len(self.header) - 1 if self.ends_in_code else None
        return [
            index == code_index
            or all(isinstance(cell, str) and not _NUMBER.fullmatch(cell) for cell in column)
            for index, column in enumerate(columns)
        ]


class RuleLine(NamedTuple):
    depth: int
    text: str
    remark: str


@dataclass(frozen=True)
class RuleTreeBlock(Block):
    """Rules, with each exception under the rule that it overrides."""

    lines: Sequence[RuleLine]


@dataclass(frozen=True)
class Graphics(Block):
    """Blocks that only HTML shows. Text never builds them, so it needs neither Plotly nor data."""

    build: Callable[[], Iterable[Block]]
    text: str = ""
    """A character drawing that text shows instead."""


@dataclass(frozen=True)
class Figures(Block):
    """Only `Graphics.build` returns this block."""

    figures: Sequence[go.Figure]


@dataclass(frozen=True)
class Section:
    """A renderer omits a section in which it has nothing to show."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class FrontBlock:
    """The models to pick from. Each row of the table starts with a size, and one is `marked`."""

    title: str
    table: TableBlock
    build_figure: Callable[[], go.Figure]
    recommended: int

    @property
    def sizes(self) -> list[int]:
        return [cast(int, row[0]) for row in self.table.rows]

    @property
    def chosen(self) -> int:
        return self.sizes[self.table.marked or 0]

"""Figures of a model against the rows of its run."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from formulant.arrays import Floats
from formulant.report import figures
from formulant.tables import Table

if TYPE_CHECKING:
    import plotly.graph_objects as go


@dataclass(frozen=True)
class DiagnosticRows:
    table: Table
    """With a column for each time term."""
    description: str
    """What the rows are, as in "test rows"."""
    total_count: int | None = None
    """How many there are, if `table` is a sample."""

    def sample(self, row_count: int) -> DiagnosticRows:
        if len(self.table) <= row_count:
            return self
        rows = np.random.default_rng(0).choice(len(self.table), row_count, replace=False)
        return replace(self, table=self.table.take(rows), total_count=len(self.table))

    def build_scatter_figures(
        self, observed: Floats, predicted: Floats, target_name: str
    ) -> list[go.Figure]:
        """Draw observed against predicted values, and the residuals."""
        is_defined = np.isfinite(observed) & np.isfinite(predicted)
        drawn = [
            draw(observed[is_defined], predicted[is_defined], target_name)
            for draw in (figures.observed_figure, figures.residual_figure)
            if is_defined.any()
        ]
        for figure in drawn:
            points = figure.data[0]
            points.customdata = self.table.row_numbers[is_defined][points.customdata - 1]
        return list(map(self.add_caption, drawn))

    def add_caption(self, figure: go.Figure) -> go.Figure:
        from formulant.report.figures.style import escape_text

        count = f"{len(self.table):,}" + (
            f" of the {self.total_count:,}" if self.total_count else ""
        )
        subtitle = figure.layout.title.subtitle
        subtitle.text = f"{escape_text(f'On {count} {self.description}.')} {subtitle.text}"
        return figure

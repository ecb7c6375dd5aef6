"""One report for several targets, from the blocks of each target's own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

from msgspec import structs

from formulant.config import Config
from formulant.report.base import Report, StoredRun
from formulant.report.blocks import Block, Figures, FrontBlock, Graphics, Paragraph, Section
from formulant.report.summaries import build_notes_section, summarize_names
from formulant.symbolic.config import RelationConfig
from formulant.symbolic.multi_target.result import MultiTargetResult
from formulant.symbolic.multi_target.targets import split_config
from formulant.symbolic.report import FitReport
from formulant.tables import Table
from formulant.tables.names import join_words


class MultiTargetReport(Report[MultiTargetResult]):
    target_report_type: ClassVar[type[Report[Any]]] = FitReport
    noun: ClassVar[str] = "Formulas"

    @property
    def title(self) -> str:
        return f"{self.noun} for {summarize_names([*self.result.outputs, *self.result.pending])}"

    def build_answer(self, result: MultiTargetResult) -> Iterator[Block]:
        for report in self._build_reports(result).values():
            yield from report.build_answer(report.result)
        if result.pending:
            text = f"The search has not reached {join_words(result.pending)}."
            yield Paragraph(f"{text} `formulant resume` continues it.", "warning")

    @cached_property
    def front(self) -> FrontBlock | None:
        """That of the target being searched. The details of a result show every front."""
        active = self.result.active
        return self._build_reports(self.result)[active].front if active else None

    def build_details(self, result: MultiTargetResult) -> Iterator[Section]:
        for name, report in self._build_reports(result).items():
            if name != result.active and (front := report.front):
                figure = Graphics(partial(_build_front_figure, front))
                yield Section(f"Formulas for {name}", [front.table, figure])
            for section in report.build_details(report.result):
                yield replace(section, title=f"{section.title} for {name}")
        yield from build_notes_section(result.notes)

    def _build_reports(self, result: MultiTargetResult) -> dict[str, Report[Any]]:
        return {
            name: self.target_report_type(
                structs.replace(output, notes=()),
                self.run and _TargetRun(self.run, name, lambda: self.table),
                self.include_data,
            )
            for name, output in result.outputs.items()
        }


@dataclass(frozen=True)
class _TargetRun:
    """A stored run as the report of one of its targets reads it."""

    run: StoredRun
    name: str
    get_table: Callable[[], Table | None]

    @property
    def has_table(self) -> bool:
        return self.run.has_table

    def read_table(self) -> Table:
        return self.get_table() or self.run.read_table()

    def read_config[ConfigType: Config](self, config_type: type[ConfigType]) -> ConfigType:
        config = self.run.read_config(config_type)
        assert isinstance(config, RelationConfig)
        return split_config(self.read_table(), config)[self.name]


def _build_front_figure(front: FrontBlock) -> list[Block]:
    return [Figures([front.build_figure()])]

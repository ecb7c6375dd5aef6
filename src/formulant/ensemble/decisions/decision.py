"""The base of what `optimize` and `calibrate` return: a result that describes itself."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

from formulant.ensemble.decisions.surrogate import QUANTITIES, Estimate
from formulant.files import write_file
from formulant.models.text import Cell
from formulant.report.base import Report
from formulant.report.blocks import Block, Section, TableBlock
from formulant.report.text import Spell, render_blocks


class Decision(ABC):
    title: str

    @abstractmethod
    def build_blocks(self) -> Iterable[Block]: ...

    @abstractmethod
    def to_dict(self) -> dict[str, Any]: ...

    def render_report(self, spell: Spell = str) -> str:
        from formulant.report.html import HtmlRenderer

        return HtmlRenderer(_DecisionReport(self), spell=spell).render_file()

    def write_report(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the result with its figures, as one HTML file that works offline."""
        write_file(path, self.render_report(), overwrite=overwrite)

    def __repr__(self) -> str:
        return render_blocks(self.build_blocks())

    def _repr_html_(self) -> str:
        from formulant.report.html import render_card

        return render_card(_DecisionReport(self))


class _DecisionReport(Report[Any]):
    @property
    def title(self) -> str:
        return str(self.result.title)

    def build_answer(self, result: Decision) -> Iterable[Block]:
        return result.build_blocks()

    def build_details(self, result: Decision) -> Iterable[Section]:
        return ()


def build_estimate_table(estimates: Mapping[str, Estimate], caption: str) -> TableBlock:
    rows: list[list[Cell]] = [
        [name, item.prediction, item.lower, item.upper] for name, item in estimates.items()
    ]
    return TableBlock(["output", *QUANTITIES], rows, caption)

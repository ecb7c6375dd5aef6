"""Reports as plain text, for the terminal and for `describe`."""

from collections.abc import Callable, Iterable
from typing import Any

from formulant.formula.printing import to_text
from formulant.models.text import Cell, format_cell, format_table
from formulant.report.base import Report
from formulant.report.blocks import (
    Block,
    Equation,
    Graphics,
    MetricPanel,
    Paragraph,
    RuleTreeBlock,
    TableBlock,
)

Spell = Callable[[str], str]
"""Rewrites references to options for the interface that shows the text."""


def render_text(report: Report[Any], spell: Spell = str) -> str:
    result = report.result
    parts = [render_blocks(report.build_answer(result), spell)]
    if report.front:
        parts.append(render_blocks([report.front.table], spell))
    for section in report.build_details(result):
        if body := render_blocks(section.blocks, spell):
            parts.append(f"{section.title}:\n{body}")
    return "\n\n".join(filter(None, parts))


def render_blocks(blocks: Iterable[Block], spell: Spell = str) -> str:
    return "\n".join(filter(None, (_render_block(block, spell) for block in blocks)))


def _render_block(block: Block, spell: Spell) -> str:
    match block:
        case Paragraph(text):
            return spell(text)
        case Equation(left, right, terms):
            start = f"  {to_text(left)} "
            return f"{start}= " + f"\n{' ' * len(start)}".join(terms or [to_text(right)])
        case MetricPanel(metrics):
            return "  " + ", ".join(
                f"{label} {format_cell(value)}" + f" ({remark})" * bool(remark)
                for label, value, remark in metrics
            )
        case TableBlock():
            return "\n".join(filter(None, [spell(block.caption), _render_table(block)]))
        case RuleTreeBlock(lines):
            width = len(str(len(lines)))
            return "\n".join(
                f"{number:>{width}}. {'    ' * depth}{text}   [{remark}]"
                for number, (depth, text, remark) in enumerate(lines, start=1)
            )
        case Graphics():
            return block.text
    raise TypeError(f"A {block.macro} block belongs inside Graphics.")


def _render_table(block: TableBlock) -> str:
    if block.marked is None:
        return format_table(block.header, block.rows)
    rows: list[list[Cell]] = [
        ["*" * (index == block.marked), *row] for index, row in enumerate(block.rows)
    ]
    return format_table(["", *block.header], rows)

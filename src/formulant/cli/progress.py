"""A run as it proceeds: a live Pareto front on a terminal, and a plain log anywhere else."""

import sys
from dataclasses import replace
from typing import TYPE_CHECKING

from formulant.cli.output import escape_controls, print_message, print_result
from formulant.models.protocol import Result
from formulant.models.text import format_cell
from formulant.report.blocks import TableBlock
from formulant.report.text import render_blocks
from formulant.runs import RunDirectory, RunKind
from formulant.runs.runner import RunObserver

if TYPE_CHECKING:
    from rich.live import Live


class TerminalObserver(RunObserver):
    """Use it as a context manager, which removes the live view."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._live: Live | None = None
        self._logged_summaries: set[str] = set()

    def __enter__(self) -> TerminalObserver:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_live_view()

    def show_progress(self, kind: RunKind, result: Result) -> None:
        if (front := kind.get_report_type()(result).front) is None:
            return
        if sys.stderr.isatty():
            self._update_live_view(front.table)
        else:
            self._log_chosen_row(front.table)

    def show_result(self, kind: RunKind, result: Result, directory: RunDirectory | None) -> None:
        self._close_live_view()
        print_result(kind, result, self._as_json, directory)

    def _log_chosen_row(self, table: TableBlock) -> None:
        """Print the recommended model, unless one with the same size and errors was printed."""
        *cells, model = table.rows[table.marked or 0]
        pairs = zip(table.header, map(format_cell, cells), strict=False)
        if (summary := ", ".join(map(" ".join, pairs))) not in self._logged_summaries:
            self._logged_summaries.add(summary)
            print_message(f"{summary}: {model}")

    def _update_live_view(self, table: TableBlock) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        if self._live is None:
            # `sys.stderr` is redirected to this console while the view is shown.
            self._live = Live(console=Console(file=sys.stderr), auto_refresh=False, transient=True)
            self._live.start()
        header, *lines = escape_controls(render_blocks([replace(table, caption="")])).split("\n")
        chosen, height = table.marked or 0, max(self._live.console.height - 4, 1)
        title = "Searching. Ctrl-C stops and keeps the best so far."
        text = Text(f"{title}\n{header}", no_wrap=True, overflow="ellipsis")
        first = max(chosen + 1 - height, 0)
        for index, line in enumerate(lines[first : first + height], first):
            text.append(f"\n{line}", style="bold green" if index == chosen else None)
        self._live.update(text, refresh=True)

    def _close_live_view(self) -> None:
        if self._live is not None:
            self._live.stop()
            self._live = None

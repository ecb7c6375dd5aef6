"""How a run is described in a list, and beside other runs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path

from formulant.api.reports import format_settings
from formulant.api.runs import read_result
from formulant.errors import InputError
from formulant.formula.printing import to_text
from formulant.models.text import format_readable
from formulant.registry import RUN_KINDS, get_kind
from formulant.report.blocks import (
    Block,
    Equation,
    Graphics,
    Metric,
    MetricPanel,
    Paragraph,
    RuleTreeBlock,
)
from formulant.runs import Manifest, RunDirectory
from formulant.runs.directory import JOURNAL, RESULT

_MAX_LISTED_METRICS = 2


@dataclass(frozen=True)
class RunEntry:
    """What the manifest alone tells of a run."""

    name: str
    target: str
    state: str = ""
    task: str = ""
    table: str = ""
    created: str = ""
    options: tuple[tuple[str, str], ...] = ()
    """The label and the value of each option that was set."""

    @property
    def is_running(self) -> bool:
        return self.state in ("starting", "running")

    @property
    def remark(self) -> str:
        """The text beside its link in the sidebar."""
        return " · ".join(filter(None, [self.state, self.task, self.target]))

    @classmethod
    def from_manifest(cls, name: str, manifest: Manifest, is_running: bool) -> RunEntry:
        kind, provenance = RUN_KINDS.get(manifest.kind), manifest.provenance
        fields = kind.config_type.get_fields() if kind else {}
        settings = format_settings(provenance.settings)
        target_name = next((key for key in fields if fields[key].option.is_positional), "")
        target = settings.pop(target_name, "")
        settings |= {"seed": str(provenance.seed)} if provenance.seed else {}
        return cls(
            name,
            target,
            "running" if is_running else "unfinished: resume it" * (JOURNAL in manifest.files),
            (kind and kind.label) or manifest.kind.capitalize(),
            provenance.data or "",
            f"{datetime.fromisoformat(manifest.created).astimezone():%Y-%m-%d %H:%M}",
            tuple((fields[key].label if key in fields else key, settings[key]) for key in settings),
        )


@dataclass(frozen=True)
class RunSummary:
    """The opening of a run's report, without its figures."""

    blocks: Sequence[Block]
    metrics: Sequence[Metric] = ()

    @property
    def headline(self) -> str:
        """The model in one line, or else the first sentence of the report."""
        lines = []
        for block in self.blocks:
            if isinstance(block, Equation):
                lines.append(f"{to_text(block.left)} = {to_text(block.right)}")
            elif isinstance(block, RuleTreeBlock):
                lines += [line.text for line in block.lines]
        paragraphs = (block.text for block in self.blocks if isinstance(block, Paragraph))
        return "; ".join(lines) or next(paragraphs, "")

    @property
    def scores(self) -> list[str]:
        metrics = self.metrics[:_MAX_LISTED_METRICS]
        return [f"{metric.label} {format_readable(metric.value)}" for metric in metrics]


def summarize_run(directory: RunDirectory) -> RunSummary:
    if not directory.has_result:
        return RunSummary([Paragraph("It has no result yet.")])
    try:
        return _read_summary(directory.path, (directory.path / RESULT).stat().st_mtime_ns)
    except (InputError, OSError) as error:  # one damaged run must not hide the others
        return RunSummary([Paragraph(str(error), "warning")])


def align_rows[Value](
    columns: Sequence[Iterable[tuple[str, Value]]],
) -> Mapping[str, list[Value | None]]:
    """Return, for each label in any of the `columns`, its value in each of them."""
    mappings = list(map(dict, columns))
    return {label: [item.get(label) for item in mappings] for item in mappings for label in item}


@lru_cache(maxsize=1000)
def _read_summary(path: Path, modified_ns: int) -> RunSummary:
    directory = RunDirectory.open(path)
    result = read_result(directory)
    blocks = list(get_kind(directory.manifest.kind).get_report_type()(result).build_answer(result))
    # Scores that only HTML shows are searched last, since building graphics may draw figures.
    graphics = (inner for block in blocks if isinstance(block, Graphics) for inner in block.build())
    panels = _select_panels(blocks) or _select_panels(graphics)
    # With several targets, each has a panel, whose labels would collide.
    metrics = panels[0].metrics if len(panels) == 1 else ()
    hidden_types = (Graphics, MetricPanel) if metrics else Graphics
    return RunSummary([block for block in blocks if not isinstance(block, hidden_types)], metrics)


def _select_panels(blocks: Iterable[Block]) -> list[MetricPanel]:
    return [block for block in blocks if isinstance(block, MetricPanel)]

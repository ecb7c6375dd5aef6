"""What `calibrate` returns, and its description."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from formulant.ensemble.decisions.decision import Decision, build_estimate_table
from formulant.ensemble.decisions.domain import Domain, format_input, parse_fixed_inputs
from formulant.ensemble.decisions.observations import Observations
from formulant.ensemble.decisions.surrogate import Estimate, Surrogate
from formulant.models.text import Cell, format_level, format_readable
from formulant.report import figures
from formulant.report.blocks import Block, Figures, Graphics, Paragraph, TableBlock
from formulant.tables import Values
from formulant.tables.names import format_count, join_words

_MIN_DRAW_COUNT = 20_000
_MAX_FLAGGED_FRACTION = 0.5
_MAX_FIGURE_COUNT = 6


@dataclass(frozen=True, repr=False)
class InputCalibration(Decision):
    """The inputs that agree with observed outputs. `print` shows what the command prints.

    Attributes
    ----------
    samples : dict of ndarray
        Points drawn uniformly from those that agree. A known input has its last observed value.
    ranges : dict
        For each unknown number, the `lower` and `upper` end of the samples, their `median`, and
        their `quartiles`. For each unknown label, the `fractions` of the samples that have it.
    fraction : float
        The fraction of the inputs' domain that agrees.
    """

    samples: dict[str, Values]
    fraction: float
    observations: Observations
    domain: Domain
    surrogate: Surrogate
    scenario: Mapping[str, float | str]
    """The inputs that the option `what_if` changes."""

    title = "Calibration"

    @cached_property
    def ranges(self) -> dict[str, dict[str, Any]]:
        return {name: _summarize_samples(self.samples[name]) for name in self.domain.free}

    def what_if(self, inputs: Mapping[str, Any] | None = None) -> dict[str, Estimate]:
        """Predict from the samples, with some inputs changed.

        Parameters
        ----------
        inputs
            One value for each input to change, such as those of a policy.

        Returns
        -------
        dict
            For each output, the median `prediction` and an interval from `lower` to `upper`, which
            includes the uncertainty of both the calibrated inputs and the surrogate.
        """
        items = [f"{name}={value}" for name, value in (inputs or {}).items()]
        columns = self.samples | parse_fixed_inputs(self.surrogate, items, "what_if")
        sample_count = len(next(iter(self.samples.values())))
        draw_count, estimates = _MIN_DRAW_COUNT // sample_count + 1, {}
        for name, ensemble in self.surrogate.ensembles.items():
            draws = ensemble.draw_outputs(columns, draw_count, np.random.default_rng(0))
            levels = [0.5, (1 - ensemble.level) / 2, (1 + ensemble.level) / 2]
            estimates[name] = Estimate(*np.nanquantile(draws, levels, method="nearest").tolist())
        return estimates

    def to_dict(self) -> dict[str, Any]:
        """Return what the command prints with `--json`."""
        scenario = {"what_if": self.what_if(self.scenario)} if self.scenario else {}
        return {
            "ranges": self.ranges,
            "fraction": self.fraction,
            "observations": self.observations.count,
            "level": self.surrogate.first.level,
            "interval": self.surrogate.first.interval,
            **msgspec.to_builtins(scenario),
            "samples": {name: values.tolist() for name, values in self.samples.items()},
        }

    def build_blocks(self) -> Iterator[Block]:
        observed = format_count(self.observations.count, "observation")
        observed += f" of {join_words(list(self.observations.values))}"
        percentage = format_readable(100 * self.fraction)
        yield Paragraph(f"{percentage}% of the possible inputs agree with {observed}.", "lead")
        level = format_level(self.surrogate.first.level)
        header = ["input", "possible", "agree", "median", "middle half"]
        caption = f"A {level} confidence set. Not every combination of these values agrees."
        yield TableBlock(header, list(map(self._build_row, self.ranges)), caption)
        yield from self._build_warnings()
        if self.scenario:
            changes = [f"{name} {format_input(value)}" for name, value in self.scenario.items()]
            caption = f"From those inputs with {join_words(changes)}, and a {level} interval:"
            yield build_estimate_table(self.what_if(self.scenario), caption)
        yield Graphics(self._build_figures)

    def _build_row(self, name: str) -> list[Cell]:
        summary, possible = self.ranges[name], self.domain.free[name].describe()
        if fractions := summary.get("fractions"):
            listed = ", ".join(f"{label} {fraction:.0%}" for label, fraction in fractions.items())
            return [name, possible, listed, "", ""]
        full_range, middle_half = (
            " to ".join(map(format_readable, ends))
            for ends in ([summary["lower"], summary["upper"]], summary["quartiles"])
        )
        return [name, possible, full_range, format_readable(summary["median"]), middle_half]

    def _build_warnings(self) -> Iterator[Block]:
        for name in self.observations.values:
            flags = self.surrogate.ensembles[name].predict_inputs(self.samples)["flag"]
            if (fraction := float(np.mean(flags != ""))) > _MAX_FLAGGED_FRACTION:
                texts, counts = np.unique(flags[flags != ""], return_counts=True)
                text = f"For {name}, {fraction:.0%} of the samples are flagged"
                yield Paragraph(f"{text}, most often as: {texts[counts.argmax()]}.", "warning")

    def _build_figures(self) -> Iterator[Block]:
        used_names = self.surrogate.list_used_inputs(self.observations.values)
        # The inputs that the observations narrow most come first.
        grid = np.linspace(0, 1, 101)
        ratios = {
            name: np.std(self.samples[name]) / (np.std(domain.decode(grid)) or 1)
            for name, domain in self.domain.free.items()
            if name in used_names and "median" in self.ranges[name]
        }
        names = sorted(ratios, key=ratios.__getitem__)[:_MAX_FIGURE_COUNT]
        possible = {name: self.domain.free[name].decode(grid[[0, -1]]) for name in names}
        yield Figures(figures.build_sample_figures(self.samples, possible))


def _summarize_samples(values: Values) -> dict[str, Any]:
    if values.dtype == object:
        labels, counts = np.unique(values, return_counts=True)
        return {"fractions": dict(zip(labels, (counts / len(values)).tolist(), strict=True))}
    levels = np.linspace(0, 1, 5)
    lower, first, median, third, upper = np.quantile(values, levels, method="nearest").tolist()
    return {"lower": lower, "upper": upper, "median": median, "quartiles": [first, third]}

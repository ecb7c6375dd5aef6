"""What `optimize` returns, and its description."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from formulant.ensemble.decisions.decision import Decision, build_estimate_table
from formulant.ensemble.decisions.domain import Domain, format_input
from formulant.ensemble.decisions.goal import Goal
from formulant.ensemble.decisions.surrogate import QUANTITIES, Estimate, Surrogate
from formulant.ensemble.surface import build_surface, list_surface_inputs
from formulant.models.text import Cell, format_readable
from formulant.report import figures
from formulant.report.blocks import Block, Figures, Graphics, Paragraph, TableBlock
from formulant.tables import Values
from formulant.tables.names import join_words


class Solution(msgspec.Struct, frozen=True):
    """An optimum, or one point of a trade-off curve.

    Attributes
    ----------
    inputs : dict
        The value of every input.
    objectives : dict
        The value of each objective, by its formula.
    outputs : dict
        For each output, its `prediction`, `lower` and `upper`.
    flag : str
        Any reasons not to trust those, as `predict` gives them.
    """

    inputs: dict[str, float | str]
    objectives: dict[str, float]
    outputs: dict[str, Estimate]
    flag: str


@dataclass(frozen=True, repr=False)
class Optimization(Decision):
    """The best inputs that meet the conditions. `print` shows what the command prints.

    Attributes
    ----------
    solutions : tuple of Solution
        The optimum or, for two objectives, the trade-off curve from the first one's optimum on.
    inputs, objectives, outputs, flag
        Those of the first solution.
    table : dict of ndarray
        The solutions, one in each row.
    """

    solutions: tuple[Solution, ...]
    goal: Goal
    domain: Domain
    fixed_names: tuple[str, ...]
    surrogate: Surrogate

    title = "Optimization"

    @property
    def inputs(self) -> dict[str, float | str]:
        return self.solutions[0].inputs

    @property
    def objectives(self) -> dict[str, float]:
        return self.solutions[0].objectives

    @property
    def outputs(self) -> dict[str, Estimate]:
        return self.solutions[0].outputs

    @property
    def flag(self) -> str:
        return self.solutions[0].flag

    @property
    def table(self) -> dict[str, Values]:
        rows = [
            {**item.objectives, **item.inputs, **_flatten_outputs(item.outputs), "flag": item.flag}
            for item in self.solutions
        ]
        return {
            name: np.array([row[name] for row in rows], object if isinstance(cell, str) else float)
            for name, cell in rows[0].items()
        }

    def to_dict(self) -> dict[str, Any]:
        """Return what the command prints with `--json`."""
        solutions = msgspec.to_builtins(self.solutions)
        return {
            **solutions[0],
            "subject_to": [condition.text for condition in self.goal.conditions],
            "level": self.surrogate.first.level,
            "interval": self.surrogate.first.interval,
            "solutions": solutions,
        }

    def build_blocks(self) -> Iterator[Block]:
        yield from self._build_optimum() if len(self.objectives) == 1 else self._build_front()
        if not all(map(self._is_robust, self.solutions)):
            text = (
                "The conditions hold for the prediction, but not throughout its interval. For a"
                " safe answer, state them on the interval's upper or lower end."
            )
            yield Paragraph(text, "warning")
        free_names = [name for name in self.domain.free if name not in self.goal.names]
        if free_names and not self.surrogate.variables.keys() & self.goal.objective_names:
            text = (
                f"Chosen at no cost: {join_words(free_names)}. Use `fix` or `limit` for any"
                " that you do not control."
            )
            yield Paragraph(text, "aside")
        yield Graphics(self._build_figures)

    def _build_optimum(self) -> Iterator[Block]:
        (objective,), (value,) = self.goal.objectives, self.objectives.values()
        extreme = "lowest" if objective.sense == "minimise" else "highest"
        subject = f"The {extreme} {objective.text}{self._describe_conditions()}"
        yield Paragraph(f"{subject} is {format_readable(value)}.", "lead")
        rows: list[list[Cell]] = [
            [name, format_input(value), self._describe_role(name)]
            for name, value in self.inputs.items()
        ]
        yield TableBlock(["input", "value", "chosen from"], rows)
        caption = f"Predicted there, with a {self.surrogate.first.interval_description}:"
        yield build_estimate_table(self.outputs, caption)
        if self.flag:
            yield Paragraph(f"This point is flagged: {self.flag}.", "warning")

    def _build_front(self) -> Iterator[Block]:
        first, second = (f"{item.text} ({item.sense}d)" for item in self.goal.objectives)
        subject = f"The trade-off between {first} and {second}{self._describe_conditions()}"
        yield Paragraph(f"{subject}.", "lead")
        table = self.table
        columns: dict[str, list[Cell]] = {
            name: [format_input(cell) if name in self.inputs else cell for cell in values.tolist()]
            for name, values in table.items()
            if name in self.objectives or name not in self.domain.constant
        }
        if not any(columns["flag"]):
            del columns["flag"]
        caption = (
            "No inputs are better in both. Each output has the ends of a"
            f" {self.surrogate.first.interval_description}."
        )
        rows = list(zip(*columns.values(), strict=True))
        yield TableBlock(list(columns), rows, caption, has_names_in_header=True)
        if constant := self.domain.constant:
            listed = ", ".join(f"{name} {format_input(value)}" for name, value in constant.items())
            yield Paragraph(f"In every row: {listed}.")

    def _build_figures(self) -> Iterator[Block]:
        if len(self.objectives) > 1:
            objectives = {name: self.table[name] for name in self.objectives}
            flags = [solution.flag for solution in self.solutions]
            yield Figures([figures.build_trade_off_figure(objectives, flags)])
            return
        thresholds = self.goal.find_thresholds(self.surrogate.variables)
        # The inputs with a cost come first, since the optimum trades those against each other.
        ranked = sorted(self.domain.free, key=lambda name: name not in self.goal.objective_names)
        for output in self.surrogate.list_outputs(self.goal.names):
            model = self.surrogate.ensembles[output]
            if len(names := list_surface_inputs(model, ranked)) > 1:
                surface = build_surface(
                    model, names[0], names[1], self.inputs, thresholds.get(output), is_marked=True
                )
                yield Figures([figures.build_surface_figure(surface)])

    def _describe_conditions(self) -> str:
        texts = [condition.text for condition in self.goal.conditions]
        return f" with {join_words(texts)}" if texts else ""

    def _describe_role(self, name: str) -> str:
        if name in self.domain.free:
            return self.domain.free[name].describe()
        return "fixed" if name in self.fixed_names else "no effect on the goal"

    def _is_robust(self, solution: Solution) -> bool:
        """Whether the conditions hold with the predictions at either end of their intervals."""
        inputs = {name: np.array([value]) for name, value in solution.inputs.items()}
        return bool(np.all(self.surrogate.compute_worst_margins(self.goal, inputs) > 0))


def _flatten_outputs(outputs: Mapping[str, Estimate]) -> dict[str, float]:
    return {
        name if quantity == "prediction" else f"{quantity}({name})": getattr(estimate, quantity)
        for name, estimate in outputs.items()
        for quantity in QUANTITIES
    }

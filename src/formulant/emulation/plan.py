"""The specification of a study, and its TOML file."""

import hashlib
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from formulant.config.bounds import Bounds, normalize_bounds
from formulant.emulation.result import MIN_DESIGN_COUNT
from formulant.emulation.simulators import CommandSimulator, OutputReader, Simulator
from formulant.emulation.space import Space
from formulant.ensemble.decisions.config import StudyGoalConfig
from formulant.ensemble.decisions.goal import Goal
from formulant.ensemble.decisions.surrogate import list_variables
from formulant.errors import InputError
from formulant.tables.names import clean_name, find_name, format_list

Count = Annotated[int, Meta(ge=1, le=1_000_000)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]

_MAX_CONFIRMATION_COUNT = 3
_RESERVED_NAMES = ("run", "seed", "failed")  # the other columns of a file of runs
_MINIMAL_STUDY = """
[inputs]
x = [0, 10]
[outputs]
y = {}
[budget]
runs = 30
[simulator]
function = "model.py:simulate"
"""


class Output(OutputReader, frozen=True, forbid_unknown_fields=True):
    bounds: Bounds = (None, None)


class StudyBudget(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    runs: Count
    """Calls of the simulator, failed ones included."""
    replicates: Count = 1
    first: Count | None = None
    """The designs of the space-filling start; by default half of all."""
    batch: Count | None = None
    error: Positive | None = None
    """Stop once the cross-fitted RMSE is this fraction of each output's standard deviation."""
    confirm: Count | None = None
    """The designs kept for confirming a goal's answer; by default a tenth, and at most 3."""

    def __post_init__(self) -> None:
        if self.runs < self.replicates:
            raise ValueError(
                f"There are fewer runs than replicates: {self.runs} and {self.replicates}"
            )


class _SimulatorSection(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    function: str | None = None
    command: tuple[str, ...] | str = ()
    template: str | None = None
    time_limit: Positive | None = None


class _StudyFile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    inputs: dict[str, Any]
    outputs: dict[str, Output]
    budget: StudyBudget
    simulator: _SimulatorSection | None = None
    existing: str | None = None
    goal: dict[str, Any] | None = None


@dataclass(frozen=True)
class Plan:
    space: Space
    outputs: dict[str, Output]
    """Empty if they are whatever the simulator returns."""
    budget: StudyBudget
    simulator: Simulator | None
    """None if the runs are made elsewhere."""
    existing: Any = None
    """Runs from before the study: the `Path` of a file, or a frame."""
    goal: StudyGoalConfig | None = None

    def __post_init__(self) -> None:
        names = [*self.space.inputs, *self.outputs]
        for name in names:
            if not isinstance(name, str) or not name or name != clean_name(name):
                raise InputError(f"{name!r} cannot be the name of an input or output.")
            if name in _RESERVED_NAMES or names.count(name) > 1:
                raise InputError(f"The name {name!r} is reserved or repeated.")
        for name in self.outputs:
            self.get_bounds(name)
        if self.goal:
            self._check_goal(self.goal)

    @property
    def design_count(self) -> int:
        return self.budget.runs // self.budget.replicates

    @property
    def confirmation_count(self) -> int:
        """The designs that are kept for confirming the goal's answer."""
        default_count = min(max(self.design_count // 10, 1), _MAX_CONFIRMATION_COUNT)
        return (self.budget.confirm or default_count) if self.goal else 0

    def get_bounds(self, name: str) -> Bounds:
        return normalize_bounds(self.outputs.get(name, Output()).bounds)

    def check_bounds(self, outputs: dict[str, float], source: str) -> None:
        for name, value in outputs.items():
            low, high = self.get_bounds(name)
            if (low is not None and value < low) or (high is not None and value > high):
                raise InputError(
                    f"{source} gave {name} = {value:g}, which is outside its bounds. "
                    "If that is right, widen the bounds and start again: no run is lost."
                )

    @property
    def identity(self) -> dict[str, str]:
        """What must not change while a ledger is in use."""
        simulator_parts = {} if self.simulator is None else self.simulator.identity
        parts = simulator_parts | {"list of inputs": sorted(self.space.inputs)}
        parts["list of outputs"] = {
            name: [output.file, output.key, output.column, output.pattern]
            for name, output in self.outputs.items()
        }
        encoded = {name: msgspec.json.encode(part, order="sorted") for name, part in parts.items()}
        return {name: hashlib.sha256(part).hexdigest() for name, part in encoded.items()}

    def _check_goal(self, goal: StudyGoalConfig) -> None:
        """Find a mistake before any run, as far as the names of the outputs are known."""
        inputs = self.space.inputs
        if self.existing is None and self.design_count < MIN_DESIGN_COUNT + self.confirmation_count:
            raise InputError(
                f"A goal needs runs for {MIN_DESIGN_COUNT} designs and {self.confirmation_count}"
                f" more to confirm its answer, got {self.design_count}."
            )
        for item in (*goal.fix, *goal.limit):
            find_name(item.rpartition("=")[0] or item, inputs)
        if self.outputs:
            variables = list_variables(inputs, self.outputs)
            if variables.keys().isdisjoint(Goal.from_config(goal, [*inputs, *variables]).names):
                raise InputError(f"The goal must refer to an output: {format_list(self.outputs)}.")


def read_plan(path: Path) -> Plan:
    """Paths in the file are relative to its directory."""
    if path.suffix.lower() in (".py", ".csv", ".xlsx"):
        raise InputError(
            f"{path} is not a study file, which is TOML. A minimal one:\n{_MINIMAL_STUDY}"
        )
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if isinstance(names := document.get("outputs"), list):
            document["outputs"] = {str(name): {} for name in names}
        study = msgspec.convert(document, _StudyFile)
        if not study.outputs:
            raise InputError("Name at least one output.")
        space, study_directory = Space.from_mapping(study.inputs), path.resolve().parent
        section = study.simulator
        simulator = (
            _build_simulator(section, study.outputs, space, study_directory) if section else None
        )
        existing = study_directory / study.existing if study.existing else None
        goal = None if study.goal is None else StudyGoalConfig.from_values(**study.goal)
        return Plan(space, study.outputs, study.budget, simulator, existing, goal)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from None
    except (ValueError, InputError, msgspec.ValidationError, re.error) as error:
        raise InputError(f"{path}: {error}") from None


def _build_simulator(
    section: _SimulatorSection, outputs: dict[str, Output], space: Space, study_directory: Path
) -> Simulator:
    if bool(section.function) == bool(section.command):
        raise InputError("The simulator is either a function or a command.")
    if section.function:
        return CommandSimulator.from_function(
            section.function, study_directory, list(outputs), section.time_limit
        )
    if isinstance(section.command, str):
        arguments = msgspec.json.format(msgspec.json.encode(section.command.split()), indent=0)
        raise InputError(f"No shell is used, so the command is a list: {arguments.decode()}")
    template = None
    if section.template:
        template = (
            Path(section.template).name,
            (study_directory / section.template).read_text("utf-8"),
        )
    command = CommandSimulator(
        section.command, study_directory, dict(outputs), template, section.time_limit
    )
    command.validate(list(space.inputs))
    return command

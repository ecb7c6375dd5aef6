"""What `dynamics` and `fit "D(x, t) = ..."` share: a resumable identification of a system."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

import msgspec
import numpy as np

from formulant.errors import InputError
from formulant.execution.budget import make_budget
from formulant.models.protocol import Result
from formulant.runs import RunContext, Training
from formulant.symbolic.ode.experiments import Experiment
from formulant.symbolic.ode.fitting import TrajectoryFit
from formulant.symbolic.ode.holdout import HeldOutRows, refit_earlier_rows, simulate_held_out_rows
from formulant.symbolic.ode.identification import Identification
from formulant.symbolic.ode.outliers import drop_outliers
from formulant.symbolic.ode.reading import choose_split, take_earlier_rows
from formulant.symbolic.ode.search import SystemSearchState
from formulant.symbolic.ode.system import System
from formulant.symbolic.operator_options import resolve_operators
from formulant.symbolic.result import Effort, ScoredRows, Status
from formulant.symbolic.search import SearchConstraints
from formulant.tables.names import format_list
from formulant.tables.table import format_column_note

_VALIDATION_FRACTION = 0.2
UNCONFIRMED_WARNING = (
    "The budget ended before enough starts agreed, so better parameters may exist. `formulant"
    " resume` tries more starts."
)


class SystemOptions(Protocol):
    @property
    def time(self) -> float | None: ...
    @property
    def work(self) -> int | None: ...
    @property
    def test(self) -> float | None: ...
    @property
    def seed(self) -> int: ...
    @property
    def operators(self) -> dict[str, float | None] | None: ...
    @property
    def max_size(self) -> int | None: ...


class SystemTraining[ResultType: Result](Training[ResultType]):
    def __init__(
        self,
        template: System,
        experiments: Sequence[Experiment],
        config: SystemOptions,
    ) -> None:
        operators = resolve_operators(config.operators, ())
        constraints = SearchConstraints(operators=operators, max_size=config.max_size)
        self._budget, self._seed = make_budget(config.time, config.work), config.seed
        experiments, dropped = zip(*map(drop_outliers, experiments), strict=True)
        self._outlier_notes = [
            format_column_note(
                name, f"left out as far from all other values: {format_list(values)}."
            )
            for index, name in enumerate(template.states)
            if (values := [value for pairs in dropped for state, value in pairs if state == index])
        ]
        self._experiments, self._has_test = experiments, bool(config.test)
        self._split = choose_split(experiments, config.test or _VALIDATION_FRACTION)
        self._fitted = take_earlier_rows(experiments, self._split) if config.test else experiments
        _check_observation_count(template, self._fitted)
        self._create_identification = partial(
            Identification, template, self._fitted, constraints=constraints
        )
        self._identification = self._create_identification(SystemSearchState())

    def run(self, context: RunContext) -> ResultType:
        observe = partial(context.checkpoint, partial(self._build_result, "searching"))
        self._identification.run(self._budget, self._seed, context.jobs, observe)
        return self._build_result("finished")

    def get_partial_result(self) -> ResultType | None:
        return self._build_result("interrupted") if self._identification.state.candidates else None

    def get_search_state(self) -> SystemSearchState:
        return self._identification.state

    def restore(self, search_state: msgspec.Raw, result: ResultType) -> None:
        """A list is the state of a search on slopes, by an earlier release. That starts anew."""
        state = msgspec.json.decode(search_state, type=SystemSearchState | list[Any])
        if isinstance(state, SystemSearchState):
            self._identification = self._create_identification(state)

    @property
    def _effort(self) -> Effort:
        return Effort(self._identification.state.seconds, round(self._identification.state.work))

    def _simulate_held_out_rows(self, fit: TrajectoryFit) -> HeldOutRows | None:
        """Simulate the test rows, or else validation rows after a refit without them."""
        earlier = fit if self._has_test else refit_earlier_rows(fit, self._split)
        return simulate_held_out_rows(earlier, self._experiments, self._split) if earlier else None

    @property
    def _held_out_key(self) -> ScoredRows:
        return "test" if self._has_test else "validation"

    @abstractmethod
    def _build_result(self, status: Status) -> ResultType: ...


def _check_observation_count(template: System, experiments: Sequence[Experiment]) -> None:
    if not any(np.ptp(item.times) > 0 for item in experiments):
        raise InputError(f"No experiment has two different values of {template.drivers[0]!r}.")
    count = sum(np.count_nonzero(~np.isnan(item.observations)) for item in experiments)
    required = len(experiments) * (len(template.states) - len(template.known_initial))
    required += len(template.parameters) + len(template.functions) + 1
    if count < required:
        raise InputError(
            f"The parameters and initial states of this system need at least {required:,} observed"
            f" values, got {count:,}."
        )

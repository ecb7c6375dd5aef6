"""The training of a dynamical system: its identification, intervals and held-out scores."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from formulant.dynamics.config import DynamicsConfig
from formulant.dynamics.dataset import prepare_system_dataset
from formulant.dynamics.records import SystemEntry
from formulant.dynamics.result import DynamicsResult
from formulant.dynamics.scoring import score_trajectory
from formulant.formula.printing import to_text
from formulant.symbolic.ode.fitting import TrajectoryFit
from formulant.symbolic.ode.identified import IdentifiedSystem
from formulant.symbolic.ode.inference import TrajectoryInference
from formulant.symbolic.ode.training import UNCONFIRMED_WARNING, SystemTraining
from formulant.symbolic.result import Status
from formulant.tables import Table
from formulant.tables.names import format_list

_MAX_ADEQUATE_CORRELATION = 0.5


class DynamicsTraining(SystemTraining[DynamicsResult]):
    def __init__(self, table: Table, config: DynamicsConfig) -> None:
        self._dataset = dataset = prepare_system_dataset(table, config)
        self.source, self.config = dataset.source, dataset.config
        super().__init__(dataset.template, dataset.experiments, config)

    def _build_result(self, status: Status) -> DynamicsResult:
        dataset, is_quick = self._dataset, status == "searching"
        front = self._identification.build_front(prefers_simulation=True, is_quick=is_quick)
        entries = [self._build_entry(system, is_quick) for system in front.systems]
        entry = entries[front.systems.index(front.recommended)]
        return DynamicsResult(
            spec=replace(dataset.spec, experiments=dataset.spec.experiments[: len(self._fitted)]),
            entries=tuple(entries),
            recommended=entry.size,
            chosen=entry.size,
            status=status,
            is_searched=bool(dataset.template.functions),
            level=dataset.config.level,
            split=self._split.description,
            effort=self._effort,
            warnings=() if is_quick else tuple(self._list_warnings(front.recommended.fit, entry)),
            notes=(*dataset.notes, *self._outlier_notes),
        )

    def _build_entry(self, system: IdentifiedSystem, is_quick: bool) -> SystemEntry:
        fit, grid = system.fit, system.fit.data.grid
        inference = TrajectoryInference(fit, self._dataset.config.level)
        # The roots' columns follow the order in which the parameters are listed.
        count = len(fit.system.states)
        order = [*range(count), *(count + fit.system.parameters.index(k) for k in system.names)]
        roots = inference.covariance_roots[:, :, order]
        scores = {"fitted": score_trajectory(fit.system.states, grid.observations, fit.states)}
        if not is_quick and (held_out := self._simulate_held_out_rows(fit)):
            scores[self._held_out_key] = score_trajectory(fit.system.states, *held_out)
        return SystemEntry(
            size=system.size,
            right_sides=tuple(map(to_text, system.right_sides)),
            parameters=tuple(inference.list_parameters(system.names)),
            initial_states=tuple(inference.list_initial_states()),
            covariance_roots=tuple(tuple(map(tuple, root)) for root in roots.tolist()),
            error=system.error,
            description_length=system.description_length,
            gain=fit.gain,
            noise_variances=tuple((fit.noise.variances * np.square(grid.scales)).tolist()),
            constant_noise_fraction=fit.noise.constant_fraction,
            scores=scores,
        )

    def _list_warnings(self, fit: TrajectoryFit, entry: SystemEntry) -> Iterator[str]:
        if not self._identification.is_confirmed:
            yield UNCONFIRMED_WARNING
        names = [item.name for item in entry.parameters if item.standard_error is None]
        names += (f"the initial {e.name}" for e in entry.initial_states if e.standard_error is None)
        if names:
            yield (
                f"The data do not determine {format_list(dict.fromkeys(names))}: other values fit"
                " as well, and bands omit that uncertainty. Fix one of them, as with `initial`."
            )
        if fit.gain > 0:
            yield (
                "No free simulation follows the data over its whole length, as in chaos or under"
                " random disturbances. The fit and its scores are of predictions from one row to"
                " the next, and a long simulation drifts from the data."
            )
        elif fit.noise.autocorrelations.max() > _MAX_ADEQUATE_CORRELATION and entry.error > 0.01:
            yield (
                "The residuals are correlated in time, so the equations miss part of the dynamics."
                " The intervals are widened for that."
            )

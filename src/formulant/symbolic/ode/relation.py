"""The fit of a relation `D(x, t) = ...` to the trajectory of `x`, with other columns as inputs."""

import numpy as np
from msgspec import structs

from formulant.arrays import Booleans, Floats
from formulant.config.common import BudgetConfig, ReadConfig
from formulant.errors import InputError
from formulant.formula.expression import (
    Apply,
    Column,
    Expression,
    Unknown,
    get_column_names,
)
from formulant.formula.printing import to_text
from formulant.metrics import regression_scores
from formulant.models.protocol import Score
from formulant.symbolic.config import FitConfig
from formulant.symbolic.dataset import RelationDataset
from formulant.symbolic.ode.fitting import TrajectoryFit
from formulant.symbolic.ode.identified import IdentifiedSystem
from formulant.symbolic.ode.inference import TrajectoryInference
from formulant.symbolic.ode.reading import list_series, read_experiment
from formulant.symbolic.ode.system import System
from formulant.symbolic.ode.training import UNCONFIRMED_WARNING, SystemTraining
from formulant.symbolic.regression.entries import CurveTask, build_entry
from formulant.symbolic.regression.records import Parametrization
from formulant.symbolic.result import FitResult, FrontEntry, RowCounts, ScoredRows, Status
from formulant.tables.names import format_list
from formulant.tables.time.timeline import to_days

# Any other option says how to treat the slopes, or constrains a search in ways that this cannot.
_SUPPORTED_OPTIONS = {
    *ReadConfig.get_fields(),
    *BudgetConfig.get_fields(),
    *("relation", "date", "series", "ignore", "parameters", "level", "catalog"),
    *("operators", "max_size", "test"),
}


def build_template(dataset: RelationDataset) -> System | None:
    """Return the relation as a system of one state, or None if it must be fitted to slopes."""
    match dataset.relation.left, dataset.config:
        case Apply("D", (Column(state), Column(time))), FitConfig() as config:
            right = dataset.template or Unknown("f", tuple(map(Column, dataset.inputs)))
        case _:
            return None
    names = get_column_names(right)
    if (
        dataset.is_given
        or dataset.labels
        or not config.to_dict().keys() <= _SUPPORTED_OPTIONS
        or any(dataset.source.get_kind(name) != "number" for name in (state, *names))
    ):
        return None
    drivers = (time, *(name for name in names if name not in (state, time)))
    template = System((state,), (right,), drivers, config.parameter_options)
    try:
        template.validate()
    except InputError:
        return None
    return template


class DerivativeTraining(SystemTraining[FitResult]):
    def __init__(self, dataset: RelationDataset, template: System) -> None:
        assert isinstance(dataset.config, FitConfig)
        self.source, self.config = source, config = dataset.source, dataset.config
        self._dataset, self._level = dataset, config.level
        time, *inputs = template.drivers
        times = to_days(source.get_instants(time))
        series = list_series(source, time, config.series)
        series = [
            item for item in series if np.isfinite(source[template.states[0]][item.rows]).any()
        ]
        experiments = [
            read_experiment(source, item, times, template.states, inputs) for item in series
        ]
        super().__init__(template, experiments, config)

    def _build_result(self, status: Status) -> FitResult:
        is_quick, dataset = status == "searching", self._dataset
        front = self._identification.build_front(prefers_simulation=False, is_quick=is_quick)
        entries = [self._build_entry(system, is_quick) for system in front.systems]
        entry = entries[front.systems.index(front.recommended)]
        row_count = int(front.recommended.fit.data.counts[0])
        rows = RowCounts(row_count, row_count)
        if score := entry.scores.get("validation"):
            training_count, split = row_count - score.rows, self._split.description
            rows = RowCounts(row_count, training_count, score.rows, validation_split=split)
        if score := entry.scores.get("test"):
            split = self._split.description
            rows = RowCounts(row_count + score.rows, row_count, test=score.rows, test_split=split)
        # Rows without a slope are used all the same.
        unused = f"Left out where {to_text(dataset.relation.left)} has no value"
        notes = [note for note in dataset.notes if not note.startswith(unused)]
        notes.append(
            f"The equation is fitted to the integrated trajectory of {dataset.relation.target!r},"
            " and the errors and scores are of that trajectory."
        )
        if inputs := front.recommended.fit.system.drivers[1:]:
            notes.append(
                f"The intervals take {format_list(inputs)} as exact. `formulant dynamics` fits"
                " several noisy states together."
            )
        if front.recommended.fit.gain > 0:
            notes.append("On the fitted rows, a filter kept the trajectory near the data.")
        return FitResult(
            spec=dataset.build_spec(),
            entries=tuple(entries),
            recommended=entry.size,
            chosen=entry.size,
            status=status,
            loss="squared",
            rows=rows,
            effort=self._effort,
            notes=(*notes, *self._outlier_notes),
        )

    def _build_entry(self, system: IdentifiedSystem, is_quick: bool) -> FrontEntry:
        dataset, fit, (right,) = self._dataset, system.fit, system.right_sides
        estimates = tuple(TrajectoryInference(fit, self._level).list_parameters(system.names))
        warnings = [UNCONFIRMED_WARNING] * (not self._identification.is_confirmed)
        parametrization = Parametrization(
            to_text(right),
            tuple(system.names.values()),
            tuple(fit.values[name] for name in system.names),
            estimates=estimates,
            level=self._level,
            warnings=tuple(warnings),
        )
        rows = np.flatnonzero(_has_inputs(dataset, right))
        task = CurveTask(dataset, rows, right)
        entry = build_entry(task, parametrization, has_bands=not is_quick and bool(estimates))
        scores = self._compute_scores(fit, is_quick)
        errors = {name: score.measures["rmse"] for name, score in scores.items()}
        entry = structs.replace(
            entry,
            size=system.size,
            training_error=errors["fitted"],
            validation_error=errors.get("validation"),
            scores=scores,
            description_length=system.description_length,
        )
        if not dataset.is_curve:
            named = system.space.template.parameters
            entry = structs.replace(
                entry,
                functions={name: text for name, text in entry.functions.items() if name in named}
                | {name: to_text(body) for name, body in system.functions.items()},
                parametrization=structs.replace(
                    parametrization, estimates=tuple(e for e in estimates if e.name in named)
                )
                if named
                else None,
            )
        return entry

    def _compute_scores(self, fit: TrajectoryFit, is_quick: bool) -> dict[ScoredRows, Score]:
        scores: dict[ScoredRows, Score] = {
            "fitted": _score_states(fit.data.grid.observations, fit.states)
        }
        if is_quick or (self._dataset.is_curve and not self._has_test):
            return scores
        rows = self._simulate_held_out_rows(fit)
        if rows and np.isfinite(rows.simulated).all():
            scores[self._held_out_key] = _score_states(rows.observed, rows.simulated)
        return scores


def _score_states(observed: Floats, simulated: Floats) -> Score:
    is_observed = ~np.isnan(observed)
    measures = regression_scores(observed[is_observed], simulated[is_observed])
    return Score(int(is_observed.sum()), measures)


def _has_inputs(dataset: RelationDataset, right: Expression) -> Booleans:
    columns = [dataset.target, *(dataset.table[name] for name in get_column_names(right))]
    return np.asarray(np.isfinite(columns).all(axis=0))

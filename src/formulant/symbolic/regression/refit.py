"""The refit of a stored curve's parameters on new rows."""

import math
from collections.abc import Sequence
from statistics import median

from msgspec.structs import replace

from formulant.symbolic.config import FitConfig
from formulant.symbolic.dataset import prepare_relation_dataset
from formulant.symbolic.lags import get_lag_options
from formulant.symbolic.regression.problem import CurveSolution
from formulant.symbolic.regression.records import ParameterEstimate, Parametrization
from formulant.symbolic.regression.training import CurveTraining
from formulant.symbolic.regression.uncertainty import merge_uncertainties
from formulant.symbolic.result import Effort, FitResult
from formulant.tables import Table
from formulant.tables.names import format_count, join_words


class CurveRefitTraining(CurveTraining):
    """Fits the parameters of a stored formula again, within the bounds of its `config`.

    Groups that `table` lacks keep their values. The shared parameters then keep theirs too, since
    the values of those groups depend on them.
    """

    _min_deferred_group_count = math.inf

    def __init__(self, original: FitResult, config: FitConfig, table: Table) -> None:
        parametrization = original.entry.parametrization
        assert parametrization is not None
        spec, self._original = original.spec, parametrization
        is_split = parametrization.by is not None and parametrization.by in table.names
        refit_config = FitConfig(
            relation=f"{spec.source_left} = {parametrization.template}",
            **get_lag_options(original.model.time, config),
            parameters=(*parametrization.names, *config.parameters),
            by=parametrization.by if is_split else None,
            shared=parametrization.shared if is_split else (),
            derive=config.derive,
            level=config.level,
            loss=original.loss,
            date=spec.date if spec.date in table.names else None,
            series=tuple(name for name in spec.series if name in table.names),
            weights=config.weights,
            sigma=config.sigma,
            seed=config.seed,
        )
        dataset = prepare_relation_dataset(table, refit_config, spec.labels)
        labels = set(dataset.table[dataset.by]) if dataset.by else set()
        self._retained = {item.group for item in parametrization.estimates} - {None, *labels}
        population = dict(zip(parametrization.names, parametrization.population, strict=True))
        held = {name: population[name] for name in parametrization.shared if self._retained}
        super().__init__(dataset, held, config.relation)
        self.config, self._earlier = config, original

    def get_search_state(self) -> list[Effort]:
        return []

    def assess(self, result: FitResult) -> FitResult:
        result = super().assess(result)
        entry, original = result.entry, self._earlier
        if not (self._retained and original and entry.parametrization):
            return result
        values = entry.parametrization.get_values()
        merged = merge_uncertainties(
            original.entry.uncertainty, entry.uncertainty, values, self._retained
        )
        return replace(result, entries=(replace(entry, uncertainty=merged),))

    def _build_parametrization(self, solution: CurveSolution) -> Parametrization:
        parametrization = super()._build_parametrization(solution)
        return self._merge_groups(parametrization) if self._retained else parametrization

    def _build_result(self, solution: CurveSolution) -> FitResult:
        original = self._earlier
        assert original is not None
        notes = []
        if self._retained:
            subjects = [f"{format_count(len(self._retained), 'group')} that the table lacks"]
            subjects += [f"the shared parameter {name}" for name in self._original.shared]
            notes.append(f"The earlier values remain for {join_words(subjects)}.")
        result = super()._build_result(solution)
        score = original.model.score_prepared(self._fitted_table)
        earlier = replace(original.entry, scores={"fitted": score}, uncertainty=None)
        return replace(result, status="refitted", earlier=earlier, notes=(*result.notes, *notes))

    def _merge_groups(self, refitted: Parametrization) -> Parametrization:
        original = self._original

        def merge_estimates(
            old: Sequence[ParameterEstimate], new: Sequence[ParameterEstimate]
        ) -> tuple[ParameterEstimate, ...]:
            merged = {(item.name, item.group): item for item in old}
            merged |= {(item.name, item.group): item for item in new if item.group is not None}
            names = list(dict.fromkeys(name for name, _ in merged))
            return tuple(sorted(merged.values(), key=lambda item: names.index(item.name)))

        estimates = merge_estimates(original.estimates, refitted.estimates)
        return replace(
            original,
            population=tuple(
                median(item.value or 0.0 for item in estimates if item.name == name)
                for name in original.names
            ),
            estimates=estimates,
            derived=merge_estimates(original.derived, refitted.derived),
            aic=None,
            warnings=refitted.warnings,
        )

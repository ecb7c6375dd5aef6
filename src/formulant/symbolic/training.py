"""A formula search that can be interrupted, inspected and continued."""

from contextlib import suppress
from functools import partial
from itertools import product
from time import monotonic

import msgspec
from msgspec.structs import replace

from formulant.errors import InputError
from formulant.execution.budget import Budget, make_budget
from formulant.runs import RunContext, Training
from formulant.symbolic.additive.budget import count_affordable_rows, reserve_budget
from formulant.symbolic.additive.front import add_additive_formulas, join_classes
from formulant.symbolic.assessment import assess_result, build_result
from formulant.symbolic.config import FitConfig
from formulant.symbolic.dataset import RelationDataset, prepare_relation_dataset
from formulant.symbolic.group_search.training import GroupSearchTraining
from formulant.symbolic.lags import reject_ambiguous_delays
from formulant.symbolic.refit import GivenFormulaTraining
from formulant.symbolic.regression.entries import parse_derived_quantities
from formulant.symbolic.regression.training import CurveTraining
from formulant.symbolic.result import Effort, FitResult, Status
from formulant.symbolic.search import SearchState, prepare_kernels
from formulant.symbolic.search.pareto_front import reserve_front_time
from formulant.symbolic.search.preview import fit_seeds
from formulant.symbolic.search.scheduler import SearchScheduler
from formulant.symbolic.task import build_search_task
from formulant.tables import Table
from formulant.tables.time.terms import find_derivatives

# Loading the compiled kernels counts as search time, but must not consume a short budget.
_MAX_LOADING_FRACTION = 1 / 8
# With one search for each class, a short first pass gives every class a formula early.
_FIRST_PASS_FRACTION = 0.1
# Additive formulas are learned after the search, and must not delay an interruption for long.
_INTERRUPTED_BUDGET = Budget(seconds=1.0)


def prepare_fit(table: Table, config: FitConfig, is_new: bool = True) -> Training[FitResult]:
    dataset = prepare_relation_dataset(table, config)
    _validate_parameters(dataset, config)
    if is_new:
        reject_ambiguous_delays(dataset)
    if find_derivatives([dataset.relation.left]):
        from formulant.symbolic.ode import relation  # loads the integrator and SciPy's splines

        if template := relation.build_template(dataset):
            return relation.DerivativeTraining(dataset, template)
    # Only the search can keep a formula monotone, or fit one for each of several classes.
    if dataset.is_curve and not config.monotone and len(dataset.labels) <= 2:
        return CurveTraining(dataset)
    if dataset.by:
        return GroupSearchTraining(dataset)
    return GivenFormulaTraining(dataset) if dataset.is_given else SearchTraining(dataset)


def _validate_parameters(dataset: RelationDataset, config: FitConfig) -> None:
    names = dataset.relation.parameters
    parse_derived_quantities(config, names)
    if absent := next((name for name in config.shared if name not in names), None):
        raise InputError(f"`shared` lists {absent!r}, which is not a parameter of the relation.")
    if (config.parameters or config.by) and len(dataset.labels) > 2:
        raise InputError(f"`parameters` and `by` need 2 classes, got {len(dataset.labels)}.")
    if config.by and (dataset.is_given or (dataset.is_curve and config.monotone)):
        raise InputError("`by` needs a relation with something to fit, and a curve no `monotone`.")


class SearchTraining(Training[FitResult]):
    """Whatever interrupts `run`, the search states are the last consistent ones."""

    def __init__(self, dataset: RelationDataset) -> None:
        self.source, self.config = dataset.source, dataset.config
        self.defers_assessment = False
        """If True, a result has no standard errors or scores until it is given to `assess`."""
        self._budget = make_budget(dataset.config.time, dataset.config.work)
        self._task = build_search_task(dataset).with_inferred_noise()
        self._earlier: FitResult | None = None
        self._states = [SearchState(dataset.config.seed) for _ in self._task.problems]

    def run(self, context: RunContext) -> FitResult:
        def record_state(index: int, state: SearchState) -> None:
            self._states[index] = state
            if self._has_started:
                context.checkpoint(partial(self._build_result, "searching"))

        budget = reserve_budget(self._task.problems, self._load_kernels(context))
        budget = reserve_front_time(self._task.problems, budget)
        count = len(self._states)
        passes = [_FIRST_PASS_FRACTION, 1 - _FIRST_PASS_FRACTION] if count > 1 else [1.0]
        with SearchScheduler(self._task.problems, context.jobs) as scheduler:
            for fraction, index in product(passes, range(count)):
                self._states[index] = scheduler.advance_search(
                    index,
                    self._states[index],
                    budget.split(fraction=fraction / count),
                    partial(record_state, index),
                )
        return self._conclude("finished")

    def get_partial_result(self) -> FitResult | None:
        return self._conclude("interrupted") if self._has_started else None

    def get_search_state(self) -> list[SearchState]:
        return list(self._states)

    def restore(self, search_state: msgspec.Raw, result: FitResult) -> None:
        self._states = msgspec.json.decode(search_state, type=list[SearchState])
        self._earlier = result

    def assess(self, result: FitResult) -> FitResult:
        return assess_result(result, self._task)

    @property
    def _has_started(self) -> bool:
        return all(state.work for state in self._states)

    def _load_kernels(self, context: RunContext) -> Budget:
        """Return the budget that remains."""
        budget, start = self._budget, monotonic()
        show_seeds = None if self._has_started else partial(self._show_seeds, context)
        if prepare_kernels(show_seeds) or not budget.seconds:
            return budget
        loading_seconds = min(monotonic() - start, budget.seconds * _MAX_LOADING_FRACTION)
        return Budget(budget.seconds - loading_seconds, budget.work)

    def _show_seeds(self, context: RunContext) -> None:
        states = [fit_seeds(problem, self._states[0].seed) for problem in self._task.problems]
        if all(state.hall_of_fame for state in states):
            with suppress(InputError):  # the search may find formulas that are defined everywhere
                result = build_result(self._task, states, "searching")
                context.checkpoint(lambda: result)

    def _get_total_budget(self) -> Budget:
        """Include earlier runs, so that a short continuation does not lose additive formulas."""
        budget, effort = self._budget, self._earlier.effort if self._earlier else Effort()
        seconds = budget.seconds and budget.seconds + effort.seconds
        return Budget(seconds, budget.work and budget.work + effort.work)

    def _conclude(self, status: Status) -> FitResult:
        result = self._build_result(status)
        return result if self.defers_assessment else self.assess(result)

    def _build_result(self, status: Status) -> FitResult:
        result = build_result(self._task, self._states, status)
        if status != "searching":
            budget = _INTERRUPTED_BUDGET if status == "interrupted" else self._get_total_budget()
            row_count = count_affordable_rows(self._task.problems, budget)
            result = add_additive_formulas(join_classes(result, self._task), self._task, row_count)
        if (earlier := self._earlier) is None:
            return result
        # It has any threshold that was chosen since, and the notes of a format-1 run.
        spec = replace(result.spec, link=earlier.spec.link, threshold=earlier.spec.threshold)
        outdated = set(earlier.noise.list_notes())
        notes = [note for note in earlier.notes if note not in outdated]
        return replace(result, spec=spec, notes=(*notes, *result.noise.list_notes()))

"""Complete formulas on a table: as they are given, or with refitted constants."""

import dataclasses
from collections.abc import Mapping

from msgspec.structs import replace

from formulant.config.common import ReadConfig
from formulant.errors import InputError
from formulant.formula.expression import Expression, count_nodes
from formulant.formula.parsing import parse_definitions
from formulant.formula.printing import to_text
from formulant.formula.relation import Relation
from formulant.runs import Provenance, RunContext, RunDirectory, Training
from formulant.symbolic.additive.records import Shrinkage
from formulant.symbolic.additive.shrinkage import refit_shrunk_formula
from formulant.symbolic.assessment import (
    add_uncertainty,
    assess_result,
    count_rows,
    estimate_constants,
)
from formulant.symbolic.config import FitConfig
from formulant.symbolic.cross_validation import refit_right_sides
from formulant.symbolic.dataset import RelationDataset, prepare_refit_dataset
from formulant.symbolic.noise_summary import NoiseSummary
from formulant.symbolic.regression.refit import CurveRefitTraining
from formulant.symbolic.result import Constant, FitResult, FrontEntry, Status
from formulant.symbolic.search import fit_constants, prepare_kernels
from formulant.symbolic.search.noise import find_outliers
from formulant.symbolic.task import SearchTask, build_refit_task
from formulant.tables import Schema, Table, read_table

_REWEIGHTING_ROUNDS = 3  # the old constants give only rough weights on new rows


class GivenFormulaTraining(Training[FitResult]):
    """Scores a relation that has nothing unknown in it."""

    def __init__(self, dataset: RelationDataset) -> None:
        if dataset.template is None or len(dataset.labels) > 2:
            raise InputError(f"One formula classifies 2 classes, got {len(dataset.labels)}.")
        self.source, self.config = dataset.source, dataset.config
        self._right_sides = (dataset.template,)
        self._task = build_refit_task(dataset, self._right_sides)

    def run(self, context: RunContext) -> FitResult:
        result = _build_result(self._task, self._right_sides, "given")
        score = result.model.score_prepared(self._task.dataset.table)
        entry = add_uncertainty(replace(result.entry, scores={"fitted": score}), self._task)
        return replace(result, entries=(entry,))

    def get_search_state(self) -> list[object]:
        return []


class RefitTraining(Training[FitResult]):
    """Fits the chosen formula on all rows, keeping its structure and its exact exponents.

    `config` is that of the original fit, with the roles that apply to `table`.
    """

    def __init__(self, original: FitResult, config: FitConfig, table: Table) -> None:
        dataset = prepare_refit_dataset(table, config, original)
        definitions = parse_definitions(config.define)
        template = Relation.parse(
            config.relation, None, config.parameter_options, definitions
        ).right
        self.source, self.config = dataset.source, config
        self._original = original
        self._task = build_refit_task(dataset, original.entry.expressions, template)

    def run(self, context: RunContext) -> FitResult:
        prepare_kernels()
        original, task, spec = self._original, self._task, self._original.spec
        expressions = original.entry.expressions
        refitted, weighted = expressions, task.with_noise(original.noise)
        if shrinkage := original.entry.shrinkage:
            formula = refit_shrunk_formula(weighted.problems, expressions, shrinkage)
            refitted, shrinkage, weighted = formula.right_sides, formula.shrinkage, task
        elif original.entry.is_calibrated:
            refitted = refit_right_sides(task, original.entry)
        else:
            for _ in range(1 if weighted is task else _REWEIGHTING_ROUNDS):
                refitted = tuple(map(fit_constants, weighted.problems, refitted, strict=True))
        result = _build_result(task, refitted, "refitted", shrinkage, original.entry.is_calibrated)
        if model := weighted.problems[0].noise:
            outliers = find_outliers(weighted.problems[0], model, refitted[0])
            noise = NoiseSummary(model, task.get_row_numbers(outliers))
            result = replace(result, noise=noise, notes=(*result.notes, *noise.list_notes()))
        kept = {"link": spec.link, "threshold": spec.threshold, "is_softmax": spec.is_softmax}
        result = replace(result, spec=replace(result.spec, **kept))
        constants = original.entry.constants
        if not (constants or original.entry.additive):
            estimates = estimate_constants(task, expressions)
            constants = tuple(Constant(estimate.value, None) for estimate in estimates)
        scores = {"fitted": original.model.score_prepared(task.select_fitted_rows())}
        earlier = replace(original.entry, constants=constants, scores=scores, uncertainty=None)
        return replace(assess_result(result, task), earlier=earlier)

    def get_search_state(self) -> list[object]:
        return []


def prepare_refit(original: FitResult, config: FitConfig, table: Table) -> Training[FitResult]:
    training_type = CurveRefitTraining if original.entry.parametrization else RefitTraining
    return training_type(original, config, table)


def prepare_stored_refit(
    directory: RunDirectory,
    pick: int | None,
    data: str,
    read_config: ReadConfig,
    rename: Mapping[str, str],
) -> tuple[Training[FitResult], Provenance]:
    """Prepare to refit the formula of a stored run on the file `data`."""
    if (kind := directory.manifest.kind) != "fit":
        raise InputError(f"{directory.path} holds a run of kind {kind}, not a formula to refit.")
    original = directory.read_result(FitResult)
    original = original if pick is None else original.pick(pick)
    config = dataclasses.replace(
        directory.read_config(FitConfig),
        where=read_config.where,
        exclude_rows=read_config.exclude_rows,
    )
    schema = get_refit_schema(original, config.weights, config.sigma)
    table = read_table(data, schema, config=read_config, rename=rename)
    settings = config.to_dict() | {"refit_of": directory.path.name}
    return prepare_refit(original, config, table), Provenance.from_file(data, settings, None)


def get_refit_schema(result: FitResult, *role_columns: str | None) -> Schema:
    """Return the columns that a refit reads: those of the model, its left side and the roles."""
    model = result.model
    names = [*model.get_required_columns(model.relation.left, *model.right_sides), *role_columns]
    return result.spec.schema.select(filter(None, names))


def _build_result(
    task: SearchTask,
    right_sides: tuple[Expression, ...],
    status: Status,
    shrinkage: Shrinkage | None = None,
    is_calibrated: bool = False,
) -> FitResult:
    entry = FrontEntry(
        sum(map(count_nodes, right_sides)),
        tuple(map(to_text, right_sides)),
        shrinkage=shrinkage,
        is_calibrated=is_calibrated,
    )
    return FitResult(
        spec=task.spec.restrict_labels(right_sides),
        entries=(entry,),
        recommended=entry.size,
        chosen=entry.size,
        status=status,
        loss=task.dataset.loss,
        rows=count_rows(task),
        notes=task.notes,
    )

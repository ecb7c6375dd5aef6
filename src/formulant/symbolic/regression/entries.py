"""From a template and a dataset to an entry of the front, with the estimates of its parameters."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np
from msgspec import structs

from formulant.arrays import Floats, Integers
from formulant.errors import InputError
from formulant.formula.evaluation import evaluate
from formulant.formula.expression import (
    Expression,
    Number,
    Unknown,
    count_nodes,
    get_column_names,
    get_parameter_names,
    substitute_parameters,
    walk,
)
from formulant.formula.parsing import parse_template
from formulant.formula.printing import to_text
from formulant.symbolic.config import FitConfig, ParameterOptions
from formulant.symbolic.dataset import RelationDataset
from formulant.symbolic.inputs import find_known_parts
from formulant.symbolic.regression.diagnostics import describe_problems, describe_solution
from formulant.symbolic.regression.inference import Inference, compute_aic, infer_quantities
from formulant.symbolic.regression.intervals import Uncertainty
from formulant.symbolic.regression.problem import CurveProblem, CurveSolution, Parameter
from formulant.symbolic.regression.records import ParameterEstimate, Parametrization
from formulant.symbolic.regression.refinement import refine_curve
from formulant.symbolic.regression.uncertainty import estimate_uncertainty
from formulant.symbolic.result import Constant, FrontEntry
from formulant.tables import factorize


@dataclass(frozen=True)
class CurveTask:
    """A template on the `rows` of a dataset, whose config has the bounds and derived quantities."""

    dataset: RelationDataset
    rows: Integers
    template: Expression
    shared: Collection[str] = ()
    held: Mapping[str, float] | None = None
    """The parameters that keep these values, and get no estimate."""

    @property
    def config(self) -> FitConfig:
        assert isinstance(self.dataset.config, FitConfig)
        return self.dataset.config

    @cached_property
    def groups(self) -> tuple[list[str], Integers | None]:
        """The labels of `by`, numbers in numeric order, and each row's index into them."""
        if self.dataset.by is None:
            return [], None
        labels, codes = factorize(self.dataset.table[self.dataset.by][self.rows])
        try:
            order = np.argsort(labels.astype(float), kind="stable")
        except ValueError:
            return labels.tolist(), codes
        return labels[order].tolist(), np.argsort(order)[codes]

    @cached_property
    def problem(self) -> CurveProblem:
        dataset, rows, options = self.dataset, self.rows, self.config.parameter_options
        template = self._hold_parameters(self.template)
        used = get_parameter_names(template)
        names = [name for name in dict.fromkeys([*options, *used]) if name in used]
        return CurveProblem(
            template,
            {
                part: evaluate(part, dataset.table.columns)[rows]
                for part in find_known_parts(template)
            },
            dataset.target[rows],
            tuple(Parameter(name, **vars(options.get(name, ParameterOptions()))) for name in names),
            None if dataset.weights is None else dataset.weights[rows],
            dataset.loss,
            groups=self.groups[1],
            shared=tuple(name for name in names if name in self.shared),
        )

    def refine_solution(self, starts: Floats) -> CurveSolution:
        """Return the local optimum from `starts`, with the axes (group, parameter)."""
        values, losses = refine_curve(self.problem, starts[None])
        return CurveSolution(values[0], np.median(values[0], axis=0), float(losses.sum()), 1, 1)

    def build_parametrization(
        self, solution: CurveSolution, reported: Collection[str] | None = None
    ) -> tuple[Parametrization, dict[str, float | None]]:
        """Estimate the `reported` parameters, by default all, and the derived quantities.

        Also return the standard error of every parameter that has a single value.
        """
        problem, labels = self.problem, self.groups[0]
        derived = parse_derived_quantities(self.config, get_parameter_names(self.template))
        names = [*problem.names, *derived]
        is_reported = [reported is None or name in (*reported, *derived) for name in names]
        inference = infer_quantities(
            problem,
            solution,
            list(map(self._hold_parameters, derived.values())),
            self.config.level,
            np.array(is_reported),
        )
        indices = np.flatnonzero(is_reported)
        parameter_indices = indices[indices < len(problem.names)]
        errors = _to_optional(inference.standard_errors[:, 0])
        parametrization = structs.replace(
            self._build_population(solution),
            estimates=tuple(_list_estimates(inference, parameter_indices, names, labels)),
            derived=tuple(
                _list_estimates(inference, range(len(problem.names), len(names)), names, labels)
            ),
            aic=compute_aic(problem, solution),
            warnings=tuple(
                describe_problems(problem, solution, inference, parameter_indices, labels)
            ),
        )
        return parametrization, dict(zip(names, errors, strict=True))

    def list_values(self, solution: CurveSolution) -> Parametrization:
        """Return the values alone, which suffice to predict."""
        problem, labels = self.problem, self.groups[0]
        parse_derived_quantities(self.config, get_parameter_names(self.template))  # validates
        estimates: list[ParameterEstimate] = []
        for name, values in zip(problem.names, solution.values.T.tolist(), strict=True):
            groups = [None] if name in problem.shared or not labels else labels
            estimates += map(ParameterEstimate, repeat(name), groups, values)
        warnings = tuple(describe_solution(problem, solution, labels))
        return structs.replace(
            self._build_population(solution), estimates=tuple(estimates), warnings=warnings
        )

    def estimate_uncertainty(self, parametrization: Parametrization) -> Uncertainty | None:
        """Estimate what the intervals of predictions need. A classification has none."""
        if self.dataset.labels:
            return None
        values = parametrization.get_values()
        return estimate_uncertainty(self.dataset, self.rows, self.template, values)

    def _build_population(self, solution: CurveSolution) -> Parametrization:
        return Parametrization(
            template=to_text(self.template),
            names=self.problem.names,
            population=tuple(solution.population.tolist()),
            by=self.dataset.by,
            shared=self.problem.shared,
            level=self.config.level,
        )

    def _hold_parameters(self, expression: Expression) -> Expression:
        held = self.held or {}
        return substitute_parameters(expression, {name: Number(held[name]) for name in held})


def build_entry(
    task: CurveTask, parametrization: Parametrization, *, has_bands: bool = True
) -> FrontEntry:
    """Build the entry of a curve whose parameters all have estimates."""
    right_side, estimates = parametrization.bind_values(), parametrization.estimates
    errors = {estimate.name: estimate.standard_error for estimate in estimates}
    return FrontEntry(
        size=count_nodes(parametrization.expression),
        right_sides=(to_text(right_side),),
        functions={name: to_text(value) for name, value in parametrization.get_values().items()},
        constants=list_constants(right_side, errors),
        parametrization=parametrization,
        uncertainty=task.estimate_uncertainty(parametrization) if has_bands else None,
    )


def list_constants(
    right_side: Expression, errors: Mapping[str, float | None]
) -> tuple[Constant, ...]:
    """List each parameter with a single value once, with the sign that is first printed."""
    constants: dict[str, Constant] = {}
    for node in walk(right_side):
        if isinstance(node, Number) and node.parameter:
            constants.setdefault(node.parameter, Constant(node.value, errors.get(node.parameter)))
    return tuple(constants.values())


def parse_derived_quantities(config: FitConfig, names: Sequence[str]) -> dict[str, Expression]:
    """Parse `derive`. A quantity may use the parameters `names` and the quantities before it."""
    quantities: dict[str, Expression] = {}
    for item in config.derive:
        name, _, text = map(str.strip, item.partition("="))
        if not name.isidentifier() or not text:
            raise InputError(f"`derive` must be like half_life = log(2)/k, got {item!r}.")
        if name in (*names, *quantities):
            raise InputError(f"`derive` defines {name!r}, which is already the name of a quantity.")
        expression = substitute_parameters(parse_template(text, [*names, *quantities]), quantities)
        unknowns = {node.name for node in walk(expression) if isinstance(node, Unknown)}
        is_valid = unknowns == set(get_parameter_names(expression)) and unknowns <= set(names)
        if get_column_names(expression) or not unknowns or not is_valid:
            raise InputError(
                f"`derive` takes a function of the parameters ({', '.join(names) or 'none'})"
                f" alone, got {item!r}."
            )
        quantities[name] = expression
    return quantities


def _list_estimates(
    inference: Inference, indices: Collection[int], names: Sequence[str], labels: Sequence[str]
) -> Iterator[ParameterEstimate]:
    arrays = inference.values, inference.standard_errors, inference.lower, inference.upper
    for index in indices:
        groups: Sequence[str | None] = (
            [None] if inference.is_shared[index] or not labels else labels
        )
        columns = (_to_optional(array[index, : len(groups)]) for array in arrays)
        yield from map(
            ParameterEstimate, [names[index]] * len(groups), groups, *columns, strict=True
        )


def _to_optional(values: Floats) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values.tolist()]

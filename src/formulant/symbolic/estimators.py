"""The scikit-learn estimators for symbolic regression and classification."""

import warnings
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray
from sklearn.utils.class_weight import compute_class_weight

from formulant.arrays import Floats
from formulant.config import Config
from formulant.errors import DataWarning, InputError
from formulant.estimators.arguments import (
    encode_class_labels,
    resolve_target_name,
    validate_sample_weights,
    validate_target,
)
from formulant.estimators.base import SearchEstimator, copy_columns, warn_notes
from formulant.estimators.lags import LagEstimator
from formulant.estimators.mixins import TableClassifierMixin
from formulant.formula import Formula
from formulant.formula.printing import quote_name
from formulant.models.protocol import Predictions, Result, get_probability_name
from formulant.runs import RunKind, Training
from formulant.runs.directory import build_state
from formulant.runs.manifest import RunState
from formulant.symbolic.config import FitConfig, Loss, Operators, convert_operators
from formulant.symbolic.kind import FIT
from formulant.symbolic.model import FormulaModel
from formulant.symbolic.multi_target.estimators import MultiTargetMixin
from formulant.symbolic.refit import get_refit_schema, prepare_refit
from formulant.symbolic.regression.training import CurveTraining
from formulant.symbolic.result import FitResult, FrontPoint
from formulant.symbolic.saved import FormulaQueries
from formulant.symbolic.training import SearchTraining
from formulant.tables import Table, Values, encode_labels
from formulant.tables.time.target_spec import TargetSpec


@dataclass(kw_only=True, repr=False, eq=False)
class RelationEstimator[ResultType: Result](SearchEstimator[ResultType]):
    """The parameters that a single search and an ensemble share."""

    relation: str | None = field(default=None, kw_only=False)
    operators: Operators | None = None
    define: str | Iterable[str] | Mapping[str, str] | None = None
    max_nesting: str | Mapping[str, int] | None = None
    require: str | Iterable[str] | None = None
    max_size: int | None = None
    guesses: str | Iterable[str | Formula] | None = None
    units: Mapping[str, str] | None = None
    monotone: Mapping[str, int | str] | None = None
    test: float | None = 0.0

    def _train_relation(self, table: Table, targets: list[str], **options: Any) -> None:
        self._train(
            table,
            relation=self.relation or ", ".join(map(quote_name, targets)),
            operators=convert_operators(self.operators),
            units={name: str(unit) for name, unit in (self.units or {}).items()},
            monotone={name: str(sign) for name, sign in (self.monotone or {}).items()},
            **options,
        )

    def _validate_weights(self, sample_weight: Any) -> Floats | None:
        if sample_weight is None:
            return None
        return validate_sample_weights(sample_weight, self._row_count)


@dataclass(kw_only=True, repr=False, eq=False)
class FormulaEstimator(LagEstimator[FitResult], RelationEstimator[FitResult]):
    _kind = FIT

    parameters: str | Iterable[str] | Mapping[str, Any] | None = None
    shared: str | Iterable[str] | None = None
    derive: str | Iterable[str] | Mapping[str, str] | None = None
    level: float = 0.95

    @property
    def result_(self) -> FitResult:
        """All that `formulant fit` reports. Standard errors and scores are found on first use."""
        result = self._get_inferred_result()
        training = self._training
        if isinstance(training, SearchTraining | CurveTraining) and training.defers_assessment:
            self._result, training.defers_assessment = training.assess(result), False
        return self._result

    @property
    def model_(self) -> FormulaModel:
        return self._get_result().model

    @property
    def formula_(self) -> Formula:
        """The chosen formula."""
        return self.model_.formula

    @property
    def parameters_(self) -> list[dict[str, Any]]:
        """The `name`, `group`, `value`, `standard_error`, `lower` and `upper` of each parameter."""
        return self._get_inferred_result().parameters or self.result_.parameters

    @property
    def derived_(self) -> list[dict[str, Any]]:
        """The quantities of `derive`, in the form of `parameters_`."""
        return self._get_inferred_result().derived or self.result_.derived

    @property
    def terms_(self) -> list[dict[str, Any]]:
        """The terms of an additive formula, each with its `importance`; else an empty list."""
        return self._get_result().terms

    @property
    def curve_name_(self) -> str | None:
        """The name of the chosen formula, if it is a standard curve."""
        return self._get_result().entry.name

    @property
    def alternatives_(self) -> list[dict[str, Any]]:
        """The formulas that fit as well as the recommended one."""
        return list(map(asdict, self._get_result().alternatives or ()))

    @property
    def disagreements_(self) -> list[dict[str, Any]]:
        """Where the recommended formula and `alternatives_` differ most."""
        return list(map(asdict, self._get_result().disagreements))

    @property
    def front_(self) -> list[FrontPoint]:
        """The Pareto front: the best formula of each size, with its two errors."""
        return self._get_result().front

    @property
    def size_(self) -> int:
        """The number of nodes in the chosen formula."""
        return self._get_result().chosen

    def pick(self, size: int) -> Self:
        """Use the formula of this size from `front_` from now on."""
        self._result = self._get_result().pick(size)
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {"_training": None} if "_training" in state else state

    def _get_target_spec(self) -> TargetSpec | None:
        return self.model_.time

    def _get_inferred_result(self) -> FitResult:
        """Complete the estimates of a curve with many groups, and warn of what they show."""
        result = self._get_result()
        if isinstance(self._training, CurveTraining):
            self._result = self._training.infer_parameters(result)
            warn_notes([note for note in self._result.notes if note not in result.notes])
        return self._result

    def _run(self, kind: RunKind, training: Training[FitResult], config: Config) -> None:
        if isinstance(training, SearchTraining | CurveTraining):
            training.defers_assessment = True
        super()._run(kind, training, config)

    def _store_result(
        self, result: FitResult, training: Training[FitResult], config: Config
    ) -> None:
        super()._store_result(result, training, config)
        self._training: Training[FitResult] | None = training

    def _build_state(self) -> RunState | None:
        if (training := self._training) is None:
            return None
        return build_state(training.config, training.source, training.get_search_state())

    def _start_refit(self, X: Any) -> tuple[Self, Table]:
        """Return a copy of the estimator, and the columns of X that its formula uses."""
        schema, target = get_refit_schema(self.result_), self.model_.target_column
        table = self._read_inputs(X, schema.select(name for name in schema.names if name != target))
        duplicate = copy(self)
        duplicate._row_count = len(table)
        return duplicate, copy_columns(table)

    def _finish_refit(self, table: Table, **roles: Any) -> Self:
        table, names = self._add_roles(table, **{"weights": None, "sigma": None} | roles)
        assert isinstance(self._config, FitConfig)
        config = replace(self._config, **names)
        self._run(self._result_kind, prepare_refit(self._result, config, table), config)
        return self


@dataclass(kw_only=True, repr=False, eq=False)
class FormulaRegressor(FormulaQueries, FormulaEstimator, MultiTargetMixin):
    """Symbolic regression: search for a formula that predicts a quantity.

    Parameters
    ----------
    relation
        What is known of the formula, as in `"log(y) = f0()*a + f1(b)"`; its left side names the y
        that is given to `fit`. By default y is any function of all the columns.
    parameters
        The named parameters of `relation`, with any starting values and bounds:
        `"Vmax=200,Km=0:inf"`, `["Vmax", "Km"]` or `{"Vmax": 200, "Km": (0, None), "n": None}`.
    shared
        The parameters that have one value for all the groups of `by`.
    derive
        Functions of the parameters to estimate, as in `{"half_life": "log(2)/k"}`.
    level
        The confidence level of the intervals in `parameters_` and `derived_`.
    catalog
        Whether standard curves, such as Michaelis-Menten, compete when there is one input.
    time, work
        The budget: seconds, or repeatable units of about a millisecond. By default 10 seconds.
        The search ends early once the fit is exact.
    loss
        `"squared"`, `"absolute"`, `"relative"`, `"log"`, `"robust"`, `"poisson"`, or a quantile
        such as `"quantile:0.9"`. By default the search infers the noise model and the outliers.
    operators
        Those to use, as in `["+", "*", "exp"]`, or with their costs, as in `{"+": 1, "exp": 3}`.
        `"default,-sin,-cos"` is all default operators but those two.
    define
        Operators of your own, as in `["hill(u, n) = u^n/(1 + u^n)"]`.
    max_nesting
        How deep an operator may occur in itself: `{"sin": 1}` forbids `sin(1 + sin(x))`.
    require
        The columns that every formula must use.
    max_size
        The maximum number of nodes in a formula.
    guesses
        Right sides to start from.
    units
        The unit of each column and of y, as in `{"v": "m/s"}`.
    monotone
        `1` for a column that the formula must rise with, and `-1` for one that it must fall with.
    test
        The fraction of rows held out for a test, which `describe` reports.
    ahead, lags, tolerance, season
        Predict a later y, or add earlier values as inputs, as for `RuleRegressor`.
    ignore
        Columns of X that are not inputs.
    missing, decimal, date_order, categorical, where
        How X and y are read, as for the command's options of these names.
    n_jobs
        A number of threads, by default one for each core, or an executor such as a `Cluster`.
    random_state
        The seed of the search and of the splits.

    Attributes
    ----------
    formula_ : Formula
        The chosen formula, which is exactly what predicts.
    parameters_, derived_ : list of dict
        The `name`, `group`, `value`, `standard_error`, `lower` and `upper` of each estimate.
    terms_ : list of dict
        The `term`, `label`, `coefficient`, `standard_error` and `importance` of each term, if
        `formula_` is additive.
    curve_name_ : str or None
        The name of `formula_`, if it is a standard curve.
    alternatives_ : list of dict
        The `formula`, `size`, `excess_length` and `name` of the formulas that fit equally well.
    disagreements_ : list of dict
        The `inputs` at which those differ most, within the data and just beyond them.
    front_ : list of FrontPoint
        The Pareto front of error against size.
    size_ : int
        The number of nodes in `formula_`.
    formulas_, estimators_ : dict
        After a fit of several targets, the formula and a fitted estimator of each.
    """

    loss: Loss | None = None
    catalog: bool = True

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        sigma: Any = None,
        by: Any = None,
        groups: Any = None,
        date: str | None = None,
        series: str | Iterable[str] = (),
    ) -> Self:
        """Search for the formula. What is done to the data is raised as `DataWarning`.

        Parameters
        ----------
        X
            An array or a frame, which may have text columns and missing values.
        y
            The target, or a column for each of several. Rows where it is missing are dropped.
        sample_weight
            The weight of each row.
        sigma
            The standard error of each y, or the name of a column of X that holds it.
        by
            The name of a column of X, or values. Each group gets its own parameters.
        groups
            Values, or the name of a column. Each group stays on one side of every split.
        date, series
            The columns of X that order the rows, and that separate experiments.
        """
        if self.loss == "logistic":
            raise InputError("`loss=logistic` is for classes: use FormulaClassifier.")
        table = self._read_training_inputs(X)
        table, targets = self._add_targets(table, y)
        table, roles = self._add_roles(
            table,
            weights=self._validate_weights(sample_weight),
            sigma=sigma,
            by=by,
            group=groups,
        )
        roles["ignore"] = self._list_ignored_columns(*targets)
        self._train_relation(table, targets, date=date, series=series, **roles)
        return self

    def refit(self, X: Any, y: Any, sample_weight: Any = None, *, sigma: Any = None) -> Self:
        """Return a copy with the same formula and new constants, fitted on X and y."""
        refitted, table = self._start_refit(X)
        table = refitted._add_target(table, self.model_.target_column, y)
        weights = refitted._validate_weights(sample_weight)
        return refitted._finish_refit(table, weights=weights, sigma=sigma)

    def _get_assessed_result(self) -> FitResult:
        return self.result_

    def _get_training_table(self) -> Table | None:
        return self._source


@dataclass(kw_only=True, repr=False, eq=False)
class FormulaClassifier(TableClassifierMixin, FormulaEstimator):
    """Symbolic classification: search for a formula of the log-odds of each class.

    The other parameters and the attributes are those of `FormulaRegressor`, without `loss`.

    Parameters
    ----------
    relation
        `"z = logistic(f(x, y))"`, `"z = step(f(x, y))"`, or `"z = f(x, y)"`, which allows any
        number of classes.
    class_weight
        `"balanced"`, or a weight for each class.
    positive
        Of two classes, the one whose log-odds the formula gives; by default `classes_[1]`.
    threshold
        Predict the positive class above this probability, as `step` does.

    Attributes
    ----------
    classes_ : ndarray
        The values of y, sorted.
    formulas_ : dict
        The logit of each class in a softmax; with two classes, the log-odds of the positive one.
    """

    class_weight: Literal["balanced"] | Mapping[Any, float] | None = None
    positive: Any = None
    threshold: float | None = None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        by: Any = None,
        groups: Any = None,
        date: str | None = None,
        series: str | Iterable[str] = (),
    ) -> Self:
        """Search for the formulas. The parameters are those of `FormulaRegressor.fit`."""
        table = self._read_training_inputs(X)
        target = resolve_target_name(y, table, self.relation)
        self.classes_, self._labels, labels = self._encode_target(
            target, validate_target(y, self._row_count)
        )
        weights = self._compute_weights(labels, sample_weight)
        table = table.with_columns({target: self._select_rows(table, labels)})
        table, roles = self._add_roles(table, weights=weights, by=by, group=groups)
        options = {"loss": "logistic", "positive": self._get_positive_label()}
        self._train_relation(table, [target], date=date, series=series, **roles, **options)
        return self

    def refit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Return a copy with the same formulas and new constants, fitted on X and y."""
        refitted, table = self._start_refit(X)
        labels = encode_class_labels(self._mask_codes(validate_target(y, len(table))))[2]
        table = table.with_columns({self.model_.target_column: labels})
        weights = refitted._compute_weights(labels, sample_weight)
        return refitted._finish_refit(table, weights=weights)

    def step(self, threshold: float = 0.5) -> Self:
        """Predict the positive class where its probability is above `threshold`, from now on."""
        self._result = self.result_.at_threshold(threshold)
        return self

    @property
    def formulas_(self) -> dict[Any, Formula]:
        right_sides = self.model_.right_sides
        classes = self._get_model_classes()[-len(right_sides) :]
        return dict(zip(classes, map(Formula, right_sides), strict=True))

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the class of each row; the majority class where the formula is undefined."""
        codes = encode_labels(self._predict_outputs(X)["label"], self._labels)
        classes: NDArray[Any] = self.classes_[np.where(codes < 0, np.argmax(self._priors), codes)]
        return classes

    def predict_proba(self, X: Any) -> Floats:
        """Return the probability of each class, in the order of `classes_`."""
        outputs = self._predict_outputs(X)
        columns = [outputs[get_probability_name(label)] for label in self._labels]
        probabilities = np.column_stack(columns)
        return np.where(np.isnan(probabilities), self._priors, probabilities)

    def decision_function(self, X: Any) -> Floats:
        """Return the value of f. With two classes it is positive for `classes_[1]`."""
        outputs = self._predict_outputs(X)
        with np.errstate(divide="ignore"):
            prior_log_odds = np.log(self._priors) - np.log1p(-self._priors)
        if len(self._labels) == 2:
            sign = 1 if self.model_.labels[1] == self._labels[1] else -1
            return np.where(np.isnan(outputs["f"]), prior_log_odds[1], sign * outputs["f"])
        values = np.column_stack([outputs[f"f({label})"] for label in self._labels])
        return np.where(np.isnan(values).any(axis=1, keepdims=True), prior_log_odds, values)

    def _predict_outputs(self, X: Any) -> Predictions:
        table = self._read_inputs(X)
        outputs = self.model_.predict(table)
        if undefined_count := int(np.count_nonzero(outputs["label"] == "")):
            warnings.warn(
                f"The formula is undefined on {undefined_count} of {len(table)} rows, which get "
                "the class frequencies of the training rows.",
                DataWarning,
                stacklevel=3,
            )
        return outputs

    def _get_positive_label(self) -> str | None:
        classes = self.classes_.tolist()
        if self.positive is None:
            return self._labels[1] if len(classes) == 2 else None
        if self.positive not in classes:
            raise InputError(f"`positive` must be one of {classes}, got {self.positive!r}.")
        return str(self._labels[classes.index(self.positive)])

    def _compute_weights(self, labels: Values, sample_weight: Any) -> Floats | None:
        """Also store each class's fraction of the weight, its prior."""
        codes = encode_labels(labels, self._labels)
        weights, is_labelled = validate_sample_weights(sample_weight, len(labels)), codes >= 0
        if self.class_weight is not None:
            class_weights = compute_class_weight(
                self.class_weight,
                classes=self.classes_,
                y=self.classes_[codes[is_labelled]],
                sample_weight=weights[is_labelled],
            )
            weights = weights * class_weights[codes]
        totals = np.bincount(codes[is_labelled], weights[is_labelled], len(self._labels))
        if np.count_nonzero(totals) < 2:
            raise InputError("The rows with any weight are all of one class.")
        self._priors = totals / totals.sum()
        return None if sample_weight is None and self.class_weight is None else weights

    def _get_model_classes(self) -> tuple[Any, ...]:
        classes = dict(zip(self._labels, self.classes_.tolist(), strict=True))
        return tuple(classes[label] for label in self.model_.labels)

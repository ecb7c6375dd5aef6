"""A trained ensemble: its members, the calibration of its intervals, and its what-if queries."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from formulant.arrays import Floats, fill_masked
from formulant.config.bounds import Bounds
from formulant.ensemble.aggregation import Average, aggregate_members, clip_expression
from formulant.ensemble.calibration import Calibration, ErrorScale, build_gap_factor
from formulant.ensemble.config import Interval
from formulant.ensemble.correction import Correction
from formulant.ensemble.support import InputSupport, build_extrapolation_distance
from formulant.errors import InputError
from formulant.formula import Formula
from formulant.formula.calculation import Calculation
from formulant.formula.evaluation import Evaluator, list_spellings
from formulant.formula.expression import Apply, Expression, find_time_terms, make_call
from formulant.formula.printing import quote_name, to_text
from formulant.metrics import check_level
from formulant.metrics.conformal import compute_normal_quantile
from formulant.models.prediction import add_flags, restore_labels
from formulant.models.protocol import Predictions, Score
from formulant.models.scoring import score_regression
from formulant.models.text import format_level
from formulant.symbolic.model import get_evaluation_columns
from formulant.tables import Schema, Table, Timeline, Values, add_time_terms, as_labels
from formulant.tables.names import find_name, format_count
from formulant.tables.rows import factorize_rows

OTHER_LABEL = "(other)"
"""Stands for the labels that no formula tests, which all have the same prediction."""
NO_REPLICATES_MESSAGE = "`interval=mean` needs replicates, but no design was run twice."

_INTERVAL_SUBJECTS = {"mean": "the mean of a design's runs", "run": "a single run"}
# The growth of the width for each range beyond the ranges, and each radius beyond the clusters.
_EXTRAPOLATION_FACTOR, _INPUT_GAP_FACTOR = 10.0, 4.0
_RESPONSE_POINT_COUNT = 60


class Ensemble(msgspec.Struct, frozen=True, dict=True):
    """Predicts the median or the mean of its members, which in a study may have a correction."""

    target: str
    columns: Schema
    """The target and all inputs, used or not. A date is listed along with its `elapsed` term."""
    formulas: tuple[str, ...]
    """The members, the best first."""
    calibrations: dict[Interval, Calibration] = msgspec.field(name="bands")
    max_spread: float = msgspec.field(name="usual_spread")
    """The maximum spread of the members on held-out rows."""
    defaults: dict[str, float | str] = msgspec.field(name="typical")
    """The value of each input that a what-if query does not name."""
    integer_inputs: tuple[str, ...] = msgspec.field(default=(), name="whole")
    design_inputs: tuple[str, ...] = msgspec.field(default=(), name="telling")
    """The inputs that no member uses, if they are needed to distinguish the designs."""
    bounds: Bounds = (None, None)
    level: float = 0.9
    interval: Interval = "run"
    average: Average = "median"
    choices: dict[str, tuple[float, ...]] = {}
    """The only values of some numeric inputs, where a study declares them."""
    threshold: float | None = None
    """The value of the target at which a decision changes."""
    error_scale: ErrorScale = ErrorScale()
    input_support: InputSupport | None = None
    correction: Correction | None = None

    @cached_property
    def members(self) -> list[Formula]:
        return [Formula.parse(text) for text in self.formulas]

    @cached_property
    def schema(self) -> Schema:
        used_names = {name for member in self.members for name in member.columns}
        used_names.update(self._corrected_inputs)
        return self.columns.select(name for name in self.columns.names if name in used_names)

    @cached_property
    def input_schema(self) -> Schema:
        """What the formulas read: `schema`, with each date replaced by its `elapsed` term."""
        used_names = {name for member in self.members for name in member.calculation().inputs}
        used_names.update(self._corrected_inputs)
        return self.columns.select(name for name in self.columns.names if name in used_names)

    @property
    def target_schema(self) -> Schema:
        return self.columns.select([self.target, *self.design_inputs * (self.interval == "mean")])

    @property
    def labels(self) -> tuple[str, ...]:
        return ()

    @property
    def is_row_wise(self) -> bool:
        return True

    @property
    def interval_description(self) -> str:
        return f"{format_level(self.level)} interval for {_INTERVAL_SUBJECTS[self.interval]}"

    @property
    def has_intervals(self) -> bool:
        """Whether there are enough designs for `level`. If not, the intervals are the bounds."""
        return "lower" in self._expressions[0]

    @property
    def target_range(self) -> tuple[float, float]:
        column = self.columns[self.target]
        return column.low or 0.0, column.high or 0.0

    def with_intervals(self, level: float | None = None, interval: Interval | None = None) -> Self:
        """Return the ensemble with intervals of another level, or for the `mean` or one `run`."""
        level, interval = self.level if level is None else level, interval or self.interval
        check_level(level)
        if interval not in _INTERVAL_SUBJECTS:
            raise InputError(f"`interval` must be one of mean, run, got {interval!r}.")
        if interval not in self.calibrations:
            raise InputError(NO_REPLICATES_MESSAGE)
        if (level, interval) == (self.level, self.interval):
            return self
        return replace(self, level=float(level), interval=interval)

    def with_all_labels(self, read_columns: Callable[[Schema], Table | None]) -> Self:
        """Return the ensemble with the labels that only its training rows hold."""
        return replace(self, columns=restore_labels(self.columns, read_columns))

    def calculation(self) -> Calculation:
        """Return the outputs, without `lower` and `upper` if too few designs calibrate them."""
        return Calculation(self._expressions[0])

    @property
    def flag_conditions(self) -> dict[str, Expression]:
        """For each flag that is not about a single input, a formula that is 1 where it applies."""
        return self._expressions[1]

    def predict(self, table: Table, history: Table | None = None) -> Predictions:
        return self._predict_columns(self._get_columns(table))

    def score(self, table: Table) -> Score:
        """Score on `table`. With intervals for means, the runs of a design count as one row."""
        observed, outputs = table[self.target], self.compute_outputs(self._get_columns(table))
        if not np.isfinite(observed).any():
            raise InputError(f"No row has a value of {self.target} to score against.")
        rows = np.flatnonzero(np.isfinite(observed) & np.isfinite(outputs["prediction"]))
        unpredicted, observed = int(np.isfinite(observed).sum()) - len(rows), observed[rows]
        if self.interval == "mean":
            ids = factorize_rows(table.take(rows), [*self.schema.names, *self.design_inputs])
            observed = np.bincount(ids, observed) / np.bincount(ids)
            rows = rows[np.unique(ids, return_index=True)[1]]
        measures = score_regression(observed, outputs["prediction"][rows]).measures
        is_covered = (outputs["lower"][rows] <= observed) & (observed <= outputs["upper"][rows])
        coverage = float(is_covered.mean()) if len(rows) else None
        return Score(len(rows), measures | {"coverage": coverage}, unpredicted=unpredicted)

    def what_if(self, inputs: Mapping[str, Any] | None = None) -> Predictions:
        """Predict with an interval. Each of `inputs` is one value, or an array to sweep over."""
        return self.predict_inputs(self.resolve_inputs(inputs or {}))

    def predict_inputs(self, inputs: Mapping[str, Any]) -> Predictions:
        """Answer `what_if` for inputs that are spelled as the model spells them."""
        try:
            arrays = np.broadcast_arrays(*inputs.values())
        except ValueError:
            shapes = {name: np.shape(value) for name, value in inputs.items()}
            raise InputError(f"Swept inputs must have the same length, got {shapes}.") from None
        shape = arrays[0].shape if arrays else ()
        columns = {
            name: np.broadcast_to(inputs.get(name, self.defaults[name]), shape).ravel()
            for name in self.input_schema.names or list(self.defaults)[:1]
        }
        outputs = self._predict_columns(columns)
        # The evaluator has now rejected any value that is neither a number nor a label.
        table = Table(
            {
                name: as_labels(values)
                if self.columns[name].kind == "text"
                else values.astype(float)
                for name, values in columns.items()
            },
            np.arange(len(outputs["flag"])),
        )
        flagged = add_flags(outputs, table, self.input_schema)
        return {name: values.reshape(shape) for name, values in flagged.items()}

    def compute_outputs(self, columns: Mapping[str, Any]) -> dict[str, Floats]:
        """Return `prediction`, `lower`, `upper` and `spread`, for `columns` of every used input."""
        return self._evaluate_expressions(columns)[0]

    def draw_outputs(
        self, columns: Mapping[str, Any], count: int, rng: np.random.Generator
    ) -> Floats:
        """Draw `count` rows from the two-piece normal distributions that have the intervals."""
        outputs = self.compute_outputs(columns)
        centre = outputs["prediction"]
        deviates = rng.standard_normal((count, centre.size)) / compute_normal_quantile(self.level)
        half_widths = np.where(deviates < 0, centre - outputs["lower"], outputs["upper"] - centre)
        low, high = self.bounds
        return np.clip(centre + deviates * half_widths, low, high)

    def compute_response(
        self, name: str, fixed: Mapping[str, Any] | None = None
    ) -> tuple[Values, Predictions]:
        """Return the values of the input `name` over its range, and `what_if` along them."""
        (name,) = self.resolve_inputs({name: []})
        column = self.columns[name]
        values: Values = np.array(self.list_labels(name), dtype=object)
        if column.kind == "number":
            values = np.linspace(column.low or 0.0, column.high or 0.0, _RESPONSE_POINT_COUNT)
            values = np.unique(values.round()) if name in self.integer_inputs else values
        return values, self.what_if(self.resolve_inputs(fixed or {}) | {name: values})

    def resolve_inputs(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Spell the names as the model does. Raise `InputError` for an unknown name or label."""
        resolved = {}
        for key, value in inputs.items():
            name = key if key in self.defaults else find_name(key, self.defaults)
            if isinstance(self.defaults[name], str) and not self.columns[name].has_unlisted_labels:
                labels = self.columns[name].labels
                spellings = {text for label in labels for text in list_spellings(label)}
                if not set(np.ravel(value).astype(str)) <= spellings:
                    raise InputError(f"{name} must be one of {', '.join(labels)}, got {value!r}.")
            resolved[name] = fill_masked(value)
        return resolved

    def list_labels(self, name: str) -> list[str]:
        column = self.columns[name]
        return [*column.labels, *[OTHER_LABEL] * column.has_unlisted_labels]

    def describe(self) -> str:
        heading = f"{quote_name(self.target)} = {self.describe_aggregate()}:"
        return "\n".join([heading, *(f"  {text}" for text in self.formulas)])

    def describe_aggregate(self) -> str:
        """Describe how the members give the prediction."""
        text = f"the {self.average} of {format_count(len(self.formulas), 'formula')}"
        return self.correction.describe_prediction(text) if self.correction else text

    def __reduce__(self) -> tuple[type[Ensemble], tuple[Any, ...]]:
        return type(self), msgspec.structs.astuple(self)

    @cached_property
    def _expressions(self) -> tuple[dict[str, Expression], dict[str, Expression]]:
        """The outputs and the flag conditions, which share their subexpressions."""
        members, scale = [member.expression for member in self.members], self.error_scale
        centre, spread, features = aggregate_members(members, *self.target_range, self.average)
        if self.correction:
            centre = self.correction.build_prediction(centre)
        outputs = {"prediction": clip_expression(centre, self.bounds)}
        flags: dict[str, Expression] = {"members disagree": make_call(">", spread, self.max_spread)}
        centre = scale.build_transform(centre)
        distance = build_extrapolation_distance(self.input_schema, self._time_terms)
        factor = make_call("+", 1, make_call("*", _EXTRAPOLATION_FACTOR, distance))
        if self.input_support:
            gap = self.input_support.build_gap(self._time_terms)
            factor = make_call("+", factor, make_call("*", _INPUT_GAP_FACTOR, gap))
            flags["few designs near these inputs"] = make_call(">", gap, 0)
        if scale.support:
            gap = scale.support.build_gap(centre)
            factor = make_call("*", factor, build_gap_factor(gap))
            flags["few designs near this prediction"] = make_call(">", gap, 0)
        limits = self.calibrations[self.interval].build_limits(centre, features, factor, self.level)
        for name, limit in limits.items():
            outputs[name] = clip_expression(scale.build_inverse(limit), self.bounds)
        if limits and self.threshold is not None:
            flags["threshold within interval"] = make_call(
                "*",
                make_call("<", outputs["lower"], self.threshold),
                make_call(">", outputs["upper"], self.threshold),
            )
        return outputs | {"spread": spread}, flags

    @property
    def _corrected_inputs(self) -> list[str]:
        return self.correction.input_names if self.correction else []

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator([item for part in self._expressions for item in part.values()])

    @cached_property
    def _time_terms(self) -> dict[str, Apply]:
        terms = (term for member in self.members for term in find_time_terms(member.expression))
        return {to_text(term): term for term in terms}

    def _get_columns(self, table: Table) -> Mapping[str, Any]:
        if terms := self._time_terms.values():
            table = add_time_terms(table, terms, Timeline.from_table(table), self.columns)
        return get_evaluation_columns(table)

    def _predict_columns(self, columns: Mapping[str, Any]) -> Predictions:
        outputs, conditions = self._evaluate_expressions(columns)
        # Each combination of flags is a bit mask, whose text is joined once.
        masks = sum((values == 1) << bit for bit, values in enumerate(conditions))
        texts = [
            "; ".join(text for bit, text in enumerate(self.flag_conditions) if mask >> bit & 1)
            for mask in range(1 << len(conditions))
        ]
        return outputs | {"flag": np.array(texts, dtype=object)[masks]}

    def _evaluate_expressions(
        self, columns: Mapping[str, Any]
    ) -> tuple[dict[str, Floats], list[Floats]]:
        names, values = self._expressions[0], self._evaluator(columns)
        outputs = dict(zip(names, values, strict=False))
        if "lower" not in outputs:
            low, high = self.bounds
            outputs["lower"] = np.full_like(outputs["spread"], -np.inf if low is None else low)
            outputs["upper"] = np.full_like(outputs["spread"], np.inf if high is None else high)
        ordered = {name: outputs[name] for name in ("prediction", "lower", "upper", "spread")}
        return ordered, values[len(names) :]

"""A classifier of either rule type, with the target and the time options that it was trained on."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from msgspec import structs

from formulant.arrays import Integers
from formulant.errors import InputError
from formulant.formula.calculation import Calculation
from formulant.formula.expression import Number
from formulant.formula.printing import escape_unprintable
from formulant.metrics import confusion_matrix
from formulant.models.protocol import Predictions, Score, get_probability_name
from formulant.models.scoring import PERSISTENCE, score_classification
from formulant.models.time_series import build_input_schema, build_key_outputs, build_lag_flags
from formulant.rules.evolved.model import RuleSet
from formulant.rules.nearest.export import build_rule_search
from formulant.rules.nearest.latex import format_latex_rules
from formulant.rules.nearest.model import NearestRules
from formulant.rules.tree import build_rule_outputs
from formulant.tables import Schema, Table, Values, as_labels, encode_labels, is_missing
from formulant.tables.time.target_spec import TargetSpec

Rules = RuleSet | NearestRules

CONDITION_LABELS = ("no", "yes")


def predict_classes(rules: Rules, table: Table) -> Integers:
    return np.take(rules.outcomes, rules.find_rule_indices(table))


def to_labels(spec: TargetSpec, values: Values) -> Values:
    """Convert target values, none of which is missing, to class labels."""
    if spec.is_condition:
        return np.array(CONDITION_LABELS, dtype=object)[values.astype(np.int64)]
    return as_labels(values)


def encode_persistence(spec: TargetSpec, table: Table, labels: tuple[str, ...]) -> Integers:
    """Return the class of each row's last known sample, or -1 if there is none."""
    latest = spec.compute_persistence(table)
    classes, is_known = np.full(len(table), -1), ~is_missing(latest)
    classes[is_known] = encode_labels(to_labels(spec, latest[is_known]), labels)
    return classes


@dataclass(frozen=True)
class RuleModel:
    rules: Rules
    training_spec: TargetSpec
    training_schema: Schema
    """The columns that any rule set of the front uses, the time columns, and the target's."""
    outputs_probabilities: bool = False

    @cached_property
    def spec(self) -> TargetSpec:
        """`training_spec` without the lags and the season that no rule uses."""
        return self.training_spec.restrict_inputs(self.rules.columns)

    @property
    def schema(self) -> Schema:
        return build_input_schema(self.spec, self.training_schema, self.rules.columns)

    @property
    def target_schema(self) -> Schema:
        return self.training_schema.select(self.spec.target_columns)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.rules.labels

    @property
    def is_row_wise(self) -> bool:
        return not self.spec.lags

    @property
    def depends_on_time(self) -> bool:
        return self.spec.depends_on_time

    def predict_aligned_classes(self, table: Table) -> Integers:
        """Return the class predicted for each row's own date, or -1 if no sample predicts it."""
        spec, classes = self.spec, predict_classes(self.rules, self.spec.derive_inputs(table))
        if spec.ahead is None:
            return classes
        aligned = spec.build_timeline(table).find_nearest(
            classes.astype(np.float64),
            spec.ahead.period,
            spec.ahead.tolerance,
            -1,
            spec.aggregation,
        )
        return np.nan_to_num(aligned, nan=-1).astype(np.int64)

    def predict(self, table: Table, history: Table | None = None) -> Predictions:
        spec, inputs = self.spec, self.spec.derive_inputs(table, history)
        rule_indices = self.rules.find_rule_indices(inputs)
        classes = np.take(self.rules.outcomes, rule_indices)
        labels = np.array(self.labels, dtype=object)[classes]
        outputs: Predictions = {"prediction": labels}
        if self._class_values is not None:
            outputs = {"prediction": self._class_values[classes], "label": labels}
        outputs |= build_key_outputs(spec, table)
        outputs |= build_rule_outputs(self.rules.format_rules, rule_indices)
        outputs["precision"] = self.rules.compute_precisions().round(3)[rule_indices]
        if self.outputs_probabilities:
            probabilities = self.rules.compute_probabilities()[rule_indices].T
            outputs |= dict(zip(map(get_probability_name, self.labels), probabilities, strict=True))
        return outputs | build_lag_flags(spec, inputs)

    def score(self, table: Table) -> Score:
        spec, targets = self.spec, self.spec.compute_targets(table)
        has_target = ~is_missing(targets)
        if not has_target.any():
            raise InputError(f"No row has a value for the target, {spec}.")
        observed = to_labels(spec, targets[has_target])
        labels = (*self.labels, *sorted(set(observed.tolist()) - set(self.labels)))

        def score_classes(classes: Integers) -> Score:
            codes = range(len(labels))
            confusion = confusion_matrix(encode_labels(observed, labels), classes, labels=codes)
            return score_classification(confusion, labels)

        predicted = predict_classes(self.rules, spec.derive_inputs(table).take(has_target))
        score = score_classes(predicted)
        if not spec.depends_on_time:
            return score
        latest = encode_persistence(spec, table, labels)[has_target]
        baseline = score_classes(np.where(latest < 0, predicted, latest))
        return structs.replace(score, baselines={PERSISTENCE: baseline.measures})

    def describe(self) -> str:
        return f"Rules for {escape_unprintable(str(self.spec))}:\n{self.rules.describe()}"

    def calculation(self) -> Calculation:
        """Return the rules as formulas. A lag or the season is an input, under its printed name."""
        rules, class_values = self.rules, self._class_values
        values = list(map(float, range(len(self.labels)) if class_values is None else class_values))
        labels = self.labels if class_values is None else ()
        if isinstance(rules, NearestRules):
            search = build_rule_search(rules, values)
            return Calculation(search, labels, partial(format_latex_rules, rules))
        prediction = rules.tree.to_expression([Number(values[i]) for i in rules.outcomes])
        numbers = [Number(i + 1.0) for i in range(len(rules.outcomes))]
        return Calculation(
            {"prediction": prediction, "rule_number": rules.tree.to_expression(numbers)}, labels
        )

    @cached_property
    def _class_values(self) -> Values | None:
        """The number to predict for each class, or None for a text target."""
        if self.spec.is_condition:
            return np.arange(2)
        if self.training_schema[self.spec.target].kind == "number":
            return np.array([float(label) for label in self.labels])
        return None

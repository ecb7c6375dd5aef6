"""Formulas as classifiers."""

import math
from abc import abstractmethod
from functools import cached_property, partial, reduce

import numpy as np

from formulant.arrays import Floats
from formulant.formula import Formula
from formulant.formula.calculation import Calculation
from formulant.formula.evaluation import evaluate
from formulant.formula.expression import Column, Expression, Number, make_call
from formulant.formula.printing import to_text
from formulant.metrics import confusion_matrix
from formulant.metrics.probability import score_probabilities
from formulant.models.protocol import Predictions, Score, get_probability_name
from formulant.models.scoring import score_classification
from formulant.symbolic.model import (
    FormulaModel,
    ModelSpec,
    RegressionFormula,
    get_evaluation_columns,
)
from formulant.tables import Table


class ClassificationFormula(FormulaModel):
    def _compute_outputs(self, table: Table) -> Predictions:
        outputs = super()._compute_outputs(table)
        codes = np.nan_to_num(self._predict_codes(outputs), nan=-1).astype(np.int64)
        return outputs | {"label": np.array([*self.labels, ""], dtype=object)[codes]}

    def _predict_codes(self, outputs: dict[str, Floats]) -> Floats:
        return outputs["prediction"]

    def _compute_score(self, observed: Floats, outputs: dict[str, Floats]) -> Score:
        codes = range(len(self.labels))
        confusion = confusion_matrix(observed, self._predict_codes(outputs), labels=codes)
        measures = score_probabilities(
            observed.astype(np.int64), *self.compute_probabilities(outputs)
        )
        return score_classification(confusion, self.labels, **measures)

    @abstractmethod
    def describe_output(self) -> str:
        """Say how the right sides give a class."""

    @abstractmethod
    def compute_probabilities(self, outputs: dict[str, Floats]) -> tuple[Floats, Floats]:
        """Return each class's probabilities, and the scores by which the AUC ranks the rows."""


class BinaryFormula(ClassificationFormula):
    """The right side is the log-odds of the second label."""

    @cached_property
    def margin(self) -> Expression:
        """Positive where the probability is above the threshold."""
        odds = self.spec.threshold / (1 - self.spec.threshold)
        if odds == 1:
            return self.right_sides[0]
        return make_call(
            "-" if odds > 1 else "+", self.right_sides[0], float(f"{abs(math.log(odds)):.12g}")
        )

    @property
    def formula(self) -> Formula:
        if self.spec.link == "step":
            return Formula(make_call("step", self.margin))
        return Formula(make_call("logistic", self.right_sides[0]))

    def calculation(self) -> Calculation:
        return Calculation({"prediction": self.formula.expression, "f": self.margin})

    def describe(self) -> str:
        left = self.spec.left if isinstance(self.left, Column) else f"({self.spec.left})"
        return f"{left} = {self.formula}\nf = {to_text(self.margin)}\n{self.describe_output()}"

    def describe_output(self) -> str:
        negative, positive = self.labels
        coding = f"1 is {positive!r} and 0 is {negative!r}."
        if self.spec.link == "logistic":
            return f"It gives the probability of 1. {coding}"
        if self.margin is self.right_sides[0]:
            return coding
        return f"It is 1 where the probability is above {self.spec.threshold:g}. {coding}"

    def _compute_outputs(self, table: Table) -> Predictions:
        outputs = super()._compute_outputs(table)
        probability = evaluate(
            make_call("logistic", self.right_sides[0]), get_evaluation_columns(table)
        )
        probabilities = zip(
            map(get_probability_name, self.labels), (1 - probability, probability), strict=True
        )
        return outputs | dict(probabilities)

    def _predict_codes(self, outputs: dict[str, Floats]) -> Floats:
        return np.heaviside(outputs["f"], 0.0)

    @np.errstate(over="ignore")
    def compute_probabilities(self, outputs: dict[str, Floats]) -> tuple[Floats, Floats]:
        log_odds = outputs["f"] + math.log(self.spec.threshold / (1 - self.spec.threshold))
        return 1 / (1 + np.exp([log_odds, -log_odds])), outputs["f"][None]


class MulticlassFormula(ClassificationFormula):
    """Each class has a right side, and that with the largest value is predicted."""

    @property
    def formula(self) -> Formula:
        """The index of the predicted class in `labels`."""
        best_code: Expression = Number(len(self.right_sides) - 1.0)
        best_value = self.right_sides[-1]
        for code in reversed(range(len(self.right_sides) - 1)):
            best_code = make_call(
                "if", make_call(">=", self.right_sides[code], best_value), code, best_code
            )
            best_value = make_call("max", self.right_sides[code], best_value)
        return Formula(best_code)

    def calculation(self) -> Calculation:
        weights = self._build_weights()
        total = reduce(partial(make_call, "+"), weights)
        probabilities = {
            get_probability_name(label): make_call("/", weight, total)
            for label, weight in zip(self.labels, weights, strict=True)
        }
        odds = {
            f"f({label})": right for label, right in zip(self.labels, self.right_sides, strict=True)
        }
        return Calculation(
            {"prediction": self.formula.expression, **probabilities, **odds}, self.labels
        )

    def _build_weights(self) -> list[Expression]:
        """Return the probabilities times a common factor, which keeps them within range."""
        maximum = reduce(partial(make_call, "max"), self.right_sides)
        if self.spec.is_softmax:
            return [make_call("exp", make_call("-", right, maximum)) for right in self.right_sides]
        offset = make_call("min", maximum, 0)
        return [  # each is proportional to logistic(f)
            make_call(
                "*",
                make_call("exp", make_call("-", make_call("min", right, 0), offset)),
                make_call("logistic", make_call("abs", right)),
            )
            for right in self.right_sides
        ]

    def describe_output(self) -> str:
        text = "The class with the largest f is predicted."
        return text + " Probabilities are proportional to exp(f)." * self.spec.is_softmax

    def describe(self) -> str:
        lines = [
            f"  {label}: f = {to_text(right)}"
            for label, right in zip(self.labels, self.right_sides, strict=True)
        ]
        return "\n".join([f"{self.spec.left} is the class with the largest f:", *lines])

    def _compute_outputs(self, table: Table) -> Predictions:
        outputs = super()._compute_outputs(table)
        return outputs | {"prediction": outputs["label"]}

    def compute_probabilities(self, outputs: dict[str, Floats]) -> tuple[Floats, Floats]:
        probabilities = np.array([outputs[get_probability_name(label)] for label in self.labels])
        return probabilities, probabilities


def build_formula_model(form: ModelSpec, rights: tuple[Expression, ...]) -> FormulaModel:
    """There is one right side, or with more than two classes one for each class."""
    if not form.labels:
        return RegressionFormula(form, rights)
    return (BinaryFormula if len(form.labels) == 2 else MulticlassFormula)(form, rights)

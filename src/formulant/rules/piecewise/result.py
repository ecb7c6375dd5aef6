"""The stored result of formula rules: the rules, their held-out scores and their trials."""

from functools import cached_property
from typing import Any, Self

import msgspec

from formulant.errors import InputError
from formulant.metrics import Scores
from formulant.models.protocol import list_baselines
from formulant.models.scoring import PERSISTENCE
from formulant.models.text import format_readable
from formulant.rules.piecewise.model import FormulaRuleModel, FormulaRules
from formulant.rules.result import CrossValidation, RuleTrials
from formulant.tables import Schema
from formulant.tables.time.target_spec import TargetSpec

BASELINE_NAMES = {
    PERSISTENCE: "persistence (the last known value)",
    "median": "the training median",
    "mean": "the training mean",
}
_MIN_USEFUL_GAIN = 0.05  # as a fraction of the baseline's MAE
_SIGNIFICANCE_LEVEL = 0.05


class HeldOutErrors(msgspec.Struct, frozen=True):
    """The pooled scores of the rules that were trained in the same way in each fold."""

    scores: Scores
    baseline: str
    """The one to beat: persistence or, if the rows have no order, the training median."""
    margin: float
    """The MAE of `baseline` minus that of the rules."""
    p_value: float


class FormulaRulesResult(msgspec.Struct, frozen=True, dict=True):
    """Rules with a formula in each leaf, with any cross-validation and trials.

    Attributes
    ----------
    verdict : str or None
        Whether the rules beat the baselines on held-out rows.
    notes : tuple of str
        How the data was read, and which rows and columns were not used.
    """

    rules: FormulaRules
    schema: Schema
    target_schema: Schema
    notes: tuple[str, ...] = ()
    spec: TargetSpec | None = None
    """None in run format 1, whose rules do not depend on time."""
    training: Scores = {}
    held_out: HeldOutErrors | None = None
    cross_validation: CrossValidation | None = None
    trials: RuleTrials | None = None
    diagnostics: tuple[str, ...] = ()
    """Remarks on the trained rules. Unlike `notes`, they are not raised as warnings."""

    @property
    def row_count(self) -> int:
        return sum(self.rules.row_counts)

    @cached_property
    def model(self) -> FormulaRuleModel:
        spec = self.spec or TargetSpec(target=self.target_schema.names[0], is_quantity=True)
        spec = spec.restrict_inputs(self.rules.columns)
        return FormulaRuleModel(self.rules, spec, self.schema, self.target_schema)

    @property
    def verdict(self) -> str | None:
        if (skill := self.held_out) is None or self.cross_validation is None:
            return None
        errors = {
            name: scores["mae"] or 0.0 for name, scores in self.cross_validation.baselines.items()
        }
        baseline_error, name = errors[skill.baseline], BASELINE_NAMES[skill.baseline]
        comparison = (
            f"than {name}: MAE {format_readable(skill.scores['mae'])}"
            f" against {format_readable(baseline_error)} on held-out rows"
        )
        if skill.margin <= 0:
            text = f"The rules do no better {comparison}."
        elif skill.margin < _MIN_USEFUL_GAIN * baseline_error:
            text = (
                f"The rules may do no better {comparison}, a gain of under {_MIN_USEFUL_GAIN:.0%}."
            )
        elif skill.p_value > _SIGNIFICANCE_LEVEL:
            text = f"The rules may do no better {comparison}, which could be chance."
        else:
            text = f"The rules do better {comparison}."
        if errors["median"] <= (skill.scores["mae"] or 0.0) < baseline_error:
            text += (
                f" But the training median has an MAE of only {format_readable(errors['median'])}."
            )
        return text

    def pick(self, size: int) -> Self:
        raise InputError("Rules with formulas have no front to pick from: set `max_rules` instead.")

    def to_dict(self) -> dict[str, Any]:
        """Return what the command prints with `--json`."""
        rules, validation = self.rules, self.cross_validation
        return {
            "verdict": self.verdict,
            "target": str(self.model.spec),
            "rows": self.row_count,
            "rules": str(rules),
            "formulas": rules.formulas,
            "conditions": rules.conditions,
            "train": self.training,
            "test": self.held_out and self.held_out.scores,
            "split": validation and validation.split_name,
            "baselines": list_baselines(validation.baselines if validation else {}),
            "notes": (*self.diagnostics, *self.notes),
            **(self.trials.to_dict() if self.trials else {}),
        }

"""The stored result of a rule classifier: its Pareto front, cross-validation and trials."""

from functools import cached_property
from typing import Any, Self

import msgspec
from msgspec import field

from formulant.errors import InputError
from formulant.metrics import Scores
from formulant.rules.model import RuleModel, Rules
from formulant.tables import Schema
from formulant.tables.time.target_spec import TargetSpec
from formulant.validation.trials import Trial

BASELINE_NAMES = {"majority": "the majority class", "last_sample": "the same as the last sample"}
_SIGNIFICANT_STANDARD_ERRORS = 2.0


class Skill(msgspec.Struct, frozen=True):
    """Cross-validated scores, and their margin over the baseline of highest balanced accuracy."""

    scores: Scores
    best_baseline: str = field(name="rival")
    margin: float = field(name="lead")
    standard_error: float


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    """A rule set of the front, trained on all rows. It has scores only after cross-validation."""

    rules: Rules
    training: Scores = {}
    held_out: Skill | None = None
    """The skill of the rule sets that were trained and selected in the same way in each fold."""


class CrossValidation(msgspec.Struct, frozen=True):
    split_name: str = field(name="name")
    fold_count: int = field(name="count")
    held_out_count: int = field(name="rows")
    baselines: dict[str, Scores]


class Recurrence(msgspec.Struct, frozen=True):
    """A condition that occurs in a `fraction` of the trials."""

    column: str
    condition: str
    """Without its threshold. With two classes, it is oriented to predict the second."""
    fraction: float = field(name="share")
    thresholds: tuple[float, ...] = ()
    """The minimum, the median and the maximum."""


class RuleTrials(msgspec.Struct, frozen=True):
    split: str
    scores: tuple[Trial, ...]
    recurring: tuple[Recurrence, ...]

    def to_dict(self) -> dict[str, Any]:
        return {
            "trials": msgspec.to_builtins(self.scores),
            "recurring": msgspec.to_builtins(self.recurring),
        }


class RulesResult(msgspec.Struct, frozen=True, dict=True):
    """The Pareto front of rule sets, with any cross-validation and trials.

    Attributes
    ----------
    front : list
        The rule sets, in ascending order of `conditions`.
    verdict : str or None
        Whether the chosen rules beat the baselines in cross-validation.
    notes : tuple of str
        How the data was read, and which rows and columns were not used.
    """

    spec: TargetSpec = field(name="framing")
    schema: Schema = field(name="columns")
    row_count: int = field(name="rows")
    entries: tuple[Entry, ...]
    recommended_size: int = field(name="recommended")
    chosen_size: int = field(name="chosen")
    cross_validation: CrossValidation | None = field(default=None, name="folds")
    trials: RuleTrials | None = None
    notes: tuple[str, ...] = ()
    diagnostics: tuple[str, ...] = ()
    """Remarks on the trained rules. Unlike `notes`, they are not raised as warnings."""
    k: int | None = None
    """The `k` that SUNRISE used."""
    is_from_estimator: bool = False

    @property
    def entry(self) -> Entry:
        return next(entry for entry in self.entries if entry.rules.conditions == self.chosen_size)

    @property
    def front(self) -> list[Rules]:
        return [entry.rules for entry in self.entries]

    @cached_property
    def model(self) -> RuleModel:
        # In run format 1, only an estimator's result lacks a cross-validation.
        outputs_probabilities = self.is_from_estimator or self.cross_validation is None
        return RuleModel(self.entry.rules, self.spec, self.schema, outputs_probabilities)

    @property
    def verdict(self) -> str | None:
        skill = self.entry.held_out
        if skill is None or self.cross_validation is None:
            return None
        if (score := skill.scores["balanced_accuracy"]) is None:
            return "The rules may have no skill: the held-out rows are all of one class."
        baselines = {
            name: scores["balanced_accuracy"] or 0.0
            for name, scores in self.cross_validation.baselines.items()
        }
        better_names = [name for name, baseline in baselines.items() if baseline >= score]
        names = dict.fromkeys([skill.best_baseline, *better_names])
        baseline_scores = " and ".join(f"{baselines[name]:.3f}" for name in names)
        comparison = (
            "than guessing "
            + " or ".join(f'"{BASELINE_NAMES[name]}"' for name in names)
            + f": balanced accuracy {score:.3f} against {baseline_scores} on held-out rows"
        )
        if skill.margin <= 0:
            return f"The rules do no better {comparison}."
        if skill.margin < _SIGNIFICANT_STANDARD_ERRORS * skill.standard_error:
            return f"The rules may do no better {comparison}, which could be chance."
        return f"The rules do better {comparison}."

    def pick(self, size: int) -> Self:
        sizes = [rules.conditions for rules in self.front]
        if size not in sizes:
            raise InputError(
                f"No rule set of the front has {size} conditions."
                f" The sizes are {', '.join(map(str, sizes))}."
            )
        return msgspec.structs.replace(self, chosen_size=int(size))

    def to_dict(self) -> dict[str, Any]:
        """Return what the command prints with `--json`."""
        entry, validation = self.entry, self.cross_validation
        summary: dict[str, Any] = {
            "verdict": self.verdict,
            "target": str(self.spec),
            "labels": entry.rules.labels,
            "rows": self.row_count,
            "rules": str(entry.rules),
            "conditions": self.chosen_size,
            "train": entry.training,
            "test": entry.held_out and entry.held_out.scores,
            "split": validation and validation.split_name,
            "baselines": validation.baselines if validation else {},
            "front": [
                {
                    "conditions": member.rules.conditions,
                    "train": member.training,
                    "held_out": member.held_out and member.held_out.scores,
                }
                for member in self.entries
            ],
            "notes": (*self.diagnostics, *self.notes),
        }
        return summary | (self.trials.to_dict() if self.trials else {})

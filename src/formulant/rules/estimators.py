"""The scikit-learn estimators of evolved rules, RISE and SUNRISE."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray

from formulant.arrays import Floats, Integers
from formulant.errors import DataWarning, InputError
from formulant.estimators.arguments import resolve_target_name
from formulant.estimators.lags import LagEstimator
from formulant.estimators.mixins import TableClassifierMixin
from formulant.execution.pool import Jobs
from formulant.formula.printing import quote_name
from formulant.rules.config import Method, RulesConfig
from formulant.rules.dataset import drop_unused_dates
from formulant.rules.kind import RULES
from formulant.rules.methods import format_duration_notice
from formulant.rules.model import RuleModel, Rules
from formulant.rules.result import RulesResult
from formulant.rules.training import EstimatorTarget, RulesTraining
from formulant.rules.tree import build_rule_outputs
from formulant.tables.time.target_spec import TargetSpec

_MIN_SECONDS_TO_WARN = 10.0


@dataclass(kw_only=True, repr=False, eq=False)
class RuleEstimator(TableClassifierMixin, LagEstimator[RulesResult]):
    """The base of the rule classifiers. `RuleClassifier` documents the parameters."""

    _kind = RULES
    _method: ClassVar[Method]

    folds: int | None = None
    trials: int = 0
    n_jobs: Jobs = None
    random_state: Any = 0

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        date: str | None = None,
        series: str | Sequence[str] | None = None,
    ) -> Self:
        """Learn rules from all rows, and evaluate them if `folds` or `trials` is set.

        Parameters
        ----------
        X : array or frame
            The inputs: numbers or text, with missing values.
        y : array
            The classes. A row whose class is missing is dropped, with a warning.
        groups : str or array, optional
            A column of X, `year(COL)`, or one value for each row. Folds and trials hold out whole
            groups.
        date : str, optional
            The column of X that orders the rows. If any time or validation option is set, the
            default is the first column of dates; otherwise the rows are independent.
        series : str or sequence of str, optional
            The columns of X that separate stations or experiments.

        Returns
        -------
        self
        """
        table = self._read_training_inputs(X)
        name = resolve_target_name(y, table)
        self.classes_, labels, row_labels = self._encode_target(name, self._select_rows(table, y))
        if not labels:
            raise InputError("Input y contains NaN or None in every row.")
        table, roles = self._add_roles(table.with_columns({name: row_labels}), group=groups)
        config = self._build_config(
            RulesConfig,
            target=quote_name(name),
            method=self._method,
            date=date,
            series=series,
            **roles | self._get_method_options(),
        )
        table = drop_unused_dates(table, config)
        training = RulesTraining(
            table, config, EstimatorTarget(tuple(labels), self._get_class_weights())
        )
        if (seconds := training.estimate_seconds(self.n_jobs)) > _MIN_SECONDS_TO_WARN:
            warnings.warn(format_duration_notice(config, seconds), stacklevel=2)
        self._run(self._kind, training, config)
        return self

    @property
    def model_(self) -> RuleModel:
        return self.result_.model

    @property
    def rules_(self) -> Rules:
        return self.model_.rules

    @property
    def size_(self) -> int:
        return self.result_.chosen_size

    def apply(self, X: Any, history: Any = None) -> Integers:
        """Return the index of the rule that applies to each row: its printed number minus 1.

        Parameters
        ----------
        X : array or frame
            The rows to classify. A frame needs only the columns that the rules use.
        history : array or frame, optional
            Earlier rows, in which lags are looked up.

        Returns
        -------
        ndarray of int
        """
        inputs = self._derive_inputs(X, history)
        return self.rules_.find_rule_indices(inputs)

    def predict(self, X: Any, history: Any = None) -> NDArray[Any]:
        """Return the class of each row, or of the sample `ahead` of it. See `apply`."""
        rule_indices = self.apply(X, history)
        predicted: NDArray[Any] = self.classes_[np.take(self.rules_.outcomes, rule_indices)]
        return predicted

    def predict_proba(self, X: Any, history: Any = None) -> Floats:
        """Return a column of probabilities for each of `classes_`. See `apply`."""
        rule_indices = self.apply(X, history)
        return self.rules_.compute_probabilities()[rule_indices]

    def explain(self, X: Any, history: Any = None) -> NDArray[Any]:
        """Return the text of the rule that applies to each row. See `apply`."""
        rule_indices = self.apply(X, history)
        return build_rule_outputs(self.rules_.format_rules, rule_indices)["rule"]

    def _get_target_spec(self) -> TargetSpec:
        return self.model_.spec

    def _get_method_options(self) -> dict[str, Any]:
        """Return the options whose parameters are spelled differently from the config's fields."""
        return {}

    def _get_class_weights(self) -> dict[int, float] | None:
        return None


@dataclass(kw_only=True, repr=False, eq=False)
class RuleClassifier(RuleEstimator):
    """Evolve a short set of IF-THEN rules with exceptions.

    Parameters
    ----------
    max_conditions : int, optional
        The size limit, at most 150. The default is 40, or 6 for a time series.
    class_weight : {"auto", "balanced"}, dict or None, default "auto"
        "auto" raises the weight of rare classes in a time series, and of one of two classes that
        has under 5% of the rows. None weights all rows equally.
    time : float, optional
        The seconds that all fits share. By default a fit takes some milliseconds.
    work : int, optional
        A repeatable budget, in units of about a millisecond.
    ahead : str, optional
        Predict the class of the sample this much later, as in "7d".
    lags : str or sequence of str, optional
        Earlier values to add as inputs, each as `COL` or `COL:PERIOD`. `COL` may be y's name.
    tolerance : str, optional
        How far a matched date may be off. The default is half the sampling step.
    season : bool, default False
        Add the day of the year, or for monthly samples the month, as an input.
    folds : int, optional
        Cross-validate with this many folds, and compare with baselines.
    trials : int, default 0
        Repeat the training with this many seeds, each with a quarter of the rows held out.
    n_jobs : int or executor, optional
        The threads for folds and trials. The default is one for each core.
    random_state : int, RandomState or None, default None
        The seed of the evolution and of the splits.
    ignore : str or sequence of str, optional
        The columns that are not inputs.
    missing, decimal, date_order, categorical, where : optional
        How X is read, as for the command's options of these names.

    Attributes
    ----------
    rules_ : RuleSet
        The chosen rules. Print it to read them.
    front_ : list of RuleSet
        The Pareto front, with ascending `conditions` and descending `training_error`.
    size_ : int
        The number of conditions in `rules_`.
    classes_ : ndarray
        The sorted distinct values of y.
    result_ : RulesResult
        All that the command reports, including the scores of folds and trials.
    """

    _method = "evolved"

    max_conditions: int | None = None
    class_weight: Literal["auto", "balanced"] | Mapping[Any, float] | None = "auto"
    time: float | None = None
    work: int | None = None
    random_state: Any = None

    @property
    def front_(self) -> list[Rules]:
        return self.result_.front

    def pick(self, conditions: int) -> Self:
        """Use the rule set of `front_` that has this many `conditions` from now on."""
        self._result = self.result_.pick(conditions)
        return self

    def _get_method_options(self) -> dict[str, Any]:
        is_named = isinstance(self.class_weight, str)
        return {"class_weight": self.class_weight if is_named else "none"}

    def _get_class_weights(self) -> dict[int, float] | None:
        weights, classes = self.class_weight, self.classes_.tolist()
        if weights is None or isinstance(weights, str):
            return None
        # A fold may lack a class, so an unknown key is an error only if a class has no weight.
        if not isinstance(weights, Mapping) or (
            set(weights) - set(classes) and set(classes) - set(weights)
        ):
            raise InputError(f"`class_weight` must map the classes {classes}, got {weights!r}.")
        return {index: weights.get(label, 1.0) for index, label in enumerate(classes)}


@dataclass(kw_only=True, repr=False, eq=False)
class _NearestRuleEstimator(RuleEstimator):
    def save(
        self, path: str | os.PathLike[str], *, overwrite: bool = False, data: bool = True
    ) -> None:
        """Write a run directory. Even with `data=False` it holds training rows, as rules."""
        if not data:
            warnings.warn(
                f"The rules of {self._method.upper()} are training rows, so the run holds data"
                " despite `data=False`. To share rules without data, use RuleClassifier.",
                DataWarning,
                stacklevel=2,
            )
        super().save(path, overwrite=overwrite, data=data)


@dataclass(kw_only=True, repr=False, eq=False)
class RISEClassifier(_NearestRuleEstimator):
    """Generalize each example into a rule, and classify by the nearest rule (Domingos, 1996).

    Many rules remain single training rows, so a pickle, a saved run or an export discloses data.

    Parameters
    ----------
    random_state : int, RandomState or None, default 0
        The seed of the splits for `folds` and `trials`. The algorithm is deterministic.
    ahead, lags, tolerance, season, folds, trials, n_jobs : optional
        As for `RuleClassifier`.
    ignore, missing, decimal, date_order, categorical, where : optional
        As for `RuleClassifier`.

    Attributes
    ----------
    rules_ : NearestRules
        Print it to read the rules.
    size_, classes_, result_
        As for `RuleClassifier`.
    """

    _method = "rise"


@dataclass(kw_only=True, repr=False, eq=False)
class SunriseClassifier(_NearestRuleEstimator):
    """A faster RISE, which covers `k` examples in a step and keeps only steps that help.

    Most rules remain single training rows, so a pickle, a saved run or an export discloses data.

    Parameters
    ----------
    k : int or "auto", default 3
        At most 100. "auto" selects 1, 2 or 3 by cross-validation within the training rows.
    random_state : int, RandomState or None, default 0
        The seed of the splits for `k`, `folds` and `trials`.
    ahead, lags, tolerance, season, folds, trials, n_jobs : optional
        As for `RuleClassifier`.
    ignore, missing, decimal, date_order, categorical, where : optional
        As for `RuleClassifier`.

    Attributes
    ----------
    k_ : int
        The `k` that was used.
    rules_ : NearestRules
        Print it to read the rules.
    size_, classes_, result_
        As for `RuleClassifier`.
    """

    _method = "sunrise"

    k: int | Literal["auto"] = field(default=3, kw_only=False)

    @property
    def k_(self) -> int | None:
        return self.result_.k

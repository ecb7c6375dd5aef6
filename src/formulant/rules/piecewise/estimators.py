"""The scikit-learn estimator of formula rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import NDArray

from formulant.arrays import Floats
from formulant.estimators.arguments import resolve_target_name
from formulant.estimators.base import SearchEstimator
from formulant.estimators.lags import LagEstimator
from formulant.estimators.mixins import TableRegressorMixin
from formulant.formula.printing import quote_name
from formulant.rules.config import RulesConfig
from formulant.rules.dataset import drop_unused_dates
from formulant.rules.kind import FORMULA_RULES
from formulant.rules.piecewise.model import FormulaRules
from formulant.rules.piecewise.result import FormulaRulesResult
from formulant.rules.piecewise.training import FormulaRulesTraining
from formulant.rules.tree import build_rule_outputs
from formulant.tables.time.target_spec import TargetSpec


@dataclass(kw_only=True, repr=False, eq=False)
class RuleRegressor(
    TableRegressorMixin, LagEstimator[FormulaRulesResult], SearchEstimator[FormulaRulesResult]
):
    """Learn IF-THEN rules with a formula in each leaf: a model tree by symbolic regression.

    Parameters
    ----------
    max_rules : int, default 4
        The maximum number of rules.
    max_conditions : int, optional
        The maximum number of conditions in all rules.
    max_size : int, default 25
        The maximum number of nodes in each formula.
    time : float, optional
        The seconds that all fits share. Without `work` the default is 10, or for a forecast a small
        repeatable budget.
    work : int, optional
        A repeatable budget, in units of about a millisecond.
    ahead : str, optional
        Predict the value of the sample this much later, as in "7d".
    lags : str or sequence of str, optional
        Earlier values to add as inputs, each as `COL` or `COL:PERIOD`. With `ahead`, y's name adds
        its current value, which `predict` then needs as a column of X.
    folds : int, optional
        The number of cross-validation folds, or 0 for no held-out score. By default a forecast has
        5, and otherwise a quarter of 20 or more rows is held out once.
    tolerance, season, trials : optional
        As for `RuleClassifier`.
    n_jobs : int or executor, optional
        The threads for fits and searches. The default is one for each core.
    random_state : int, RandomState or None, default None
        The seed of the searches and of the splits.
    ignore, missing, decimal, date_order, categorical, where : optional
        As for `RuleClassifier`.

    Attributes
    ----------
    rules_ : FormulaRules
        Print it to read the rules.
    size_ : int
        The number of conditions plus the nodes of the distinct formulas.
    result_ : FormulaRulesResult
        All that the command reports. Its `verdict` compares the held-out MAE with the baselines.
    """

    _kind = FORMULA_RULES

    max_rules: int = 4
    max_conditions: int | None = None
    max_size: int = 25
    folds: int | None = None
    trials: int = 0

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        date: str | None = None,
        series: str | Sequence[str] | None = None,
    ) -> Self:
        """Learn rules from all rows, and score rules that are learnt without some on those.

        Parameters
        ----------
        X : array or frame
            The inputs: numbers or text, with missing values.
        y : array
            The target. A row in which it is missing is dropped, with a warning.
        groups, date, series : optional
            As for `RuleClassifier.fit`.

        Returns
        -------
        self
        """
        table = self._read_training_inputs(X)
        name = resolve_target_name(y, table)
        table, roles = self._add_roles(self._add_target(table, name, y), group=groups)
        config = self._build_config(
            RulesConfig,
            target=quote_name(name),
            ignore=self._list_ignored_columns(name),
            date=date,
            series=series,
            **roles,
        )
        table = drop_unused_dates(table, config)
        self._run(self._kind, FormulaRulesTraining(table, config, is_estimator=True), config)
        return self

    @property
    def rules_(self) -> FormulaRules:
        return self.result_.rules

    @property
    def size_(self) -> int:
        return self.rules_.size

    def predict(self, X: Any, history: Any = None) -> Floats:
        """Return the value of the applicable rule's formula for each row.

        Parameters
        ----------
        X : array or frame
            The rows to predict. A frame needs only the columns that the rules use.
        history : array or frame, optional
            Earlier rows, in which lags are looked up.

        Returns
        -------
        ndarray of float
        """
        inputs = self._derive_inputs(X, history)
        return self.rules_.evaluate(inputs)

    def explain(self, X: Any, history: Any = None) -> NDArray[Any]:
        """Return the text of the rule that applies to each row. See `predict`."""
        inputs, rules = self._derive_inputs(X, history), self.rules_
        return build_rule_outputs(rules.format_rules, rules.tree.find_rule_indices(inputs))["rule"]

    def _get_target_spec(self) -> TargetSpec:
        return self.result_.model.spec

"""The scikit-learn estimator for ensembles of formulas."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self, cast

from formulant.arrays import Floats
from formulant.config import Config
from formulant.config.bounds import Bounds
from formulant.ensemble.config import Interval
from formulant.ensemble.kind import ENSEMBLE
from formulant.ensemble.model import Ensemble
from formulant.ensemble.queries import QueryMixin
from formulant.ensemble.result import EnsembleResult
from formulant.ensemble.sensitivity import Driver, Interaction
from formulant.formula import Formula
from formulant.models.multi_output import MultiOutputModel, select_output
from formulant.models.prediction import predict_with_flags
from formulant.models.protocol import Predictions
from formulant.runs import Training
from formulant.symbolic.config import Loss
from formulant.symbolic.estimators import RelationEstimator
from formulant.symbolic.multi_target.estimators import MultiTargetMixin


@dataclass(kw_only=True, repr=False, eq=False)
class FormulaEnsemble(RelationEstimator[EnsembleResult], MultiTargetMixin, QueryMixin):
    """The median or mean of formulas from independent searches, with prediction intervals.

    The other parameters are those of `FormulaRegressor`. All searches share the one budget.

    Parameters
    ----------
    bounds
        The minimum and the maximum that y can take, as in `(0, 1)`. None leaves a side unbounded.
    level
        The coverage of the intervals in exports, what-if queries and saved runs.
    interval
        `"mean"` for the mean of a design's repeated runs, or `"run"` for a single one. By default
        the mean if most designs were run equally often, and more than once.
    threshold
        The value of y at which a decision changes. Response surfaces show its contour, and a row
        whose interval contains it is flagged.

    Attributes
    ----------
    members_ : list of Formula
        The members, the best first.
    formula_ : Formula
        The best member.
    size_ : int
        The number of nodes in all members.
    interval_ : {"mean", "run"}
        What the intervals cover.
    importance_ : dict
        The total Sobol index of each input, scaled to sum to 1; 0 if no member uses it.
    drivers_ : tuple of Driver
        The inputs that the members use, the strongest first.
    interactions_ : tuple of Interaction
        The pairs of drivers whose effects are not additive.
    """

    _kind = ENSEMBLE

    loss: Loss = "squared"
    bounds: Bounds | None = None
    level: float = 0.9
    interval: Interval | None = None
    threshold: float | None = None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        sigma: Any = None,
        groups: Any = None,
        date: str | None = None,
        series: str | Iterable[str] = (),
    ) -> Self:
        """Search for the members. Rows with the same inputs are runs of one design.

        The parameters are those of `FormulaRegressor.fit`.
        """
        table, targets = self._add_targets(self._read_training_inputs(X), y)
        table, roles = self._add_roles(
            table,
            weights=self._validate_weights(sample_weight),
            sigma=sigma,
            group=groups,
        )
        self._train_relation(table, targets, date=date, series=series, **roles)
        return self

    def predict_interval(
        self, X: Any, level: float | None = None, interval: Interval | None = None
    ) -> tuple[Floats, Floats]:
        """Compute prediction intervals.

        Parameters
        ----------
        X
            The rows to predict.
        level
            The coverage; by default the estimator's `level`.
        interval
            `"mean"` or `"run"`; by default `interval_`.

        Returns
        -------
        lower, upper : ndarray
            The limits of the interval on each row.
        """
        model = self.result_.with_intervals(level, interval).model
        outputs = model.predict(self._read_inputs(X))
        return select_output(model, outputs, "lower"), select_output(model, outputs, "upper")

    def outputs(self, X: Any) -> Predictions:
        """Return `prediction`, `lower`, `upper`, `spread`, and a `flag` on unreliable rows."""
        ensembles = self._ensembles
        model = MultiOutputModel(ensembles) if len(ensembles) > 1 else self._get_ensemble(None)
        return predict_with_flags(model, self._read_inputs(X, model.schema))

    @property
    def model_(self) -> Ensemble:
        return cast(Ensemble, self.result_.model)

    @property
    def members_(self) -> list[Formula]:
        return self.model_.members

    @property
    def formula_(self) -> Formula:
        return self.members_[0]

    @property
    def size_(self) -> int:
        return sum(member.size for member in self.members_)

    @property
    def interval_(self) -> Interval:
        return self.model_.interval

    @property
    def importance_(self) -> dict[str, float]:
        return self.result_.importance

    @property
    def drivers_(self) -> tuple[Driver, ...]:
        return self.result_.drivers

    @property
    def interactions_(self) -> tuple[Interaction, ...]:
        return self.result_.interactions

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_labelled_ensembles", None)
        return state

    def _store_result(
        self, result: EnsembleResult, training: Training[EnsembleResult], config: Config
    ) -> None:
        super()._store_result(result, training, config)
        self._labelled_ensembles = {
            name: output.ensemble.with_all_labels(lambda _: training.source)
            for name, output in result.outputs.items()
        }

    @property
    def _ensembles(self) -> dict[str, Ensemble]:
        labelled = getattr(self, "_labelled_ensembles", {})
        outputs = self.result_.outputs
        return {name: labelled.get(name, output.ensemble) for name, output in outputs.items()}

"""What a search inferred about the noise, as it is stored and described."""

from collections.abc import Iterator

import msgspec
import numpy as np

from formulant.symbolic.losses import Loss, NoiseModel
from formulant.tables.cleaning import format_row_numbers

_DESCRIPTIONS: dict[NoiseModel, str] = {
    "constant": "constant: the same spread on every row, fitted by least squares",
    "proportional": "proportional: the spread grows with the mean, so weights are 1/mean^2",
    "log-normal": "log-normal: skewed, with a spread that grows with the mean, so rows are weighted"
    " by 1/mean^2",
    "counts": "counts: Poisson or negative binomial, so rows are weighted by 1/variance",
    "heavy-tailed": "heavy-tailed: Student's t, so rows with large residuals have less weight",
}
_SUGGESTED_LOSSES: dict[NoiseModel | None, Loss] = {
    "proportional": "relative",
    "log-normal": "log",
    "counts": "poisson",
    "heavy-tailed": "robust",
}


class NoiseSummary(msgspec.Struct, frozen=True):
    """It describes the residuals of the recommended formula."""

    model: NoiseModel | None = None
    """None if `loss`, `weights` or `sigma` fixed it, or the rows show no noise."""
    outlier_rows: tuple[int, ...] = ()
    autocorrelation: float = 0.0

    @property
    def is_least_squares(self) -> bool:
        return self.model in (None, "constant") and not self.outlier_rows

    def describe_model(self) -> Iterator[str]:
        if self.model:
            yield (
                f"The noise model that fits best is {_DESCRIPTIONS[self.model]}. The formula"
                " estimates the mean."
            )

    def list_suggestions(self) -> Iterator[str]:
        """Describe the noise of a curve, which was fitted by least squares all the same."""
        if loss := _SUGGESTED_LOSSES.get(self.model):
            yield (
                f"The curve is fitted by least squares, but the noise model {self.model!r} fits its"
                f" residuals better: consider `loss={loss}`."
            )
        if self.outlier_rows:
            rows = format_row_numbers(np.array(self.outlier_rows))
            yield f"Outlying, but fitted with full weight: {rows}. Consider `loss=robust`."

    def list_notes(self) -> Iterator[str]:
        if self.outlier_rows:
            rows = format_row_numbers(np.array(self.outlier_rows))
            yield (
                f"Outlying, and so down-weighted in the fit but kept in the scores: {rows}."
                " `loss=squared` gives every row the same weight."
            )
        if self.autocorrelation >= 0.5:
            yield (
                f"The residuals are autocorrelated ({self.autocorrelation:.2f} from one row to the"
                " next), so a trend that two columns share is weak evidence for a formula. The"
                " choice of the formula allows for this autocorrelation; standard errors do not."
            )

"""The options of an ensemble of formulas."""

from math import inf
from typing import Annotated, Literal

from formulant.config import Option, OptionError
from formulant.config.bounds import Bounds, normalize_bounds, parse_bounds
from formulant.symbolic.config import RelationConfig
from formulant.symbolic.losses import get_loss_family

Interval = Literal["mean", "run"]
"""What an interval covers: the mean of a design's runs, or a single run."""


class EnsembleConfig(RelationConfig):
    """The options of `formulant fit --ensemble`."""

    bounds: Annotated[
        Bounds | None,
        Option('The range of predictions: "0,1" or "0,inf".', "LOW,HIGH", parse=parse_bounds),
    ] = None
    level: Annotated[
        float,
        Option(
            "The confidence level of a curve's parameters (0.95 by default), or the coverage of"
            " an ensemble's intervals.",
            "P",
            above=0,
            below=1,
        ),
    ] = 0.9
    interval: Annotated[
        Interval | None,
        Option("Whether they cover the mean of a design's repeated runs, or a single run."),
    ] = None
    threshold: Annotated[
        float | None,
        Option(
            "The value at which a decision changes. A two-class formula steps at this"
            " probability. An ensemble draws this contour, and flags intervals that contain it.",
            "P",
            above=-inf,
            below=inf,
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        normalize_bounds(self.bounds)
        # Members are weighted and intervals calibrated by errors around the centre of the target.
        if self.loss and get_loss_family(self.loss) in ("poisson", "quantile"):
            raise OptionError(
                f"An ensemble cannot use `loss={self.loss}`. Fit a single formula with it, or"
                " set `level` for the ensemble's own intervals.",
                "loss",
            )

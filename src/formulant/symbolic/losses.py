"""The names of the losses, and of the error that each one reports."""

from typing import Literal

NoiseModel = Literal["constant", "proportional", "log-normal", "counts", "heavy-tailed"]
"""What a search may infer where no loss is given."""

Loss = str
"""A key of `ERROR_NAMES`. A quantile has its level too, as in `quantile:0.9`."""

ERROR_NAMES = {
    "squared": "RMSE",
    "absolute": "mean absolute error",
    "relative": "RMS relative error",
    "log": "RMSE of the logarithm",
    "robust": "mean absolute error",
    "poisson": "mean Poisson deviance",
    "quantile": "mean pinball loss",
    "logistic": "log loss",
}
LOSS_CHOICES = tuple(f"{name}:0.9" if name == "quantile" else name for name in ERROR_NAMES)


def parse_loss(text: str) -> Loss:
    """Return the canonical spelling of a loss, or raise `ValueError` with what it must be."""
    name, _, level_text = text.partition(":")
    if name != "quantile":
        if text not in ERROR_NAMES:
            raise ValueError(f"one of {', '.join(LOSS_CHOICES)}")
        return text
    try:
        if 0 < (level := float(level_text)) < 1:
            return f"quantile:{level}"
    except ValueError:
        pass
    raise ValueError("quantile:LEVEL with a level above 0 and below 1, such as quantile:0.9")


def get_loss_family(loss: Loss) -> str:
    """Return the name of a loss without its level."""
    return loss.partition(":")[0]


def get_quantile_level(loss: Loss) -> float | None:
    """Return the level of a quantile loss, and None for any other loss."""
    _, _, level = loss.partition(":")
    return float(level) if level else None


def get_error_name(loss: Loss) -> str:
    return ERROR_NAMES[get_loss_family(loss)]

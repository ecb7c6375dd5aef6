"""Blocks that the reports of several kinds of run share."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from formulant.metrics import MEASURES
from formulant.models.protocol import Score
from formulant.models.scoring import LOGISTIC_REGRESSION, PERSISTENCE
from formulant.models.text import Cell, format_readable
from formulant.report.blocks import Block, Metric, MetricPanel, Paragraph, Section, TableBlock
from formulant.tables.names import format_count, join_words

_MAX_LISTED_NAMES = 6
# A negative R² this close to 0 is rounding.
_R2_TOLERANCE = 0.005


def summarize_names(names: Sequence[str], noun: str = "column") -> str:
    """Return `a, b and c`, or their count if they are many."""
    if len(names) > _MAX_LISTED_NAMES:
        return format_count(len(names), noun)
    return join_words(names) or "no column"


def build_notes_section(notes: Sequence[str]) -> list[Section]:
    return [Section("Notes", [Paragraph(note) for note in notes])] if notes else []


def infer_target_std(score: Score) -> float | None:
    """Return the RMSE of the mean, from R² = 1 − (RMSE/std)². An exact model does not reveal it."""
    r2, rmse = score.measures.get("r2"), score.measures.get("rmse")
    return None if r2 is None or rmse is None or r2 > 1 - 1e-9 else rmse / math.sqrt(1 - r2)


def build_baseline_blocks(
    score: Score, rows: str, target_std: float | None, mean: str = "their mean"
) -> Iterator[Block]:
    """Compare a score on the described `rows` with that of the `mean` or the majority class."""
    measures = score.measures
    baselines: dict[str, float | None]
    if score.confusion:
        class_sizes = np.sum(score.confusion, axis=1)
        fraction, majority = class_sizes.max() / score.rows, score.labels[class_sizes.argmax()]
        yield Paragraph(
            f"On {rows}, its accuracy is {_format_percentage(measures['accuracy'])}. Always"
            f" predicting “{majority}” would have {_format_percentage(fraction)}."
        )
        chance = 1 / np.count_nonzero(class_sizes)
        baselines = {"accuracy": fraction, "balanced_accuracy": chance, "auc": 0.5}
        baselines |= {"log_loss": None, "brier": None}
    else:
        text = f"On {rows}, its typical error (RMSE) is {format_readable(measures['rmse'])}."
        baseline_text = f" Always predicting {mean} would err by {format_readable(target_std)}."
        yield Paragraph(text + baseline_text * (target_std is not None))
        if persistence := score.baselines.get(PERSISTENCE):
            yield Paragraph(
                f"Its MAE is {format_readable(measures['mae'])}, and that of persistence (the last"
                f" known value) is {format_readable(persistence['mae'])}."
            )
        baselines = {"r2": 0, "rmse": target_std, "mae": None, "coverage": None}
    yield MetricPanel(
        [
            Metric(
                MEASURES[key],
                measures[key],
                "" if baseline is None else f"baseline {format_readable(baseline)}",
            )
            for key, baseline in baselines.items()
            if key in measures
        ]
    )
    if measures.get("auc_lower") is not None:
        lower, upper = (format_readable(measures[key]) for key in ("auc_lower", "auc_upper"))
        yield Paragraph(f"The 95% interval of its AUC is {lower} to {upper}.")
    if logistic := score.baselines.get(LOGISTIC_REGRESSION):
        keys = ("auc", "log_loss", "brier")
        parts = [f"{MEASURES[key]} {format_readable(logistic[key])}" for key in keys]
        parts.insert(0, f"accuracy {_format_percentage(logistic['accuracy'])}")
        yield Paragraph(f"On the same rows, logistic regression has {join_words(parts)}.")
    if (measures.get("r2") or 0) < -_R2_TOLERANCE:
        yield Paragraph(f"On these rows it errs more than always predicting {mean}.", "warning")
    if warning := score.describe_chance_level():
        yield Paragraph(warning, "warning")
    if score.unpredicted:
        count = format_count(score.unpredicted, "more row")
        yield Paragraph(f"It is undefined on {count}.", "warning")


def build_score_table(scores: Mapping[str, Score]) -> TableBlock:
    """Tabulate scores by the name of the rows that they were measured on."""
    keys = [key for key in next(iter(scores.values())).measures if not key.startswith("auc_")]
    rows: list[list[Cell]] = []
    for name, score in scores.items():
        rows.append([name, score.rows, *map(score.measures.get, keys)])
        if logistic := score.baselines.get(LOGISTIC_REGRESSION):
            rows.append([f"{name}, {LOGISTIC_REGRESSION}", score.rows, *map(logistic.get, keys)])
    return TableBlock(["rows", "count", *(MEASURES[key] for key in keys)], rows)


def build_confusion_table(score: Score, rows: str) -> TableBlock:
    return TableBlock(
        ["rows", *(f"predicted {label}" for label in score.labels)],
        [
            [f"observed {label}", *counts]
            for label, counts in zip(score.labels, score.confusion, strict=True)
        ],
        f"The confusion matrix on {rows}.",
    )


def _format_percentage(fraction: float | None) -> str:
    return f"{format_readable(fraction and 100 * fraction)}%"

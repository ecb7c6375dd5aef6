"""RISE and SUNRISE: each example starts as a rule, and is generalized while accuracy allows.

RISE (Domingos, 1996) covers one more example in each step, and keeps a change that does not lower
leave-one-out accuracy. SUNRISE covers `k` examples at once, keeps a change only if accuracy rises,
and otherwise freezes the rule.
"""

import numpy as np

from formulant.arrays import Integers
from formulant.rules.nearest.kernels.distance import (
    Examples,
    RuleArrays,
    Symbols,
    make_empty_assignments,
)
from formulant.rules.nearest.kernels.generalization import (
    RiseState,
    generalize_rules,
    initialize_rules,
)
from formulant.rules.nearest.model import (
    LabelCounts,
    NearestRules,
    NumericScale,
    encode_examples,
    offset_label_codes,
)
from formulant.tables import Table

_TERMS_PER_CALL = 5e8  # Ctrl-C is handled only between kernel calls.


def learn_nearest_rules(
    table: Table, classes: Integers, labels: tuple[str, ...], k: int | None = None
) -> NearestRules:
    """Learn from all columns of `table`: by RISE, or by SUNRISE if `k` is given."""
    order = np.argsort(classes, kind="stable")
    table, classes = table.take(order), classes[order]
    scales, label_counts, codes = [], [], []
    for name, values in table.columns.items():
        if values.dtype == object:
            column, column_codes = LabelCounts.from_values(name, values, classes, len(labels))
            label_counts.append(column)
            codes.append(column_codes)
        else:
            scales.append(NumericScale.from_values(name, values))
    example_codes = np.array(codes, dtype=np.int64).reshape(len(codes), len(table)).T
    examples = encode_examples(scales, label_counts, table, codes, np.float32)
    state = _initialize_state(
        examples, offset_label_codes(label_counts, example_codes), classes, len(labels), k or 1
    )
    _generalize_until_converged(state, strict=k is not None)

    rules = state.rules
    active = np.flatnonzero(rules.active[:-1])
    kept = active[np.argsort(-state.correct_counts[active], kind="stable")]
    lows, highs = np.empty((2, len(kept), len(scales)))
    for index, scale in enumerate(scales):
        lows[:, index] = scale.denormalize(rules.lows[kept, index].astype(np.float64))
        highs[:, index] = scale.denormalize(rules.highs[kept, index].astype(np.float64))
    symbols = np.where(rules.symbols[kept] < 0, np.nan, example_codes[kept])
    bounded, labeled = (
        np.flatnonzero(np.isfinite(values).any(axis=0)) for values in (lows, symbols)
    )
    return NearestRules(
        labels,
        tuple(scales[index] for index in bounded),
        tuple(label_counts[index] for index in labeled),
        lows[:, bounded],
        highs[:, bounded],
        symbols[:, labeled],
        outcomes=tuple(classes[kept].tolist()),
        covered_counts=tuple(state.covered_counts[kept].tolist()),
        correct_counts=tuple(state.correct_counts[kept].tolist()),
        row_count=len(table),
    )


def _initialize_state(
    examples: Examples, symbols: Symbols, classes: Integers, class_count: int, k: int
) -> RiseState:
    example_count = len(classes)
    with_spare = np.append(np.arange(example_count), 0)
    points = np.ascontiguousarray(examples.numbers.T[with_spare])
    rules = RuleArrays(
        lows=points,
        highs=points.copy(),
        symbols=symbols[with_spare],
        outcomes=classes[with_spare],
        accuracies=np.zeros(example_count + 1, dtype=np.float32),
        active=np.ones(example_count + 1, dtype=bool),
    )
    return RiseState(
        examples,
        symbols,
        np.searchsorted(classes, np.arange(class_count + 1)),
        rules,
        make_empty_assignments(example_count),
        covered_counts=np.zeros(example_count + 1, dtype=np.int64),
        correct_counts=np.zeros(example_count + 1, dtype=np.int64),
        neighbors=np.zeros((example_count, k), dtype=np.int64),
        distances=np.zeros(example_count, dtype=np.float32),
    )


def _generalize_until_converged(state: RiseState, strict: bool) -> None:
    """Iterate over the rules until a pass does not raise the leave-one-out accuracy."""
    example_count = len(state.distances)
    column_count = len(state.examples.numbers) + state.symbols.shape[1]
    batch_size = max(1, int(_TERMS_PER_CALL / (example_count * (column_count + 15))))
    batches = [
        (start, min(start + batch_size, example_count))
        for start in range(0, example_count, batch_size)
    ]
    for batch in batches:
        initialize_rules(state, *batch)
    outcomes = state.rules.outcomes
    if strict and np.array_equal(outcomes[state.assignments.rules], outcomes[:-1]):
        return  # No change could raise the accuracy.
    while sum(generalize_rules(state, *batch, strict) for batch in batches):
        pass

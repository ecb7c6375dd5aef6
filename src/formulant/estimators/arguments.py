"""X, y, weights and seeds, in the forms and with the errors that scikit-learn prescribes."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from formulant.arrays import Floats, fill_masked
from formulant.errors import InputError
from formulant.formula.expression import TIME_FUNCTIONS
from formulant.formula.relation import Relation
from formulant.metrics.rows import validate_weights
from formulant.tables import Table, Values
from formulant.tables.names import clean_name

_EQUALS = re.compile(r"(?<![<>=!])=(?!=)")
_CALL = re.compile(rf"\b(f\d*|{'|'.join(TIME_FUNCTIONS)})\(")


def validate_inputs(X: Any) -> Any:
    """Return a frame as it is, and anything else as a 2-D array."""
    if hasattr(X, "columns"):
        return X
    X = fill_masked(X)
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        X = np.asarray(X, dtype=object)
    return check_array(X, dtype=None, ensure_all_finite=False)


def validate_target(y: Any, row_count: int) -> NDArray[Any]:
    if y is None:
        raise InputError("The estimator requires y to be passed, but the target y is None.")
    y = fill_masked(y)
    values: NDArray[Any] = np.asarray(
        y if getattr(y, "ndim", 0) == 1 else column_or_1d(y, warn=True)
    )
    if len(values) != row_count:
        raise InputError(f"X has {row_count} rows, but y has {len(values)}.")
    return values


def encode_class_labels(y: NDArray[Any]) -> tuple[NDArray[Any], list[str], Values]:
    """Return the classes as they are in y, their labels, and each row's label ("" if missing)."""
    from pandas import isna

    is_present = ~isna(y)
    present = y[is_present]
    # Booleans and integers arrive as objects when some are missing.
    if present.dtype == object and not any(isinstance(value, str) for value in present):
        present = np.array(present.tolist())
    check_classification_targets(present)
    classes, codes = np.unique(present, return_inverse=True)
    names = [
        str(int(value) if isinstance(value, float) else value) or '""' for value in classes.tolist()
    ]
    labels = np.full(len(y), "", dtype=object)
    labels[is_present] = np.array(names, dtype=object)[codes]
    return classes, names, labels


def validate_sample_weights(weights: Any, row_count: int) -> Floats:
    validated = validate_weights(
        np.ma.filled(weights, 0) if np.ma.isMA(weights) else weights, row_count
    )
    if not validated.any():
        raise InputError("All weights are zero: at least one sample weight must be non-zero.")
    return validated


def derive_seed(random_state: Any) -> int:
    """An integer is the seed itself, as it is on the command line."""
    generator = check_random_state(random_state)
    is_seed = isinstance(random_state, int | np.integer)
    return int(random_state if is_seed else generator.randint(2**31))


def resolve_target_name(y: Any, table: Table, relation: str | None = None) -> str:
    """Return what the relation calls y; without one, y's name unless an input has it."""
    y_name = clean_name(y.name) if isinstance(getattr(y, "name", None), str) else ""
    if relation is None:
        return make_unique_name(y_name or "y", table.names)
    left = clean_name(_EQUALS.split(relation)[0])
    # Only exact spellings: in `t = f(T)`, y must not replace the input `T`.
    exact_names = [name for name in (*table.names, y_name) if name and name in left]
    for columns in (exact_names, None):
        with suppress(InputError):
            return Relation.parse(left, columns).target
    # `Chl (µg/L)` is a name, but `D(y, t, 3)` is a mistake, which the parser can explain.
    return Relation.parse(left).target if _CALL.search(left) else left


def make_unique_name(name: str, existing_names: Collection[str]) -> str:
    while name in existing_names:
        name += "_"
    return name

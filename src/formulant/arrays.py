"""Array type aliases, and the conversion of masked arrays."""

from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Booleans = NDArray[np.bool_]

# float64 represents every integer up to this magnitude.
MAX_EXACT_INTEGER = 2**53


def fill_masked(data: Any) -> Any:
    """Replace masked elements with missing values: NaN, NaT or None.

    `np.asarray` discards masks, which exposes the underlying fill values, so call this first.
    `data` may be a masked array (plain or structured), or a list of values or rows with masked
    elements. Anything else is returned unchanged.
    """
    if isinstance(data, np.ma.MaskedArray):
        return _fill_array(data)
    if not isinstance(data, list | tuple):
        return data
    types = set(map(type, data))
    if types <= {list, tuple}:
        types = set(map(type, chain.from_iterable(data)))
    if not any(issubclass(item_type, np.ma.MaskedArray | list | tuple) for item_type in types):
        return data
    return [fill_masked(item) for item in data]


def _fill_array(array: np.ma.MaskedArray[Any, Any]) -> Any:
    if array.dtype.names and not array.ndim:  # one row of a structured array
        return [fill_masked(array[name]) for name in array.dtype.names]
    if array.dtype.names:
        fields = {name: _fill_array(array[name]) for name in array.dtype.names}
        return np.rec.fromarrays(list(fields.values()), names=list(fields))
    values, mask = np.asarray(array), np.ma.getmaskarray(array)
    if not mask.any():
        return values[()]
    kind = values.dtype.kind
    if kind in "mM":
        return np.where(mask, np.array("NaT", values.dtype), values)[()]
    if kind in "fcb" or (kind in "iu" and not has_inexact_integers(values[~mask])):
        return np.where(mask, np.nan, values)[()]
    return np.where(mask, np.array(None), values.astype(object))[()]


def has_inexact_integers(values: NDArray[Any]) -> bool:
    """Return whether any value is so large that float64 may confuse it with the next integer."""
    return bool(((values >= MAX_EXACT_INTEGER) | (values <= -MAX_EXACT_INTEGER)).any())

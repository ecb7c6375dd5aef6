"""The serialization of the task results in a journal."""

import pickle
from dataclasses import dataclass
from io import BytesIO

import msgspec
import numpy as np
import pytest

from formulant.formula.expression import Column, Expression, Label, Number, make_call
from formulant.runs.serialization import deserialize_value, serialize_value


@dataclass
class UnexpectedRecord:
    size: int


@pytest.mark.parametrize(
    "value",
    [
        (None, True, 1, 1.0, -0.0, float("nan"), float("-inf"), 5e-324, "süd", [], {(1, 2): ()}),
        np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        np.array(["2024-02-29", "NaT"], dtype="M8[ms]"),
        np.array(["north", "", None], dtype=object),
        np.empty((0, 3), dtype=np.int64),
        np.float64(0.1),
    ],
)
def test_round_trip_preserves_types_and_bits(value):
    assert pickle.dumps(deserialize_value(serialize_value(value), object)) == pickle.dumps(value)


def test_round_trip_preserves_union_member_types():
    tree = make_call("+", Column("a"), make_call("==", Label("a"), Number(0.1 + 0.2)))
    assert deserialize_value(serialize_value([tree]), list[Expression]) == [tree]


def test_unexpected_or_corrupt_data_is_rejected():
    np.save(pickled := BytesIO(), np.array([UnexpectedRecord(1)]), allow_pickle=True)
    for data, message in [
        (serialize_value(UnexpectedRecord(1)), "UnexpectedRecord"),
        (msgspec.msgpack.encode(["builtins.print", "hello"]), "print"),
        (msgspec.msgpack.encode(["array", pickled.getvalue()]), "allow_pickle"),
        (serialize_value([1, 2])[:-1], "truncated"),
    ]:
        with pytest.raises(ValueError, match=message):
            deserialize_value(data, list[Expression])

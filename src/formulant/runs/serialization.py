"""Bit-exact MessagePack serialization of task results.

A container or a record is encoded as a list that starts with its tag. Unlike a pickle, the data
cannot name arbitrary code: a record's type must be reachable from the annotations of `value_type`.
"""

import dataclasses
from collections.abc import Callable
from functools import cache, partial
from io import BytesIO
from typing import Any, cast, get_args, get_type_hints

import msgspec
import numpy as np


def serialize_value(value: object) -> bytes:
    return msgspec.msgpack.encode(_encode_value(value))


def deserialize_value[Value](data: bytes, value_type: type[Value]) -> Value:
    """Decode `data`. Raise `ValueError` if it is corrupt or has a record outside `value_type`."""
    decoders = _build_decoders(cast(Any, value_type))

    def decode_value(encoded: Any) -> Any:
        return (
            decoders[encoded[0]](list(map(decode_value, encoded[1:])))
            if isinstance(encoded, list)
            else encoded
        )

    try:
        return cast(Value, decode_value(msgspec.msgpack.decode(data)))
    except (msgspec.DecodeError, LookupError, TypeError, EOFError, RecursionError) as error:
        raise ValueError(f"{type(error).__name__}: {error}") from error


def _encode_value(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == object:
        items = value.tolist()
        are_all_strings = set(map(type, items)) == {str}  # fast path for large label columns
        return ["objects", *(items if are_all_strings else map(_encode_value, items))]
    if isinstance(value, np.ndarray | np.generic):
        np.save(buffer := BytesIO(), value, allow_pickle=False)
        return ["array" if isinstance(value, np.ndarray) else "scalar", buffer.getvalue()]
    if value is None or isinstance(value, str | int | float):
        return value
    value_type: type = type(value)
    if value_type in (list, tuple, dict, frozenset):
        parts = value.items() if isinstance(value, dict) else value
        return [value_type.__name__, *map(_encode_value, parts)]
    if (fields := _get_field_names(value_type)) is None:
        raise TypeError(f"Cannot serialize a value of type {value_type.__name__}.")
    return [_get_tag(value_type), *(_encode_value(getattr(value, name)) for name in fields)]


@cache
def _build_decoders(value_type: Any) -> dict[str, Callable[[list[Any]], Any]]:
    decoders: dict[str, Callable[[list[Any]], Any]] = {
        "list": list,
        "tuple": tuple,
        "dict": dict,
        "frozenset": frozenset,
        "objects": partial(np.fromiter, dtype=object),
        "array": _decode_array,
        "scalar": lambda parts: _decode_array(parts)[()],
    }
    pending = [value_type]
    while pending:
        pending += get_args(annotation := pending.pop())
        if (
            isinstance(annotation, type)
            and _get_field_names(annotation) is not None
            and _get_tag(annotation) not in decoders
        ):
            decoders[_get_tag(annotation)] = partial(_decode_record, annotation)
            pending += get_type_hints(annotation).values()
    return decoders


def _decode_array(parts: list[Any]) -> Any:
    return np.lib.format.read_array(BytesIO(parts[0]), allow_pickle=False)


def _decode_record(record_type: type, parts: list[Any]) -> Any:
    return record_type(**dict(zip(_get_field_names(record_type) or (), parts, strict=True)))


@cache
def _get_field_names(record_type: type) -> tuple[str, ...] | None:
    """Return the field names of a dataclass, Struct or named tuple; None for any other type."""
    if dataclasses.is_dataclass(record_type):
        return tuple(field.name for field in dataclasses.fields(record_type))
    return getattr(record_type, "__struct_fields__", getattr(record_type, "_fields", None))


def _get_tag(record_type: type) -> str:
    return f"{record_type.__module__.removeprefix('formulant.')}.{record_type.__name__}"

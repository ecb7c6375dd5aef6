"""JSON documents, which may hold NumPy arrays."""

from pathlib import Path
from typing import Any, get_args

import msgspec

from formulant.errors import InputError
from formulant.files import Writer, read_file


def encode_json(document: object) -> bytes:
    """Encode as indented JSON, in which a number that is not finite is null."""
    return msgspec.json.format(msgspec.json.encode(document, enc_hook=_encode_array)) + b"\n"


def make_json_writer(document: object) -> Writer:
    return lambda path: path.write_bytes(encode_json(document))


def read_json[Document](path: Path, document_type: type[Document]) -> Document:
    try:
        return msgspec.json.decode(read_file(path), type=document_type, dec_hook=_decode_array)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error


def _encode_array(value: Any) -> object:
    if not hasattr(value, "tolist"):
        raise NotImplementedError(f"{type(value).__name__} has no JSON form")
    return value.tolist()


def _decode_array(annotation: Any, value: object) -> object:
    import numpy as np

    if np.dtype[np.float64] in get_args(annotation) and isinstance(value, list):
        return np.array(value, dtype=np.float64)
    raise TypeError(f"Expected {annotation}")

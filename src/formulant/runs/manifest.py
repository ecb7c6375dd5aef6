"""The documents that describe a run: its manifest, and the state from which it is resumed."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec

FORMAT = 2

# Format 1 nested some options in these groups.
_FORMAT_1_GROUPS = ("roles", "knowledge", "timing", "learning")


class Provenance(msgspec.Struct, frozen=True):
    """What it takes to repeat a run."""

    data: str | None = None
    """The name of the data file; None for data that came from Python."""
    sha256: str | None = None
    settings: dict[str, Any] = {}
    seed: int | None = None
    inputs: tuple[str, ...] = ()
    """From Python: the columns of X in order, by which those of a bare array are named."""
    classes: tuple[str | int | float | bool, ...] = ()
    """From Python: the model's labels, in its order, as the values of y."""

    @classmethod
    def from_file(cls, data: str, settings: dict[str, Any], seed: int | None) -> Provenance:
        path, digest = Path(data), None
        # Standard input and pipes cannot be read twice.
        if path.is_file():
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        return cls(path.name, digest, settings, seed)


class FormatHeader(msgspec.Struct, frozen=True):
    """The part of a manifest that no later format will change."""

    format: int = msgspec.field(name="formulant_run")
    version: str
    """The release that wrote the run."""


class Manifest(FormatHeader, frozen=True):
    kind: str
    created: str
    provenance: Provenance
    files: tuple[str, ...]


class RunState(msgspec.Struct, frozen=True, omit_defaults=True):
    """With the stored table, all that is needed to prepare the same training again."""

    settings: dict[str, Any] = {}
    schema: Any = None
    notes: tuple[str, ...] = ()
    row_numbers: tuple[int, ...] = ()
    """Only where the stored rows are a subset of the file's."""
    searches: msgspec.Raw = msgspec.Raw(b"[]")


def migrate_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Convert the settings of format 1 to the flat fields of a config."""
    flat = {name: value for name, value in settings.items() if name not in _FORMAT_1_GROUPS}
    for group in _FORMAT_1_GROUPS:
        flat |= settings.get(group, {})
    return flat

"""The append-only record of a study's runs, as JSON Lines."""

import os
import threading
from collections.abc import Iterable
from pathlib import Path

import msgspec

from formulant.emulation.space import Design
from formulant.ensemble.decisions.surrogate import Estimate
from formulant.errors import InputError
from formulant.files import translate_write_errors

LEDGER = "ledger.jsonl"
FORMAT = 1


class Header(msgspec.Struct, frozen=True, tag="study"):
    format: int
    identity: dict[str, str]


class Run(msgspec.Struct, frozen=True, omit_defaults=True, tag="run"):
    """It is recorded when it is planned, and again, with `outputs` or `error`, when it ends."""

    run: int
    batch: int
    """From 1. Runs that were made before the study are batch 0."""
    inputs: Design
    seed: int | None = None
    outputs: dict[str, float] | None = None
    error: str | None = None
    goal: str | None = None
    """The goal whose answer this run is to confirm."""
    predicted: dict[str, Estimate] = {}
    """For such a run, the surrogate's prediction of each output."""

    @property
    def is_pending(self) -> bool:
        return self.outputs is None and self.error is None


class Ledger:
    """A further header restarts the study. `can_restart` allows that if no run has succeeded."""

    def __init__(self, path: Path, identity: dict[str, str], *, can_restart: bool = False) -> None:
        self._path, self._lock = path, threading.Lock()
        self._runs: dict[int, Run] = {}
        self._header: list[Header] = [Header(FORMAT, identity)]
        self.abandoned_runs: list[Run] = []
        if not path.exists() or (stored := self._read_runs(path)) is None:
            return
        changed = [part for part in identity | stored if identity.get(part) != stored.get(part)]
        all_failed = not self.successful_runs and len(self.pending_runs) < len(self.runs)
        if can_restart and all_failed and (changed or not self.pending_runs):
            self.abandoned_runs, self._runs = self.runs, {}
        elif changed:
            raise InputError(
                f"The study's {' and '.join(changed)} changed since the runs in {path.parent} "
                "were made. Undo the change, or choose another directory for the new study."
            )
        else:
            self._header = []

    @property
    def runs(self) -> list[Run]:
        with self._lock:
            return list(self._runs.values())

    @property
    def pending_runs(self) -> list[Run]:
        return [run for run in self.runs if run.is_pending]

    @property
    def successful_runs(self) -> list[Run]:
        return [run for run in self.runs if run.outputs is not None]

    def record(self, runs: Iterable[Run]) -> None:
        """Append the runs that changed, either all or none, and flush them to the disk."""
        with self._lock:
            runs = [run for run in runs if self._runs.get(run.run) != run]
            if runs:
                with translate_write_errors(self._path):
                    self._append_lines(msgspec.json.Encoder().encode_lines([*self._header, *runs]))
                self._header = []
            self._runs.update((run.run, run) for run in runs)

    def _append_lines(self, lines: bytes) -> None:
        self._path.touch()
        size = self._path.stat().st_size
        try:
            with self._path.open("ab") as file:
                file.write(lines)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            os.truncate(self._path, size)  # A partial line would corrupt the next one.
            raise

    def _read_runs(self, path: Path) -> dict[str, str] | None:
        """Load the runs, and return the identity under which they were made."""
        text, identity = path.read_bytes(), None
        complete_lines = text[: text.rfind(b"\n") + 1]
        try:
            entries = msgspec.json.Decoder(Header | Run).decode_lines(complete_lines)
        except msgspec.DecodeError as error:
            raise InputError(f"{path} cannot be read: {error}") from None
        for entry in entries:
            if isinstance(entry, Run):
                self._runs[entry.run] = entry
                continue
            if entry.format > FORMAT:
                raise InputError(f"{path} is from a later Formulant. Upgrade to continue it.")
            identity, self._runs = entry.identity, {}
        if len(complete_lines) < len(text):  # A crash truncated the last line.
            os.truncate(path, len(complete_lines))
        return identity

"""The trainings of several targets, one after the other."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import msgspec

from formulant.execution.pool import Journal, JournaledJobs
from formulant.models.protocol import Result
from formulant.runs import RunContext, RunKind, Training
from formulant.symbolic.config import RelationConfig
from formulant.symbolic.multi_target.result import MultiTargetResult
from formulant.symbolic.multi_target.targets import split_config
from formulant.tables import Table
from formulant.tables.table import is_column_note


class MultiTargetTraining(Training[MultiTargetResult]):
    """`kind` trains one target."""

    def __init__(
        self,
        table: Table,
        config: RelationConfig,
        kind: RunKind,
        result_type: type[MultiTargetResult],
    ) -> None:
        configs = split_config(table, config)
        self.trainings = {name: kind.prepare(table, item) for name, item in configs.items()}
        self._result_type = result_type
        self._results: dict[str, Result] = {}
        self._active: str | None = None

        sources = [training.source for training in self.trainings.values()]
        used_names = {name for source in sources for name in source.names}
        notes = tuple(dict.fromkeys(chain(*(source.notes for source in sources))))
        self.source = replace(table.select(n for n in table.names if n in used_names), notes=notes)

        def is_stored(name: str) -> bool:
            return table.resolve_name(name) in used_names

        self.config = replace(
            config,
            ignore=tuple(filter(is_stored, config.ignore)),
            units={name: unit for name, unit in config.units.items() if is_stored(name)},
        )

    def run(self, context: RunContext) -> MultiTargetResult:
        def offer_checkpoint(name: str, build_result: Callable[[], Result]) -> None:
            context.checkpoint(lambda: self._build_result({name: build_result()}, active=name))

        for name, training in self.trainings.items():
            jobs, self._active = context.jobs, name
            if isinstance(jobs, JournaledJobs):
                jobs = replace(jobs, journal=_PrefixedJournal(jobs.journal, f"{name}: "))
            checkpoint = partial(offer_checkpoint, name)
            self._results[name] = training.run(replace(context, jobs=jobs, checkpoint=checkpoint))
        return self._build_result({})

    def get_partial_result(self) -> MultiTargetResult | None:
        if self._active and (result := self.trainings[self._active].get_partial_result()):
            return self._build_result({self._active: result})
        return self._build_result({}) if self._results else None

    def get_search_state(self) -> dict[str, object] | None:
        states = {name: training.get_search_state() for name, training in self.trainings.items()}
        if None in states.values():
            return None
        return {name: state for name, state in states.items() if state}

    def restore(self, search_state: msgspec.Raw, result: MultiTargetResult) -> None:
        self._results = dict(result.outputs)
        for name, state in msgspec.json.decode(search_state, type=dict[str, msgspec.Raw]).items():
            if name in result.outputs:
                self.trainings[name].restore(state, result.outputs[name])

    def _build_result(
        self, latest: dict[str, Result], active: str | None = None
    ) -> MultiTargetResult:
        results = self._results | latest
        outputs = {name: results[name] for name in self.trainings if name in results}
        pending = tuple(name for name in self.trainings if name not in results)
        return self._result_type(outputs, _merge_notes(outputs), pending, active)


@dataclass
class _PrefixedJournal(Journal):
    """Keeps apart the tasks of different targets, which have the same names."""

    journal: Journal
    prefix: str

    def put(self, name: str, value: object) -> None:
        self.journal.put(self.prefix + name, value)

    def get[Value](self, name: str, result_type: type[Value]) -> Value | None:
        return self.journal.get(self.prefix + name, result_type)


def _merge_notes(outputs: dict[str, Any]) -> tuple[str, ...]:
    """List each note once, with the name of its target unless it holds for all."""
    common = set.intersection(*(set(result.notes) for result in outputs.values()))
    notes = (
        note if note in common or is_column_note(note) else f"For {name}: {note}"
        for name, result in outputs.items()
        for note in result.notes
    )
    return tuple(dict.fromkeys(notes))

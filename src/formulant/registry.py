"""The one list of learners. A line here gives a learner its command, form, report and `load`."""

# ruff: noqa: F401, I001 (the imports are the registry, in the order of `--help`)
from formulant.symbolic.kind import FIT, INVARIANT, MULTI_FIT
from formulant.ensemble.kind import ENSEMBLE, MULTI_ENSEMBLE
from formulant.rules.kind import FORMULA_RULES, RULES
from formulant.forecast.kind import FORECAST, PANEL_FORECAST
from formulant.dynamics.kind import DYNAMICS
from formulant.comparison.kind import COMPARE
from formulant.emulation.kind import EMULATE

from formulant.errors import InputError
from formulant.runs import RunKind

RUN_KINDS = {kind.name: kind for kind in list(globals().values()) if isinstance(kind, RunKind)}


def get_kind(name: str) -> RunKind:
    if name not in RUN_KINDS:
        raise InputError(f"Unknown kind of run {name!r}. The kinds are {', '.join(RUN_KINDS)}.")
    return RUN_KINDS[name]

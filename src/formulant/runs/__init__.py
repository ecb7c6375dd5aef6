"""Runs: the contract of a learner, the runner that carries it out, and the stored results.

`--help` imports this package, so its modules import NumPy only where they use it.
"""

from formulant.runs.directory import RunDirectory
from formulant.runs.kind import RunKind
from formulant.runs.manifest import Manifest, Provenance
from formulant.runs.training import RunContext, Training

__all__ = ["Manifest", "Provenance", "RunContext", "RunDirectory", "RunKind", "Training"]

"""Calls a Python function: `caller.py FILE FUNCTION SEED`, in a run's directory."""

import inspect
import json
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any


def call_function(function: Callable[..., Any], design: Mapping[str, Any], seed: int) -> Any:
    seed_argument = {}
    with suppress(ValueError):  # Some compiled functions have no signature.
        seed_argument = {"seed": seed} if "seed" in inspect.signature(function).parameters else {}
    return function(**design, **seed_argument)


if __name__ == "__main__":
    file, name, seed = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    sys.path.insert(0, str(file.parent))
    design = json.loads(Path("inputs.json").read_bytes())
    returned = call_function(getattr(import_module(file.stem), name), design, seed)
    Path("outputs.json").write_text(json.dumps(returned, default=lambda array: array.tolist()))

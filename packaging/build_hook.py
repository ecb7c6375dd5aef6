"""Adds compiled kernels to a wheel, for each target that the building machine can run."""

import os
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import llvmlite.binding
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KernelBuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # its sources change, so it compiles on first use
            return
        list_targets = runpy.run_path(f"{self.root}/src/formulant/jit/targets.py")[
            "list_supported_targets"
        ]
        targets = list_targets(llvmlite.binding.get_host_cpu_features().flatten())
        self.app.display_info("Compiling the kernels, which takes a few minutes.")
        with ThreadPoolExecutor() as pool:
            for paths in pool.map(self._compile_kernels, targets):
                for path in paths:
                    destination = f"formulant/jit/bundle/{path.parent.name}/{path.name}"
                    build_data["force_include"][str(path)] = destination

    def _compile_kernels(self, target: Any) -> list[Path]:
        """Return the cache files of all kernels. Those of an earlier build are reused."""
        search_path = os.pathsep.join([f"{self.root}/src", *sys.path])
        process = subprocess.run(
            [sys.executable, "-B", f"{self.root}/packaging/compile_kernels.py"],
            env=os.environ | target.to_environment() | {"PYTHONPATH": search_path},
            stdout=subprocess.PIPE,
            check=True,
        )
        return [Path(os.fsdecode(line)) for line in process.stdout.splitlines()]

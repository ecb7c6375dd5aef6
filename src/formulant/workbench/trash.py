"""Deleted tables and runs, which are kept in the workspace until the trash is emptied."""

import shutil
import time
from pathlib import Path

from formulant.errors import InputError
from formulant.workbench.workspace import Workspace

_DIRECTORY_NAME = ".formulant-trash"


class Trash:
    """Each item is alone in a subdirectory, whose name is its key: the time of its deletion."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def list_items(self) -> dict[str, Path]:
        """Return the items by key, the latest first."""
        paths = sorted((self._workspace.root / _DIRECTORY_NAME).glob("*/*"), reverse=True)
        return {path.parent.name: path for path in paths if self._workspace.contains(path)}

    def add_item(self, path: Path) -> str:
        """Move `path` to the trash, and return its key."""
        (trash := self._workspace.root / _DIRECTORY_NAME).mkdir(exist_ok=True)
        if not self._workspace.contains(trash):
            raise InputError(f"{_DIRECTORY_NAME} leads out of the workbench's directory.")
        (parent := trash / str(time.time_ns())).mkdir()
        path.rename(parent / path.name)
        return parent.name

    def restore_item(self, key: str) -> Path:
        """Move an item back, under a free name if its own has been taken since."""
        if (path := self.list_items().get(key)) is None:
            raise InputError("That table or run is no longer in the trash.")
        target = self._workspace.root / path.name
        if target.exists(follow_symlinks=False):
            target = target.with_name(next(self._workspace.iter_free_names(path.stem, path.suffix)))
        path.rename(target)
        path.parent.rmdir()
        return target

    def remove_items(self) -> None:
        for path in self.list_items().values():
            shutil.rmtree(path.parent)

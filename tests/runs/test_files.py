"""One process reads a run while another writes it."""

import shutil
from pathlib import Path

import pytest

from formulant import files
from formulant.api.runs import read_result
from formulant.errors import InputError
from formulant.runs import RunDirectory
from formulant.runs.directory import STATE
from formulant.runs.documents import read_json

FIXTURES = Path(__file__).parent / "fixtures/format-2"


def deny_access(monkeypatch, method_name, count):
    """Make the next `count` calls of a method of `Path` fail, as on Windows for a file in use."""
    method, errors = getattr(Path, method_name), [PermissionError()] * count

    def call_method(*arguments, **options):
        if errors:
            raise errors.pop()
        return method(*arguments, **options)

    monkeypatch.setattr(Path, method_name, call_method)
    monkeypatch.setattr(files, "_RETRY_DELAYS", (0, 0))


def test_replacing_waits_for_a_reader_to_close_the_file(tmp_path, monkeypatch):
    deny_access(monkeypatch, "replace", 2)
    files.write_file(tmp_path / "a.txt", "new", overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"]


def test_deleting_waits_for_a_reader_to_close_the_file(tmp_path, monkeypatch):
    (tmp_path / "a.txt").touch()
    deny_access(monkeypatch, "unlink", 2)
    files.delete_file(tmp_path / "a.txt")
    assert not list(tmp_path.iterdir())


def test_reading_waits_for_a_replacement_but_not_forever(tmp_path, monkeypatch):
    (path := tmp_path / "a.json").write_text("1")
    deny_access(monkeypatch, "read_bytes", 5)
    with pytest.raises(InputError, match="cannot be read"):
        read_json(path, int)
    assert read_json(path, int) == 1


def test_state_is_read_while_another_process_finishes_the_run(tmp_path, monkeypatch):
    directory = RunDirectory.open(shutil.copytree(FIXTURES / "fit", tmp_path / "fit"))
    result = read_result(directory)

    def finish_and_read(path):
        if path.name == STATE:
            directory.update(result, removed=(STATE,))
        return path.read_bytes()

    assert directory.read_state().schema is not None
    monkeypatch.setattr("formulant.runs.documents.read_file", finish_and_read)
    assert directory.read_state().settings == directory.manifest.provenance.settings

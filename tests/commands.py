"""Run the command line in the test process."""

import io
import json
import os
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import pandas as pd
import pytest

from formulant.cli import main


@dataclass
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def frame(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out), skip_blank_lines=False)


def formulant(*arguments, locale="utf-8"):
    out, err = (
        io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
        for encoding in (locale, "utf-8")
    )
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as exit_info:
        main([str(argument) for argument in arguments])
    texts = (stream.buffer.getvalue().decode().replace(os.linesep, "\n") for stream in (out, err))
    return CommandResult(exit_info.value.code, *texts)

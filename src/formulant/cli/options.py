"""Click parameters: those derived from configs, and those that say where and how to run."""

from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from formulant.config import Config, OptionField

type CommandFunction = Callable[..., None]
type Decorator = Callable[[CommandFunction], CommandFunction]
type Texts = dict[str, list[str]]
"""What was typed for each option of a config."""

# The library checks a path when it opens it, and its errors name the cause.
PATH = click.Path(readable=False, path_type=Path)

DATA = click.argument("data", help="A CSV, Excel, Parquet or ARFF file; - is standard input.")
RUN = click.argument("run", type=PATH, help="A run directory.")
OUT_RUN = click.option(
    "--out", type=PATH, metavar="RUN", help="The run directory to write.  [default: DATA.run]"
)
OVERWRITE_RUN = click.option("--overwrite", is_flag=True, help="Replace an earlier run there.")
OVERWRITE_FILE = click.option("--overwrite", is_flag=True, help="Replace that file.")
JOBS = click.option(
    "--jobs", type=click.IntRange(min=1), metavar="N", help="Threads.  [default: all cores]"
)
SCHEDULER = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on a Dask cluster, as in tcp://host:8786."
)
JSON = click.option("--json", is_flag=True, help="Print one JSON object.")


def add_file_option(flag: str, help_text: str, *, is_required: bool = False) -> Decorator:
    return click.option(flag, type=PATH, metavar="FILE", required=is_required, help=help_text)


def add_options(fields: Iterable[OptionField]) -> Decorator:
    """Add a parameter for each field, and pass what was typed for them as the argument `texts`."""
    decorators = {field.name: _declare_parameter(field) for field in fields}

    def decorate(command: CommandFunction) -> CommandFunction:
        @wraps(command)
        def run_command(**arguments: Any) -> None:
            values = {name: arguments.pop(name) for name in decorators}
            texts = {name: _to_texts(value) for name, value in values.items() if value}
            command(texts=texts, **arguments)

        for add_parameter in reversed(decorators.values()):
            add_parameter(run_command)
        return run_command

    return decorate


def get_fields(config_type: type[Config], *names: str) -> list[OptionField]:
    """Return the named fields of a config, or else all."""
    fields = config_type.get_fields()
    return [fields[name] for name in names or fields]


def _declare_parameter(field: OptionField) -> Decorator:
    """Declare values as text, so that the command and the workbench share the config's parser."""
    option = field.option
    metavar = option.metavar or "|".join(field.choices)
    help_text = option.help + f"  [default: {field.default_text}]" * bool(field.default_text)
    if option.is_positional:
        return click.argument(field.name, metavar=metavar, help=help_text)
    if field.value_type is bool:
        return click.option(*field.flags, field.name, is_flag=True, help=help_text)
    return click.option(*field.flags, field.name, multiple=True, metavar=metavar, help=help_text)


def _to_texts(value: str | bool | tuple[str, ...]) -> list[str]:
    return list(value) if isinstance(value, tuple) else [str(value)]

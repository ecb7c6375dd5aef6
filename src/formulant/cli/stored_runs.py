"""The commands that open a stored run of any kind: `show` and `ui`."""

from contextlib import nullcontext
from pathlib import Path

import click

from formulant.api.actions.execution import read_picked_result
from formulant.cli import options
from formulant.cli.output import escape_controls, print_message, print_result
from formulant.errors import InputError
from formulant.registry import get_kind
from formulant.runs import RunDirectory


@click.command
@options.RUN
@click.option(
    "--pick", type=int, metavar="SIZE", help="Use the model of this size from the Pareto front."
)
@click.option(
    "--threshold",
    type=float,
    metavar="P",
    help="Turn a two-class formula into a step at this probability.",
)
@click.option("--keep", is_flag=True, help="Save these choices with the run.")
@options.JSON
def show_result(
    run: Path, pick: int | None, threshold: float | None, keep: bool, json: bool
) -> None:
    """Print a result again."""
    from formulant.models.selection import select_model

    if keep and pick is None and threshold is None:
        raise InputError("`keep` needs `pick` or `threshold`.")
    directory = RunDirectory.open(run)
    with directory.lock() if keep else nullcontext():
        result = select_model(
            read_picked_result(directory, pick, print_message), threshold=threshold
        )
        if keep:
            directory.update(result)
    print_result(get_kind(directory.manifest.kind), result, json, directory if keep else None)


@click.command
@click.argument(
    "start",
    type=options.PATH,
    default=".",
    metavar="[RUN | DATA | DIRECTORY]",
    help="What to open. The workbench is confined to the directory that it is in.  [default: .]",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    show_default=True,
    metavar="N",
    help="0 takes any free port.",
)
@click.option(
    "--browser/--no-browser", default=True, show_default=True, help="Open the page in your browser."
)
def open_workbench(start: Path, port: int, browser: bool) -> None:
    """Open the workbench in a browser."""
    from formulant.workbench.server import Server

    server = Server(start, port)
    print_message(f"The workbench for {server.directory} is at this address. Ctrl-C closes it.")
    print(escape_controls(server.address), flush=True)
    for run in server.serve(browser=browser):
        print_message(f"{run} is not finished. It continues in the background, and will be saved.")

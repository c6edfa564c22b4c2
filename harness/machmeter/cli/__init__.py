"""The `machmeter` command. Each command imports its own work, so that --help needs no torch."""

import signal
import sys

import typer

from machmeter.cli import direct, stored
from machmeter.errors import BadInput, Failed

app = typer.Typer(
    help="Time GPU tensor operations, and never a wrong answer.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (direct.bench, direct.doctor, stored.init):
    app.command()(command)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(stored.run)
for other in (stored.report, stored.gate, stored.fleet, stored.results):
    app.command()(other)


def main() -> None:
    for ending in (signal.SIGTERM, signal.SIGHUP):  # unwind, so that a running row is killed
        signal.signal(ending, lambda number, frame: sys.exit(128 + number))
    try:
        app(prog_name="machmeter")
    except (BadInput, Failed) as error:
        print(f"machmeter: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)

"""The `machmeter` command. Each command imports its own work, so that --help needs no torch."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from machmeter.cli.rows import Row
from machmeter.errors import BadInput, Failed

app = typer.Typer(
    help="Time GPU tensor operations, and never a wrong answer.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def bench(
    operation: Annotated[str, typer.Argument(help="matmul, contraction or copy2d.")],
    shape: Annotated[
        list[str] | None,
        typer.Argument(help="Extents such as m=1024; for a contraction, its equation too."),
    ] = None,
    dtype: Annotated[
        str, typer.Option(help="float16, bfloat16, tf32, float32 or float64.")
    ] = "float32",
    layout: Annotated[
        str, typer.Option(help="matmul: NN, NT, TN, TT. copy2d: row, column, pitched, transposing.")
    ] = "",
    cases: Annotated[Path | None, typer.Option(help="A CSV file with one case a row.")] = None,
    load: Annotated[
        list[Path] | None, typer.Option(help="A Python file that registers implementations.")
    ] = None,
    impl: Annotated[
        list[str] | None, typer.Option(help="Run only this implementation. Repeatable.")
    ] = None,
    cache: Annotated[str, typer.Option(help="The state of L2: hot or cold.")] = "hot",
    device: Annotated[str, typer.Option(help="cuda or cpu. Default: the GPU, if any.")] = "",
    output_format: Annotated[
        str, typer.Option("--format", help="table, json, csv or markdown.")
    ] = "table",
    timeout: Annotated[float, typer.Option(help="Seconds allowed for each row.")] = 120,
) -> None:
    """Validate and time each implementation of an operation."""
    from machmeter.cli import case_input, case_table, output, runs

    render = output.renderer(output_format.lower())
    operation = operation.lower()
    given = case_input.parse_words(operation, shape or []) | {"dtype": dtype, "layout": layout}
    request = runs.Request.checked(
        case_table.read_cases(cases, operation, given)
        if cases
        else [case_input.make_case(operation, given)],
        files=load or [],
        names=[name.strip() for names in impl or [] for name in names.split(",")],
        device=device.lower() or None,
        cache=cache.lower(),
        timeout=timeout,
    )
    rows: list[Row] = []
    try:
        rows.extend(runs.run(request))
    finally:  # what was measured before Ctrl-C is still worth having
        render(rows)
    raise typer.Exit(runs.exit_status(rows))


@app.command()
def doctor() -> None:
    """Show the card, the libraries, the timer's floor and noise, and other users of the GPU."""
    from machmeter.cli.doctor import examine

    raise typer.Exit(0 if examine() else 1)


def main() -> None:
    for ending in (signal.SIGTERM, signal.SIGHUP):  # unwind, so that a running row is killed
        signal.signal(ending, lambda number, frame: sys.exit(128 + number))
    try:
        app(prog_name="machmeter")
    except (BadInput, Failed) as error:
        print(f"machmeter: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)

"""The commands that measure now, and keep no history."""

from pathlib import Path
from typing import Annotated

import typer

from machmeter.cli.hipblaslt import Counts
from machmeter.report.rows import Row


def bench(
    operation: Annotated[
        str,
        typer.Argument(
            help="matmul, addmm, contraction, copy2d or transpose; overhead or plan_cache; "
            "or a class of the suite, such as upstream.Eigen."
        ),
    ],
    shape: Annotated[
        list[str] | None,
        typer.Argument(
            help="Extents such as m=1024; for a contraction or transpose, its equation too."
        ),
    ] = None,
    dtype: Annotated[
        str, typer.Option(help="float32 (default), float16, bfloat16, tf32, float64 or float8.")
    ] = "",
    layout: Annotated[
        str,
        typer.Option(
            help="matmul: NN, NT, TN, TT. addmm: row, column. "
            "copy2d: row, column, pitched, column-pitched, transposing."
        ),
    ] = "",
    cases: Annotated[Path | None, typer.Option(help="A CSV file with one case a row.")] = None,
    only: Annotated[str, typer.Option(help="Run only cases with this text in their label.")] = "",
    load: Annotated[
        list[Path] | None, typer.Option(help="A Python file that registers implementations.")
    ] = None,
    impl: Annotated[
        list[str] | None, typer.Option(help="Run only this implementation. Repeatable.")
    ] = None,
    cache: Annotated[str, typer.Option(help="L2: hot or cold. Default: hot, or the class's.")] = "",
    device: Annotated[str, typer.Option(help="cuda or cpu. Default: the GPU, if any.")] = "",
    output_format: Annotated[
        str,
        typer.Option("--format", help="table, json, csv, markdown or, for overhead, hipblaslt."),
    ] = "table",
    timeout: Annotated[float, typer.Option(help="Seconds allowed for each row.")] = 120,
    iters: Annotated[
        int, typer.Option("--iters", "-i", help="Overheads: timed calls.")
    ] = Counts.iters,
    cold_iters: Annotated[
        int, typer.Option("--cold-iters", "--cold_iters", "-j", help="Overheads: warm-up calls.")
    ] = Counts.cold_iters,
    get_all_iters: Annotated[
        int,
        typer.Option(
            "--get-all-iters",
            "--get_all_iters",
            "-k",
            help="Overheads: timed calls of steps with many results.",
        ),
    ] = Counts.get_all_iters,
) -> None:
    """Validate and time each implementation of an operation, or each row of a class."""
    from machmeter.cli import families, output, runs
    from machmeter.cli.request import Request

    family = families.family_named(operation)
    chosen = family.choose_cases(shape or [], cases, dtype=dtype, layout=layout, having=only)
    render = output.renderer(output_format.lower(), overhead=family.overhead, cases=len(chosen))
    request = Request.checked(
        family,
        chosen,
        files=load or [],
        names=[name.strip() for names in impl or [] for name in names.split(",")],
        device=device.lower(),
        cache=cache.lower(),
        counts=Counts(iters, cold_iters, get_all_iters),
        timeout=timeout,
    )
    rows: list[Row] = []
    try:
        rows.extend(runs.run(request))
    finally:  # what was measured before Ctrl-C is still worth having
        render(rows)
    raise typer.Exit(runs.exit_status(rows))


def doctor() -> None:
    """Show the card, the libraries, the timer's floor and noise, and other users of the GPU."""
    from machmeter.cli.doctor import examine

    raise typer.Exit(0 if examine() else 1)

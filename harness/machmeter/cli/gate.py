"""`machmeter gate` judges one commit against another."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from machmeter.asv_glue.project import load_config
from machmeter.asv_glue.selection import checked_patterns
from machmeter.cli.options import Patterns
from machmeter.core.errors import BadInput, check_choice
from machmeter.core.text import printable
from machmeter.report.tables import messages
from machmeter.results.commits import Repository


def gate(
    base: Annotated[str, typer.Argument(help="The commit to compare with.")],
    head: Annotated[str, typer.Argument(help="The commit to judge.")],
    patterns: Patterns = None,
    threshold: Annotated[str, typer.Option(help="The change to find in device time.")] = "1%",
    host_threshold: Annotated[
        str, typer.Option(help="The same for host time. Default: 5%, and beyond its noise.")
    ] = "",
    rounds: Annotated[int, typer.Option(min=2, help="Processes a side for each suspect.")] = 5,
    merge_base: Annotated[
        bool, typer.Option("--merge-base", help="Compare with where HEAD left BASE.")
    ] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on an unsure row too.")] = False,
    style: Annotated[str, typer.Option("--format", help="table, markdown or json.")] = "table",
    summary: Annotated[Path | None, typer.Option(help="A file to add the Markdown to.")] = None,
) -> None:
    """Measure two commits side by side. Exit 1 if HEAD is slower, wrong or has lost a row."""
    from machmeter.gate import output
    from machmeter.gate.stages import Gate
    from machmeter.gate.verdicts import Thresholds, parse_threshold

    check_choice("format", style := style.lower(), output.FORMATS)
    thresholds = Thresholds(
        parse_threshold("--threshold", threshold),
        parse_threshold("--host-threshold", host_threshold) if host_threshold else None,
    )
    selection, repository = checked_patterns(patterns), Repository(load_config())
    repository.pull()
    before, after = repository.commit(base), repository.commit(head)
    before = repository.fork_point(before, after) if merge_base else before
    try:  # now, and not after an hour of measuring
        file = (summary or Path(os.devnull)).open("a", encoding="utf-8")
    except OSError as error:
        raise BadInput(f"cannot write {summary}: {error.strerror}") from None
    with file:
        found = Gate(before, after, thresholds, rounds, strict).run(selection)
        print(output.render("markdown", before, after, found), file=file)
    print(output.render(style, before, after, found))
    if style == "json":  # its rows have no place for these
        print(*map(printable, messages(found.skipped)), found.line, sep="\n", file=sys.stderr)
    if found.status == 2:
        raise BadInput(found.gap)
    raise typer.Exit(found.status)

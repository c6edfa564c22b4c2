"""Options that several commands share."""

from typing import Annotated

import typer

Patterns = Annotated[
    list[str] | None,
    typer.Option("--bench", "-b", help="As asv's. Repeatable. Default: the core set."),
]

"""`machmeter results` shares stored results through git."""

from pathlib import Path
from typing import Annotated

import typer

from machmeter.asv_glue.project import load_config
from machmeter.core.errors import check_choice
from machmeter.results.branch import pull, push


def results(
    action: Annotated[str, typer.Argument(help="pull or push. Both merge, and lose nothing.")],
    branch: Annotated[str, typer.Option()] = "machmeter-results",
    remote: Annotated[str, typer.Option()] = "origin",
) -> None:
    """Exchange stored results with a branch that holds nothing else."""
    check_choice("action", action.lower(), ("pull", "push"))
    folder = Path(load_config().results_dir)
    if action.lower() == "pull":
        found = pull(folder, remote, branch)
        print(f"Merged {branch} into {folder}." if found else f"{remote} has no {branch} yet.")
    else:
        pushed = push(folder, remote, branch)
        print(f"Pushed {folder} to {branch}." if pushed else f"{branch} has all these results.")

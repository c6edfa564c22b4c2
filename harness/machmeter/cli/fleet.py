"""`machmeter fleet` measures many commits at once."""

from typing import Annotated

import typer
from asv.machine import Machine

from machmeter.asv_glue.project import load_config
from machmeter.asv_glue.selection import checked_patterns
from machmeter.cli.options import Patterns
from machmeter.core.errors import BadInput
from machmeter.fleet.campaign import Campaign
from machmeter.fleet.launchers import choose_launcher
from machmeter.results.commits import Repository


def fleet(
    span: Annotated[str, typer.Argument(metavar="RANGE", help="As git reads it: A..B, or B^!.")],
    patterns: Patterns = None,
    last: Annotated[int | None, typer.Option(min=1, help="Only the newest so many.")] = None,
    machine: Annotated[str, typer.Option(help="The name to store under. Default: the host.")] = "",
    rounds: Annotated[int, typer.Option(min=1, help="Processes for each row.")] = 1,
    retries: Annotated[int, typer.Option(min=0, help="For a job that leaves no results.")] = 2,
    jobs: Annotated[int, typer.Option(min=1, help="The most to run at once.")] = 16,
    local: Annotated[bool, typer.Option("--local", help="Run here, even with Slurm.")] = False,
    slurm: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE", help="An option for sbatch, such as partition=gpu. Repeatable."
        ),
    ] = None,
) -> None:
    """Measure the commits that lack results, with a job and a GPU for each: by Slurm, or here."""
    selection, conf = checked_patterns(patterns), load_config()
    launcher = choose_launcher(local=local, options=slurm or [], most_at_once=jobs)
    repository = Repository(conf)
    repository.pull()
    if not (commits := repository.commits(span)[:last]):
        raise BadInput(f"{span} holds no commit")
    name = machine or Machine.get_unique_machine_name()
    campaign = Campaign(conf=conf, launcher=launcher, machine=name, rounds=rounds, retries=retries)
    failed = campaign.run(commits, selection)
    ending = f"; {failed} new rows failed" if failed else ""
    print(f"All {len(commits)} commits are stored{ending}.")
    raise typer.Exit(1 if failed else 0)

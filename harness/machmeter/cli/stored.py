"""The commands that work with a project's history. They run in the folder of asv.conf.json."""

import os
from pathlib import Path
from typing import Annotated

import typer

from machmeter.errors import BadInput, check_choice

Patterns = Annotated[
    list[str] | None,
    typer.Option("--bench", "-b", help="As asv's. Repeatable. Default: the core set."),
]


def init(
    function: Annotated[
        str, typer.Option(help="Your matmul(a, b, out). Default: PACKAGE.matmul.")
    ] = "",
    arrays: Annotated[str, typer.Option(help="What it takes: torch, cupy or numpy.")] = "torch",
    subdir: Annotated[
        str, typer.Option(help="The package's folder, if it is not the top one.")
    ] = "",
) -> None:
    """Set up this repository to track its own kernels. Overwrites nothing."""
    from machmeter import scaffold

    files = scaffold.files_for(subdir, function, arrays.lower())
    for path, text in files.items():
        print("wrote" if scaffold.write_new(Path(path), text) else "kept ", path)
    if "file://" in files[scaffold.REQUIREMENTS]:
        print(f"\n{scaffold.REQUIREMENTS} names a local path; for CI, give it a URL.")
    print("\nCheck that benchmarks/adapter.py calls your kernel, then: machmeter run")


def run(context: typer.Context) -> None:
    """Register this machine, run asv and publish. Arguments, such as a range, go to `asv run`."""
    from machmeter.asv_glue import bench

    raise typer.Exit(bench.main(context.args))


def report(
    commit: Annotated[str, typer.Argument(help="Default: each series' newest point.")] = "",
    only: Annotated[str, typer.Option(help="Only rows with this text in their names.")] = "",
    machine: Annotated[str, typer.Option(help="Only this machine's results.")] = "",
    history: Annotated[bool, typer.Option("--history", help="Every point of each series.")] = False,
    output_format: Annotated[
        str, typer.Option("--format", help="table, json, csv or markdown.")
    ] = "table",
) -> None:
    """Print stored results with their rates, shares of the ceiling and ratios to the vendor."""
    from machmeter.asv_glue.project import Repository, load_config
    from machmeter.cli.output import stored_renderer
    from machmeter.report.history import load_tracks
    from machmeter.report.rates import Rater

    render, conf = stored_renderer(output_format.lower()), load_config()
    repository = Repository(conf)
    wanted = repository.commit(commit).hash if commit else ""
    shown = repository.on_branches() | {wanted}
    if not (tracks := load_tracks(Path(conf.results_dir), repository, only=shown)):
        raise BadInput(f"{conf.results_dir} has no results for these commits; see `machmeter run`")
    if machine:
        check_choice("machine", machine, dict.fromkeys(track.machine for track in tracks))
    rows = [
        row
        for rater in (Rater(track) for track in tracks if machine in ("", track.machine))
        for series in rater.track.series.values()
        if only.lower() in " ".join(series.key).lower() and series.was_ever_run
        for row in rater.rows(series, history=history, commit=wanted)
    ]
    if not rows:
        asked = [f"at {commit}"] * bool(commit) + [f"with {only!r} in its name"] * bool(only)
        raise BadInput(f"no row was measured {' and '.join(asked)}".strip())
    render(rows)


def gate(
    base: Annotated[str, typer.Argument(help="The commit to compare with.")],
    head: Annotated[str, typer.Argument(help="The commit to judge.")],
    patterns: Patterns = None,
    threshold: Annotated[str, typer.Option(help="The change to find in device time.")] = "1%",
    host_threshold: Annotated[
        str, typer.Option(help="The same for host time. Default: what each row's noise allows.")
    ] = "",
    rounds: Annotated[int, typer.Option(min=2, help="Processes a side for each suspect.")] = 5,
    merge_base: Annotated[
        bool, typer.Option("--merge-base", help="Compare with where HEAD left BASE.")
    ] = False,
    output_format: Annotated[
        str, typer.Option("--format", help="table, markdown or json.")
    ] = "table",
    summary: Annotated[Path | None, typer.Option(help="A file to add the Markdown to.")] = None,
) -> None:
    """Measure two commits side by side. Exit 1 if HEAD is slower, wrong or has lost a row."""
    from machmeter.asv_glue.project import Repository, load_config
    from machmeter.asv_glue.selection import checked_patterns
    from machmeter.cli import gate_output
    from machmeter.gate.stages import Gate
    from machmeter.gate.verdicts import Thresholds, parse_threshold

    check_choice("format", style := output_format.lower(), gate_output.FORMATS)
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
        findings = Gate(before, after, thresholds, rounds).run(selection)
        print(gate_output.render("markdown", before, after, findings), file=file)
    print(gate_output.render(style, before, after, findings))
    raise typer.Exit(1 if gate_output.blocks(findings) else 0)


def fleet(
    span: Annotated[str, typer.Argument(metavar="RANGE", help="As git reads it: A..B, or B^!.")],
    patterns: Patterns = None,
    last: Annotated[
        int | None, typer.Option(min=1, help="Only the newest so many commits.")
    ] = None,
    machine: Annotated[
        str, typer.Option(help="The name to store under. Default: this host's.")
    ] = "",
    rounds: Annotated[int, typer.Option(min=1, help="Processes for each row.")] = 1,
    retries: Annotated[int, typer.Option(min=0, help="For a job that leaves no results.")] = 2,
    jobs: Annotated[int, typer.Option(min=1, help="The most to run at once.")] = 16,
    local: Annotated[
        bool, typer.Option("--local", help="Use this machine, even if it has Slurm.")
    ] = False,
    slurm: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE", help="An option for sbatch, such as partition=gpu. Repeatable."
        ),
    ] = None,
) -> None:
    """Measure the commits that lack results, with a job and a GPU for each: by Slurm, or here."""
    from asv.machine import Machine

    from machmeter.asv_glue.project import Repository, load_config
    from machmeter.asv_glue.selection import checked_patterns
    from machmeter.fleet.campaign import Campaign
    from machmeter.fleet.launchers import choose_launcher

    selection, conf = checked_patterns(patterns), load_config()
    launcher = choose_launcher(local=local, options=slurm or [], most_at_once=jobs)
    repository = Repository(conf)
    repository.pull()
    if not (commits := repository.commits(span)[:last]):
        raise BadInput(f"{span} holds no commit")
    name = machine or Machine.get_unique_machine_name()
    campaign = Campaign(conf=conf, launcher=launcher, machine=name, rounds=rounds, retries=retries)
    failed = campaign.run(commits, selection)
    print(
        f"All {len(commits)} commits are stored"
        + f"; {failed} new rows failed" * bool(failed)
        + "."
    )
    raise typer.Exit(1 if failed else 0)


def results(
    action: Annotated[str, typer.Argument(help="pull or push. Both merge, and lose nothing.")],
    branch: Annotated[str, typer.Option()] = "machmeter-results",
    remote: Annotated[str, typer.Option()] = "origin",
) -> None:
    """Exchange stored results with a branch that holds nothing else."""
    from machmeter.asv_glue import results_branch
    from machmeter.asv_glue.project import load_config

    check_choice("action", action.lower(), ("pull", "push"))
    folder = Path(load_config().results_dir)
    if action.lower() == "pull":
        found = results_branch.pull(folder, remote, branch)
        print(f"Merged {branch} into {folder}." if found else f"{remote} has no {branch} yet.")
    else:
        pushed = results_branch.push(folder, remote, branch)
        print(f"Pushed {folder} to {branch}." if pushed else f"{branch} has all these results.")

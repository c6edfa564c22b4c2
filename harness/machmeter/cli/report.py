"""`machmeter report` prints stored results."""

from typing import Annotated

import typer

from machmeter.asv_glue.project import load_config
from machmeter.core.errors import BadInput, check_choice
from machmeter.report.tables import FORMATS, print_records
from machmeter.results.commits import Repository
from machmeter.results.history import load_tracks, was_ever_run
from machmeter.results.metrics import Rater
from machmeter.results.store import Store


def report(
    commit: Annotated[str, typer.Argument(help="Default: each series' newest point.")] = "",
    only: Annotated[str, typer.Option(help="Only rows with this text in their names.")] = "",
    machine: Annotated[str, typer.Option(help="Only this machine's results.")] = "",
    history: Annotated[bool, typer.Option("--history", help="Every point of each series.")] = False,
    style: Annotated[str, typer.Option("--format", help="table, json, csv or markdown.")] = "table",
) -> None:
    """Print stored results with their rates, shares of the ceiling and ratios to the vendor."""
    check_choice("format", style := style.lower(), FORMATS)
    conf = load_config()
    repository = Repository(conf)
    wanted = repository.commit(commit).hash if commit else ""
    shown = repository.on_branches() | {wanted}
    if not (tracks := load_tracks(Store(conf.results_dir), repository, only=shown)):
        raise BadInput(f"{conf.results_dir} has no results for these commits; see `machmeter run`")
    if machine:
        check_choice("machine", machine, dict.fromkeys(track.machine for track in tracks))
    records = [
        record
        for rater in (Rater(track) for track in tracks if machine in ("", track.machine))
        for key, series in rater.track.series.items()
        if only.lower() in " ".join(key).lower() and was_ever_run(series)
        for record in rater.records(series, history=history, commit=wanted)
    ]
    if not records:
        asked = [f"at {commit}"] * bool(commit) + [f"with {only!r} in its name"] * bool(only)
        raise BadInput(f"no row was measured {' and '.join(asked)}".strip())
    print_records(records, style, stored=True)

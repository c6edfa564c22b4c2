"""`machmeter report` prints stored results."""

import sys
from collections.abc import Collection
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
    elsewhere = "" if commit else _elsewhere(Store(conf.results_dir), shown)
    if not (tracks := load_tracks(Store(conf.results_dir), repository, only=shown)):
        advice = elsewhere or "see `machmeter run`"
        raise BadInput(f"{conf.results_dir} has no results for these commits; {advice}")
    if elsewhere:
        print(f"machmeter: {elsewhere}", file=sys.stderr)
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


def _elsewhere(store: Store, shown: Collection[str]) -> str:
    """Amending, rebasing or merging takes a measured commit off the line of first parents."""
    names = sorted(store.result_names(), key=lambda name: -(store.folder / name).stat().st_mtime)
    shorts = {commit[:8] for commit in shown}
    if not (others := [*dict.fromkeys(n.name[:8] for n in names if n.name[:8] not in shorts)]):
        return ""
    listed = ", ".join(others[:3]) + (f" and {len(others) - 3} more" if others[3:] else "")
    return (
        f"there are results for {listed}, off the branch's line of first parents: "
        f"see `machmeter report {others[0]}`"
    )

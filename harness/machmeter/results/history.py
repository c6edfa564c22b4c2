"""Joins asv's values to the records behind them, and lays them out as series over the commits."""

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace

from machmeter.results.commits import Commit, Repository
from machmeter.results.evidence import record_behind, records_by_row
from machmeter.results.record import NO_CAUSE, Record
from machmeter.results.rows import Key
from machmeter.results.store import ResultFile, Store

Series = list[Record]  # one row's records, with one for each commit and the oldest first


@dataclass
class Track:
    """One machine's results in one environment."""

    machine: str
    environment: str
    commits: list[Commit] = field(default_factory=list)
    series: dict[Key, Series] = field(default_factory=dict)


def load_tracks(store: Store, repository: Repository, only: Container[str]) -> list[Track]:
    """`only` holds the hashes to load. The track with the newest commit comes first."""
    results = defaultdict(list)
    for result in store.readable_results():
        if result.commit in only:
            results[result.commit].append(result)
    tracks: dict[tuple[str, str], Track] = {}
    for commit in repository.in_order(results):
        for result in results.pop(commit.hash):
            name = (result.machine, result.environment)
            tracks[name] = track = tracks.pop(name, None) or Track(*name)
            track.commits.append(commit)
            for record in standing_records(store, result, commit.subject):
                track.series.setdefault(record.job.key, []).append(record)
            # Otherwise the rows that an early run selected would come first in their class.
            listed = filter(track.series.__contains__, (row.key for row in result.rows))
            track.series = {key: track.series[key] for key in listed if key} | track.series
    for track in tracks.values():
        track.series = {key: _with_jobs(series) for key, series in track.series.items()}
    return [track for track in reversed(tracks.values()) if track.series]


def standing_records(store: Store, result: ResultFile, subject: str = "") -> Iterator[Record]:
    """A record for each of machmeter's rows that has a value in the file."""
    recorded = records_by_row(store, result)
    for row, cells in result.rows.items():
        if (key := row.key) and (record := record_behind(key, cells, recorded[key])):
            yield replace(
                record,
                seconds=cells["result"] if record.status == "ok" else None,
                samples=(),
                quartiles=(low, cells["stats_q_75"])
                if (low := cells.get("stats_q_25")) and record.status == "ok"
                else None,
                commit=result.commit,
                subject=subject,
                machine=result.machine,
                environment=result.environment,
                version=record.version or result.benchmarks[row.benchmark]["version"],
                # A later run of other rows overwrites the versions in asv's file.
                versions=record.versions or result.versions,
            )


def was_ever_run(series: Series) -> bool:
    """A build that failed some time ago does not count, as it fails even the rows that skip."""
    return series[-1].status != "skipped" or any(
        record.status != "skipped" and record.message != NO_CAUSE for record in series
    )


def with_changes(series: Series) -> Iterator[Record]:
    """Notes on each timed record what else, beside the commit, differs from the last timed one."""
    last = None
    for record in series:
        timed = record.status == "ok"
        changes = changes_between(last, record) if last and timed else ()
        yield replace(record, changes=changes) if changes else record
        last = record if timed else last


def changes_between(old: Record, new: Record) -> tuple[str, ...]:
    found = []
    if old.versions != new.versions:
        for name in {**old.versions, **new.versions}:
            if (before := old.versions.get(name)) != (after := new.versions.get(name)):
                found.append(f"{name} {before or 'absent'} → {after or 'absent'}")
    if old.version != new.version:
        found.append(f"method version {old.version} → {new.version}")
    if old.method and new.method and old.method != new.method:
        found.append(f"timer {old.method} → {new.method}")
    return tuple(found)


def _with_jobs(series: Series) -> Series:
    """A point whose record is lost takes the job, and so its rates, from another of the series."""
    if not (known := next((each for each in reversed(series) if each.job.device), None)):
        return series
    work = {"job": known.job, "flops": known.flops, "bytes": known.bytes}
    return [each if each.bytes else replace(each, **work) for each in series]  # type: ignore[arg-type]

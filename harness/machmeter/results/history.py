"""Joins asv's values to the records behind them, and lays them out as series over the commits."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from machmeter.results.commits import Commit, Repository
from machmeter.results.evidence import record_behind, records_by_row
from machmeter.results.record import NO_CAUSE, Record
from machmeter.results.rows import Key
from machmeter.results.store import ResultFile, Store

Series = list[Record]  # one row's records, with one for each commit and the oldest first
TIMER = "timer"


@dataclass
class Track:
    """One machine's results in one environment."""

    machine: str
    environment: str
    commits: list[Commit] = field(default_factory=list)
    series: dict[Key, Series] = field(default_factory=dict)


def load_tracks(store: Store, repository: Repository, only: Iterable[str]) -> list[Track]:
    """`only` holds the hashes to load. The track with the newest commit comes first."""
    names = defaultdict(list)
    for name in store.result_names():
        names[name.name[:8]].append(name)
    tracks: dict[tuple[str, str], Track] = {}
    for commit in repository.in_order({each for each in only if each[:8] in names}):
        for result in store.readable_results(names[commit.short]):
            if result.commit != commit.hash:
                continue
            place = (result.machine, result.environment)
            tracks[place] = track = tracks.pop(place, None) or Track(*place)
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
    origin = result.commit, subject, result.machine, result.environment
    for row, cells in result.rows.items():
        if (key := row.key) and (record := record_behind(key, cells, recorded[key])):
            is_ok, low = record.status == "ok", cells.get("stats_q_25")
            record.seconds, record.samples = cells["result"] if is_ok else None, ()
            record.quartiles = (low, cells["stats_q_75"]) if low and is_ok else None
            record.commit, record.subject, record.machine, record.environment = origin
            record.version = record.version or result.benchmarks[row.benchmark]["version"]
            # A later run of other rows overwrites the versions in asv's file.
            record.versions = record.versions or result.versions
            yield record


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


def conditions_of(record: Record) -> dict[str, str]:
    """What, beside the commit, may move a figure."""
    return {**record.versions, "method version": record.version, TIMER: record.method or ""}


def changes_between(old: Record, new: Record) -> tuple[str, ...]:
    if (old.versions, old.version, old.method) == (new.versions, new.version, new.method):
        return ()
    before, after = conditions_of(old), conditions_of(new)
    return tuple(
        f"{name} {before.get(name) or 'absent'} → {after.get(name) or 'absent'}"
        for name in before | after
        if before.get(name) != after.get(name) and (name != TIMER or (old.method and new.method))
    )


def _with_jobs(series: Series) -> Series:
    """A point whose record is lost takes the job, and so its rates, from another of the series."""
    if not (known := next((each for each in reversed(series) if each.job.device), None)):
        return series
    work = {"job": known.job, "flops": known.flops, "bytes": known.bytes}
    return [each if each.bytes else replace(each, **work) for each in series]  # type: ignore[arg-type]

"""Lays the standing records out as series over the commits."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from machmeter.results.commits import Commit, Repository
from machmeter.results.record import Record
from machmeter.results.rows import Key, rows_of
from machmeter.results.store import LISTING, Store
from machmeter.results.values import results_in

Series = list[Record]  # one row's records, with one for each commit and the oldest first
TIMER = "timer"


@dataclass
class Track:
    """One machine's results in one environment."""

    machine: str
    environment: str
    commits: list[Commit] = field(default_factory=list)
    series: dict[Key, Series] = field(default_factory=dict)
    built: set[str] = field(default_factory=set)
    """The hashes of those of its commits that did build."""


def load_tracks(store: Store, repository: Repository, only: Iterable[str]) -> list[Track]:
    """`only` holds the hashes to load. The track with the newest commit comes first."""
    names = store.names_by_commit()
    tracks: dict[tuple[str, str], Track] = {}
    for commit in repository.in_order({each for each in only if each[:8] in names}):
        for results in results_in(store, names[commit.short]):
            if results.commit != commit.hash or not results.values:
                continue
            place = (results.machine, results.environment)
            tracks[place] = track = tracks.pop(place, None) or Track(*place)
            track.commits.append(commit)
            for record in results.records():
                for each in (*record.earlier, record):
                    each.commit, each.subject, each.samples = commit.hash, commit.subject, ()
                    each.machine, each.environment = place
                track.series.setdefault(record.job.key, []).append(record)
                if not record.is_lost:
                    track.built.add(commit.hash)
    listing = store.benchmarks() if store.read(LISTING) else {}
    listed = [row.key for name, each in listing.items() for row in rows_of(name, each["params"])]
    for track in tracks.values():
        keys = dict.fromkeys(key for key in (*listed, *track.series) if key in track.series)
        found = {key: _with_jobs(track.series[key]) for key in keys if key}
        track.series = _without_mended_builds(found, track)
    return [track for track in reversed(tracks.values()) if track.series]


def was_ever_run(series: Series) -> bool:
    """A build that failed some time ago does not count, as it fails even the rows that skip."""
    return series[-1].status != "skipped" or any(
        record.status != "skipped" and not record.is_lost for record in series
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
    return {**record.versions, "method version": record.version, TIMER: record.timer}


def setups_of(records: Iterable[Record]) -> Iterator[tuple[str, frozenset[tuple[str, str]]]]:
    """Each record's GPU and conditions. Only times from one setup compare as they are."""
    for _, alike in itertools.groupby(records, lambda r: (r.versions, r.version, r.timer)):
        conditions = None
        for record in alike:
            conditions = conditions or frozenset(conditions_of(record).items())
            yield record.gpu, conditions


def changes_between(old: Record, new: Record) -> tuple[str, ...]:
    if (old.versions, old.version, old.timer) == (new.versions, new.version, new.timer):
        return ()
    before, after = conditions_of(old), conditions_of(new)
    return tuple(
        f"{name} {before.get(name) or 'absent'} → {after.get(name) or 'absent'}"
        for name in before | after
        if before.get(name) != after.get(name) and (name != TIMER or (old.timer and new.timer))
    )


def other_setup(old: Record, new: Record) -> tuple[str, ...]:
    """The changes of conditions, and that of the GPU."""
    is_moved = old.gpu and new.gpu and old.gpu != new.gpu
    return *changes_between(old, new), *[f"GPU {old.gpu[:8]} → {new.gpu[:8]}"] * bool(is_moved)


def _without_mended_builds(rows: dict[Key, Series], track: Track) -> dict[Key, Series]:
    """A failed build fails even unselected rows, and no later run may come to clear those."""
    commits, built = track.commits, track.built
    last = max((place for place, each in enumerate(commits) if each.hash in built), default=0)
    mended = {each.hash for each in commits[:last]} - built
    for series in rows.values():
        while series and series[-1].commit in mended:
            series.pop()
    return {key: series for key, series in rows.items() if series}


def _with_jobs(series: Series) -> Series:
    """A point whose record is lost takes the job, and so its rates, from another of the series."""
    if not (known := next((each for each in reversed(series) if each.job.device), None)):
        return series
    work = {"job": known.job, "flops": known.flops, "bytes": known.bytes}
    return [each if each.bytes else replace(each, **work) for each in series]  # type: ignore[arg-type]

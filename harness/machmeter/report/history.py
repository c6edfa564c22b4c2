"""Joins asv's results, which say what stands, to the records, which say how it was measured."""

import itertools
import math
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from asv.results import iter_results

from machmeter.asv_glue import records
from machmeter.asv_glue.project import Commit, Repository
from machmeter.asv_glue.records import Record
from machmeter.asv_glue.selection import Key, rows_of
from machmeter.report.rows import Status


class Point(NamedTuple):
    commit: Commit
    status: Status
    version: str
    """The timing method's and the operation's."""
    versions: Mapping[str, str]
    """The card's, the driver's and the libraries'."""
    seconds: float | None = None
    quartiles: tuple[float, float] | None = None
    method: str | None = None
    flags: tuple[str, ...] = ()
    message: str = ""
    card: str = ""
    error: float | None = None
    details: Mapping[str, int | str] = {}


@dataclass
class Series:
    key: Key
    work: Record = field(default_factory=dict)
    """A record of it, for the operation, FLOPs, bytes and so on. Empty if there is none."""
    points: list[Point] = field(default_factory=list)
    """Oldest first."""

    @property
    def was_ever_run(self) -> bool:
        """A build that failed some time ago does not count: it fails even the rows that skip."""
        return self.points[-1].status != "skipped" or any(
            point.status != "skipped" and point.message != records.NO_CAUSE for point in self.points
        )

    def changes(self) -> Iterator[tuple[str, ...]]:
        """For each point, what other than the commit differs from the last one with a time."""
        last = None
        for point in self.points:
            timed = point.status == "ok"
            yield changes_between(last, point) if last and timed else ()
            last = point if timed else last


@dataclass
class Track:
    """One machine's results in one environment."""

    machine: str
    environment: str
    commits: list[Commit] = field(default_factory=list)
    series: dict[Key, Series] = field(default_factory=dict)


def changes_between(old: Point, new: Point) -> tuple[str, ...]:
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


def load_tracks(results_dir: Path, repository: Repository, only: Container[str]) -> list[Track]:
    """The track with the newest commit comes first. `only` holds hashes."""
    results = [r for r in iter_results(str(results_dir)) if r.commit_hash in only]
    known = repository.in_order({result.commit_hash for result in results})
    places = {commit.hash: place for place, commit in enumerate(known)}
    results.sort(key=lambda result: places[result.commit_hash])

    record_files = defaultdict(list)
    for path in sorted(results_dir.glob("records/*/*.jsonl")):
        record_files[path.stem].append(path)
    tracks: dict[tuple[str, str], Track] = {}
    for result in results:
        name = (result.params["machine"], result.env_name)
        tracks[name] = track = tracks.pop(name, None) or Track(*name)
        commit = known[places[result.commit_hash]]
        _add(track, commit, result, _records_of(result, record_files[commit.short]))
    for name, newest in {(r.params["machine"], r.env_name): r for r in results}.items():
        _order_as_listed(tracks[name], newest)
    return [track for track in reversed(tracks.values()) if track.series]


def _order_as_listed(track: Track, result: Any) -> None:
    """Otherwise the rows that an early run selected would come before the rest of their class."""
    keys = (
        row.key
        for benchmark in result.get_all_result_keys()
        for row in rows_of(benchmark, result.get_result_params(benchmark))
    )
    listed = {key: track.series[key] for key in keys if key and key in track.series}
    track.series = listed | track.series


def _records_of(result: Any, paths: Sequence[Path]) -> dict[Key, list[Record]]:
    # Records lie under the host's name, which need not be the name given to asv.
    own = [path for path in paths if path.parent.name == result.params["machine"]]
    found = defaultdict(list)
    for record in itertools.chain.from_iterable(map(records.read, own or paths)):
        same_card = own or record["versions"].get("gpu") == result.params.get("gpu")
        if same_card and record["environment"] == result.env_name:
            found[records.key_of(record)].append(record)
    return found


def _add(track: Track, commit: Commit, result: Any, recorded: Mapping[Key, list[Record]]) -> None:
    track.commits.append(commit)
    for benchmark in result.get_all_result_keys():
        params = result.get_result_params(benchmark)
        blank = Point(commit, "error", result.benchmark_version[benchmark], result._requirements)
        for row, value, stats in zip(
            rows_of(benchmark, params),
            result.get_result_value(benchmark, params),
            result.get_result_stats(benchmark, params),
            strict=True,
        ):
            if (key := row.key) is None:
                break
            its_records = recorded.get(key, [])
            if point := _point(blank, value, stats or {}, its_records):
                series = track.series.get(key) or track.series.setdefault(key, Series(key))
                if series.points and series.points[-1].versions == point.versions:
                    point = point._replace(versions=series.points[-1].versions)  # saves memory
                series.points.append(point)
                series.work = its_records[-1] if its_records else series.work


def _point(
    blank: Point, value: float | None, stats: Mapping[str, Any], recorded: Sequence[Record]
) -> Point | None:
    """None for a row that was not selected."""
    if value is None:
        failures = [record for record in recorded if record["status"] in ("wrong", "error")]
        if not failures:
            return blank._replace(message=records.NO_CAUSE)
        return blank._replace(status=failures[-1]["status"], message=failures[-1]["message"])
    if math.isnan(value):
        skips = [record for record in recorded if record["status"] == "skipped"]
        return blank._replace(status="skipped", message=skips[-1]["message"]) if skips else None

    quartiles = (stats["q_25"], stats["q_75"]) if "q_25" in stats else None
    if not (timed := [record for record in recorded if record["status"] == "ok"]):
        return blank._replace(status="ok", seconds=value, quartiles=quartiles)
    last = timed[-1]
    rounds = timed[-max(1, stats.get("repeat", 0) // len(last["samples"])) :]
    return Point(
        blank.commit,
        "ok",
        blank.version,
        last["versions"],  # a later run of other rows overwrites those in asv's file
        seconds=value,
        quartiles=quartiles,
        method=last["method"],
        flags=tuple(sorted({flag for record in rounds for flag in record["flags"]})),
        card=last["card"]["uuid"] if last["card"] else "",
        error=last["error"],
        details=last.get("details", {}),
    )

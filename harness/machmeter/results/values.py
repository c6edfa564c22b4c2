"""Reads a commit's logs, and finds the value that stands for each row.

The outcome depends only on which lines the logs hold, so two stores merge as a union of lines.
"""

import contextlib
import json
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from asv.results import get_filename
from asv_runner.statistics import quantile

from machmeter.core.errors import BadInput
from machmeter.core.flags import FAILED_LATER, WRONG_EARLIER
from machmeter.results.asv_format import AsvFile, Columns, is_skipped
from machmeter.results.migration import records_behind
from machmeter.results.record import Record
from machmeter.results.rows import RowName
from machmeter.results.store import RECORDS, REMOVALS, SAVES, Store, log_for

# An error may be the build's, the adapter's or the machine's, so it replaces no measurement.
PUT_OFF, SKIPPED, FAILED, MEASURED = range(4)
EVERYTHING = "*"  # as the benchmark of a removal


class Value(NamedTuple):
    time: str
    version: str
    """This is asv's version of the benchmark."""
    record: Record | None
    """A benchmark that is not a Suite has none."""
    cells: Columns | None = None
    """This is what asv saved, where no record gives the value."""

    @property
    def has_failed(self) -> bool:
        return self.record.has_failed if self.record else (self.cells or {})["result"] is None

    @property
    def worth(self) -> int:
        if self.record is None:
            return (
                FAILED if self.has_failed else SKIPPED if is_skipped(self.cells or {}) else MEASURED
            )
        by_status = {"skipped": PUT_OFF if self.record.is_put_off else SKIPPED, "error": FAILED}
        return by_status.get(self.record.status, MEASURED)


@dataclass
class Results:
    """What one machine has of one commit, in one environment."""

    machine: str
    commit: str
    environment: str
    saves: list[AsvFile] = field(default_factory=list)
    values: dict[RowName, Value] = field(default_factory=dict)

    @property
    def name(self) -> Path:
        """That of asv's file."""
        return Path(get_filename(self.machine, self.commit, self.environment))

    def records(self) -> Iterator[Record]:
        return (value.record for value in self.values.values() if value.record)


def results_of(store: Store, commit: str) -> list[Results]:
    found = results_in(store, store.names_of(commit))
    return [each for each in found if each.commit.startswith(commit)]


def results_in(store: Store, names: Sequence[Path]) -> list[Results]:
    """`names` are one commit's. A damaged file is passed over with a warning, as asv does."""
    by_folder = {n.parent.name: list(store.records(n)) for n in names if n.suffix == RECORDS}
    saves: dict[tuple[str, str, str], list[AsvFile]] = defaultdict(list)
    runs: dict[tuple[str, str, str], list[Record]] = defaultdict(list)
    for name in names:
        try:
            for file in saves_in(store, name):
                saves[file.place].append(file)
        except BadInput as damage:
            print(f"machmeter: {damage}", file=sys.stderr)
    for record in (each for records in by_folder.values() for each in records if each.run):
        runs[record.machine, record.commit, record.environment].append(record)
    machines = [each for each in by_folder if store.holds(Path(each, "machine.json"))]
    found = []
    for place in sorted({*saves, *runs}):
        results, candidates = Results(*place, saves[place]), list[tuple[RowName, Value]]()
        for file in results.saves:
            candidates += _of_a_save(file, records_behind(file, by_folder, machines))
        # --append-samples may have joined rounds to a value of release 0.1.
        joined = {(record.job.key, record.run) for record in runs[place]}
        old = {(r.job.key, r.time): r for _, v in candidates if (r := v.record) and not r.run}
        candidates += _of_runs(runs[place] + [old[each] for each in joined & old.keys()])
        results.values = _standing(candidates, _removals(store, results.name))
        found.append(results)
    return found


def foreign_file(store: Store, name: Path) -> AsvFile | None:
    """One of asv's files, unless it was made from logs that are here and so tells nothing new."""
    if is_sealed(store.read(name)) and store.holds(log_for(name, SAVES)):
        return None
    return _parsed(store.read_json(name), store, name)


def _parsed(stored: Any, store: Store, name: Path) -> AsvFile:
    with contextlib.suppress(KeyError, IndexError, TypeError, AttributeError):
        (file := AsvFile.from_json(stored)).header.pop("seal", None)
        if all(file.place):
            return file
    raise store.damage(name)


def sealed(fields: dict[str, object]) -> bytes:
    """Puts a checksum first, which no longer matches once anything else has written the file."""
    rest = json.dumps(fields).encode().removeprefix(b"{")
    return _seal_for(rest) + rest


def is_sealed(content: bytes) -> bool:
    return content.startswith(_seal_for(content[len(_seal_for(b"")) :]))


def _seal_for(rest: bytes) -> bytes:
    return b'{"seal": "%08x", ' % zlib.crc32(rest)


def saves_in(store: Store, name: Path) -> list[AsvFile]:
    if name.suffix == SAVES:
        return [_parsed(each, store, name) for each in store.lines(name).values()]
    return list(filter(None, [foreign_file(store, name)])) if name.suffix == ".json" else []


def _of_runs(records: Sequence[Record]) -> Iterator[tuple[RowName, Value]]:
    """A run's rounds pool their samples. No round makes up for a wrong answer, or for the first."""
    runs = defaultdict(list)
    for record in sorted(records, key=lambda record: record.time):
        runs[record.job.key, record.run or record.time].append(record)
    for (key, _), rounds in runs.items():
        failures = [record for record in rounds if record.has_failed]
        timed = [each for each in rounds if each.status == "ok"]
        if any(each.status == "wrong" for each in failures) or rounds[0].has_failed:
            timed = []
        for record in [_pooled(timed, failures)] if timed else failures or rounds[-1:]:
            yield RowName.of(key), Value(record.time, record.asv_version, record)


def _pooled(rounds: Sequence[Record], errors: Sequence[Record]) -> Record:
    samples = [sample for record in rounds for sample in record.samples]
    pooled = rounds[-1] if len(rounds) == 1 else replace(rounds[-1], samples=samples)
    pooled.flags = tuple(sorted({flag for record in rounds for flag in record.flags}))
    pooled.flags += (FAILED_LATER,) * bool(errors)
    lower, pooled.seconds, upper = (quantile(samples, share) for share in (0.25, 0.5, 0.75))
    pooled.quartiles = lower, upper
    return pooled


def _of_a_save(file: AsvFile, records: dict[RowName, Record]) -> Iterator[tuple[RowName, Value]]:
    for row, cells in file.rows.items():
        if (record := records.get(row)) or not row.key:
            columns = file.benchmarks[row.benchmark]
            started = datetime.fromtimestamp(columns["started_at"] / 1000, UTC).isoformat()
            saved = None if record and record.status != "ok" else cells
            yield row, Value((record and record.time) or started, columns["version"], record, saved)


def _removals(store: Store, name: Path) -> dict[str, str]:
    """When `asv rm` last took each benchmark out."""
    lines = sorted(store.lines(log_for(name, REMOVALS)).values(), key=lambda each: each["time"])
    return {each["benchmark"]: each["time"] for each in lines}


def _standing(
    candidates: Sequence[tuple[RowName, Value]], removed_at: dict[str, str]
) -> dict[RowName, Value]:
    kept = [
        (row, value)
        for row, value in candidates
        if value.time > max(removed_at.get(name, "") for name in (row.benchmark, EVERYTHING))
    ]
    kept.sort(key=lambda pair: (pair[1].time, pair[1].cells is None))
    # Another version of a benchmark measures something else, so the newest wins whole.
    newest = {row.benchmark: (value.version, len(row.labels)) for row, value in kept}
    standing: dict[RowName, Value] = {}
    for row, value in kept:
        if newest[row.benchmark] != (value.version, len(row.labels)):
            continue
        if not (held := standing.get(row)) or value.worth >= held.worth:
            standing[row] = value
            if held and (old := held.record) and (new := value.record):
                new.earlier = (*old.earlier, *[old] * _is_another_run(old, new))
                if new.seconds and (old.status == "wrong" or WRONG_EARLIER in old.flags):
                    new.flags = tuple(dict.fromkeys((*new.flags, WRONG_EARLIER)))
        elif held.record and held.record.seconds and _is_an_error(value.record):
            held.record.flags = tuple(dict.fromkeys((*held.record.flags, FAILED_LATER)))
    return standing


def _is_another_run(old: Record, new: Record) -> bool:
    """A time of release 0.1 may come once for each save, and again where rounds have joined it."""
    return bool(old.seconds) and (old.run or old.time) != (new.run or new.time)


def _is_an_error(record: Record | None) -> bool:
    return record is not None and record.status == "error" and not record.is_lost

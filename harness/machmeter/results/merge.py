"""Merges one folder of results into another. Each file is replaced in one step, or not at all."""

import math
from pathlib import Path

from machmeter.results.store import ResultFile, Store


def merge_results(source: Store, target: Store, *, records_as: str = "") -> None:
    """`records_as` names the folder for all of the source's records, in place of their host's."""
    # Results go last, so that whoever finds one also finds all that belongs to it.
    for name in source.record_names():
        merged = Path("records", records_as or name.parent.name, name.name)
        lines = dict.fromkeys([*target.read(merged).splitlines(), *source.read(name).splitlines()])
        # The sort is stable and by time, since readers take a row's last record for its newest.
        ordered = sorted(filter(None, lines), key=_time_of)
        target.write(merged, b"".join(line + b"\n" for line in ordered))
    for name in source.descriptions():
        target.write(name, target.read(name) or source.read(name))
    for name in source.result_names():
        if (held := target.read(name)) != source.read(name):
            incoming = source.read_result(name)
            if held:
                target.write_result(_merged(target.read_result(name), incoming))
            else:
                target.write(name, source.read(name))


def _time_of(line: bytes) -> bytes:
    return line.partition(b'"time": "')[2].partition(b'"')[0]


def _merged(*files: ResultFile) -> ResultFile:
    """Row by row, the newer wins, unless it has less to say than the older."""
    merged = ResultFile(files[0].name, {}, {}, {})
    entries = [(each, name, columns) for each in files for name, columns in each.benchmarks.items()]
    for file, name, newer in sorted(entries, key=lambda entry: entry[2]["started_at"]):
        older = merged.benchmarks.get(name, newer)
        if older["version"] != newer["version"] or len(older["params"]) != len(newer["params"]):
            older = newer
            merged.rows = {row: c for row, c in merged.rows.items() if row.benchmark != name}
        axes = zip(newer["params"], older["params"], strict=True)
        merged.header = file.header
        merged.benchmarks[name] = newer | {"params": [[*dict.fromkeys(a + b)] for a, b in axes]}
        for row, cells in file.rows.items():
            held = merged.rows.get(row, cells)
            if row.benchmark == name and _worth(cells["result"]) >= _worth(held["result"]):
                merged.rows[row] = cells
    return merged


def _worth(value: float | None) -> int:
    """A time outranks a failure, which outranks a row that was skipped or not selected."""
    return 1 if value is None else 0 if math.isnan(value) else 2

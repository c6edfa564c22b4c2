"""Merges one folder of results into another. Each file is replaced in one step, or not at all."""

import json
import math
from pathlib import Path
from typing import Any

from machmeter.asv_glue.selection import rows_of
from machmeter.errors import BadInput
from machmeter.files import write_atomically

BY_ROW = ("result", "samples", "stats_")  # the columns that hold a list, with an item for each row
Entry = dict[str, Any]


def merge_results(source: Path, target: Path, *, records_as: str = "") -> None:
    """`records_as` names the folder for all of the source's records, in place of their host's."""
    # Results go last, so that whoever finds one also finds all that belongs to it.
    for path in source.glob("records/*/*.jsonl"):
        _merge_lines(path, target / "records" / (records_as or path.parent.name) / path.name)
    descriptions = [*source.glob("benchmarks.json"), *source.glob("*/machine.json")]
    for path in descriptions:
        if not (copy := target / path.relative_to(source)).exists():
            write_atomically(copy, path.read_bytes())
    for path in source.glob("*/*.json"):
        if path not in descriptions:
            _merge_file(path, target / path.relative_to(source))


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise BadInput(f"{path} is damaged; move it away, and run its commit again") from None


def _merge_lines(source: Path, target: Path) -> None:
    held = target.read_bytes() if target.exists() else b""
    lines = dict.fromkeys([*held.splitlines(), *source.read_bytes().splitlines()])
    # A stable sort by time, since readers take a row's last record for its newest.
    merged = b"".join(line + b"\n" for line in sorted(filter(None, lines), key=_time_of))
    if merged != held:
        write_atomically(target, merged)


def _time_of(line: bytes) -> bytes:
    return line.partition(b'"time": "')[2].partition(b'"')[0]


def _merge_file(source: Path, target: Path) -> None:
    if target.exists() and target.read_bytes() == source.read_bytes():
        return
    incoming = read_json(source)
    if not target.exists():
        write_atomically(target, source.read_bytes())
        return
    older, newer = sorted([read_json(target), incoming], key=_last_start)
    entries = _entries(older)
    for name, entry in _entries(newer).items():
        pair = sorted([entries.get(name, entry), entry], key=lambda each: each["started_at"])
        entries[name] = _merge_entries(name, *pair)
    columns = newer["result_columns"]
    newer["results"] = {name: [entry.get(c) for c in columns] for name, entry in entries.items()}
    write_atomically(target, json.dumps(newer).encode())


def _entries(file: Any) -> dict[str, Entry]:
    columns = file["result_columns"]
    return {name: dict(zip(columns, row, strict=False)) for name, row in file["results"].items()}


def _last_start(file: Any) -> int:
    return int(max((entry["started_at"] for entry in _entries(file).values()), default=0))


def _merge_entries(name: str, older: Entry, newer: Entry) -> Entry:
    """Row by row, the newer wins, unless it has less to say than the older."""
    if older["version"] != newer["version"] or len(older["params"]) != len(newer["params"]):
        return newer
    columns = [column for column in {**older, **newer} if column.startswith(BY_ROW)]
    rows: dict[object, Entry] = {}
    for entry in (older, newer):
        for index, row in enumerate(rows_of(name, entry["params"])):
            cells = {c: entry[c][index] if entry.get(c) else None for c in columns}
            if row not in rows or _worth(cells["result"]) >= _worth(rows[row]["result"]):
                rows[row] = cells
    axes = zip(newer["params"], older["params"], strict=True)
    params = [list(dict.fromkeys([*new, *old])) for new, old in axes]
    merged = [rows.get(row, {"result": math.nan}) for row in rows_of(name, params)]
    return newer | {"params": params} | {c: [row.get(c) for row in merged] for c in columns}


def _worth(value: float | None) -> int:
    """A time, then a failure, then a row that was skipped or not selected."""
    return 1 if value is None else 0 if math.isnan(value) else 2

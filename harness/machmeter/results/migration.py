"""Opens what release 0.1 stored, when asv's files held the values and records only described them.

Such a file is read where it lies. Before it is replaced, it becomes a line of the log of saves.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from machmeter.results.asv_format import BUILD_ERROR, AsvFile, Columns, is_skipped
from machmeter.results.record import BUILD_FAILED, NO_CAUSE, Record, job_named
from machmeter.results.rows import Key, RowName


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """A stored record's fields as they would be written today."""
    if stored.get("settings") is None:
        stored = stored | {"settings": _settings_in(stored)}
    if "run" in stored:
        return stored
    implied = {  # the first records have only their names to say these
        "overhead": stored["benchmark"].startswith(("overhead.", "plan_cache.")),
        "own": stored["implementation"] in ("machmeter", "ours"),
    }
    renamed = {"method": "stream"} if stored.get("method") == "gated" else {}
    return implied | stored | renamed


def _settings_in(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A built-in operation's settings were fields of the record, and the usual ones were too."""
    options = ("layout", "equation", "beta", "bias", "scales", "b_dtype", "out_dtype")
    return {
        **stored.get("extents", {}),
        "dtype": stored["precision"],
        **({"alpha": stored["alpha"]} if stored.get("alpha", 1) != 1 else {}),
        **{name: stored[name] for name in options if stored.get(name)},
        **{f"offset_{name}": start for name, start in stored.get("offsets", {}).items()},
        **{f"strides_{name}": steps for name, steps in stored.get("strides", {}).items()},
    }


def records_behind(
    file: AsvFile, by_folder: Mapping[str, Sequence[Record]], machines: Collection[str]
) -> dict[RowName, Record]:
    """A record for each of a Suite's rows in the file that was selected, with the file's time."""
    recorded, found = _records_of(file, by_folder, machines), {}
    lost = BUILD_FAILED + error if (error := file.header.get(BUILD_ERROR)) else NO_CAUSE
    for row, cells in file.rows.items():
        if row.key and (record := _record_behind(row.key, cells, recorded[row.key], lost)):
            is_ok, low = record.status == "ok", cells.get("stats_q_25")
            found[row] = replace(
                record,
                seconds=cells["result"] if is_ok else None,
                samples=cells.get("samples") or (),
                quartiles=(low, cells["stats_q_75"]) if low and is_ok else None,
                version=record.version or file.benchmarks[row.benchmark]["version"],
                versions=record.versions or file.versions,  # the file's are its last run's
            )
    return found


def _records_of(
    file: AsvFile, by_folder: Mapping[str, Sequence[Record]], machines: Collection[str]
) -> dict[Key, list[Record]]:
    """A record that does not name its machine lies under its host's name, which may differ."""
    (machine, _, environment), found = file.place, defaultdict(list)
    for folder, records in by_folder.items():
        for record in records:
            same_gpu = record.versions.get("gpu") == file.header["params"].get("gpu")
            is_stray = folder not in machines and same_gpu and not record.machine
            if (folder == machine or is_stray) and record.environment == environment:
                found[record.job.key].append(record)
    return found


def _record_behind(key: Key, cells: Columns, recorded: list[Record], lost: str) -> Record | None:
    """A wrong answer stands in place of any older time, even if its run ended before asv saved."""
    recorded.sort(key=lambda record: record.time)
    if cells["result"] is None:
        failures = [record for record in recorded if record.has_failed]
        job = recorded[-1].job if recorded else job_named(*key)
        return failures[-1] if failures else Record(job=job, status="error", message=lost)
    if is_skipped(cells):
        return next((each for each in reversed(recorded) if each.status == "skipped"), None)
    if not (rounds := _rounds_behind(cells, [each for each in recorded if each.status == "ok"])):
        return Record(job=job_named(*key), status="ok")
    if wrong := [r for r in recorded if r.status == "wrong" and r.time > rounds[-1].time]:
        return wrong[-1]
    return replace(rounds[-1], flags=tuple(sorted({f for each in rounds for f in each.flags})))


def _rounds_behind(cells: Columns, timed: Sequence[Record]) -> Sequence[Record]:
    """Later records may come from another clone, or from a run that was interrupted."""
    if len(timed) < 2:
        return timed
    count = max(1, (cells.get("stats_repeat") or 0) // len(timed[-1].samples))
    for end in range(len(timed), 0, -1):
        rounds = timed[max(0, end - count) : end]
        samples = [sample for record in rounds for sample in record.samples]
        if stored := cells.get("samples"):
            if stored[-len(rounds[-1].samples) :] == list(rounds[-1].samples):
                return rounds
        elif math.isclose(statistics.median(samples), cells["result"], rel_tol=1e-12):
            return rounds
    return timed[-count:]

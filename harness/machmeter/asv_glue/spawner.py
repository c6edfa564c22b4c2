"""Answers asv's requests for a Suite's rows, and stores their records. asv runs the rest itself."""

import atexit
import json
import math
import platform
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from asv import util
from asv.runner import Spawner

from machmeter.asv_glue.build_errors import first_error, say_once
from machmeter.results.record import Record, now
from machmeter.results.rows import RowName, rows_of
from machmeter.results.store import Store
from machmeter.results.values import results_of
from machmeter.runner.client import Client, Installed

# For this command: asv comes back to a commit for each of its interleaved rounds.
_runs: dict[tuple[object, ...], str] = {}
_early: list[tuple[Installed, Client]] = []


def start_early(installed: Installed) -> None:
    """The service imports the benchmarks while asv does, for the commit that is measured first."""
    end_early()
    _early.append((installed, Client(installed)))


@atexit.register
def end_early() -> None:
    while _early:
        _early.pop()[1].close()


class SuiteSpawner(Spawner):
    """asv asks case by case. Rows are run ahead of that, so that they can share workers."""

    def __init__(
        self,
        env: Any,
        installed: Installed,
        benchmarks: Any,
        results: Any,
        appends: bool,
        asvs_own: Callable[[], Any],
    ) -> None:
        super().__init__(env, benchmarks.benchmark_dir)
        if _early and _early[0][0] != installed:
            end_early()
        self._client = _early.pop()[1] if _early else Client(installed)
        self._store, self._asvs_own = Store(env.results_dir), asvs_own
        self._other: Any = None
        self._place = results.params["machine"], results.commit_hash, env.name
        self._planned = {
            f"{name}-{at}": row
            for name in sorted(benchmarks)
            for at, row in enumerate(rows_of(name, benchmarks[name]["params"]))
            if at in (benchmarks.benchmark_selection[name] or ())
        }
        found = results_of(self._store, results.commit_hash) if appends else []
        own = (r for r in found if (r.machine, r.commit, r.environment) == self._place)
        self._to_join = {
            RowName.of(r.job.key): r for each in own for r in each.records() if r.seconds
        }
        self._round: Iterator[tuple[RowName, Record]] = iter(())
        self._ahead: dict[RowName, tuple[Record, str]] = {}

    def preimport(self) -> tuple[bool, str]:
        if not (rows := self._client.rows()):
            cause = first_error(util.ProcessError(["import"], 1, self._client.printed, ""))
            say_once(f"at {self._place[1][:8]}, the benchmarks cannot be imported: {cause}")
        return bool(rows), self._client.printed

    def run(self, name: str, result_file_name: str, **request: Any) -> tuple[str, int]:
        row = self._planned.get(name)
        if not (row and self._client.job_of(row)):
            self._client.rest()
            if not self._other:
                self._other = self._asvs_own()
                self._other.preimport()
            return self._other.run(name=name, result_file_name=result_file_name, **request)  # type: ignore[no-any-return]
        record, printed = self._record_of(row)
        if record.has_failed:
            kind = "WrongResult" if record.status == "wrong" else "Failed"
            return f"{printed}{kind}: {record.message}", 1
        timed = {"samples": list(record.samples), "number": record.number}
        Path(result_file_name).write_text(json.dumps(timed if record.seconds else math.nan))
        return printed + ("" if record.seconds else f"asv: skipped: {record.message}"), 0

    def close(self) -> None:
        self._client.close()
        if self._other:
            self._other.close()

    def _record_of(self, wanted: RowName) -> tuple[Record, str]:
        while wanted not in self._ahead:
            if (arrived := next(self._round, None)) is None:
                self._round = self._client.run(
                    [row for row in self._planned.values() if row not in self._ahead]
                )
                continue
            self._keep(*arrived)
            self._ahead[arrived[0]] = arrived[1], self._client.printed
        return self._ahead.pop(wanted)

    def _keep(self, row: RowName, record: Record) -> None:
        record.machine, record.commit, record.environment = self._place
        record.time, record.host = now(), platform.node()
        earlier = self._to_join.get(row)
        # Two GPUs' samples would pool to a time that neither gave.
        is_alike = earlier and earlier.version == record.version and record.gpu in ("", earlier.gpu)
        first = (earlier.run or earlier.time) if earlier and is_alike else ""
        record.run = _runs.setdefault((*self._place, row), first or record.time)
        self._store.add(record)

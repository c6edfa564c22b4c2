"""Has the service run rows in an installed commit. asv's runs and the gate both work this way."""

import contextlib
import pickle
import select
import subprocess
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from machmeter.core import Job
from machmeter.core.job import in_turns
from machmeter.results.files import require_room
from machmeter.results.record import NO_CAUSE, Record
from machmeter.results.rows import RowName
from machmeter.runner.processes import POLL_SECONDS, process_tree

IMPORT_SECONDS = 3600
# The runner may try a row three times, and ends each by itself unless the suite has started CUDA.
MOST_TIMEOUTS = 4


class Installed(NamedTuple):
    """A commit that is ready to run."""

    python: str
    variables: Mapping[str, str]
    benchmarks: str
    versions: Mapping[str, str]
    spawns: bool
    """Each row gets a new interpreter, as it must if importing the benchmarks starts CUDA."""
    fetched: Mapping[str, str]
    files: str = ""
    """A digest of what the commit installed, or empty if that is unknown."""


class Client:
    """The service starts at once, so two of them can import the benchmarks side by side."""

    def __init__(self, installed: Installed) -> None:
        self._installed, self._undo = installed, ExitStack()
        self._rows: dict[RowName, Job | None] | None = None
        self._process: Any = None
        self._is_importing = False
        self.printed = ""
        """This is what the service printed for its last reply."""
        self._start()

    def rows(self) -> dict[RowName, Job | None]:
        """Waits for the import. There are none if that failed, and `printed` says why."""
        if self._is_importing:
            self._is_importing, listed = False, self._reply(IMPORT_SECONDS)
            self._rows = self._rows or listed
        return self._rows or {}

    def job_of(self, row: RowName) -> Job | None:
        """A commit lists no test that it cannot import, and running the row then says why."""
        if row in (listed := self.rows()):
            return listed[row]
        for other, job in listed.items():
            is_alike = other.benchmark == row.benchmark and other.labels[1:] == row.labels[1:]
            if job and job.is_a_test and is_alike and row.key:
                return replace(job, case=replace(job.case, label=row.key[1]))
        return None

    @contextlib.contextmanager
    def preparing(self, rows: Iterable[RowName]) -> Iterator[None]:
        """Meanwhile it imports what those rows' workers need, which may take many seconds."""
        if is_running := bool(self.rows() and self._process):
            self._send({row.benchmark for row in rows})
        yield
        if is_running:
            self._reply(IMPORT_SECONDS)

    def run(
        self, rows: Iterable[RowName], by_other_test: Collection[RowName] = ()
    ) -> Iterator[tuple[RowName, Record]]:
        """Gives those that are a Suite's, in the order that needs the fewest workers."""
        for job in in_turns([job for each in rows if (job := self.job_of(each))]):
            if not self._process:
                self._start()
                self.rows()
            row = RowName.of(job.key)
            record = self._ask((job.key, row in by_other_test), MOST_TIMEOUTS * job.timeout)
            if self._installed.spawns or not record:
                self.close()
            record = record or Record(job=job, status="error", message=NO_CAUSE)
            record.versions, record.files = self._installed.versions, self._installed.files
            record.fetched = self._installed.fetched
            yield row, record

    def rest(self) -> None:
        """Frees the GPU."""
        if self._process:
            self._ask(None, IMPORT_SECONDS)

    def restart(self) -> None:
        self.close()
        self._start()

    def close(self) -> None:
        self._undo.close()
        self._process = None

    def _start(self) -> None:
        python, variables, benchmarks, *_ = self._installed
        self._scratch = self._undo.enter_context(tempfile.TemporaryDirectory(prefix="machmeter-"))
        command = [python, "-P", "-m", "machmeter.runner.service", benchmarks, self._scratch]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = self._undo.enter_context(process_tree(command, env=variables, **pipes))
        self._is_importing = True

    def _ask(self, request: object, timeout: float) -> Any:
        self._send(request)
        return self._reply(timeout)

    def _send(self, request: object) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.raw.write(pickle.dumps(request))

    def _reply(self, timeout: float) -> Any:
        deadline, answer, self.printed = time.monotonic() + timeout, None, ""
        while not select.select([self._process.stdout], [], [], POLL_SECONDS)[0]:
            require_room(Path(self._scratch))
            if time.monotonic() > deadline:
                return None
        with contextlib.suppress(EOFError, pickle.UnpicklingError):
            answer, self.printed = pickle.load(self._process.stdout)
        return answer

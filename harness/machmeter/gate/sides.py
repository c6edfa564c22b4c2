"""Keeps both commits installed and imported, and has them take turns on the GPU."""

import contextlib
import importlib
import json
import select
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from asv import util
from asv.environment import get_environments

from machmeter.asv_glue import side
from machmeter.asv_glue.scratch import load_plugins
from machmeter.core.errors import BadInput
from machmeter.results.commits import Commit
from machmeter.results.files import require_room, wait_for_lock
from machmeter.results.record import NO_CAUSE, Record, job_named
from machmeter.results.rows import RowName
from machmeter.results.store import Store
from machmeter.runner.processes import POLL_SECONDS, process_tree

HEADS_FOLDER = "head"  # within env_dir, for the head's environments


class Side:
    """If its commit does not build, its process ends and every row of it has no result."""

    def __init__(self, undo: ExitStack, commit: Commit, environment: str, env_dir: Path) -> None:
        self._folder = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="machmeter-")))
        undo.callback(self._remove_servers_folder)
        self._arrivals = Store(self._folder).follow()
        arguments = [commit.hash, environment, str(env_dir), str(self._folder)]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        command = [sys.executable, "-m", side.__name__, *arguments]
        self._process = undo.enter_context(process_tree(command, **pipes))

    def benchmarks(self) -> dict[str, Any] | None:
        """Waits until it is ready."""
        if not self._has_replied():
            return None
        return {
            each["name"]: each for each in json.loads((self._folder / side.LISTING).read_bytes())
        }

    def measure(self, rows: Sequence[RowName]) -> list[Record]:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{json.dumps(rows)}\n".encode())
        self._has_replied()
        recorded = {record.job.key: record for record in self._arrivals()}
        return [
            recorded.get(key) or Record(job=job_named(*key), status="error", message=NO_CAUSE)
            for row in rows
            if (key := row.key)
        ]

    def _remove_servers_folder(self) -> None:
        """asv would do so, but the side is killed, which is quicker than waiting for it."""
        if (link := self._folder / side.SERVERS_FOLDER).is_symlink():
            shutil.rmtree(link.readlink(), ignore_errors=True)

    def _has_replied(self) -> bool:
        assert self._process.stdout
        while not select.select([self._process.stdout], [], [], POLL_SECONDS)[0]:
            require_room(self._folder)
        return bool(self._process.stdout.read(1))


class Sides:
    def __init__(self, base: Side, head: Side) -> None:
        self._base, self._head, self._rounds = base, head, 0
        at_base, at_head = base.benchmarks(), head.benchmarks()
        if at_base is None and at_head is None:
            raise BadInput("asv could not run the benchmarks; the cause is above")
        self.benchmarks = at_head or at_base or {}

    def round(self, rows: Sequence[RowName]) -> Iterator[tuple[Record, Record]]:
        """Each side runs the rows in a new worker. They take turns to go first, against drift."""
        self._rounds += 1
        order = (self._head, self._base) if self._rounds % 2 else (self._base, self._head)
        records = {each: each.measure(rows) for each in order}
        return zip(records[self._base], records[self._head], strict=True)


def environments_of(conf: Any) -> list[str]:
    try:
        found = list(get_environments(load_plugins(conf), None))
    except (util.UserError, RuntimeError, ImportError) as error:
        raise BadInput(f"asv.conf.json: {error}") from None
    if not found or any(each.tool_name != "shared-virtualenv" for each in found):
        raise BadInput("asv.conf.json: the gate needs a shared-virtualenv, as `init` sets up")
    return sorted(each.name for each in found)


@contextmanager
def both_sides(conf: Any, environment: str, base: Commit, head: Commit) -> Iterator[Sides]:
    env_dir = Path(conf.env_dir)
    with ExitStack() as undo:
        # Two gates might otherwise each get one of the two environments, and wait for the other.
        undo.callback(wait_for_lock(env_dir / "machmeter-gate.lock", "another gate").release)
        print(f"machmeter: installing {base.short} and {head.short}", file=sys.stderr, flush=True)
        sides = (
            Side(undo, base, environment, env_dir),
            Side(undo, head, environment, env_dir / HEADS_FOLDER),
        )
        importlib.import_module("scipy.stats")  # it takes a second, which is spare just now
        yield Sides(*sides)

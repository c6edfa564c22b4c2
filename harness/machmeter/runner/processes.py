"""Runs a command so that nothing it started outlives it. asv's children leave its process group."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import psutil

POLL_SECONDS = 0.25


@contextmanager
def process_tree(
    command: Sequence[str], *, guarded: bool = True, **options: Any
) -> Iterator["subprocess.Popen[bytes]"]:
    """A guard is a process that ends the tree even if this one is killed outright."""
    with ExitStack() as undo:
        options = {"stdin": subprocess.DEVNULL, "start_new_session": True} | options
        process = subprocess.Popen(command, **options)
        undo.callback(process.wait)
        if guarded:
            guard = [sys.executable, "-m", __name__, str(process.pid)]
            started = subprocess.Popen(guard, stdin=subprocess.PIPE, start_new_session=True)
            undo.enter_context(started)
            undo.callback(started.kill)
        undo.callback(_end_session, process.pid)
        yield process


def wait_watching(process: "subprocess.Popen[bytes]", watch: Callable[[], object]) -> int:
    """Calls `watch` several times a second, and once more after the end. It may raise."""
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(POLL_SECONDS)
        watch()
        if process.returncode is not None:
            return process.returncode


def _end_session(session: int) -> None:
    while members := _members(session):  # one may have started another meanwhile
        # All stop first, so that none lives to report another's death as a failure of its row.
        for end in (psutil.Process.suspend, psutil.Process.kill):
            for member in members:
                with contextlib.suppress(psutil.NoSuchProcess):
                    end(member)


def _members(session: int) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(ProcessLookupError, PermissionError, psutil.Error):
            if os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


if __name__ == "__main__":
    sys.stdin.read()  # it closes when the caller dies
    _end_session(int(sys.argv[1]))

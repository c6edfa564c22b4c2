"""Runs a function in a process of its own, so that a fault or a hang costs only its own result.

The process is forked and need not import torch again. The caller must never have started CUDA.
"""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from multiprocessing.connection import Connection
from typing import Generic, TypeVar, cast

from machmeter.core.errors import OUTCOMES, Failed, one_line

T = TypeVar("T")
ISOLATED_VARIABLE = "MACHMETER_ISOLATED"  # with this set, asv gives each row a worker of its own
# This kills its process group when its input closes, as it does even if the caller is killed.
# The group holds the worker and all that the worker starts, such as compilers.
GUARD = ["sh", "-c", "read _; kill -KILL 0"]


class Worker(Generic[T]):
    """Calls its function as often as it is asked. The arguments and the result are pickled."""

    def __init__(self, function: Callable[..., T]) -> None:
        context = multiprocessing.get_context("fork")
        with ExitStack() as undo:
            guard = subprocess.Popen(GUARD, stdin=subprocess.PIPE, process_group=0)
            undo.enter_context(guard)
            self._pipe, theirs = context.Pipe()
            undo.callback(self._pipe.close)
            self._process = context.Process(target=_serve, args=(function, theirs, guard))
            undo.callback(self._end)
            with theirs:
                self._process.start()
            self.close = undo.pop_all().close

    def call(self, *arguments: object, timeout: float) -> T:
        """Returns the result, or raises the function's machmeter error, or raises Failed."""
        try:
            self._pipe.send(arguments)
            if not self._pipe.poll(timeout):
                raise Failed(
                    f"timed out after {timeout:g} s: a kernel has hung, or the case needs a longer "
                    "timeout (--timeout, or its class's)"
                )
            result, error = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join(timeout)
            raise Failed(_death_message(self._process.exitcode or 0)) from None
        if error is not None:
            raise error
        return cast(T, result)

    def _end(self) -> None:
        if self._process.pid is not None:
            self._process.kill()
            self._process.join()  # the GPU is not free until the process has gone


def isolated(function: Callable[[], T], timeout: float) -> T:
    with closing(Worker(function)) as worker:
        return worker.call(timeout=timeout)


def _serve(
    function: Callable[..., object], pipe: Connection, guard: "subprocess.Popen[bytes]"
) -> None:
    os.setpgid(0, guard.pid)
    assert guard.stdin
    guard.stdin.close()
    os.dup2(2, 1)  # standard output is for results alone
    sys.stdout = sys.stderr
    with contextlib.suppress(EOFError):
        while True:
            arguments = pipe.recv()
            try:
                answer: tuple[object, BaseException | None] = (function(*arguments), None)
            except OUTCOMES as error:
                answer = (None, error)
            except BaseException as error:
                answer = (None, Failed(one_line(error)))
            sys.stderr.flush()
            pipe.send(answer)


def _death_message(status: int) -> str:
    if status >= 0:
        return f"the process died, with status {status}"
    hint = ", most likely for lack of host memory" if -status == signal.SIGKILL else ""
    return f"the process was killed by {signal.Signals(-status).name}{hint}"

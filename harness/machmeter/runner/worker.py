"""Runs a function in a process of its own, so that a fault or a hang costs only its own result.

The process is forked and need not import torch again. The caller must never have started CUDA.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TypeVar, cast

from machmeter.core.errors import OUTCOMES, Failed, one_line

T = TypeVar("T")
# This kills its process group when its input closes, as it does even if the caller is killed.
# The group holds the worker and all that the worker starts, such as compilers.
GUARD = ["sh", "-c", "read _; kill -KILL 0"]


def isolated(function: Callable[[], T], timeout: float) -> T:
    """Returns its result, or raises its machmeter error, or raises Failed."""
    context = multiprocessing.get_context("fork")
    with subprocess.Popen(GUARD, stdin=subprocess.PIPE, process_group=0) as guard:
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=_serve, args=(function, sender, guard))
        try:
            process.start()
            sender.close()
            if not receiver.poll(timeout):
                raise Failed(
                    f"timed out after {timeout:g} s: a kernel has hung, or the case needs a longer "
                    "timeout (--timeout, or its class's)"
                )
            result, error = receiver.recv()
        except EOFError:
            process.join(timeout)
            raise Failed(_death_message(process.exitcode or 0)) from None
        finally:
            receiver.close()
            if process.pid is not None:
                process.kill()
                process.join()  # the GPU is not free until the process has gone
    if error is not None:
        raise error
    return cast(T, result)


def _serve(
    function: Callable[[], object], sender: Connection, guard: "subprocess.Popen[bytes]"
) -> None:
    os.setpgid(0, guard.pid)
    assert guard.stdin
    guard.stdin.close()
    os.dup2(2, 1)  # standard output is for results alone
    sys.stdout = sys.stderr
    try:
        answer: tuple[object, BaseException | None] = (function(), None)
    except OUTCOMES as error:
        answer = (None, error)
    except BaseException as error:
        answer = (None, Failed(one_line(error)))
    sys.stderr.flush()
    sender.send(answer)


def _death_message(status: int) -> str:
    if status >= 0:
        return f"the process died, with status {status}"
    hint = ", most likely for lack of host memory" if -status == signal.SIGKILL else ""
    return f"the process was killed by {signal.Signals(-status).name}{hint}"

"""Runs a function in a process of its own, so that a fault or a hang costs only its own result.

The process is forked and need not import torch again. The caller must never have started CUDA.
"""

import contextlib
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TypeVar, cast

from machmeter.errors import OUTCOMES, Failed, one_line

T = TypeVar("T")


def isolated(function: Callable[[], T], timeout: float) -> T:
    """Returns its result, or raises its machmeter error, or raises Failed."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(function, sender))
    try:
        process.start()
        sender.close()
        if not receiver.poll(timeout):
            raise Failed(hang_message(timeout, "raise --timeout"))
        result, error = receiver.recv()
    except EOFError:
        process.join(timeout)
        raise Failed(_death_message(process.exitcode or 0)) from None
    finally:
        receiver.close()
        if process.pid is not None:
            process.kill()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # compilers, and whatever else it started
            process.join()  # the card is not free until the process has gone
    if error is not None:
        raise error
    return cast(T, result)


def hang_message(seconds: float, remedy: str) -> str:
    return f"timed out after {seconds:g} s: a kernel has hung, or else {remedy} for so slow a case"


def _serve(function: Callable[[], object], sender: Connection) -> None:
    os.setsid()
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
        return f"the process ended early, with status {status}"
    hint = ", most likely for lack of host memory" if -status == signal.SIGKILL else ""
    return f"the process was killed by {signal.Signals(-status).name}{hint}"

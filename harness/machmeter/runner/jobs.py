"""The runner. Whatever becomes of a job, the caller gets a record and never an exception."""

import faulthandler
import traceback
from collections.abc import Callable
from contextlib import closing
from typing import Any

from machmeter.core import Implementation, Job
from machmeter.core.errors import (
    Failed,
    ImpossibleRate,
    NotInCommit,
    TooLarge,
    Unavailable,
    WrongResult,
    one_line,
)
from machmeter.core.flags import NOT_IN_COMMIT, TOO_LARGE
from machmeter.gpu.driver import cuda_has_started
from machmeter.implementations.subject import check_origins
from machmeter.operations import OPERATIONS
from machmeter.results.record import Record, Status
from machmeter.runner.trial import Trial
from machmeter.runner.worker import isolated

OUTCOMES: dict[type[Exception], tuple[Status, tuple[str, ...]]] = {
    NotInCommit: ("skipped", (NOT_IN_COMMIT,)),
    Unavailable: ("skipped", ()),
    WrongResult: ("wrong", ()),
    TooLarge: ("skipped", (TOO_LARGE,)),
    ImpossibleRate: ("error", ("above peak",)),
}


def run_job(job: Job, find: Callable[[], Implementation]) -> Record:
    """Runs the job in a worker process, which calls `find` because a user's code may start CUDA.

    A process that has already started CUDA cannot fork, so it runs the job itself with no timeout.
    """
    if cuda_has_started():
        return _attempt(job, find)
    try:
        return isolated(lambda: _attempt(job, find), job.timeout)
    except Failed as failure:
        return _record(job, "error", message=str(failure))


def _attempt(job: Job, find: Callable[[], Implementation]) -> Record:
    if job.benchmark:  # asv keeps standard error, and shows it on request
        faulthandler.enable(2)
    try:
        chosen = find()
        trial = Trial(job.case, chosen, device=job.device, cache=job.cache, overhead=job.overhead)
        with closing(trial):
            measurement = trial.measure(allow_graph=job.allow_graph, iterations=job.iterations)
        check_origins()  # a call may import more
        on_host_clock = job.device == "cpu" or job.overhead or chosen.synchronises
        if job.benchmark and measurement.method == "host" and not on_host_clock:
            raise Failed(
                f"{chosen.name} waits for the GPU, so only the host clock can time it, and this "
                "series holds device time. Remove the wait, or register the implementation under "
                "a new name with synchronises=True."
            )
    except Exception as error:
        matching = (outcome for kind, outcome in OUTCOMES.items() if isinstance(error, kind))
        status, flags = next(matching, ("error", ()))
        if job.benchmark and status == "error":
            traceback.print_exc()
        return _record(job, status, message=one_line(error), flags=flags)
    timed = {"seconds": measurement.median, "quartiles": measurement.quartiles}
    return _record(job, "ok", **vars(measurement), **timed)


def _record(job: Job, status: Status, **fields: Any) -> Record:
    operation = OPERATIONS[job.case.operation]
    flops, moved = operation.flops(job.case), operation.bytes_moved(job.case)
    return Record(job=job, status=status, flops=flops, bytes=moved, **fields)

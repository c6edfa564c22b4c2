"""Runs a job in this process, and turns whatever becomes of it into a record."""

import faulthandler
import inspect
import os
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import fields, replace
from typing import Any

from machmeter.core import Implementation, Job, Operation
from machmeter.core.errors import (
    BadDeclaration,
    Failed,
    ImpossibleRate,
    NotInCommit,
    TooLarge,
    Unavailable,
    WrongResult,
    is_a_misfit,
    one_line,
)
from machmeter.core.flags import BAD_DECLARATION, CANNOT_CALL, NOT_IN_COMMIT, TOO_LARGE
from machmeter.core.places import GATE_VARIABLE, Places
from machmeter.implementations.origins import ReferenceWatch, check_origins
from machmeter.operations import OPERATIONS
from machmeter.results.record import Record, Status
from machmeter.runner.provenance import build_run_by
from machmeter.runner.repeat import command_for
from machmeter.runner.trial import Trial

OUTCOMES: dict[type[Exception], tuple[Status, tuple[str, ...]]] = {
    NotInCommit: ("skipped", (NOT_IN_COMMIT,)),
    Unavailable: ("skipped", ()),
    WrongResult: ("wrong", ()),
    TooLarge: ("skipped", (TOO_LARGE,)),
    BadDeclaration: ("error", (BAD_DECLARATION,)),
    ImpossibleRate: ("error", ("above peak",)),
}
Attempt = Callable[..., Record]  # as `attempt`


def attempt(
    job: Job, find: Callable[[], Implementation], unregistered: Operation | None = None
) -> Record:
    if job.benchmark:  # asv keeps standard error, and shows it on request
        faulthandler.enable(2)
    try:
        chosen = find()
        settings: dict[str, Any] = {"device": job.device, "cache": job.cache}
        settings |= {"is_tracked": bool(job.benchmark), "sustained": job.sustained}
        declared, watch = unregistered, None
        found = unregistered or OPERATIONS.get(job.case.operation)
        if GATE_VARIABLE in os.environ and found and inspect.isfunction(found.reference):
            watch = ReferenceWatch(found.reference)
            declared = replace(found, reference=watch.reference)
        try:
            trial = Trial(job.case, chosen, overhead=job.overhead, operation=declared, **settings)
            with closing(trial):
                measurement = trial.measure(allow_graph=job.allow_graph, iterations=job.iterations)
                is_in_doubt = chosen.own and not job.benchmark  # asv knows what it has installed
                build = build_run_by(trial.call_within) if is_in_doubt else ""
        finally:  # the failure of some other build must not be taken for the commit's
            borrowed = check_origins(is_a_test=job.is_a_test)
        on_host_clock = job.device == "cpu" or job.overhead or chosen.synchronises
        if job.benchmark and measurement.method == "host" and not on_host_clock:
            raise Failed(
                f"{chosen.name} gives the GPU no work that can be timed, and this series holds GPU "
                "time. If a profiler is running, stop it. To track the wall time, register the "
                "implementation under a new name with synchronises=True."
            )
    except Exception as error:
        matching = (outcome for kind, outcome in OUTCOMES.items() if isinstance(error, kind))
        status, flags = next(matching, ("error", ()))
        if job.benchmark and status == "error":
            traceback.print_exc()
            flags += (CANNOT_CALL,) * _is_a_mismatch(error)
        message, operation = one_line(error), OPERATIONS.get(job.case.operation)
        operation = unregistered if job.is_a_test and job.benchmark else operation
        if status == "wrong" and operation and (job.benchmark or not unregistered):
            message += f". To repeat it: {command_for(job, operation, chosen)}"
        return record_of(job, status, message=message, flags=flags)
    timed = {each.name: getattr(measurement, each.name) for each in fields(measurement)}
    timed |= {"seconds": measurement.median, "quartiles": measurement.quartiles}
    record = record_of(
        job, "ok", configuration=chosen.configuration, **timed, **trial.work._asdict()
    )
    return replace(record, borrowed=borrowed, build=build, reference=watch.digest if watch else "")


def _is_a_mismatch(error: Exception) -> bool:
    """Whether a function refused its arguments before any of the commit's code had run."""
    if not (is_a_misfit(error) and (places := Places.given())):
        return False
    files = (os.path.realpath(each.filename) for each in traceback.extract_tb(error.__traceback__))
    return not any(each.startswith(places.site_packages) for each in files)


def record_of(job: Job, status: Status, **outcome: Any) -> Record:
    """A row with no time has its work too, where the operation knows it without the inputs."""
    with suppress(Exception):  # the operation may be unknown here, or be why the row failed
        operation = OPERATIONS[job.case.operation]
        work = {"flops": operation.flops(job.case), "bytes": operation.bytes(job.case)}
        outcome = {name: each for name, each in work.items() if each is not None} | outcome
    return Record(job=job, status=status, **outcome)

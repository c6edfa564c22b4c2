"""The runner. Whatever becomes of a job, the caller gets a record and never an exception."""

import functools
import gc
import math
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace

from machmeter.core import Implementation, Job, Operation
from machmeter.core.errors import Failed
from machmeter.core.flags import FAILED_AFTER_OTHERS, TOO_LARGE, WRONG_AFTER_OTHERS
from machmeter.gpu import arena, cupti
from machmeter.gpu.device import choose_device, timing_stream
from machmeter.gpu.driver import cuda_has_started
from machmeter.results.record import Record
from machmeter.runner.attempt import Attempt, attempt, record_of
from machmeter.runner.residue import Residue
from machmeter.runner.worker import Worker
from machmeter.timing.blocking import QueueDrained
from machmeter.timing.launches import gap

Find = Callable[[], Implementation]
Around = Callable[[Job, Find, Attempt], Record]


def directly(job: Job, find: Find, attempt: Attempt) -> Record:
    return attempt(job, find)


class Runner:
    """Runs jobs in a worker process, which it keeps for as long as they leave it as they found it.

    The worker calls `find`, because a user's code may start CUDA. It also calls `around`, which
    makes the attempt: a test must do so from within its fixtures.
    """

    def __init__(
        self,
        find: Callable[..., Implementation],
        *,
        isolated: bool = False,
        around: Around = directly,
    ) -> None:
        self._find, self._isolated, self._around = find, isolated, around
        self._worker: Worker[Record] | None = None
        self._served: list[Job] = []
        self._residue: Residue | None = None  # only the worker has one

    def run(self, job: Job, *names: object) -> Record:
        """`find` gets the names. A process that has started CUDA runs the job with no timeout."""
        if cuda_has_started():  # it cannot fork
            return self._around(job, functools.partial(self._find, *names), attempt)
        if self._needs_another_worker(job):
            self.close()
        is_first = not self._served
        record = self._ask(job, names)
        if TOO_LARGE in record.flags:
            return self._ask(job, names, in_arena=False)
        if is_first or not record.has_failed:
            return record
        if (again := self._ask(job, names)).status != "ok":
            return again
        flag = WRONG_AFTER_OTHERS if record.status == "wrong" else FAILED_AFTER_OTHERS
        return replace(again, flags=(*again.flags, flag), message=record.message)

    def close(self) -> None:
        """Frees the GPU. A later job gets a new worker."""
        worker, self._worker, self._served = self._worker, None, []
        if worker:
            worker.close()

    def _needs_another_worker(self, job: Job) -> bool:
        if job in self._served:  # a verdict counts each round as a process of its own
            return True
        if self._served and job.file != self._served[0].file:
            return True  # a file of tests may change torch's settings as it is imported
        # The project's code may have changed a setting that nobody thought to watch.
        own = {each.implementation for each in self._served if each.own}
        return bool(own - {job.implementation} if job.own else own)

    def _ask(self, job: Job, names: tuple[object, ...], *, in_arena: bool = True) -> Record:
        self._worker = self._worker or Worker(self._serve)
        self._served.append(job)
        try:
            record = self._worker.call(job, names, in_arena, timeout=job.timeout)
        except Failed as failure:
            record = record_of(job, "error", message=str(failure))
        if self._isolated or record.residue or _spoils_its_worker(record, in_arena):
            self.close()
        return record

    def _serve(self, job: Job, names: tuple[object, ...], in_arena: bool) -> Record:
        if not self._residue:
            gc.freeze()  # or each collection would walk all of torch
            cupti.attachment.ends_left = math.inf  # a worker that has lost too much is replaced
        residue = self._residue = self._residue or Residue()

        def watched(job: Job, find: Find, operation: Operation | None = None) -> Record:
            def find_and_begin() -> Implementation:
                found = find()  # a user's file may still choose the GPU
                if choose_device(job.device) == "cuda":
                    if in_arena:
                        arena.reserve()
                    with timing_stream(), suppress(QueueDrained):  # the timer would try again
                        gap().grow()  # it also shows the clock before any heavy work
                residue.begin()
                return found

            record = attempt(job, find_and_begin, operation)
            if self._isolated or _spoils_its_worker(record, in_arena):
                return record
            return replace(record, residue=residue.found())

        return self._around(job, functools.partial(self._find, *names), watched)


def _spoils_its_worker(record: Record, in_arena: bool) -> bool:
    return record.has_failed or TOO_LARGE in record.flags or not in_arena


def run_job(job: Job, find: Find, around: Around = directly) -> Record:
    """Runs one job in a worker of its own."""
    with closing(Runner(find, isolated=True, around=around)) as runner:
        return runner.run(job)

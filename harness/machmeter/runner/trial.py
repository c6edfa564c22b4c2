"""A trial prepares one implementation on one case, validates it, times it and validates again."""

import dataclasses
import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext

import torch

from machmeter.core import (
    Cache,
    Call,
    Case,
    Implementation,
    Iterations,
    Measurement,
    Operation,
    Work,
)
from machmeter.core.errors import Unavailable
from machmeter.core.flags import OWN_COMPARISON, REFUSES, SKIPS, WAITS, ZEROS
from machmeter.gpu.device import choose_device, synchronise, timing_stream
from machmeter.gpu.peaks import physical_peaks
from machmeter.implementations.adapters import ADAPTERS, one_thread
from machmeter.implementations.libraries import require
from machmeter.operations import OPERATIONS
from machmeter.runner import limits
from machmeter.timing import cold
from machmeter.timing.device import time_enqueue, time_on_device, time_until_done
from machmeter.timing.footprint import with_footprint
from machmeter.timing.hazards import has_zeros
from machmeter.timing.host import time_each_call, time_on_host
from machmeter.timing.launches import MOST_QUEUED_CALLS
from machmeter.timing.measure import check_conditions
from machmeter.timing.workload import Workload
from machmeter.validation import passes
from machmeter.validation.buffers import Buffers
from machmeter.validation.probes.families import RECOMPILING
from machmeter.validation.probes.probe import (
    BEFORE_TIMING,
    REPEATED_CALLS,
    on_new_values,
    run_probes,
)
from machmeter.validation.probes.state import require_no_memory_of_values
from machmeter.validation.problem import Problem
from machmeter.validation.validator import Validator


@contextmanager
def bound(
    case: Case,
    implementation: Implementation,
    operation: Operation,
    device: str,
    cache: Cache = "hot",
) -> Iterator[Validator]:
    """Holds the stream, the library's settings and the buffers for an implementation."""
    adapter = ADAPTERS[implementation.arrays]
    if device not in adapter.devices:
        raise Unavailable(f"{implementation.arrays} does not run on {device}")
    require(implementation.arrays)
    implementation.require(operation.features(case))
    with ExitStack() as undo:
        undo.enter_context(timing_stream() if device == "cuda" else one_thread())
        undo.enter_context(adapter.settings(case, operation))
        limits.check_memory(operation, case, device, cache)
        problem = Problem(operation, case, device, implementation.accuracy)
        copies = 1 if case.passes else _copies(cache, problem.work)
        validator = Validator(problem, implementation, adapter.view, Buffers(problem, copies))
        yield undo.enter_context(closing(validator))


def _copies(cache: Cache, work: Work) -> int:
    return cold.copies_needed(work.bytes) if cache == "cold" else 1


class Trial:
    """Holds memory and global settings until `close`. It exists only if validation passed.

    With `overhead`, the figure is the host's time in the call, not the device's. A row that
    `is_tracked` is measured at every commit, so it is spared the probes that cause compilations,
    and its kernels' machine code is noted.
    """

    def __init__(
        self,
        case: Case,
        implementation: Implementation,
        *,
        device: str | None = None,
        cache: Cache = "hot",
        overhead: bool = False,
        sustained: bool = False,
        operation: Operation | None = None,
        is_tracked: bool = False,
    ) -> None:
        if implementation.operation != case.operation:
            raise ValueError(f"{implementation.name} does not implement {case.operation}")
        self._device = choose_device(device)
        check_conditions(cache, self._device, sustained)
        self._case, self._implementation, self._is_tracked = case, implementation, is_tracked
        self._cache, self._overhead, self._sustained = cache, overhead, sustained
        if sustained and (overhead or implementation.synchronises):
            raise Unavailable("it is timed by the host's clock, and sustained is about the GPU")
        operation = operation or OPERATIONS[case.operation]
        self._declared = [OWN_COMPARISON] * bool(operation.compare)
        self._declared += [SKIPS + family for family in operation.skip]
        if (is_tracked and not operation.thorough) or not implementation.own:
            operation = dataclasses.replace(operation, skip=(*operation.skip, *RECOMPILING))
        if case.passes:
            operation = passes.with_leaves(operation)
        with ExitStack() as undo:
            if self._device == "cuda":
                undo.callback(torch.cuda.empty_cache)
            self._validator = self._probed = undo.enter_context(
                bound(case, implementation, operation, self._device, cache)
            )
            problem = self._validator.problem
            self._probes = iter(operation.probes(problem))
            undo.callback(self._release)
            next(self._probes)(self._validator)
            if case.passes:
                timed = passes.for_timing(self._probed, functools.partial(_copies, cache))
                self._validator = undo.enter_context(closing(timed))
            self.work = self._validator.problem.work
            self._error = BEFORE_TIMING(self._validator)
            self._undo = undo.pop_all()

    def measure(
        self, *, allow_graph: bool = True, iterations: Iterations | None = None
    ) -> Measurement:
        """Forbid the graph to compare like with like, where the other side cannot be captured.

        With `iterations`, an overhead is timed call by call.
        """
        if iterations and not (self._overhead and self._cache == "hot"):
            raise ValueError("iterations can be set for hot overheads only")
        measurement = self._time(allow_graph, iterations)
        problem, first = self._validator.problem, self._validator.stages[0]
        if not self._overhead:  # these come last, so that they cannot move the figure
            self.probe()
            can_look = measurement.method == "host" or WAITS in measurement.flags
            if can_look and self._implementation.own:
                require_no_memory_of_values(self._validator)
        refused = dict.fromkeys(REFUSES + each.family for each in problem.report.refused)
        flags = (*measurement.flags, *problem.accuracy.flags, *self._declared, *refused)
        if self._device == "cuda" and not self._overhead:
            peaks = physical_peaks(self._case.precision)
            limits.check_rate(problem.least_work, self._case, self._cache, measurement, peaks)
            if self._cache == "hot" and self.work.bytes <= peaks.l2_bytes:
                flags += ("fits in L2",)
            if self._sustained and has_zeros([problem.values[place] for place in problem.free]):
                flags += (ZEROS,)
            call, reset = first.call, self._validator.reset
            uses_cupy = self._implementation.arrays == "cupy"
            measurement = with_footprint(
                measurement, call, reset, uses_cupy=uses_cupy, with_code=self._is_tracked
            )
        return dataclasses.replace(
            measurement, error=self._error, flags=flags, details=first.details
        )

    def probe(self, *, repeats: bool = True) -> None:
        """Runs the probes that follow the timing."""
        run_probes(self._probed, self._probes)
        run_probes(self._validator, [REPEATED_CALLS] * repeats)

    def call_within(self, scope: AbstractContextManager[object]) -> None:
        """The scope gets one warm call, as it would be timed, and nothing else."""
        workload = self._workload()
        for each in (nullcontext(), nullcontext(), scope):
            workload.before_sample()
            synchronise(self._device)
            with each:
                workload.calls[0]()
                synchronise(self._device)

    def close(self) -> None:
        self._undo.close()

    def _release(self) -> None:
        del self._validator, self._probed, self._probes

    def _workload(self) -> Workload:
        calls = [stage.call for stage in self._validator.stages]
        workload = (
            cold.cold_workload(calls, self.work.bytes) if self._cache == "cold" else Workload(calls)
        )
        return dataclasses.replace(
            workload.with_reset(self._validator.reset),
            after_timing=self._check_replay,
            after_capture=self._validator.keep_results,
        )

    def _time(self, allow_graph: bool, iterations: Iterations | None) -> Measurement:
        workload = self._workload()
        if iterations:
            drain = functools.partial(synchronise, self._device)
            return time_each_call(workload, iterations, drain=drain, most_calls=MOST_QUEUED_CALLS)
        if self._device == "cpu":
            return time_on_host(workload)
        if self._overhead:
            return time_enqueue(workload)
        if self._implementation.synchronises:
            return time_until_done(workload)
        # A backward pass frees what its forward pass has saved, so a graph cannot replay it alone.
        allow_graph &= not self._validator.stages[0].before
        return time_on_device(workload, allow_graph=allow_graph, sustained=self._sustained)

    def _check_replay(self, replay: Call) -> None:
        error = on_new_values("on random inputs after timing", replay)(self._validator)
        self._error = max(self._error, error)

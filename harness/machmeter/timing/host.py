"""The host clock times CPUs, host overheads and GPU calls that synchronise."""

import gc
from collections.abc import Sequence
from time import perf_counter

from machmeter.core import SAMPLES, Call, Iterations, Measurement
from machmeter.timing.workload import Workload, nothing, run_all

WARM_UP_LAPS = 3
MOST_CALLS = 2**14


def time_on_host(
    workload: Workload, *, drain: Call = nothing, wait: Call = nothing, most_calls: int = MOST_CALLS
) -> Measurement:
    """`drain` runs before each sample's clock starts, and `wait` before it stops."""

    def sample(calls: Sequence[Call]) -> float:
        workload.before_sample()
        drain()
        return host_seconds(calls, wait)

    batch = workload.batch(min(sample(workload.calls) for _ in range(WARM_UP_LAPS)), most_calls)
    sample(batch)
    samples = [sample(batch) / len(batch) for _ in range(SAMPLES)]
    workload.after_timing(lambda: run_all(batch))
    return Measurement(samples=samples, number=len(batch), method="host")


def time_each_call(
    workload: Workload, iterations: Iterations, *, drain: Call, most_calls: int
) -> Measurement:
    """Each call is a sample. `drain` runs, off the clock, before every `most_calls` of them."""
    samples = []
    for index in range(iterations.warm_up + iterations.timed):
        if index % most_calls == 0:
            drain()
        samples.append(host_seconds(workload.calls))
    workload.after_timing(workload.calls[0])
    return Measurement(samples=samples[iterations.warm_up :], number=1, method="host")


def host_seconds(calls: Sequence[Call], wait: Call = nothing) -> float:
    collecting = gc.isenabled()
    gc.disable()  # with torch loaded, one full collection takes longer than all the samples
    try:
        start = perf_counter()
        run_all(calls)
        wait()
        return perf_counter() - start
    finally:
        if collecting:
            gc.enable()

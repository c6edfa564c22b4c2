"""Times GPU work as a graph if it can, else as launches on a stream, else by the host clock."""

import contextlib
import dataclasses
import time
from collections.abc import Callable

import torch

from machmeter.core import SAMPLES, Measurement
from machmeter.gpu.device import gpu_state
from machmeter.gpu.nvml import worst_state
from machmeter.timing.blocking import QueueDrained, queued_seconds
from machmeter.timing.capture import capture_whole
from machmeter.timing.host import host_seconds, time_on_host
from machmeter.timing.launches import Launches
from machmeter.timing.workload import Workload, run_all

MOST_GRAPH_CALLS = 256
MOST_QUEUED_CALLS = 64  # the launch queue holds about a thousand kernels, and then blocks
LONGEST_QUEUEING_SECONDS = 0.05
SHORTEST_KERNEL_SECONDS = 2e-7  # an empty one takes 0.5 µs
REST_PER_BUSY_SECOND = 2
LONGEST_REST_SECONDS = 0.1
RETRY_PAUSES = (0.1, 0.4)


def time_on_device(workload: Workload, *, allow_graph: bool = True) -> Measurement:
    with contextlib.suppress(QueueDrained):
        launches = _choose_launches(workload, allow_graph)
        measurement = retry_while_disturbed(lambda: _sample(launches, workload))
        if measurement.median >= SHORTEST_KERNEL_SECONDS:  # else it gives the GPU no work
            workload.after_timing(lambda: run_all(launches.calls))
            return measurement
    return time_until_done(workload)


def time_until_done(workload: Workload) -> Measurement:
    """Takes the host's time from an idle GPU until it is idle again."""
    idle = torch.cuda.synchronize
    return retry_while_disturbed(
        lambda: _with_gpu_state(time_on_host(workload, drain=idle, wait=idle))
    )


def time_enqueue(workload: Workload) -> Measurement:
    """Takes the host's time in the calls alone, with room in the launch queue."""
    idle = torch.cuda.synchronize
    return _with_gpu_state(time_on_host(workload, drain=idle, most_calls=MOST_QUEUED_CALLS))


def retry_while_disturbed(attempt: Callable[[], Measurement]) -> Measurement:
    """Returns the first undisturbed attempt, or else the last one with its flags."""
    for pause in (0.0, *RETRY_PAUSES):
        time.sleep(pause)
        measurement = attempt()
        flags = measurement.card.disturbances if measurement.card else ()
        if not flags:
            break
    return dataclasses.replace(measurement, flags=flags)


def _choose_launches(workload: Workload, allow_graph: bool) -> Launches:
    calls = workload.calls
    run_all(calls)  # a first call may compile, which no blocking kernel would outlast
    torch.cuda.synchronize()
    queueing = host_seconds(calls) / len(calls)
    lap_seconds = queued_seconds(calls, queueing * len(calls), all_streams=True)
    affordable = int(LONGEST_QUEUEING_SECONDS / queueing)

    batch = workload.batch(lap_seconds, min(MOST_GRAPH_CALLS, affordable))
    with contextlib.suppress(QueueDrained):
        if allow_graph and (graph := capture_whole(batch, queueing * len(batch))):
            return Launches.of_graph(graph, len(batch))
    batch = workload.batch(lap_seconds, min(MOST_QUEUED_CALLS, affordable))
    return Launches("gated", batch, len(batch), queueing * len(batch))


def _sample(launches: Launches, workload: Workload) -> Measurement:
    overhead = launches.overhead(workload.before_sample)
    samples, states = [], []
    for _ in range(1 + SAMPLES):  # the first is a warm-up
        seconds = launches.seconds_a_call(workload.before_sample)
        samples.append(seconds - overhead)
        states.append(gpu_state())
        # Without rests the GPU reaches its power cap within 0.1 s, and its clock falls.
        time.sleep(min(REST_PER_BUSY_SECOND * seconds * launches.number, LONGEST_REST_SECONDS))
    return Measurement(
        samples=samples[1:],
        number=launches.number,
        method=launches.method,
        card=worst_state(states[1:]),
    )


def _with_gpu_state(measurement: Measurement) -> Measurement:
    return dataclasses.replace(measurement, card=gpu_state())

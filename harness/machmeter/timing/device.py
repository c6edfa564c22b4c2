"""Times GPU work as a graph if it can, and else by a trace of its kernels."""

import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from machmeter.core import SAMPLES, Call, GpuState, Measurement
from machmeter.core.flags import NO_TRACE, NOT_CROSS_CHECKED, ONE_STREAM, OVERLAP, WAITS
from machmeter.gpu.cupti import NoTrace, attachment
from machmeter.gpu.device import gpu_state, gpus_in_use, synchronise_every_gpu
from machmeter.gpu.nvml import worst_state
from machmeter.timing import trace
from machmeter.timing.blocking import QueueDrained, sees_all_streams
from machmeter.timing.clock import clock, last_mhz, rest
from machmeter.timing.cross_check import disagreement
from machmeter.timing.host import time_on_host
from machmeter.timing.launches import MOST_QUEUED_CALLS, Launcher, Launches, gap
from machmeter.timing.sustained import time_sustained
from machmeter.timing.workload import Workload, run_all

SHORTEST_KERNEL_SECONDS = 2e-7  # an empty one takes 0.5 µs
RETRY_PAUSES = (0.1, 0.4)


def time_on_device(
    workload: Workload, *, allow_graph: bool = True, sustained: bool = False
) -> Measurement:
    with contextlib.suppress(QueueDrained):
        gap()
    launcher, flags = Launcher(workload), list[str]()
    if allow_graph and (found := _as_a_graph(launcher, flags)):
        launches, measurement = found
    else:
        flags += [WAITS] * launcher.waits()
        launches = launcher.on_stream()
        try:
            measurement = _by_trace(launcher, launches.calls, briefly=sustained)
        except NoTrace:
            measurement = time_until_done(workload)
            return replace(measurement, flags=(*measurement.flags, *flags, NO_TRACE))
    if measurement.median < SHORTEST_KERNEL_SECONDS:  # it gives the GPU no work
        return time_until_done(workload)
    if sustained:
        steady = time_sustained(launches, workload.before_sample)
        measurement = replace(steady, kernels=measurement.kernels)
    untimed = workload.calls[launches.number :]
    workload.after_timing(lambda: run_all([launches.before_check, *launches.calls, *untimed]))
    return replace(measurement, flags=(*measurement.flags, *dict.fromkeys(flags)))


def time_until_done(workload: Workload) -> Measurement:
    """Takes the host's time from an idle GPU until it is idle again."""
    attachment.end()
    # Asking which GPUs are in use would be on the clock.
    idle = synchronise_every_gpu if gpus_in_use()[1:] else torch.cuda.synchronize
    return retry_while_disturbed(
        lambda: _with_gpu_state(time_on_host(workload, drain=idle, wait=idle))
    )


def time_enqueue(workload: Workload) -> Measurement:
    """Takes the host's time in the calls alone, with room in the launch queue."""
    attachment.end()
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
    unknown = measurement.card.unknown if measurement.card else ()
    return replace(measurement, flags=measurement.flags + flags + unknown)


def _by_trace(launcher: Launcher, batch: Sequence[Call], *, briefly: bool) -> Measurement:
    workload, busy = launcher.workload, launcher.most_seconds_a_call * len(batch)
    attempt = functools.partial(trace.time_by_trace, workload, batch, busy)
    if briefly:
        return attempt()
    wall = trace.wall_seconds(workload)
    return replace(retry_while_disturbed(attempt), wall_seconds=wall)


def _as_a_graph(launcher: Launcher, flags: list[str]) -> tuple[Launches, Measurement] | None:
    """Gives None if no graph holds the call truly. It adds the reasons to `flags`."""
    with contextlib.suppress(QueueDrained):
        found = _cross_checked(launcher, flags)
        if found and gap().has_changed():  # some samples may have had the old gap
            flags.clear()
            found = _cross_checked(launcher, flags)
        flags += [ONE_STREAM] * bool(found and not sees_all_streams())
        return found
    return None


def _cross_checked(launcher: Launcher, flags: list[str]) -> tuple[Launches, Measurement] | None:
    launches = launcher.in_graph()
    while launches:
        measurement = retry_while_disturbed(functools.partial(_sample, launches, launcher.workload))
        if not launcher.fits_the_queue:
            flags.append(NOT_CROSS_CHECKED)
            return launches, measurement
        if not (flag := disagreement(launcher, launches, measurement)):
            return launches, measurement
        flags.append(flag)
        launches = launcher.in_graph(1) if flag == OVERLAP and launches.number > 1 else None
    return None


def _sample(launches: Launches, workload: Workload) -> Measurement:
    overhead = launches.overhead(workload.before_sample)
    clock().begin_measurement()
    taken: list[tuple[float, float, GpuState]] = []
    while len(taken) < 1 + SAMPLES:  # the first is a warm-up
        seconds, mhz = launches.seconds_a_call(workload.before_sample), last_mhz()
        state = gpu_state()
        rest(seconds * launches.number)
        if clock().accepts(mhz):
            taken.append((seconds - overhead, mhz, state))
    samples, clocks, states = zip(*taken[1:], strict=True)
    return Measurement(
        samples=list(samples),
        number=launches.number,
        method="graph",
        card=worst_state(states),
        clock_mhz=round(statistics.median(clocks), 1),
    )


def _with_gpu_state(measurement: Measurement) -> Measurement:
    return replace(measurement, card=gpu_state())

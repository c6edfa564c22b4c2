"""Times any call by how long the GPU is busy with its kernels and copies."""

import statistics
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from machmeter.core import SAMPLES, Call, GpuState, Kernel, Measurement
from machmeter.gpu.cupti import Activity, NoTrace, tracing
from machmeter.gpu.device import gpu_state
from machmeter.gpu.nvml import worst_state
from machmeter.timing.clock import BLOCKING_KERNEL, block_for, clock, last_mhz, last_start, rest
from machmeter.timing.host import host_seconds
from machmeter.timing.placement import reset_scheduler
from machmeter.timing.workload import Workload

MARK_SECONDS = 1e-4  # long enough to show the clock


class Lap(NamedTuple):
    start: int
    """The GPU's own timer read so many nanoseconds at its first mark."""
    mhz: float
    state: GpuState
    is_kept: bool


def wall_seconds(workload: Workload) -> float:
    """From an idle GPU until it is idle again, for one call. Tracing would slow the host."""

    def once(call: Call) -> float:
        workload.before_sample()
        torch.cuda.synchronize()
        rest(seconds := host_seconds([call], torch.cuda.synchronize))
        return seconds

    return statistics.median(map(once, [workload.calls[0]] * SAMPLES))


def time_by_trace(workload: Workload, batch: Sequence[Call], most_busy: float) -> Measurement:
    """Each call starts on an idle GPU, so that none can overlap the one before."""
    laps: list[Lap] = []
    clock().begin_measurement()
    with tracing() as activities:
        while sum(lap.is_kept for lap in laps) < 1 + SAMPLES:  # the first is a warm-up
            laps.append(_lap(workload, batch, most_busy))
    marks = [place for place, each in enumerate(activities) if each.name == BLOCKING_KERNEL]
    if len(marks) != 2 * len(laps) or not activities[0].start:
        raise NoTrace("CUPTI has lost records")
    first, last = activities[marks[0]], activities[marks[-2]]
    unit = (laps[-1].start - laps[0].start) / (last.start - first.start) / 1e9
    kept = [
        (lap, [each for each in activities[start + 1 : end] if each.device == first.device])
        for lap, start, end in zip(laps, marks[::2], marks[1::2], strict=True)
        if lap.is_kept
    ][1:]
    return Measurement(
        samples=[unit * busy_time(work) / len(batch) for _, work in kept],
        number=len(batch),
        method="trace",
        card=worst_state([lap.state for lap, _ in kept]),
        clock_mhz=round(statistics.median(lap.mhz for lap, _ in kept), 1),
        kernels=_kernels(kept[-1][1], len(batch)),
    )


def busy_time(work: Sequence[Activity]) -> int:
    """Work that overlaps counts once. It must be in order of its starts."""
    total = reached = 0
    for each in work:
        total += max(each.end - max(each.start, reached), 0)
        reached = max(reached, each.end)
    return total


def _lap(workload: Workload, batch: Sequence[Call], most_busy: float) -> Lap:
    """A blocking kernel marks each end, so that a reset or an eviction is left out."""
    workload.before_sample()
    torch.cuda.synchronize()
    reset_scheduler()
    block_for(MARK_SECONDS)
    torch.cuda.synchronize()
    start, mhz, began = last_start(), last_mhz(), time.perf_counter()
    for call in batch:
        call()
        torch.cuda.synchronize()
    block_for(MARK_SECONDS)
    seconds, state = time.perf_counter() - began, gpu_state()
    rest(min(seconds, most_busy))
    return Lap(start, mhz, state, clock().accepts(mhz))


def _kernels(work: Sequence[Activity], calls: int) -> tuple[Kernel, ...]:
    counts = Counter(each._replace(start=0, end=0) for each in work)
    return tuple(replace(each.as_kernel(), launches=-(-n // calls)) for each, n in counts.items())

"""CUDA events behind a gate: the GPU waits while the host queues work, so host time is left out."""

from collections.abc import Sequence

import torch

from machmeter.core import Call
from machmeter.timing.host import host_seconds
from machmeter.timing.placement import reset_scheduler
from machmeter.timing.streams import across_all_streams
from machmeter.timing.workload import nothing

CYCLES_PER_SECOND = 2e9  # near enough: a gate that proves too short is tried again
SHORTEST_GATE_SECONDS = 3e-4
ATTEMPTS = 3


class GateOpened(Exception):
    """The host could not queue the calls ahead of the GPU. They must wait for it."""


def gated_seconds(
    calls: Sequence[Call], queueing: float, *, before: Call = nothing, all_streams: bool = False
) -> float:
    """Device time of the calls, which should take the host `queueing` seconds.

    The gate is a kernel that spins for a set time. It needs nothing from the host to open, so a
    call that synchronises cannot deadlock on it.
    """
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    if all_streams:
        calls = across_all_streams(calls, after=start)
    for attempt in range(ATTEMPTS):
        before()
        reset_scheduler()
        delay = (SHORTEST_GATE_SECONDS + 1.5 * queueing) * 4**attempt
        torch.cuda._sleep(int(delay * CYCLES_PER_SECOND))
        host_seconds([start.record, *calls, stop.record])
        held = not start.query()
        stop.synchronize()
        if held:
            return float(start.elapsed_time(stop)) / 1000
    raise GateOpened

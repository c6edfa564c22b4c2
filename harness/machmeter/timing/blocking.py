"""A blocking kernel holds the GPU while the host queues work, so the events leave host time out."""

from collections.abc import Sequence

import torch

from machmeter.core import Call
from machmeter.gpu.driver import call_driver, driver_is_at_least
from machmeter.timing.clock import block_for, clock, last_mhz
from machmeter.timing.host import host_seconds
from machmeter.timing.placement import reset_scheduler
from machmeter.timing.workload import nothing

SHORTEST_BLOCK_SECONDS = 3e-4
ATTEMPTS = 3
CONTEXT_EVENTS_SINCE = 12050  # CUDA 12.5, driver 555


class QueueDrained(Exception):
    """The host could not queue the calls ahead of the GPU. They must wait for it."""


def queued_seconds(
    calls: Sequence[Call], queueing: float, *, before: Call = nothing, all_streams: bool = False
) -> float:
    """Returns the device time of the calls, which should take the host `queueing` seconds.

    The blocking kernel spins for a set time. It needs nothing from the host to end, so a
    call that synchronises cannot deadlock on it.
    """
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    if all_streams:
        calls = across_all_streams(calls, after=start)
    for attempt in range(ATTEMPTS):
        before()
        reset_scheduler()
        block_for((SHORTEST_BLOCK_SECONDS + 1.5 * queueing) * 4**attempt)
        host_seconds([start.record, *calls, stop.record])
        held = not start.query()
        stop.synchronize()
        clock().note(last_mhz())
        if held:
            return float(start.elapsed_time(stop)) / 1000
    raise QueueDrained


def sees_all_streams() -> bool:
    return driver_is_at_least(CONTEXT_EVENTS_SINCE)


def across_all_streams(calls: Sequence[Call], after: torch.cuda.Event) -> Sequence[Call]:
    """Wraps the calls so that no stream starts before `after`, and this one waits for all."""
    if not sees_all_streams():
        return calls
    (context,) = call_driver("cuCtxGetCurrent")
    everything = torch.cuda.Event()
    everything.record()  # torch makes the CUDA event when it is first recorded
    return [
        lambda: call_driver("cuCtxWaitEvent", context, after.cuda_event),
        *calls,
        lambda: call_driver("cuCtxRecordEvent", context, everything.cuda_event),
        everything.wait,
    ]

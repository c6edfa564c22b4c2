"""Brings work on other streams between the timing events."""

from collections.abc import Sequence

import torch

from machmeter.core import Call
from machmeter.timing.driver import call_driver

CONTEXT_EVENTS_SINCE = 12050  # CUDA 12.5, driver 555


def sees_all_streams() -> bool:
    return bool(call_driver("cuDriverGetVersion")[0] >= CONTEXT_EVENTS_SINCE)


def across_all_streams(calls: Sequence[Call], after: torch.cuda.Event) -> Sequence[Call]:
    """The calls, such that no stream starts before `after` and the current one waits for all."""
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

"""Brings work on other streams between the timing events."""

import importlib
from collections.abc import Sequence
from typing import Any

import torch

from machmeter.core import Call

CONTEXT_EVENTS_SINCE = 12050  # CUDA 12.5, driver 555


def sees_all_streams() -> bool:
    return bool(_checked(_driver().cuDriverGetVersion())[0] >= CONTEXT_EVENTS_SINCE)


def across_all_streams(calls: Sequence[Call], after: torch.cuda.Event) -> Sequence[Call]:
    """The calls, such that no stream starts before `after` and the current one waits for all."""
    if not sees_all_streams():
        return calls
    driver = _driver()
    (context,) = _checked(driver.cuCtxGetCurrent())
    everything = torch.cuda.Event()
    everything.record()  # torch makes the CUDA event when it is first recorded
    return [
        lambda: _checked(driver.cuCtxWaitEvent(context, after.cuda_event)),
        *calls,
        lambda: _checked(driver.cuCtxRecordEvent(context, everything.cuda_event)),
        everything.wait,
    ]


def _driver() -> Any:
    return importlib.import_module("cuda.bindings.driver")  # not installed off Linux


def _checked(answer: tuple[Any, ...]) -> tuple[Any, ...]:
    if answer[0] != 0:
        raise RuntimeError(f"CUDA error: {answer[0].name}")
    return answer[1:]

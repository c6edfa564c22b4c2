"""Waits for the SMs' clock to recover from earlier work.

After a burst of heavy matmuls, such as another row's validation, an H100 can stay 20% slower for a
while. NVML then gives no throttle reason, and its reading of the clock lags.
"""

import functools
import time

import torch

from machmeter.gpu.torch_private import spin
from machmeter.timing.blocking import queued_seconds

SPIN_CYCLES, QUEUEING_SECONDS = 1_000_000, 5e-5
SLACK = 0.005  # the clock moves in steps of about 0.75%
PAUSE_SECONDS, MOST_PAUSES = 0.02, 25


class Clock:
    """It is read by timing a kernel that spins for a set number of cycles."""

    def __init__(self) -> None:
        self._usual = _spin_seconds()

    def wait_for_recovery(self) -> None:
        """A clock that stays low, as that of a GPU which has warmed up, becomes the usual one."""
        for _ in range(MOST_PAUSES):
            if (seconds := _spin_seconds()) <= self._usual * (1 + SLACK):
                self._usual = min(self._usual, seconds)
                return
            time.sleep(PAUSE_SECONDS)
        self._usual = seconds


def clock() -> Clock:
    """The first call should come before any heavy work."""
    return _clock_of(torch.cuda.current_device())


@functools.cache
def _clock_of(device_index: int) -> Clock:
    return Clock()


def _spin_seconds() -> float:
    return min(queued_seconds([lambda: spin(SPIN_CYCLES)], QUEUEING_SECONDS) for _ in range(2))

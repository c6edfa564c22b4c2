"""Every call to a private function of torch, so that a new release can break only this module."""

import contextlib
from collections.abc import Callable

import torch

spin: Callable[[int], None] = torch.cuda._sleep  # launches a kernel that takes so many cycles
scaled_mm = torch._scaled_mm


def end_allocating_to(pool: "torch.cuda._POOL_HANDLE") -> None:
    with contextlib.suppress(RuntimeError):  # newer releases have ended it themselves
        torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)

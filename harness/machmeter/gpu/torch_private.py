"""Every call to a private function of torch, so that a new release can break only this module."""

import contextlib
from collections.abc import Callable

import torch

spin: Callable[[int], None] = torch.cuda._sleep  # launches a kernel that takes so many cycles
scaled_mm = torch._scaled_mm


def abandon_pool(pool: "torch.cuda._POOL_HANDLE") -> None:
    """After a capture that failed, lets torch's allocator free what the capture had allocated."""
    with contextlib.suppress(RuntimeError):  # newer releases have done both themselves
        torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
        torch._C._cuda_releasePool(torch.cuda.current_device(), pool)

"""Starts every sample with the GPU's block scheduler in the same state.

The scheduler deals thread blocks to the GPU's GPCs in turn, from wherever it last
stopped. A kernel with more blocks than fit leaves that place to chance, and one that fits leaves it
as it was. So a process would keep one order for all its samples, and the next process another. On
an H100 the orders differ by up to 3% for a matmul of 5 µs.
"""

import functools
from typing import Any

import torch

from machmeter.gpu.driver import call_driver
from machmeter.gpu.ptx import launch_kernel, load_kernel

THREADS = 1024
# Blocks on SM 0 spin for 8,000 cycles, and all others for 32,000.
KERNEL = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry free_the_first() {
    .reg .pred is_first, is_early;
    .reg .u32 sm;
    .reg .u64 now, cycles, end;
    mov.u32 sm, %smid;
    setp.eq.u32 is_first, sm, 0;
    selp.u64 cycles, 8000, 32000, is_first;
    mov.u64 now, %clock64;
    add.u64 end, now, cycles;
spin:
    nanosleep.u32 200;
    mov.u64 now, %clock64;
    setp.lt.u64 is_early, now, end;
    @is_early bra spin;
    ret;
}
"""


def reset_scheduler() -> None:
    """Launch one block more than the GPU holds. The last must go to SM 0."""
    kernel, capacity = _load(torch.cuda.current_device())
    launch_kernel(kernel, capacity + 1, THREADS)


@functools.cache
def _load(device_index: int) -> tuple[Any, int]:
    """The kernel, and how many of its blocks run at once."""
    kernel = load_kernel(KERNEL, "free_the_first", device_index)
    (each,) = call_driver("cuOccupancyMaxActiveBlocksPerMultiprocessor", kernel, THREADS, 0)
    return kernel, each * torch.cuda.get_device_properties(device_index).multi_processor_count

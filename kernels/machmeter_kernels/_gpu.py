"""The sizes of the GPU that the rules for tiles and strategies depend on."""

import functools
from typing import NamedTuple

import torch

HOPPER = 9


class Limits(NamedTuple):
    sms: int
    shared_bytes: int
    has_tma: bool = False


H100 = Limits(132, 227 * 1024, True)
WITHOUT_A_GPU = H100._replace(has_tma=False)  # Triton's interpreter cannot run CUDA C++


def limits(device: torch.device) -> Limits:
    return _ask(device) if device.type == "cuda" else WITHOUT_A_GPU


@functools.cache
def _ask(device: torch.device) -> Limits:
    gpu = torch.cuda.get_device_properties(device)
    shared_bytes = gpu.shared_memory_per_block_optin  # type: ignore
    # Later GPUs have TMA too, but its tiles are sized for Hopper's shared memory and tensor cores.
    return Limits(gpu.multi_processor_count, shared_bytes, has_tma=gpu.major == HOPPER)

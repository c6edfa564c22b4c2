"""The physical limits of the GPU, which no right answer can exceed."""

import math
from dataclasses import dataclass

import torch

from machmeter.core import FLOAT8
from machmeter.gpu import nvml
from machmeter.gpu.device import gpu_uuid

# Dense FLOPs per SM and clock cycle, by compute capability, from NVIDIA's architecture papers.
FLOPS_PER_CLOCK = {
    (8, 0): {"float16": 2048, "bfloat16": 2048, "tf32": 1024, "float32": 128, "float64": 128},
    (9, 0): {"float16": 4096, "bfloat16": 4096, "tf32": 2048, "float32": 256, "float64": 256,
             FLOAT8: 8192},
}  # fmt: skip


@dataclass(frozen=True)
class Peaks:
    """Physical limits at the highest clocks. Infinite where unknown."""

    flops_per_second: float
    bytes_per_second: float
    l2_bytes: int


def physical_peaks(precision: str) -> Peaks:
    properties = torch.cuda.get_device_properties()
    sm_hz, bytes_per_second = nvml.top_speeds(gpu_uuid())
    per_clock = FLOPS_PER_CLOCK.get((properties.major, properties.minor), {})
    flops = per_clock.get(precision, math.inf) * properties.multi_processor_count * sm_hz
    return Peaks(flops, bytes_per_second, properties.L2_cache_size)

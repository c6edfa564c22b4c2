"""What the hardware allows: how much fits in memory, and how fast a call can possibly be."""

import math
from dataclasses import dataclass

import psutil
import torch

from machmeter import card
from machmeter.core import FLOAT8, Cache, Case, Measurement, Operation
from machmeter.devices import card_uuid
from machmeter.errors import ImpossibleRate, TooLarge
from machmeter.timing import cold

# Dense FLOPs a multiprocessor a clock, by compute capability, from NVIDIA's architecture papers.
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


def card_peaks(precision: str) -> Peaks:
    properties = torch.cuda.get_device_properties()
    sm_hz, bytes_per_second = card.top_speeds(card_uuid())
    per_clock = FLOPS_PER_CLOCK.get((properties.major, properties.minor), {})
    flops = per_clock.get(precision, math.inf) * properties.multi_processor_count * sm_hz
    return Peaks(flops, bytes_per_second, properties.L2_cache_size)


def check_rate(
    operation: Operation, case: Case, cache: Cache, measurement: Measurement, peaks: Peaks
) -> None:
    """Right answers that come faster than physics allows mean that timed calls skipped work."""
    # L2 can hold part of a hot call's traffic, and put off the last writes of a cold sample.
    spared = peaks.l2_bytes / (1 if cache == "hot" else measurement.number)
    for amount, peak, unit in (
        (operation.flops(case), peaks.flops_per_second, "TFLOP/s"),
        (operation.bytes_moved(case) - spared, peaks.bytes_per_second, "TB/s"),
    ):
        if (rate := amount / measurement.median) > peak:
            raise ImpossibleRate(
                f"{case.label}: {rate / 1e12:.3g} {unit} is above the card's physical peak of "
                f"{peak / 1e12:.3g}, so the timed calls cannot have done all the work"
            )


def bytes_needed(operation: Operation, case: Case, cache: Cache) -> int:
    """Operands, and validation at its peak."""
    *inputs, out = (layout.span for layout in operation.layouts(case))
    copies = cold.copies_needed(operation.bytes_moved(case)) if cache == "cold" else 1
    # Twice: a snapshot of each input, or a mask over the output.
    needed = (
        2 * copies * (sum(inputs) * case.torch_dtype.itemsize + out * case.output_dtype.itemsize)
    )
    if operation.bound is not None:
        # In float64: each input, its square and einsum's copy; reference, bound and errors.
        needed += 8 * (3 * sum(inputs) + (3 + copies) * out)
    return needed + (cold.evicting_bytes() if cache == "cold" else 0)


def check_memory(operation: Operation, case: Case, device: str, cache: Cache) -> None:
    needed = bytes_needed(operation, case, cache)
    if device == "cuda":
        torch.cuda.empty_cache()
        where, free = "GPU", torch.cuda.mem_get_info()[0]
    else:
        where, free = "host", psutil.virtual_memory().available
    if needed > free:
        raise TooLarge(
            f"{case.label} is too large for the {where}: with validation it needs {needed:,} "
            f"bytes, and {free:,} are free"
        )

"""Keeps operands out of L2 without putting the eviction in the figure."""

import math
from collections.abc import Sequence

import torch

from machmeter.core import Call
from machmeter.gpu import arena, persisting
from machmeter.timing.workload import Workload

EVICTING_L2_MULTIPLE = 3
MOST_COPIES = 64


def copies_needed(bytes_per_call: int) -> int:
    """How many sets of operands to rotate through."""
    return min(_copies_that_evict(bytes_per_call), MOST_COPIES)


def cold_workload(calls: Sequence[Call], bytes_per_call: int | None = None) -> Workload:
    """Evict before each sample. A set is used again within it only if the others displace it."""
    with arena.for_operands():
        filler = torch.empty(evicting_bytes(), dtype=torch.uint8, device="cuda")

    def evict() -> None:
        persisting.release_lines()
        # Writing leaves L2 as earlier work would. After reading, a call could park its whole output
        # there and never pay for a write-back: a 4096² copy would read 10% too fast.
        filler.zero_()

    return Workload(
        calls,
        before_sample=evict,
        one_lap=bytes_per_call is None or len(calls) < _copies_that_evict(bytes_per_call),
    )


def _copies_that_evict(bytes_per_call: int) -> int:
    return 1 + math.ceil(evicting_bytes() / max(bytes_per_call, 1))


def evicting_bytes() -> int:
    return EVICTING_L2_MULTIPLE * int(torch.cuda.get_device_properties().L2_cache_size)

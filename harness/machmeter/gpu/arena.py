"""Gives a row's buffers the same place in the GPU's memory, whatever else has been allocated.

A kernel's time depends on which DRAM banks and L2 slices its buffers share, and so on their
physical pages. A worker takes its pages once, before the code under test can take any.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch

from machmeter.gpu.device import timing_stream

LARGEST_BYTES, LARGEST_SHARE = 4 * 2**30, 1 / 16  # of each of the two pools
SMALL_BYTES, SMALL_BLOCKS = 2**20, 32  # torch keeps blocks up to this size in segments apart


@dataclass
class _Arena:
    operands: "torch.cuda.MemPool"
    graphs: "torch.cuda._POOL_HANDLE | None"
    anchor: torch.cuda.CUDAGraph
    """torch frees a graph's pool with the last graph that uses it."""
    usage: tuple[int, int] = (0, 0)


_arena: _Arena | None = None


def reserve() -> None:
    """The memory is held until the process ends, so only a worker calls this."""
    global _arena
    if _arena:
        return
    size = min(LARGEST_BYTES, int(LARGEST_SHARE * torch.cuda.mem_get_info()[0]))
    pool = torch.cuda.graph_pool_handle()
    made = _Arena(torch.cuda.MemPool(), pool, torch.cuda.CUDAGraph())
    with timing_stream():  # torch reuses a block only on the stream that allocated it
        with torch.cuda.use_mem_pool(made.operands):
            _fill_cache(size)
        made.anchor.capture_begin(pool=pool)
        _fill_cache(size)[0].zero_()  # torch would warn of an empty graph
        made.anchor.capture_end()
    made.usage, _arena = _usage(made), made


def for_operands() -> AbstractContextManager[None]:
    """Within this, a tensor on the timing stream comes from the arena, if there is one."""
    return torch.cuda.use_mem_pool(_arena.operands) if _arena else nullcontext()


def graph_pool() -> "torch.cuda._POOL_HANDLE":
    """The pool for what a call allocates while it is captured, such as its output."""
    return (_arena and _arena.graphs) or torch.cuda.graph_pool_handle()


def give_up_graph_pool() -> None:
    """After a capture that CUDA has voided, torch refuses to capture into the same pool."""
    if _arena:
        _arena.graphs = None


def is_as_reserved() -> bool:
    """A block that is still held, or a segment that was added, would move the next row's."""
    return not _arena or (bool(_arena.graphs) and _usage(_arena) == _arena.usage)


def _fill_cache(size: int) -> list[torch.Tensor]:
    sizes = [*[SMALL_BYTES] * SMALL_BLOCKS, size]
    return [torch.empty(each, dtype=torch.uint8, device="cuda") for each in sizes]


def _usage(arena: _Arena) -> tuple[int, int]:
    pools = (arena.operands.id, arena.graphs)
    segments = [each for each in torch.cuda.memory_snapshot() if each["segment_pool_id"] in pools]
    total, held = (sum(each[key] for each in segments) for key in ("total_size", "allocated_size"))
    return total, held

"""Records calls in a CUDA graph, where they allow it."""

import warnings
from collections.abc import Sequence

import torch

from machmeter.core import Call
from machmeter.gpu.torch_private import end_allocating_to
from machmeter.timing.blocking import queued_seconds
from machmeter.timing.workload import run_all

CAPTURE_SECONDS = 1e-3  # host time to begin and end one
# Between events, nothing at all still takes a few microseconds.
MOST_ESCAPED_SECONDS = 20e-6


def capture(calls: Sequence[Call]) -> torch.cuda.CUDAGraph | None:
    """Returns None if they cannot be captured. They have run before, so an error is a refusal."""
    graph = torch.cuda.CUDAGraph(keep_graph=True)  # made ready to launch at its first replay
    pool = torch.cuda.graph_pool_handle()
    captured = True
    graph.capture_begin(pool=pool, capture_error_mode="relaxed")
    try:
        run_all(calls)
    except Exception:
        captured = False
    finally:
        captured &= _end_capture(graph, pool)
    return graph if captured else None


def capture_whole(calls: Sequence[Call], queueing: float) -> torch.cuda.CUDAGraph | None:
    """This is like `capture`, but also returns None if the graph lacks some of the work.

    Capturing runs nothing, so any device time that it takes is work sent to another stream.
    """
    graphs: list[torch.cuda.CUDAGraph | None] = []
    escaped = queued_seconds(
        [lambda: graphs.append(capture(calls))], queueing + CAPTURE_SECONDS, all_streams=True
    )
    return graphs[-1] if escaped <= MOST_ESCAPED_SECONDS else None


def _end_capture(graph: torch.cuda.CUDAGraph, pool: "torch.cuda._POOL_HANDLE") -> bool:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The CUDA Graph is empty")
            graph.capture_end()
    except RuntimeError:
        _recover(pool)
        return False
    return True


def _recover(pool: "torch.cuda._POOL_HANDLE") -> None:
    """When CUDA voids a capture, torch's allocator and generator think that it is still going."""
    end_allocating_to(pool)
    capture([])

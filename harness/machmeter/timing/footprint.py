"""What a GPU call costs besides its device time, and what it launches. It is read off the clock."""

import contextlib
import importlib
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch

from machmeter.core import Call, Kernel, Measurement
from machmeter.gpu import cupti, graphs
from machmeter.timing.blocking import QueueDrained
from machmeter.timing.capture import capture_whole
from machmeter.timing.host import host_seconds
from machmeter.timing.workload import nothing

HOST_SAMPLES = 15
MOST_CALLS = 8  # so that the launch queue never fills
SAMPLE_SECONDS = 1e-3


def with_footprint(
    measurement: Measurement, call: Call, reset: Call | None, *, uses_cupy: bool, with_code: bool
) -> Measurement:
    """The host time of a call that waits for the GPU includes the wait."""
    before = reset or nothing
    measurement = replace(measurement, extra_bytes=_extra_bytes(call, before, uses_cupy))
    if measurement.method == "host":
        return measurement
    count = 1 if reset else min(MOST_CALLS, 1 + int(SAMPLE_SECONDS / measurement.median))
    on_host, reference = _host_times(call, count, before)
    kernels = _kernels(call, on_host, before) if measurement.method == "graph" else None
    if (kernels := kernels or measurement.kernels) and with_code:
        before()
        code = cupti.machine_code(call)
        kernels = tuple(replace(each, code=code.get(each.name, "")) for each in kernels)
    return replace(
        measurement,
        host_seconds=on_host,
        host_reference_seconds=reference,
        kernels=kernels,
    )


def _host_times(call: Call, count: int, before: Call) -> tuple[float, float]:
    """The call's, and that of a tiny copy by torch in turn with it.

    A shared host's speed changes twofold within milliseconds, but the ratio of the two does not.
    """
    source, out = torch.empty(2, 2, 2, device="cuda")
    copies = [lambda: out.copy_(source.T)] * count
    pairs = [
        (_queueing([call] * count, before), _queueing(copies, nothing)) for _ in range(HOST_SAMPLES)
    ]
    on_host = statistics.median(own for own, _ in pairs)
    return on_host, on_host / statistics.median(own / copying for own, copying in pairs)


def _queueing(calls: Sequence[Call], before: Call) -> float:
    before()
    torch.cuda.synchronize()
    return host_seconds(calls) / len(calls)


def _extra_bytes(call: Call, before: Call, uses_cupy: bool) -> int:
    before()
    pools = [importlib.import_module("cupy").get_default_memory_pool()] if uses_cupy else []
    for pool in pools:  # CuPy records no peak, but an empty pool grows to it
        pool.free_all_blocks()
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated() + sum(pool.total_bytes() for pool in pools)
    call()
    return int(torch.cuda.max_memory_allocated() + sum(pool.total_bytes() for pool in pools) - held)


def _kernels(call: Call, queueing: float, before: Call) -> tuple[Kernel, ...] | None:
    with contextlib.suppress(QueueDrained, RuntimeError):  # what the driver cannot say is unknown
        if graph := capture_whole([call], queueing, before):
            launches = Counter(graphs.kernels_of(graph.raw_cuda_graph()))
            return tuple(replace(kernel, launches=count) for kernel, count in launches.items())
    return None

"""Estimates the time of each division of Hopper's matmul, so that the quickest can be chosen."""

import math
from typing import NamedTuple

from machmeter_kernels._tma_division import Division, Operand, Problem, UsableSms, divisions
from machmeter_kernels._tma_tile import STEP_BYTES


class Work(NamedTuple):
    """What a division does, counted in the units that `COSTS` has the price of."""

    # Each step of a thread block waits for the slowest of these five groups.
    products: float
    float8_additions: float
    # Shared memory
    lines_read: float
    # Its SM's TMA
    step: float
    overhanging_lines: float
    # L2, which serves all the SMs
    requests: float
    requests_off_128: float
    requests_off_32: float
    # The memory's latency
    waits: float

    # Each tile is then stored.
    chunks: float
    stored_singly: float
    stored_by_columns: float

    # These come once.
    last_tile_bytes: float
    memory_bytes: float
    launch: float
    whole_sm: float
    multicast: float
    split_in_cluster: float
    gathered_bytes: float
    split_through_memory: float
    partial_bytes: float


# In µs, as `make tile_costs` fitted them.
COSTS = Work(
    products=1.56e-05, float8_additions=1.17e-05, lines_read=0.000522, step=0.0977,
    overhanging_lines=0.000277, requests=8.32e-06, requests_off_128=5.5e-06,
    requests_off_32=1.43e-05, waits=0.558, chunks=0.0742, stored_singly=0.0002,
    stored_by_columns=3.03e-05, last_tile_bytes=1.6e-05, memory_bytes=3.42e-07, launch=2.51,
    whole_sm=0.0953, multicast=0.0431, split_in_cluster=0.647, gathered_bytes=3.84e-05,
    split_through_memory=1.22, partial_bytes=3.4e-07,
)  # fmt: skip
# Units that work at once still delay each other, so their times combine as a norm of this order.
NORM = 2.5
# A line that many thread blocks read at once costs each of them less, by this power of their count.
READERS_DISCOUNT = -0.08


class Schedule(NamedTuple):
    """For the busiest SM."""

    steps: float
    stores: float


def divide_work(problem: Problem, sms: UsableSms) -> Division:
    return min(divisions(problem, sms), key=lambda each: microseconds(*count(problem, each, sms)))


def microseconds(work: Work, schedule: Schedule, costs: Work = COSTS) -> float:
    time = Work(*(amount * cost for amount, cost in zip(work, costs, strict=True)))
    step = _together(
        time.products + time.float8_additions,
        time.lines_read,
        time.step + time.overhanging_lines,
        time.requests + time.requests_off_128 + time.requests_off_32,
        time.waits,
    )
    store = time.chunks + time.stored_singly + time.stored_by_columns
    busy = schedule.steps * step + schedule.stores * store + time.last_tile_bytes
    start = time.launch + time.whole_sm + time.multicast
    adding = time.split_in_cluster + time.gathered_bytes
    adding += time.split_through_memory + time.partial_bytes
    return start + _together(busy, time.memory_bytes) + adding


def _together(*times: float) -> float:
    total: float = sum(time**NORM for time in times) ** (1 / NORM)
    return total


def count(problem: Problem, division: Division, sms: UsableSms) -> tuple[Work, Schedule]:
    tile, transposed, splits = division
    p = problem.transposed() if transposed else problem
    blocks, (down, across) = p.blocks(tile) * splits, p.clusters(tile)
    waves = math.ceil(blocks / sms[tile.cluster])
    at_once, running = min(waves, tile.resident), blocks / waves
    out_bytes, area, outputs = 4 if splits > 1 else 2, tile.m * tile.n, p.batch * p.m * p.n

    a, b = _lines(p.a, tile.m, p.m), _lines(p.b, tile.n, p.n)
    a_share, b_share = (
        running * min(readers, running) ** READERS_DISCOUNT / sharers
        for readers, sharers in ((across, tile.cluster_n), (down, tile.cluster_m))
    )
    requests = [of_a * a_share + of_b * b_share for of_a, of_b in zip(a, b, strict=True)]
    work = Work(
        products=area,
        float8_additions=(p.item_bytes == 1) * area / tile.warpgroups**2,
        lines_read=tile.m // 64 * (64 + tile.n),
        step=1 / at_once,
        overhanging_lines=_overhang(p.a, tile.m, p.m) + _overhang(p.b, tile.n, p.n),
        requests=requests[0],
        requests_off_128=requests[1],
        requests_off_32=requests[2],
        waits=1 / ((tile.stages(out_bytes) - 1) * at_once),
        chunks=area / (64 * tile.warpgroups * tile.chunk(out_bytes)),
        stored_singly=(not p.tma_stores) * area / tile.warpgroups,
        stored_by_columns=(not p.out_by_rows) * area,
        last_tile_bytes=outputs * splits * tile.cluster_k * out_bytes / blocks,
        memory_bytes=p.batch * (p.m + p.n) * p.k * p.item_bytes + 2 * outputs,
        launch=1,
        whole_sm=tile.resident == 1,
        multicast=tile.cluster_m * tile.cluster_n > 1,
        split_in_cluster=tile.cluster_k > 1,
        gathered_bytes=(tile.cluster_k - 1) * area * 4,
        split_through_memory=splits > 1,
        partial_bytes=(splits > 1) * splits * outputs * 4,
    )
    steps = math.ceil(p.steps / (splits * tile.cluster_k))
    return work, Schedule(waves * steps, 1 + (waves - 1) / at_once)


def _lines(operand: Operand, side: int, extent: int) -> tuple[float, float, float]:
    """In a step: whole lines' worth, lines that start only on 32 bytes, and those only on 16."""
    side, width = min(side, extent), math.gcd(side, STEP_BYTES // 2)
    lines = side if operand.by_k else STEP_BYTES // 2 * math.ceil(side / width)
    return side, lines * (32 <= operand.alignment < STEP_BYTES), lines * (operand.alignment < 32)


def _overhang(operand: Operand, side: int, extent: int) -> float:
    """TMA is slow on a line that it must fill out with zeros."""
    return (not operand.by_k and extent < side) * STEP_BYTES // 2

"""A sample's calls as they reach the GPU, and what that way of launching adds to their time."""

import contextlib
import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch

from machmeter.core import Call, Method
from machmeter.gpu import graphs, persisting
from machmeter.gpu.torch_private import spin
from machmeter.timing.blocking import QueueDrained, queued_seconds
from machmeter.timing.capture import capture, capture_whole
from machmeter.timing.clock import clock, last_mhz, rest
from machmeter.timing.host import host_seconds
from machmeter.timing.workload import Workload, nothing

MOST_GRAPH_CALLS = 256
MOST_QUEUED_CALLS = 64  # the launch queue holds about a thousand kernels, and then blocks
LONGEST_QUEUEING_SECONDS = 0.05
STEADY_CALLS = 128
CALIBRATION_SAMPLES = 7
# The gap between kernels grows by 0.18 µs on an H100. Less is noise, and more is a disturbance.
LEAST_GROWTH_SECONDS, MOST_GROWTH_SECONDS = 5e-8, 3e-7
RELEASES_THAT_GROW_IT = 40  # an H100 needs between 6 and 15


def empty_kernel() -> None:
    spin(0)


class Gap:
    """The time of an empty kernel in a long graph, which is the least that any kernel takes.

    After a dozen launches beside the timing stream, the driver makes it longer for good. Launches
    on the default stream count, and so do releases of persisting lines. Figures are given as they
    would be before that, so that they do not depend on what ran earlier.
    """

    def __init__(self) -> None:
        self.least = self._latest = math.inf
        self._was_grown = False
        self.has_changed()

    def has_changed(self) -> bool:
        """Measures it again."""
        before = self._latest
        self._latest = _typical(_empty_kernels("graph", STEADY_CALLS), nothing)
        self.least = min(self.least, self._latest)
        return abs(self._latest - before) > LEAST_GROWTH_SECONDS

    def grow(self) -> None:
        """The correction is not exact, so all of a worker's rows should get it, not just some."""
        if not self._was_grown:
            for _ in range(RELEASES_THAT_GROW_IT):
                persisting.release_lines()
                torch.cuda.synchronize()
            self._was_grown = True
            self.has_changed()

    @property
    def growth(self) -> float:
        grown = self._latest - self.least
        return min(grown, MOST_GROWTH_SECONDS) if grown > LEAST_GROWTH_SECONDS else 0


def gap() -> Gap:
    """The first call must be on the timing stream, and should come early in the process."""
    return _gap_of(torch.cuda.current_device())


@functools.cache
def _gap_of(device_index: int) -> Gap:
    return Gap()


@dataclass(frozen=True)
class Launches:
    method: Method
    calls: Sequence[Call]
    number: int
    """How many of the user's calls they stand for."""
    queueing: float
    nodes: int = 0
    """In a graph, each call has this many."""
    has_memcpy: bool = False
    inner_gaps: float = 0
    """In a graph, each call has this many gaps between its own kernels."""
    before_check: Call = nothing

    @classmethod
    def of_graph(cls, graph: torch.cuda.CUDAGraph, number: int, before: Call = nothing) -> Self:
        for _ in range(2):  # the first launch builds and uploads it
            before()
            queueing = host_seconds([graph.replay])
        nodes = graphs.node_count(raw := graph.raw_cuda_graph()) // number
        has_memcpy, gaps = graphs.has_memcpy(raw, nodes), graphs.chain_length(raw) / number - 1
        return cls("graph", [graph.replay], number, queueing, nodes, has_memcpy, max(gaps, 0))

    def seconds_a_call(self, before: Call = nothing) -> float:
        everywhere = self.method == "stream"  # all of a graph's work ends with it
        seconds = queued_seconds(self.calls, self.queueing, before=before, all_streams=everywhere)
        return seconds / self.number

    def rested(self, before: Call) -> float:
        """This is like `seconds_a_call`, and then rests."""
        rest((seconds := self.seconds_a_call(before)) * self.number)
        return seconds

    def overhead(self, before: Call) -> float:
        """The launch overhead is the time in each call that is not the kernel's.

        It is how much longer an empty kernel takes when launched like this than in a long graph.
        """
        alike = _empty_kernels(self.method, self.number)
        return _typical(alike, before) - gap().least + self.inner_gaps * gap().growth


class Launcher:
    """Warms a workload up, and then launches it in each of the ways that it allows."""

    def __init__(self, workload: Workload) -> None:
        self.workload, calls = workload, workload.calls
        for _ in range(2):  # a first call may compile, which no blocking kernel would outlast
            workload.before_sample()
            torch.cuda.synchronize()
            queueing = host_seconds(calls)
        self._queueing = queueing / len(calls)
        self._lap_seconds, self.fits_the_queue = queueing, False
        with contextlib.suppress(QueueDrained):  # it waits for the GPU, or overfills the queue
            before = workload.before_sample
            self._lap_seconds = queued_seconds(calls, queueing, before=before, all_streams=True)
            self._lap_seconds *= min(1, last_mhz() / clock().usual_mhz)  # so that processes agree
            self.fits_the_queue = True

    @property
    def most_seconds_a_call(self) -> float:
        """The GPU is busy for no longer, as far as the warm-up could tell."""
        return self._lap_seconds / len(self.workload.calls) if self.fits_the_queue else math.inf

    def waits(self) -> bool:
        """Whether the host cannot get through one call while the GPU is held."""
        if self.fits_the_queue or len(self.workload.calls) == 1:
            return not self.fits_the_queue
        try:
            self.on_stream(1).seconds_a_call(self.workload.before_sample)
        except QueueDrained:
            return True
        return False

    def in_graph(self, most_calls: int = MOST_GRAPH_CALLS) -> Launches | None:
        batch, before = self._batch(most_calls), self.workload.before_sample
        with contextlib.suppress(QueueDrained):
            if graph := capture_whole(batch, self._queueing * len(batch), before):
                kept = self.workload.after_capture()
                return replace(Launches.of_graph(graph, len(batch), before), before_check=kept)
        return None

    def on_stream(self, most_calls: int = MOST_QUEUED_CALLS) -> Launches:
        batch = self._batch(most_calls)
        return Launches("stream", batch, len(batch), self._queueing * len(batch))

    def _batch(self, most_calls: int) -> Sequence[Call]:
        """It holds whole laps, unless a single call is asked for."""
        affordable = int(LONGEST_QUEUEING_SECONDS / self._queueing)
        batch = self.workload.batch(self._lap_seconds, min(most_calls, affordable))
        return batch[:1] if most_calls == 1 else batch


def _empty_kernels(method: Method, number: int) -> Launches:
    calls = [empty_kernel] * number
    if method == "stream":
        return Launches(method, calls, number, host_seconds(calls))
    graph = capture(calls)
    assert graph is not None
    return Launches.of_graph(graph, number)


def _typical(launches: Launches, before: Call) -> float:
    return statistics.median(launches.seconds_a_call(before) for _ in range(CALIBRATION_SAMPLES))

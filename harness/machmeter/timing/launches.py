"""A sample's calls as they reach the GPU, and what that way of launching adds to their time."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch

from machmeter.core import Call, Method
from machmeter.gpu.torch_private import spin
from machmeter.timing.blocking import queued_seconds
from machmeter.timing.capture import capture
from machmeter.timing.host import host_seconds
from machmeter.timing.workload import nothing

STEADY_CALLS = 128
CALIBRATION_SAMPLES = 7


def empty_kernel() -> None:
    spin(0)


@dataclass(frozen=True)
class Launches:
    method: Method
    calls: Sequence[Call]
    number: int
    """How many of the user's calls they stand for."""
    queueing: float

    @classmethod
    def of_graph(cls, graph: torch.cuda.CUDAGraph, number: int) -> Self:
        graph.replay()  # the first launch builds and uploads it
        return cls("graph", [graph.replay], number, host_seconds([graph.replay]))

    def seconds_a_call(self, before: Call = nothing) -> float:
        everywhere = self.method == "gated"  # a graph is known to hold all the work
        seconds = queued_seconds(self.calls, self.queueing, before=before, all_streams=everywhere)
        return seconds / self.number

    def overhead(self, before: Call) -> float:
        """The launch overhead is the time in each call that is not the kernel's.

        It is how much longer an empty kernel takes when launched like this than in a long graph.
        """
        alike = _empty_kernels(self.method, self.number)
        return _typical(alike, before) - _typical(_empty_kernels("graph", STEADY_CALLS), nothing)


def _empty_kernels(method: Method, number: int) -> Launches:
    calls = [empty_kernel] * number
    if method == "gated":
        return Launches(method, calls, number, host_seconds(calls))
    graph = capture(calls)
    assert graph is not None
    return Launches.of_graph(graph, number)


def _typical(launches: Launches, before: Call) -> float:
    return statistics.median(launches.seconds_a_call(before) for _ in range(CALIBRATION_SAMPLES))

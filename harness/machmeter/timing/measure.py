"""Times a bare callable. For a time that is validated too, see `machmeter.runner`."""

import dataclasses
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import get_args

import torch

from machmeter.core import Cache, Call, Measurement
from machmeter.core.errors import BadInput, check_choice
from machmeter.core.flags import ADVICE, CHANGES_INPUTS
from machmeter.gpu.device import choose_device, timing_stream
from machmeter.timing.cold import cold_workload
from machmeter.timing.device import time_on_device
from machmeter.timing.host import time_on_host
from machmeter.timing.in_place import changes_its_inputs
from machmeter.timing.workload import Workload


def measure(
    fn: Call, *, cache: Cache = "hot", device: str | None = None, reset: Call | None = None
) -> Measurement:
    """Time `fn` on the GPU ("cuda"), or by the host clock ("cpu", the default with no GPU).

    `reset` runs before each call, off the clock, to restore what the call changes.
    """
    for name, given in (("measure", fn), ("reset", fn if reset is None else reset)):
        if not callable(given):
            got = type(given).__name__
            raise TypeError(f"{name} needs a callable, such as a lambda, but got {got}")
    device = choose_device(device)
    check_cache(cache, device)
    with _on_the_gpu() if device == "cuda" else nullcontext():
        flags = (CHANGES_INPUTS,) if reset is None and changes_its_inputs(fn) else ()
        timer = time_on_device if device == "cuda" else time_on_host
        measurement = timer(_workload(fn, cache).with_reset(reset))
    measurement = dataclasses.replace(measurement, flags=measurement.flags + flags)
    for flag in filter(ADVICE.__contains__, measurement.flags):
        warnings.warn(f"{flag}: {ADVICE[flag]}", stacklevel=2)
    return measurement


def seconds_on_gpu(fn: Call) -> float:
    """For the harness's own calls, whose flags are no concern of the user's."""
    with _on_the_gpu():
        return time_on_device(Workload([fn])).median


def check_cache(cache: Cache, device: str) -> None:
    check_choice("cache state", cache, get_args(Cache))
    if cache == "cold" and device == "cpu":
        raise BadInput("cache='cold' is about a GPU's L2, and this run is on the CPU")


def _workload(fn: Call, cache: Cache) -> Workload:
    return cold_workload([fn]) if cache == "cold" else Workload([fn])


@contextmanager
def _on_the_gpu() -> Iterator[None]:
    reserved = torch.cuda.memory_reserved()
    with timing_stream():
        yield
    # Each graph had a pool of its own, which torch keeps but never uses again.
    if torch.cuda.memory_reserved() > reserved:
        torch.cuda.empty_cache()

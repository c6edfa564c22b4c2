"""Times a bare callable. For a time that is validated too, see `machmeter.runner`."""

from typing import get_args

from machmeter.core import Cache, Call, Measurement
from machmeter.core.errors import BadInput, check_choice
from machmeter.gpu.device import choose_device, timing_stream
from machmeter.timing.cold import cold_workload
from machmeter.timing.device import time_on_device
from machmeter.timing.host import time_on_host
from machmeter.timing.workload import Workload


def measure(fn: Call, *, cache: Cache = "hot", device: str | None = None) -> Measurement:
    """Time `fn` on the GPU ("cuda"), or by the host clock ("cpu", the default with no GPU)."""
    if not callable(fn):
        raise TypeError(f"measure needs a callable, such as a lambda, but got {type(fn).__name__}")
    device = choose_device(device)
    check_cache(cache, device)
    if device == "cpu":
        return time_on_host(Workload([fn]))
    with timing_stream():
        workload = cold_workload([fn]) if cache == "cold" else Workload([fn])
        return time_on_device(workload)


def check_cache(cache: Cache, device: str) -> None:
    check_choice("cache state", cache, get_args(Cache))
    if cache == "cold" and device == "cpu":
        raise BadInput("cache='cold' is about a GPU's L2, and this run is on the CPU")

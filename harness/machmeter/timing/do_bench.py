"""`measure` with the arguments and the units of Triton's `do_bench`."""

import statistics
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch

from machmeter.core import Call
from machmeter.core.errors import check_choice
from machmeter.gpu.device import choose_device
from machmeter.timing.measure import measure

SUMMARIES: dict[str, Callable[[list[float]], float | list[float]]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}


def do_bench(
    fn: Call,
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[torch.Tensor] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> float | list[float]:
    """Time `fn` in milliseconds, with a cold L2. The timer chooses its own `warmup` and `rep`."""
    check_choice("return_mode", return_mode, SUMMARIES)
    leaves = list(() if grad_to_none is None else grad_to_none)

    def with_no_gradients() -> None:
        for leaf in leaves:
            leaf.grad = None
        fn()

    on_gpu = choose_device(None) == "cuda"
    measured = measure(with_no_gradients if leaves else fn, cache="cold" if on_gpu else "hot")
    times = [1000 * seconds for seconds in measured.samples]
    if quantiles is None:
        return SUMMARIES[return_mode](times)
    found: list[float] = np.quantile(times, quantiles).tolist()
    return found[0] if len(found) == 1 else found

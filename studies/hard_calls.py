"""`make hard_calls`: `measure` against CUPTI, on calls that mislead a timer, as Markdown."""

import functools
import json
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch.profiler import ProfilerActivity, profile

import machmeter
from machmeter.core import Cache, Call, Measurement
from machmeter.gpu.driver import bindings, call_driver
from machmeter.gpu.persisting import close_window, release_lines
from machmeter.runner.versions import gpu_versions
from machmeter.runner.worker import isolated
from studies.markdown import markdown

MIB = 2**20
CUPTI_CALLS = 9


class Hard(NamedTuple):
    call: Call
    cache: Cache = "hot"
    reset: Call | None = None
    plain: Call | None = None
    """CUPTI times this if it is given. It does the same work without what misleads."""


def dependent_launch() -> Hard:
    from studies.dependent_launch import slow_prologue

    x = torch.ones(2, 1024, device="cuda")
    return Hard(lambda: slow_prologue[(1,)](x[0], x[1], 4000, launch_pdl=True))


def large_memcpy() -> Hard:
    src, out = torch.zeros(2, 1024 * MIB, dtype=torch.uint8, device="cuda")
    return Hard(lambda: out.copy_(src))


def unjoined_stream() -> Hard:
    tiny, x = torch.zeros(1, device="cuda"), torch.ones(2 * MIB, device="cuda")
    side = torch.cuda.Stream()

    def call() -> None:
        tiny.zero_()
        with torch.cuda.stream(side):
            x.neg_()

    return Hard(call, "cold", reset=lambda: x.fill_(1), plain=lambda: (tiny.zero_(), x.neg_()))


def many_kernels() -> Hard:
    x = torch.zeros(256, device="cuda")
    return Hard(lambda: [x.abs_() for _ in range(2000)])


def persisting_l2() -> Hard:
    driver, x = bindings(), torch.ones(2 * MIB, device="cuda")
    call_driver("cuCtxSetLimit", driver.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE, 2 * x.nbytes)
    value = driver.CUstreamAttrValue()
    window = value.accessPolicyWindow
    window.base_ptr, window.num_bytes, window.hitRatio = x.data_ptr(), x.nbytes, 1.0
    window.hitProp = driver.CUaccessProperty.CU_ACCESS_PROPERTY_PERSISTING
    attribute = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW

    def call() -> None:
        stream = torch.cuda.current_stream().cuda_stream
        call_driver("cuStreamSetAttribute", stream, attribute, value)
        x.sum()

    return Hard(call, "cold")


def residual_add(*, with_reset: bool) -> Hard:
    x, start, residual = torch.randn(3, 4096, 4096, dtype=torch.float16, device="cuda")
    reset = functools.partial(residual.copy_, start) if with_reset else None
    return Hard(lambda: residual.add_(x), reset=reset)


CALLS: dict[str, Callable[[], Hard]] = {
    "programmatic dependent launch": dependent_launch,
    "a memcpy of 1 GiB": large_memcpy,
    "cold: a stream that is never joined": unjoined_stream,
    "2,000 kernels": many_kernels,
    "an in-place add": functools.partial(residual_add, with_reset=False),
    "an in-place add, with reset": functools.partial(residual_add, with_reset=True),
    "cold: a persisting L2 window": persisting_l2,  # it is last, as it sets a part of L2 aside
}


def cupti_seconds(hard: Hard) -> float:
    """The durations of one isolated call's kernels and copies, added up as in `make timers`."""
    filler = torch.empty(256 * MIB if hard.cache == "cold" else 0, dtype=torch.uint8, device="cuda")
    hard.call()  # it may compile
    torch.cuda.synchronize()
    close_window(torch.cuda.current_stream().cuda_stream)
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
        for _ in range(CUPTI_CALLS):
            (hard.reset or int)()
            release_lines()
            filler.zero_()
            torch.cuda._sleep(0)  # it marks where the call begins
            (hard.plain or hard.call)()
            torch.cuda._sleep(0)
            torch.cuda.synchronize()
            time.sleep(0.005)
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(str(trace := Path(folder, "trace.json")))
        events = json.loads(trace.read_text())["traceEvents"]
    on_gpu = [each for each in events if each.get("cat") in ("kernel", "gpu_memcpy")]
    spans = [0.0]
    for event in sorted(on_gpu, key=lambda each: each["ts"]):
        if "spin_kernel" in event["name"]:
            spans.append(0.0)
        else:
            spans[-1] += event["dur"]
    return statistics.median(spans[1::2]) / 1e6


def measured() -> list[Measurement]:
    warnings.simplefilter("ignore")
    made = (make() for make in CALLS.values())
    return [machmeter.measure(each.call, cache=each.cache, reset=each.reset) for each in made]


def profiled() -> list[float]:
    return [cupti_seconds(make()) for make in CALLS.values()]


if __name__ == "__main__":
    print(isolated(gpu_versions, 60))
    rows = [
        [name, f"{true * 1e6:.2f}", f"{found.median * 1e6:.2f}", found.method, *found.flags, ""][:5]
        for name, found, true in zip(
            CALLS, isolated(measured, 300), isolated(profiled, 300), strict=True
        )
    ]
    print(markdown(rows, ["µs", "CUPTI", "`measure`", "method", "flag"]))

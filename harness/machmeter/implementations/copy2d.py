"""The built-in implementations of copy2d."""

from typing import Any

import numpy as np
import torch

from machmeter import subject
from machmeter.core import Call, Case
from machmeter.errors import Unavailable
from machmeter.implementations.registry import implementation
from machmeter.libraries import require, require_gpu, require_triton


@implementation("copy2d", name="torch")
def with_torch(case: Case, src: torch.Tensor, out: torch.Tensor) -> Call:
    return lambda: out.copy_(src)


@implementation("copy2d", name="cupy", arrays="cupy")
def with_cupy(case: Case, src: Any, out: Any) -> Call:
    cupy = require("cupy")
    return lambda: cupy.copyto(out, src)


@implementation("copy2d", name="numpy", arrays="numpy")
def with_numpy(case: Case, src: Any, out: Any) -> Call:
    return lambda: np.copyto(out, src)


@implementation("copy2d", name="memcpy2d")
def with_memcpy2d(case: Case, src: torch.Tensor, out: torch.Tensor) -> Call:
    require_gpu(out.is_cuda, "cudaMemcpy2DAsync")
    if case.layout == "transposing":
        raise Unavailable("cudaMemcpy2DAsync cannot transpose")
    runtime = require("cupy").cuda.runtime
    if case.layout.startswith("column"):
        src, out = src.T, out.T
    (height, width), itemsize = src.shape, src.element_size()
    arguments = (
        out.data_ptr(), out.stride(0) * itemsize,
        src.data_ptr(), src.stride(0) * itemsize,
        width * itemsize, height,
        runtime.memcpyDeviceToDevice, torch.cuda.current_stream().cuda_stream,
    )  # fmt: skip
    return lambda: runtime.memcpy2DAsync(*arguments)


@implementation("copy2d", name="triton32")
def with_triton_baseline(case: Case, src: torch.Tensor, out: torch.Tensor) -> Call:
    require_triton(out.is_cuda)
    from machmeter.implementations.triton_baseline import copy_in_tiles

    return lambda: copy_in_tiles(src, out)


@implementation("copy2d", name="machmeter")
def with_our_kernel(case: Case, src: torch.Tensor, out: torch.Tensor) -> Call:
    require_triton(out.is_cuda)
    copy2d = subject.load("machmeter_kernels.copy2d", "copy2d")
    return lambda: copy2d(src, out)

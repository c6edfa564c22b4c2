"""Each operation as torch, CuPy and NumPy compute it, and two plain ways to copy a matrix.

An einsum may return a permuted view, so the copy into the output is part of the timed call.
"""

from typing import Any

import numpy as np
import torch

from machmeter.core import FLOAT8, Call, Case
from machmeter.core.errors import Unavailable
from machmeter.gpu.torch_private import scaled_mm
from machmeter.implementations.gemm import require_float8
from machmeter.implementations.libraries import require, require_gpu, require_triton
from machmeter.implementations.registry import implementation
from machmeter.operations.equations import axes_of


@implementation("matmul", name="torch")
def torch_matmul(case: Case, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> Call:
    if case.precision != FLOAT8:
        return lambda: torch.matmul(a, b, out=out)
    require_float8(case, out)
    if a.ndim > 2:
        raise Unavailable("torch has no batched float8 matmul")
    scale = torch.ones((), device=out.device)
    return lambda: scaled_mm(a, b, scale, scale, out_dtype=out.dtype, out=out)


@implementation("matmul", name="cupy", arrays="cupy")
def cupy_matmul(case: Case, a: Any, b: Any, out: Any) -> Call:
    if case.dtype == "bfloat16" and a.ndim > 2:
        raise Unavailable("CuPy has no batched bfloat16 matmul")
    cupy = require("cupy")
    return lambda: cupy.matmul(a, b, out=out)


@implementation("matmul", name="numpy", arrays="numpy")
def numpy_matmul(case: Case, a: Any, b: Any, out: Any) -> Call:
    return lambda: np.matmul(a, b, out=out)


@implementation("addmm", name="torch")
def torch_addmm(
    case: Case, a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, out: torch.Tensor
) -> Call:
    return lambda: torch.addmm(c, a, b, out=out)


@implementation("contraction", name="torch")
def torch_contraction(case: Case, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> Call:
    return lambda: out.copy_(torch.einsum(case.equation, a, b))


@implementation("contraction", name="cupy", arrays="cupy")
def cupy_contraction(case: Case, a: Any, b: Any, out: Any) -> Call:
    if case.dtype == "bfloat16":
        raise Unavailable("cupy.einsum has no bfloat16")
    cupy = require("cupy")
    return lambda: cupy.copyto(out, cupy.einsum(case.equation, a, b))


@implementation("contraction", name="numpy", arrays="numpy")
def numpy_contraction(case: Case, a: Any, b: Any, out: Any) -> Call:
    # Without a path NumPy loops instead of calling BLAS.
    path = np.einsum_path(case.equation, a, b, optimize="optimal")[0]
    return lambda: np.einsum(case.equation, a, b, out=out, optimize=path)


@implementation("copy2d", name="torch")
def torch_copy2d(case: Case, src: torch.Tensor, out: torch.Tensor) -> Call:
    return lambda: out.copy_(src)


@implementation("copy2d", name="cupy", arrays="cupy")
def cupy_copy2d(case: Case, src: Any, out: Any) -> Call:
    cupy = require("cupy")
    return lambda: cupy.copyto(out, src)


@implementation("copy2d", name="numpy", arrays="numpy")
def numpy_copy2d(case: Case, src: Any, out: Any) -> Call:
    return lambda: np.copyto(out, src)


@implementation("copy2d", name="memcpy2d")
def with_memcpy2d(case: Case, src: torch.Tensor, out: torch.Tensor) -> Call:
    require_gpu(out.is_cuda, "cudaMemcpy2DAsync")
    if case.layout == "transposing":
        raise Unavailable("cudaMemcpy2DAsync cannot transpose")
    runtime = require("cupy").cuda.runtime
    if case.layout.startswith("column"):
        src, out = src.T, out.T
    if src.stride(1) != 1 or out.stride(1) != 1:
        raise Unavailable("cudaMemcpy2DAsync needs contiguous rows")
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


@implementation("transpose", name="torch")
def torch_transpose(case: Case, src: torch.Tensor, out: torch.Tensor) -> Call:
    permuted = src.permute(axes_of(case))
    return lambda: out.copy_(permuted)


@implementation("transpose", name="cupy", arrays="cupy")
def cupy_transpose(case: Case, src: Any, out: Any) -> Call:
    cupy, permuted = require("cupy"), src.transpose(axes_of(case))
    return lambda: cupy.copyto(out, permuted)


@implementation("transpose", name="numpy", arrays="numpy")
def numpy_transpose(case: Case, src: Any, out: Any) -> Call:
    permuted = src.transpose(axes_of(case))
    return lambda: np.copyto(out, permuted)

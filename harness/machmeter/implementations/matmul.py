"""The built-in implementations of matmul."""

from typing import Any

import numpy as np
import torch

from machmeter import subject
from machmeter.core import FLOAT8, Call, Case
from machmeter.errors import Unavailable
from machmeter.implementations.float8 import require_float8
from machmeter.implementations.registry import implementation
from machmeter.libraries import require, require_triton


@implementation("matmul", name="torch")
def with_torch(case: Case, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> Call:
    if case.precision != FLOAT8:
        return lambda: torch.matmul(a, b, out=out)
    require_float8(case, out)
    if a.ndim > 2:
        raise Unavailable("torch has no batched float8 product")
    scale = torch.ones((), device=out.device)
    return lambda: torch._scaled_mm(a, b, scale, scale, out_dtype=out.dtype, out=out)


@implementation("matmul", name="cupy", arrays="cupy")
def with_cupy(case: Case, a: Any, b: Any, out: Any) -> Call:
    if case.dtype == "bfloat16" and a.ndim > 2:
        raise Unavailable("CuPy has no batched bfloat16 product")
    cupy = require("cupy")
    return lambda: cupy.matmul(a, b, out=out)


@implementation("matmul", name="numpy", arrays="numpy")
def with_numpy(case: Case, a: Any, b: Any, out: Any) -> Call:
    return lambda: np.matmul(a, b, out=out)


@implementation("matmul", name="machmeter")
def with_our_kernel(case: Case, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> Call:
    require_triton(out.is_cuda)
    if case.precision == FLOAT8:
        raise Unavailable("our matmul has no float8")
    name = "batched_matmul" if a.ndim > 2 else "matmul"
    matmul = subject.load(f"machmeter_kernels.{name}", name)
    return lambda: matmul(a, b, out, tf32=case.precision == "tf32")

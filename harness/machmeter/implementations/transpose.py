"""The built-in implementations of transpose."""

from typing import Any

import numpy as np
import torch

from machmeter import subject
from machmeter.core import Call, Case
from machmeter.implementations.registry import implementation
from machmeter.libraries import require, require_triton
from machmeter.operations.transpose import axes_of


@implementation("transpose", name="torch")
def with_torch(case: Case, src: torch.Tensor, out: torch.Tensor) -> Call:
    permuted = src.permute(axes_of(case))
    return lambda: out.copy_(permuted)


@implementation("transpose", name="cupy", arrays="cupy")
def with_cupy(case: Case, src: Any, out: Any) -> Call:
    cupy, permuted = require("cupy"), src.transpose(axes_of(case))
    return lambda: cupy.copyto(out, permuted)


@implementation("transpose", name="numpy", arrays="numpy")
def with_numpy(case: Case, src: Any, out: Any) -> Call:
    permuted = src.transpose(axes_of(case))
    return lambda: np.copyto(out, permuted)


@implementation("transpose", name="machmeter")
def with_our_kernel(case: Case, src: torch.Tensor, out: torch.Tensor) -> Call:
    require_triton(out.is_cuda)
    transpose, axes = subject.load("machmeter_kernels.transpose", "transpose"), axes_of(case)
    return lambda: transpose(src, axes, out)

"""The built-in implementations of matmul."""

from typing import Any

import numpy as np
import torch

from machmeter import subject
from machmeter.core import Call, Case
from machmeter.implementations.registry import implementation
from machmeter.libraries import require, require_triton


@implementation("matmul", name="torch")
def with_torch(case: Case, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> Call:
    return lambda: torch.matmul(a, b, out=out)


@implementation("matmul", name="cupy", arrays="cupy")
def with_cupy(case: Case, a: Any, b: Any, out: Any) -> Call:
    cupy = require("cupy")
    return lambda: cupy.matmul(a, b, out=out)


@implementation("matmul", name="numpy", arrays="numpy")
def with_numpy(case: Case, a: Any, b: Any, out: Any) -> Call:
    return lambda: np.matmul(a, b, out=out)


@implementation("matmul", name="machmeter")
def with_our_kernel(case: Case, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> Call:
    require_triton(out.is_cuda)
    matmul = subject.load("machmeter_kernels.matmul", "matmul")
    return lambda: matmul(a, b, out, tf32=case.precision == "tf32")

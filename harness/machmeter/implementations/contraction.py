"""The built-in implementations of contraction.

An einsum may return a permuted view, so the copy into the output is part of the timed call.
"""

from typing import Any

import numpy as np
import torch

from machmeter import subject
from machmeter.core import Call, Case
from machmeter.errors import Unavailable
from machmeter.implementations.registry import implementation
from machmeter.libraries import require, require_triton


@implementation("contraction", name="torch")
def with_torch(case: Case, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> Call:
    return lambda: out.copy_(torch.einsum(case.equation, a, b))


@implementation("contraction", name="cupy", arrays="cupy")
def with_cupy(case: Case, a: Any, b: Any, out: Any) -> Call:
    if case.dtype == "bfloat16":
        raise Unavailable("cupy.einsum has no bfloat16")
    cupy = require("cupy")
    return lambda: cupy.copyto(out, cupy.einsum(case.equation, a, b))


@implementation("contraction", name="numpy", arrays="numpy")
def with_numpy(case: Case, a: Any, b: Any, out: Any) -> Call:
    # Without a path NumPy loops instead of calling BLAS.
    path = np.einsum_path(case.equation, a, b, optimize="optimal")[0]
    return lambda: np.einsum(case.equation, a, b, out=out, optimize=path)


@implementation("contraction", name="machmeter")
def with_our_kernel(case: Case, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> Call:
    require_triton(out.is_cuda)
    contract = subject.load("machmeter_kernels.contraction", "contract")
    return lambda: contract(case.equation, a, b, out, tf32=case.precision == "tf32")

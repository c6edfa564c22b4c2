"""A batch of matmuls, by the direct contraction kernel."""

import torch

from machmeter_kernels.contraction import contract


def batched_matmul(
    a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, *, tf32: bool = False
) -> None:
    """Set `out[i] = a[i] @ b[i]`, for any strides. Each new signature compiles once."""
    contract("imk,ikn->imn", a, b, out, tf32=tf32, allow_cublas=False)

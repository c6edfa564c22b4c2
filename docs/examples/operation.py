"""An operation of your own: `machmeter bench rms_norm rows=32 width=64 --load operation.py`."""

import torch

import machmeter


def inputs(rows, width, dtype):
    return torch.randn(rows, width, dtype=dtype), torch.randn(width, dtype=dtype)


@machmeter.operation(inputs=inputs)
def rms_norm(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


@machmeter.implementation(rms_norm, name="fused")
def fused(case, x, weight):
    return lambda: torch.rms_norm(x, weight.shape, weight, 1e-6)


class RmsNorm(machmeter.Suite):
    device = "cpu"  # leave this out for the GPU
    cases = rms_norm.cases(rows=[32, 256], width=1024, dtype="bfloat16")
    implementations = ("torch", "fused")

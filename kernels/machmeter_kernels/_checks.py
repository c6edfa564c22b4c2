"""Argument checks that every kernel shares."""

import torch

FLOAT_TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def check_operands(*inputs: torch.Tensor, out: torch.Tensor) -> None:
    check_output(out, *inputs)
    for tensor in inputs:
        if tensor.dtype != out.dtype:
            raise TypeError(f"an input is {tensor.dtype}, but the output is {out.dtype}")


def check_output(out: torch.Tensor, *inputs: torch.Tensor) -> None:
    if out.dtype not in FLOAT_TYPES:
        raise TypeError(f"{out.dtype} is not supported; use one of {FLOAT_TYPES}")
    for tensor in inputs:
        if tensor.device != out.device:
            raise ValueError(f"an input is on {tensor.device}, but the output is on {out.device}")
    if any(step == 0 and size > 1 for size, step in zip(out.shape, out.stride(), strict=True)):
        raise ValueError(f"the output is a broadcast view, with strides {out.stride()}")

"""The kernels that the rule was tuned on."""

import torch
from benchmarks import nn
from torch import Tensor

from studies.corpus import kernels_of

BLOCK = 32


def summed_in_own_dtype(x: Tensor) -> Tensor:
    """Each of 8 lanes keeps a running sum along the row."""
    total = torch.zeros_like(x[..., :8])
    for chunk in x.split(8, -1):
        total += chunk
    return total.float().sum(-1, keepdim=True)


def rms_norm(variant: str, x: Tensor, weight: Tensor) -> Tensor:
    wide, width = x.float(), x.shape[-1]
    squares = (wide[:, :-BLOCK] if variant == "dropped tail" else wide).square()
    total = squares.sum(-1, keepdim=True)
    if variant == "sum in low precision":
        total = summed_in_own_dtype(x * x)
    if variant == "sequential sum":
        total = squares.cumsum(-1)[:, -1:]
    scale = torch.rsqrt(total / width + (0 if variant == "no epsilon" else nn.EPSILON))
    if variant == "epsilon outside the root":
        scale = 1 / ((total / width).sqrt() + nn.EPSILON)
    if variant == "rounded before the weight":
        return (wide * scale).to(x.dtype) * weight
    if variant == "all in the case's dtype":
        return x * scale.to(x.dtype) * weight
    return (wide * scale * weight).to(x.dtype)


def layer_norm(variant: str, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    wide = x.float()
    mean = wide.mean(-1, keepdim=True)
    variance = (wide - mean).square().mean(-1, keepdim=True)
    if variant == "one pass":
        variance = wide.square().mean(-1, keepdim=True) - mean.square()
    if variant == "one pass in low precision":
        variance = ((x * x).mean(-1, keepdim=True) - mean.to(x.dtype).square()).float()
    if variant == "variance about zero":
        variance = wide.square().mean(-1, keepdim=True)
    centred = wide if variant == "mean not subtracted" else wide - mean
    epsilon = 0 if variant == "no epsilon" else nn.EPSILON
    return (centred * torch.rsqrt(variance + epsilon) * weight + bias).to(x.dtype)


def softmax(variant: str, x: Tensor) -> Tensor:
    wide = x.float()
    largest = 0 if variant == "no max subtracted" else wide.amax(-1, keepdim=True)
    powers = (wide - largest).exp()
    if variant == "base 2":
        powers = ((wide - largest) * 1.4426950408889634).exp2()
    total = (powers[:, :-BLOCK] if variant == "dropped tail" else powers).sum(-1, keepdim=True)
    if variant == "sum in low precision":
        total = summed_in_own_dtype(powers.to(x.dtype))
    return (powers / total).to(x.dtype)


def cross_entropy(variant: str, logits: Tensor, labels: Tensor) -> Tensor:
    wide = logits.float()
    total = (wide[:, :-BLOCK] if variant == "dropped tail" else wide).logsumexp(-1)
    if variant == "no max subtracted":
        total = wide.exp().sum(-1).log()
    loss = total - wide.gather(1, labels.clamp(min=0)[:, None])[:, 0]
    return (loss if variant == "padding counted" else loss * (labels >= 0)).to(logits.dtype)


def attention(variant: str, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """It goes through the keys in blocks with a running softmax, as FlashAttention does."""
    group, (queries, keys) = q.shape[1] // k.shape[1], (q.shape[2], k.shape[2])
    if variant == "heads tiled, not grouped":
        k, v = (x.repeat(1, group, 1, 1) for x in (k, v))
    else:
        k, v = (x.repeat_interleave(group, 1) for x in (k, v))
    last = torch.arange(keys - queries, keys, device=q.device)[:, None]
    last = last + (variant == "mask off by one")
    out = torch.zeros_like(q, dtype=torch.float32)
    total, largest = out[..., :1], out[..., :1] - torch.inf
    for start in range(0, keys, 64):
        scores = q.float() @ k[:, :, start : start + 64].float().mT * q.shape[-1] ** -0.5
        places = torch.arange(start, start + scores.shape[-1], device=q.device)
        scores = scores.masked_fill(places > last, -torch.inf)
        new = torch.maximum(largest, scores.amax(-1, keepdim=True))
        new = torch.zeros_like(new) if variant == "no max subtracted" else new
        powers, correction = (scores - new).exp(), (largest - new).exp()
        total = total * correction + powers.sum(-1, keepdim=True)
        powers = powers if variant == "all in float32" else powers.to(q.dtype).float()
        out = out if variant == "output not rescaled" else out * correction
        out, largest = out + powers @ v[:, :, start : start + 64].float(), new
    return (out / total).to(q.dtype)


def linear_gelu(variant: str, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    depth = x.shape[1] - (BLOCK if variant == "dropped tail" else 0)
    total = x[:, :depth].float() @ weight[:, :depth].float().T
    if variant == "sum in low precision":
        chunks = zip(x.split(16, 1), weight.split(16, 1), strict=True)
        total = torch.as_tensor(sum((a.float() @ b.float().T).to(x.dtype) for a, b in chunks))
    if variant == "rounded before the bias":
        total = total.to(x.dtype)
    if variant == "bias after the GELU":
        return (torch.nn.functional.gelu(total, approximate="tanh") + bias).to(x.dtype)
    return torch.nn.functional.gelu(total.float() + bias, approximate="tanh").to(x.dtype)


KERNELS = [
    *kernels_of(
        nn.rms_norm,
        rms_norm,
        ["in float32", "sequential sum", "rounded before the weight", "all in the case's dtype"],
        ["no epsilon", "epsilon outside the root", "dropped tail", "sum in low precision"],
    ),
    *kernels_of(
        nn.layer_norm,
        layer_norm,
        ["two passes", "one pass"],
        ["one pass in low precision", "variance about zero", "mean not subtracted", "no epsilon"],
    ),
    *kernels_of(
        nn.softmax,
        softmax,
        ["in float32", "base 2"],
        ["no max subtracted", "dropped tail", "sum in low precision"],
    ),
    *kernels_of(
        nn.cross_entropy,
        cross_entropy,
        ["in float32"],
        ["no max subtracted", "dropped tail", "padding counted"],
    ),
    *kernels_of(
        nn.attention,
        attention,
        ["probabilities rounded", "all in float32"],
        ["mask off by one", "no max subtracted", "output not rescaled", "heads tiled, not grouped"],
    ),
    *kernels_of(
        nn.linear_gelu,
        linear_gelu,
        ["in float32", "rounded before the bias"],
        ["dropped tail", "sum in low precision", "bias after the GELU"],
    ),
]

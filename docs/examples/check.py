"""Validate and compare functions on your own tensors. Run it with `python check.py`."""

import torch

import machmeter


def reference(x):
    return x.softmax(-1)


def stable(x):
    return (x - x.logsumexp(-1, keepdim=True)).exp()


def naive(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


x = torch.randn(64, 512, device="cuda" if torch.cuda.is_available() else "cpu")
machmeter.check(stable, x, reference=reference)
print(machmeter.compare({"stable": stable, "naive": naive}, x, reference=reference))

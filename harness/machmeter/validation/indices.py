"""Keeps a reference from a device-side assert, which would end the CUDA context."""

import functools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from machmeter.gpu.torch_private import family_of, pytree
from machmeter.validation.arrays import is_index

INDEXING = ("index", "gather", "scatter", "embedding", "nll_loss", "take", "put", "margin_loss")
ASSERTING = ("binary_cross_entropy", "multinomial", "bernoulli", "poisson", "_assert_async")
WRAPPING = ("index", "index_put", "index_put_", "_index_put_impl_", "take")


class IndexGuard:
    """It tries an operator on the CPU first, where a bad index raises an ordinary error."""

    def __init__(self) -> None:
        self.is_trusting = True
        """While the inputs are the user's own, it only learns what is safe."""
        self._safe: set[object] = set()
        self._wraps = False

    def check(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if not (name := _name_if_risky(operator)):
            return
        tensors = [each for each in pytree.tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        indices = [each for each in tensors if is_index(each) and each.numel()]
        if name in WRAPPING and any(each.min() < 0 for each in indices if each is not args[0]):
            self._wraps |= self.is_trusting
            if not self._wraps:  # torch counts it from the end, and no kernel does
                raise IndexError("a negative index")
        if not any(each.is_cuda for each in tensors):
            return
        extremes = [(int(x.max()), *x.clamp(max=0).unique().tolist()) for x in indices]
        key = operator, *(each.shape for each in tensors), *extremes
        if not self.is_trusting and (name in ASSERTING or key not in self._safe):
            args, kwargs = pytree.tree_map_only(torch.Tensor, _on_the_cpu, (args, kwargs))
            with suppress(NotImplementedError):
                operator(*args, **kwargs)
        self._safe.add(key)


@functools.cache
def _name_if_risky(operator: Any) -> str:
    name: str = family_of(operator).__name__
    return name if name in ASSERTING or any(part in name for part in INDEXING) else ""


def _on_the_cpu(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to("cpu", copy=True)

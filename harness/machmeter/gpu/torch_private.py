"""Every call to a private function of torch, so that a new release can break only this module."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
import torch.utils._python_dispatch
import torch.utils._pytree

spin: Callable[[int], None] = torch.cuda._sleep  # launches a kernel that takes so many cycles
demangle: Callable[[str], str] = torch._C._demangle
scaled_mm, int_mm = torch._scaled_mm, torch._int_mm
pytree: Any = torch.utils._pytree  # it flattens nested lists and dictionaries of tensors


class DispatchMode(torch.utils._python_dispatch.TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # to skip it, torch would import it, which takes each worker 3 s


def family_of(operator: Any) -> Any:
    """This gives aten.mm for aten.mm.default."""
    return operator._overloadpacket


def version_of(tensor: torch.Tensor) -> int:
    """Each write in place raises it."""
    return tensor._version


def writes_its_arguments(operator: Any) -> bool:
    return bool(operator._schema.is_mutable)


def abandon_pool(pool: "torch.cuda._POOL_HANDLE") -> None:
    """After a capture that failed, lets torch's allocator free what the capture had allocated."""
    with contextlib.suppress(RuntimeError):  # newer releases have done both themselves
        torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
        torch._C._cuda_releasePool(torch.cuda.current_device(), pool)

"""Runs the harness's own small kernels. They are PTX, which needs no compiler but the driver's."""

from typing import Any

import torch

from machmeter.gpu.driver import call_driver


def load_kernel(ptx: bytes, name: str, device_index: int) -> Any:
    torch.cuda.synchronize(device_index)  # makes the context current
    (module,) = call_driver("cuModuleLoadData", ptx)
    return call_driver("cuModuleGetFunction", module, name.encode())[0]


def launch_kernel(kernel: Any, blocks: int, threads: int, arguments: object = 0) -> None:
    """It goes on the current stream. `arguments` are the values and their ctypes, as two tuples."""
    stream = torch.cuda.current_stream().cuda_stream
    call_driver("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, stream, arguments, 0)

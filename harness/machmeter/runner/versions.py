"""Prints the versions of the GPU, the driver and the libraries that this interpreter sees."""

import contextlib
import importlib.metadata
import json
import sys

from machmeter.core.errors import GpuUnusable
from machmeter.gpu import nvml

DISTRIBUTIONS = (
    *("cupy", "cupy-cuda12x", "cupy-cuda13x", "cutensor-cu12", "cutensor-cu13", "hidet", "numpy"),
    *("liger-kernel", "nvidia-cublas", "nvidia-cublas-cu12", "nvmath-python", "torch", "triton"),
)


def library_versions() -> dict[str, str]:
    versions = {}
    for name in DISTRIBUTIONS:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def gpu_versions() -> dict[str, str]:
    if not nvml.gpu_is_present():
        return {"gpu": "none", "driver": "none"}
    import torch  # only CUDA knows which of several GPUs comes first

    from machmeter.gpu.device import choose_device

    choose_device("cuda")
    return {
        "gpu": torch.cuda.get_device_name(),
        "driver": nvml.driver_version(),
        "cuda": str(torch.version.cuda),
    }


if __name__ == "__main__":
    try:
        print(json.dumps(gpu_versions() | library_versions()))
    except GpuUnusable as error:
        sys.exit(str(error))

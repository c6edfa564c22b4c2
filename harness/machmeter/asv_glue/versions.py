"""The card, the driver and the libraries that an interpreter sees. As a script, prints them."""

import contextlib
import importlib.metadata
import json
import sys

from machmeter import card
from machmeter.errors import GpuUnusable

DISTRIBUTIONS = (
    "cupy",
    "cupy-cuda12x",
    "cupy-cuda13x",
    "cutensor-cu12",
    "cutensor-cu13",
    "hidet",
    "numpy",
    "nvidia-cublas",
    "nvidia-cublas-cu12",
    "nvmath-python",
    "torch",
    "triton",
)


def library_versions() -> dict[str, str]:
    versions = {}
    for name in DISTRIBUTIONS:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def card_versions() -> dict[str, str]:
    if not card.card_is_present():
        return {"gpu": "none", "driver": "none"}
    import torch  # only CUDA knows which of several cards comes first

    from machmeter.devices import choose_device

    choose_device("cuda")
    return {
        "gpu": torch.cuda.get_device_name(),
        "driver": card.driver_version(),
        "cuda": str(torch.version.cuda),
    }


if __name__ == "__main__":
    try:
        print(json.dumps(card_versions() | library_versions()))
    except GpuUnusable as error:
        sys.exit(str(error))

"""CUDA's driver API, for the little that torch does not offer."""

import importlib
from typing import Any


def call_driver(function: str, *arguments: object) -> tuple[Any, ...]:
    driver = importlib.import_module("cuda.bindings.driver")  # not installed off Linux
    status, *results = getattr(driver, function)(*arguments)
    if status != 0:
        raise RuntimeError(f"CUDA error: {status.name}")
    return tuple(results)

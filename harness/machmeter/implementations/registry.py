"""Implementations by operation and name."""

from collections.abc import Callable
from typing import TypeVar

from machmeter.core import Implementation, Prepare
from machmeter.core.errors import check_choice
from machmeter.implementations.adapters import ADAPTERS
from machmeter.operations import OPERATIONS

P = TypeVar("P", bound=Prepare)

_REGISTRY: dict[str, dict[str, Implementation]] = {name: {} for name in OPERATIONS}


def implementation(
    operation: str,
    *,
    name: str,
    arrays: str = "torch",
    synchronises: bool = False,
    build_seconds: float = 0,
    keeps_nans: bool = True,
    accumulates: str = "",
    exact: bool = True,
) -> Callable[[P], P]:
    """Register `prepare(case, *inputs, out)`, which returns the zero-argument call to time."""
    check_choice("operation", operation, OPERATIONS)
    check_choice("array library", arrays, ADAPTERS)

    def register(prepare: P) -> P:
        # Running the same module again, as a notebook does, replaces its own entry.
        taken = _REGISTRY[operation].get(name)
        if taken and taken.prepare.__module__ != prepare.__module__:
            owner = taken.prepare.__module__
            raise ValueError(f"{operation} already has an implementation {name!r}, in {owner}")
        _REGISTRY[operation][name] = Implementation(
            name=name,
            operation=operation,
            arrays=arrays,
            prepare=prepare,
            synchronises=synchronises,
            build_seconds=build_seconds,
            keeps_nans=keeps_nans,
            accumulates=accumulates,
            exact=exact,
        )
        return prepare

    return register


def registered(operation: str) -> list[Implementation]:
    return list(_REGISTRY[operation].values())


def find(operation: str, name: str) -> Implementation:
    check_choice("operation", operation, OPERATIONS)
    check_choice(f"{operation} implementation", name, _REGISTRY[operation])
    return _REGISTRY[operation][name]

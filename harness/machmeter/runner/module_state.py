"""Notices any change to the globals of the project's modules, or to what those globals hold."""

import argparse
import contextlib
import functools
import os
import sys
import sysconfig
import threading
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from importlib.machinery import SourceFileLoader
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from machmeter.core.catalogue import catalogue
from machmeter.core.places import Places
from machmeter.gpu.torch_private import version_of
from machmeter.implementations.origins import HARNESS, origin_of, real_origin_of

# The suite's implementations keep handles and plans, and restore whatever they set.
INSTRUMENT = (HARNESS, catalogue().implementations_folder)
LIBRARIES = (sysconfig.get_path("stdlib"), *(f"{folder}{os.sep}" for folder in INSTRUMENT))
VALUES = (bool, int, float, complex, str, bytes, type(None))
NAMESPACES = (SimpleNamespace, argparse.Namespace, threading.local)


class ModuleState:
    """A module's state is noted as soon as it is imported, since its first call may change it."""

    def __init__(self) -> None:
        self._noted: dict[str, dict[str, list[object]]] = {}
        self._modules: dict[str, ModuleType] = {}  # a commit's own benchmarks share today's names
        self._seen: set[str] = set()
        self._importing, self._commits = 0, _folders_of_the_commit()
        self._kept: list[object] = []  # so that no other object takes one's id
        execute = SourceFileLoader.exec_module

        def execute_and_note(loader: SourceFileLoader, module: ModuleType) -> None:
            self._importing += 1
            try:
                execute(loader, module)
            finally:
                self._importing -= 1
            if not self._importing:  # until then, a package may still set up its own modules
                self.note_new_modules()

        SourceFileLoader.exec_module = execute_and_note  # type: ignore[method-assign, assignment]

    def note_new_modules(self) -> None:
        names = sys.modules.keys() - self._seen
        self._seen |= names
        names -= {"conftest"}  # pytest gives this name to one folder's after another
        own = [name for name in names if self._is_the_projects(sys.modules[name])]
        self._modules |= {name: sys.modules[name] for name in own}
        self._noted |= {name: {} for name in own}
        for name in own:
            self._noted[name] = self._globals_of(name, self._kept)

    def changed(self) -> str:
        """Names one global that differs, or gives ""."""
        for module, before in self._noted.items():
            now = self._globals_of(module, [])
            if name := next((n for n in before | now if before.get(n) != now.get(n)), ""):
                return f"{module}.{name}"
        return ""

    def _is_the_projects(self, module: object) -> bool:
        """The benchmarks count too, as an adapter may hold a setting."""
        if not (origin := origin_of(module)).endswith(".py"):
            return False
        is_library = origin.startswith(LIBRARIES) or "-packages" in origin
        return not is_library or f"{real_origin_of(module)}/".startswith(self._commits)

    def _globals_of(self, module: str, kept: list[object]) -> dict[str, list[object]]:
        held, visited = vars(self._modules[module]), set[int]()
        return {
            name: list(self._state_of(value, module, visited, kept))
            for name, value in _named(held)
            if not isinstance(value, ModuleType)  # importing a submodule adds one
        }

    def _state_of(
        self, root: object, module: str, visited: set[int], kept: list[object]
    ) -> Iterator[object]:
        waiting = [root]
        while waiting:
            if issubclass(kind := type(value := waiting.pop()), VALUES):
                yield repr(value)
                continue
            kept.append(value)
            yield id(value)
            if id(value) not in visited:
                visited.add(id(value))
                yield len(parts := list(self._parts(value, kind, module)))
                waiting += parts

    def _parts(self, value: Any, kind: type, module: str) -> Iterable[object]:
        """A library's objects are not entered. Nor is functools.cache, whose key is the call."""
        if issubclass(kind, dict):
            return *value.keys(), *value.values()
        if issubclass(kind, list | tuple | set | frozenset | deque):
            return list(value)
        if issubclass(kind, torch.Tensor):
            return () if value.is_inference() else (version_of(value),)
        if issubclass(kind, np.ndarray):
            return (zlib.crc32(np.ndarray.tobytes(value)),)
        if kind is functools.partial:
            return value.func, value.args, value.keywords
        if str(kind.__module__).startswith("triton."):  # a tuner's key may not tell two cases apart
            return len(value.cache) if kind.__name__ == "Autotuner" else 0, vars(value).get("fn")
        if kind is FunctionType or issubclass(kind, type):
            return _definition(value) if value.__module__ == module else ()
        if issubclass(kind, NAMESPACES) or kind.__module__ in self._noted:
            slots = (getattr(value, name, None) for name in getattr(kind, "__slots__", ()))
            return *slots, *_values(getattr(value, "__dict__", {}))
        return ()


def _definition(value: Any) -> Iterator[object]:
    yield from _values(vars(value))
    if isinstance(value, FunctionType):
        yield from (value.__defaults__, value.__kwdefaults__)
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # it has no value yet
                yield cell.cell_contents


def _named(held: Any) -> list[tuple[str, object]]:
    """Python itself adds such names as __warningregistry__."""
    return [(name, value) for name, value in held.items() if not str(name).endswith("__")]


def _values(held: Any) -> list[object]:
    return [value for _, value in _named(held)]


def _folders_of_the_commit() -> tuple[str, ...]:
    """Without its dependencies and the matrix's pins, which are libraries like any other."""
    if not (places := Places.given()):
        return ()
    own = {*places.installed} - {*places.of_dependencies}
    return tuple(f"{places.site_packages}/{name}/" for name in own)

"""Installs what a commit's build requires and the caller lacks, as pip does not without isolation.

An isolated build would link to another torch than the one that runs, and its random folders would
defeat ccache.
"""

import importlib.metadata
import re
import tomllib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller

NOT_ISOLATED = re.compile(r"--no(-build)?-isolation")
Python = Callable[..., object]  # runs the environment's, given its arguments, folder and variables


class BuildSystem(msgspec.Struct, rename="kebab"):
    requires: list[str] = []
    build_backend: str = "setuptools.build_meta:__legacy__"
    backend_path: list[str] | None = None


def install_build_requirements(source: Path, folders: list[str], python: Python) -> None:
    """`folders` are those that the build imports from."""

    def install(needs: Sequence[str]) -> None:
        if not all(_is_met(each, folders) for each in needs):
            python(["-m", "pip", "install", *needs])

    def runner(cmd: Sequence[str], cwd: str | None = None, extra_environ: Any = None) -> None:
        python([*cmd[1:]], cwd, extra_environ)

    with suppress(FileNotFoundError, ValueError, BackendUnavailable):  # the build will name a fault
        settings = tomllib.loads((source / "pyproject.toml").read_text(encoding="utf-8-sig"))
        system = msgspec.convert(settings.get("build-system", {}), BuildSystem)
        install(system.requires)
        # A recent setuptools needs nothing more, and asking it would run setup.py once more.
        backend = system.build_backend
        if not (backend.startswith("setuptools.") and _is_met("setuptools>=70.1", folders)):
            hooks = BuildBackendHookCaller(str(source), backend, system.backend_path, runner)
            install([*system.requires, *hooks.get_requires_for_build_wheel()])


def _is_met(need: str, folders: list[str]) -> bool:
    try:
        requirement = Requirement(need)
    except InvalidRequirement:
        return False
    if requirement.marker and not requirement.marker.evaluate():
        return True
    found = next(iter(importlib.metadata.distributions(name=requirement.name, path=folders)), None)
    is_plain = not (requirement.url or requirement.extras)  # only pip can tell of the others
    return bool(is_plain and found and requirement.specifier.contains(found.version, True))

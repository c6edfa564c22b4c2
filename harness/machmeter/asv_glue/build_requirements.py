"""Installs what a commit's build requires and the caller lacks, as pip does not without isolation.

An isolated build would link to another torch than the one that runs, and its random folders would
defeat ccache.
"""

import importlib.metadata
import re
import tomllib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller

from machmeter.asv_glue.toolchain import name_of

NOT_ISOLATED = re.compile(r"--no(-build)?-isolation")
RECENT_SETUPTOOLS = "setuptools>=70.1"  # it builds wheels by itself
Python = Callable[..., object]  # runs the environment's, given its arguments, folder and variables


class BuildSystem(msgspec.Struct, rename="kebab"):
    requires: list[str] = []
    build_backend: str = "setuptools.build_meta:__legacy__"
    backend_path: list[str] | None = None


def install_build_requirements(source: Path, folders: list[str], python: Python) -> None:
    """`folders` are those that the build imports from, the environment's first."""

    def install(needs: Sequence[str]) -> None:
        if not all(is_met(each, folders) for each in needs):
            python(["-m", "pip", "install", *needs])
            install_those_with_urls(needs, folders[0], python)

    def runner(cmd: Sequence[str], cwd: str | None = None, extra_environ: Any = None) -> None:
        python([*cmd[1:]], cwd, extra_environ)

    with suppress(FileNotFoundError, ValueError, BackendUnavailable):  # the build will name a fault
        settings = tomllib.loads((source / "pyproject.toml").read_text(encoding="utf-8-sig"))
        system = msgspec.convert(settings.get("build-system", {}), BuildSystem)
        install(system.requires)
        # A recent setuptools needs nothing more, and asking it would run setup.py once more.
        backend = system.build_backend
        if not (backend.startswith("setuptools.") and is_met(RECENT_SETUPTOOLS, folders)):
            hooks = BuildBackendHookCaller(str(source), backend, system.backend_path, runner)
            if more := hooks.get_requires_for_build_wheel():
                install([*system.requires, *more])


def install_those_with_urls(needs: Iterable[str], site_packages: str, python: Python) -> None:
    """pip takes the caller's copy if its version is the same, whatever commit the URL names."""
    for need in map(Requirement, needs):
        if need.url and _applies(need) and not _installed(need.name, [site_packages]):
            python(["-m", "pip", "install", "--no-deps", "--ignore-installed", str(need)])
            for metadata in Path(site_packages).glob("*.dist-info"):
                if name_of(metadata) == canonicalize_name(need.name):
                    (metadata / "REQUESTED").unlink(missing_ok=True)  # it is not the project


def _applies(need: Requirement) -> bool:
    return not need.marker or need.marker.evaluate({"extra": ""})


def _installed(name: str, folders: list[str]) -> importlib.metadata.Distribution | None:
    return next(iter(importlib.metadata.distributions(name=name, path=folders)), None)


def is_met(need: str, folders: list[str]) -> bool:
    try:
        requirement = Requirement(need)
    except InvalidRequirement:
        return False
    if not _applies(requirement):
        return True
    found = _installed(requirement.name, folders)
    is_plain = not (requirement.url or requirement.extras)  # only pip can tell of the others
    return bool(is_plain and found and requirement.specifier.contains(found.version, True))

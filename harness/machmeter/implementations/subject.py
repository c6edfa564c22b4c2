"""Loads the code under test by name, and makes sure that it is the commit's own."""

import importlib.util
import os
import sys
import sysconfig
from collections.abc import Callable, Collection
from pathlib import Path

from machmeter.core import Implementation
from machmeter.core.errors import Failed, NotInCommit
from machmeter.implementations.libraries import require

_PACKAGES: set[str] = set()  # those that `load` has imported


def load(module_name: str, function_name: str) -> Callable[..., object]:
    """Import a function of the project that asv installed; skip where this commit lacks it."""
    environment = os.environ.get("ASV_ENV_DIR")
    missing = NotInCommit(f"this commit has no {module_name}.{function_name}")
    # The environment also sees the caller's packages, which may hold the working tree's version.
    if environment and not _is_installed_here(module_name):
        raise missing
    imported = set(sys.modules)
    require(package := module_name.partition(".")[0])
    if importlib.util.find_spec(module_name) is None:
        raise missing
    module = importlib.import_module(module_name)
    origin = Path(module.__file__ or "").resolve()
    if environment and not origin.is_relative_to(Path(environment).resolve()):
        raise RuntimeError(
            f"{module_name} came from {origin}, not from the commit that asv installed; "
            "take that folder off sys.path"
        )
    _PACKAGES.add(package)
    check_origins(sys.modules.keys() - imported)
    function: Callable[..., object] | None = getattr(module, function_name, None)
    if function is None:
        raise missing
    return function


def check_origins(also: Collection[str] = ()) -> None:
    """An editable install supplies from the working tree whatever module the commit lacks."""
    if not (tree := os.environ.get("ASV_CONF_DIR")):
        return
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        if package in _PACKAGES or (name in also and package != "machmeter"):
            origin = Path(vars(module).get("__file__") or "/").resolve()
            if origin.is_relative_to(Path(tree).resolve()) and "site-packages" not in origin.parts:
                raise Failed(f"this commit has no {name}: it came from the working tree's {origin}")


def is_own(implementation: Implementation) -> bool:
    """Whether it belongs to the project that is measured. The other built-in ones are libraries."""
    prepare = getattr(implementation.prepare, "func", implementation.prepare)
    module = getattr(prepare, "__module__", None) or ""
    is_library = module.startswith(f"{__package__}.") or module.endswith(".nn_libraries")
    return module.endswith(".our_kernels") or not is_library


def _is_installed_here(module_name: str) -> bool:
    path = Path(sysconfig.get_path("platlib"), *module_name.split("."))
    return path.is_dir() or any(path.parent.glob(f"{path.name}.*"))

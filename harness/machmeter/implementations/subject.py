"""Loads the code under test by name, and makes sure that it is the commit's own."""

import enum
import importlib.util
import inspect
import os
import sys
import sysconfig
from collections.abc import Callable, Collection
from pathlib import Path

from machmeter.core import Implementation
from machmeter.core.errors import Failed, NotInCommit
from machmeter.implementations.libraries import require

_PACKAGES: set[str] = set()  # those that `load` has imported
_GLOBALS: dict[str, dict[str, object]] = {}  # of the project's modules, as they were first seen
_SEEN: set[str] = set()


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
    note_globals()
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


def note_globals() -> None:
    """Remembers the plain values in each module of the project or its benchmarks that is new."""
    libraries = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]) + os.sep)
    installed = os.environ.get("ASV_ENV_DIR", os.devnull)
    for name in sys.modules.keys() - _SEEN:
        _SEEN.add(name)
        # An ordinary look would run a module that a library has set to load lazily.
        origin = str(inspect.getattr_static(sys.modules[name], "__file__", None))
        is_library = origin.startswith(libraries) or "-packages" in origin
        if origin.endswith(".py") and (origin.startswith(installed) or not is_library):
            _GLOBALS[name] = _plain_globals(name)


def changed_global() -> str:
    """Names one that has another value than it had at first, such as a library's mode."""
    for module, before in _GLOBALS.items():
        now = _plain_globals(module)
        if changed := [name for name in before if repr(before[name]) != repr(now.get(name))]:
            return f"{module}.{changed[0]}"
    return ""


def is_own(implementation: Implementation) -> bool:
    """Whether it belongs to the project that is measured. The other built-in ones are libraries."""
    prepare = getattr(implementation.prepare, "func", implementation.prepare)
    module = getattr(prepare, "__module__", None) or ""
    is_library = module.startswith(f"{__package__}.") or module.endswith(".nn_libraries")
    return module.endswith(".our_kernels") or not is_library


def _plain_globals(module: str) -> dict[str, object]:
    """An autotuner counts too, as its key may leave out what sets two cases apart."""
    plain: dict[str, object] = {}
    for name, value in vars(sys.modules.get(module, sys)).items():
        if type(value).__name__ == "Autotuner":
            plain[name] = len(value.cache)
        elif isinstance(value, bool | int | float | str | enum.Enum):
            plain[name] = value
    return plain


def _is_installed_here(module_name: str) -> bool:
    path = Path(sysconfig.get_path("platlib"), *module_name.split("."))
    return path.is_dir() or any(path.parent.glob(f"{path.name}.*"))

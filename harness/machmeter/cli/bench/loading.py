"""Runs the user's files, which register their implementations."""

import importlib.util
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from machmeter.core.errors import BadInput, one_line

_PACKAGES: list[str] = []


def load_files(paths: Sequence[Path]) -> None:
    for path in dict.fromkeys(path.resolve() for path in paths):
        if not path.is_file():
            raise BadInput(f"cannot load {path}: no such file")
        name = re.sub(r"\W", "_", str(path))  # its own may be a library's; a dot means a package
        if name in sys.modules:
            continue  # a warm worker has it from an earlier row
        if any(vars(module).get("__file__") == str(path) for module in _in_packages()):
            continue  # it came with the project's benchmarks
        sys.path.insert(0, str(path.parent))  # it imports its neighbours, as a script would
        with naming_the_line(path):
            _execute(name, path)


def load_package(folder: Path) -> str:
    """Imports a project's benchmarks under the name that asv gives them, and returns the name."""
    sys.path.append(str(folder.parent))
    _execute(folder.name, folder / "__init__.py")
    _PACKAGES.append(folder.name)
    return folder.name


@contextmanager
def naming_the_line(place: Path) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if Path(frame.filename).is_relative_to(place)]
        where = f"{theirs[-1].filename}, line {theirs[-1].lineno}" if theirs else place
        raise BadInput(f"cannot load {where}: {one_line(error)}") from None


def _in_packages() -> list[ModuleType]:
    return [module for name, module in sys.modules.items() if name.split(".")[0] in _PACKAGES]


def _execute(name: str, path: Path) -> None:
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)

"""Gives the tests the library that asv has installed, whatever pytest has put on sys.path."""

import functools
import inspect
import os
import sys
import sysconfig
import traceback
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from machmeter.core.errors import is_a_misfit
from machmeter.core.files_of_tests import FilesOfTests, in_tests
from machmeter.implementations.origins import HARNESS, VIRTUALENVS_HOOKS, origin_of, real_origin_of


@functools.cache
def commits_folder() -> str:
    """It is empty unless asv has installed a commit in this environment."""
    return os.path.realpath(sysconfig.get_path("platlib")) if "ASV_ENV_DIR" in os.environ else ""


class FromTheCommit:
    """No module comes from a checkout, but for the tests and the benchmarks."""

    def __init__(self, tests: FilesOfTests, benchmarks: Path) -> None:
        self._tests, self._kept = tests, (benchmarks, HARNESS)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = (each for each in sys.meta_path if not isinstance(each, FromTheCommit))
        found = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        parent = (package := name.rpartition(".")[0]).replace(".", "/")
        if _is_the_commits(sys.modules.get(package)):  # its tests may lie within it
            root = self._tests.roots[0]
            tops = [root, root / "src", *(x for x in map(Path, sys.path) if x.is_relative_to(root))]
            own = PathFinder.find_spec(name, [str(top / parent) for top in tops])
            if (place := self._in_a_checkout(own)) and place in self._tests:
                return own
        if not (found and (place := self._in_a_checkout(found))) or place in self._tests:
            return found
        installed = PathFinder.find_spec(name, [str(Path(commits_folder(), parent))])
        if installed or found.origin is None:  # a folder of tests need not be a package
            return installed or found
        raise NotInstalled(f"{name} is neither installed by this commit nor a test's", name=name)

    def _in_a_checkout(self, spec: ModuleSpec | None) -> Path | None:
        if not spec:
            return None
        folders = spec.submodule_search_locations or ()
        if not (place := spec.origin if spec.has_location else next(iter(folders), None)):
            return None
        path = Path(place).resolve()
        if "site-packages" in path.parts or any(map(path.is_relative_to, self._kept)):
            return None
        return path if any(map(path.is_relative_to, self._tests.roots)) else None


class NotInstalled(ModuleNotFoundError):
    pass


def lack_behind(error: BaseException | None) -> str:
    """Says what the commit lacks, if that is why a test's own code raised the error."""
    while error and not isinstance(error, ImportError | AttributeError | TypeError):
        error = error.__cause__
    if not (error and commits_folder() and _was_raised_in_a_test(error)):
        return ""
    if isinstance(error, AttributeError):
        is_module = isinstance(error.obj, ModuleType)
        owner = error.obj if is_module or isinstance(error.obj, type) else type(error.obj)
        module = owner if is_module else sys.modules.get(owner.__module__)
        name = getattr(owner, "__name__", "")
        return f"this commit has no {name}.{error.name}" * _is_the_commits(module)
    if isinstance(error, NotInstalled):
        return str(error)
    if isinstance(error, ImportError):
        package = sys.modules.get((error.name or "").partition(".")[0])
        return f"in this commit, {str(error).partition(' (')[0]}" * _is_the_commits(package)
    return f"in this commit, {error}" * is_a_misfit(error)


def forget(tests: FilesOfTests) -> None:
    """Tests of the same names can then be imported from another folder."""
    for name, module in list(sys.modules.items()):
        is_own = (origin := origin_of(module)).startswith(f"{tests.roots[0]}/")
        is_installed = _is_the_commits(module) and in_tests(name.replace(".", "/"))
        if is_installed or (is_own and Path(origin) in tests):
            del sys.modules[name]


def has_imported_the_commit() -> bool:
    return any(map(_is_the_commits, list(sys.modules.values())))


def _is_the_commits(module: object) -> bool:
    folder, origin = f"{commits_folder()}/", real_origin_of(module)
    within = origin.removeprefix(folder)
    return origin.startswith(folder) and not within.startswith(VIRTUALENVS_HOOKS)


def _was_raised_in_a_test(error: BaseException) -> bool:
    """The same error within the library is the commit's fault, unless it only passed a call on."""
    passes_on = inspect.CO_VARKEYWORDS * isinstance(error, TypeError)
    codes = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
    files = (code.co_filename for code in codes if not code.co_flags & passes_on)
    return not any(os.path.realpath(each).startswith(f"{commits_folder()}/") for each in files)

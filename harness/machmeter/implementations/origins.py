"""Makes sure that what a row ran under asv is the commit's own code, and says what else it ran."""

import csv
import functools
import hashlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import PathDistribution
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from machmeter.core.catalogue import catalogue
from machmeter.core.errors import Failed
from machmeter.core.files_of_tests import is_of_the_tests
from machmeter.core.places import PLACES_VARIABLE, Places, files_read

HARNESS = Path(__file__).resolve().parents[1]
VIRTUALENVS_HOOKS = ("_virtualenv", "_distutils_hack")  # they lie beside the commit's modules
NOT_OF_A_REFERENCE = ("torch/", "numpy/", "cupy/", *VIRTUALENVS_HOOKS)  # a side may be a release
_loaded: set[str] = set()  # the packages that `load` has imported


def origin_of(module: object) -> str:
    # An ordinary look would run a module that a library has set to load lazily.
    held = (
        object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
    )
    origin = held.get("__file__")
    return origin if isinstance(origin, str) and origin.startswith(os.sep) else ""


def real_origin_of(module: object) -> str:
    """It is cheap enough for every module, even where a sandbox slows each call of the kernel."""
    return (origin := origin_of(module)) and _real(origin)


def note_loaded(package: str) -> None:
    if package not in _loaded:
        _loaded.add(package)
        check_origins()
        if PLACES_VARIABLE not in os.environ:  # no commit is installed, so this build may be stale
            folder = Path(origin_of(sys.modules[package]) or ".").parent
            print(f"machmeter: measuring the {package} in {folder}", file=sys.stderr)


def check_origins(*, is_a_test: bool = False) -> tuple[str, ...]:
    """Returns the files of the working tree that the row imported or read, beside the benchmarks.

    The commit's module can be displaced by a folder on sys.path, and another install supplies
    whatever module the commit lacks. A test is as a benchmark is, and may borrow no other module.
    """
    if not (places := Places.given()):
        return ()
    borrowed = []
    for name, origin in _modules_from_elsewhere(places):
        package = name.partition(".")[0]
        in_tree = origin.is_relative_to(places.tree) and "site-packages" not in origin.parts
        parts = origin.relative_to(places.tree).parts if in_tree else ()
        if in_tree and is_of_the_tests(origin):
            continue
        # An adapter can also import a file by its path, or from a folder above the package.
        is_installed = any(
            part in places.installed and Path(places.site_packages, *parts[at:]).exists()
            for at, part in enumerate(parts)
        )
        is_under_test = in_tree and (is_a_test or package in _loaded)
        is_a_copy = str(origin) in _files_of(*places.other_copies)
        if is_installed or _is_whole(package, places) or is_under_test or is_a_copy:
            raise Failed(
                f"{name} came from {origin}, and not from the commit that asv installed: either "
                "the commit lacks it, or the benchmarks put that folder on sys.path"
            )
        borrowed += ["/".join(parts)] * in_tree
    for path in map(_real, tuple(files_read)):
        if path.startswith(f"{places.tree}/") and not path.startswith(_expected(places)):
            borrowed += [path.removeprefix(f"{places.tree}/")] * ("/site-packages/" not in path)
    return tuple(sorted({x for x in borrowed if not is_of_the_tests(Path(places.tree, x))}))


def _expected(places: Places) -> tuple[str, ...]:
    instrument = (places.benchmarks, HARNESS, catalogue().implementations_folder.resolve())
    return tuple(f"{each}/" for each in (places.site_packages, *instrument))


def _modules_from_elsewhere(places: Places) -> Iterator[tuple[str, Path]]:
    expected, copies = _expected(places), _files_of(*places.other_copies)
    for name, module in list(sys.modules.items()):
        if not (real := real_origin_of(module)) or real.startswith(expected):
            continue
        if real.startswith(places.tree) or real in copies or _is_whole(name.split(".")[0], places):
            yield name, Path(real)


@functools.cache
def _files_of(*distributions: str) -> set[str]:
    """Without those that a .pth file imports as Python starts, as for an editable install."""
    found = set[str]()
    for metadata in map(Path, distributions):
        listed = (PathDistribution(metadata).read_text("RECORD") or "").splitlines()
        paths = [metadata.parent / row[0] for row in csv.reader(listed) if row]
        hooks = "".join(p.read_text("latin-1") for p in paths if p.suffix == ".pth" and p.exists())
        imported = re.findall(r"\bimport (\w+)", hooks)
        found |= {str(each) for each in paths if each.stem not in imported}
    return found


@functools.cache
def _real_folder(folder: str) -> str:
    """Thousands of folders share their parents, and realpath would look at those for each."""
    is_plain_step = folder.rpartition("/")[2] not in ("", ".", "..") and not os.path.islink(folder)  # noqa: PTH114
    return _real(folder) if is_plain_step else os.path.realpath(f"{folder}/").rstrip("/")


def _real(origin: str) -> str:
    folder, _, name = origin.rpartition("/")
    return f"{_real_folder(folder)}/{name}"


def _is_whole(package: str, places: Places) -> bool:
    """Whether the commit installed it, and not just a part of a namespace that others share."""
    if package in places.installed:
        return Path(places.site_packages, package, "__init__.py").exists()
    return f"{package}.py" in places.installed


class ReferenceWatch:
    """Sums up the code and the constants of a reference, which a commit could change unseen."""

    def __init__(self, reference: Callable[..., Any]) -> None:
        self._folder, self._seen = os.environ["ASV_ENV_DIR"], set[str]()
        self._has_run, places = False, Places.given()
        self._benchmarks = f"{places.benchmarks}/" if places else os.devnull
        self._counts = functools.cache(self._is_watched)  # an import makes a million calls

        @functools.wraps(reference)
        def watched(*arguments: Any, **options: Any) -> Any:
            if self._has_run:
                return reference(*arguments, **options)
            before = sys.getprofile()
            sys.setprofile(self._note)
            try:
                result = reference(*arguments, **options)
            finally:
                sys.setprofile(before)
            self._has_run = True
            return result

        self.reference = watched

    @property
    def digest(self) -> str:
        text = "".join(sorted(self._seen))
        return text and hashlib.sha256(text.encode()).hexdigest()[:12]

    def _is_watched(self, file: str) -> bool:
        """A commit may run its own tests, and any reference may read the commit's constants."""
        is_another = file.rpartition("/site-packages/")[2].startswith(NOT_OF_A_REFERENCE)
        is_installed = file.startswith(self._folder) and not is_another
        return is_installed or _real(file).startswith(self._benchmarks) or is_of_the_tests(file)

    def _note(self, frame: FrameType, event: str, argument: object) -> None:
        code = frame.f_code
        is_function = code.co_flags & inspect.CO_OPTIMIZED  # an import also runs the kernel's lines
        file = code.co_filename if event == "call" and is_function else ""
        if file and self._counts(file):
            values = [*code.co_consts, *map(frame.f_globals.get, code.co_names)]
            values = _with_attributes([*values, *frame.f_locals.values()], code.co_names)
            text = repr((code.co_code, code.co_names, [*filter(is_plain, values)]))
            self._seen.add(text.replace(self._folder, ""))  # each side has its own folder


def _with_attributes(values: list[object], names: Sequence[str]) -> list[object]:
    """Code that reads `mylib.config.EPS` has those three names, and only the first as a global."""
    seen = set[int]()
    for value in values:  # it grows meanwhile
        if value is not None and not is_plain(value) and id(value) not in seen:
            seen.add(id(value))
            found = (inspect.getattr_static(value, n, None) for n in names if n[:2] != "__")
            values += [each for each in found if each is not None]
    return values


def is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(is_plain, value))
    if isinstance(value, dict):
        return is_plain([*value.items()])
    return isinstance(value, int | float | str)

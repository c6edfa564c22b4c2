"""Tells a project's tests, which come from the working tree, from the library that they test."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

FOLDER = re.compile(r"(\w+_)?tests?")
MODULE = re.compile(r"(test_.*|.*_test)\.py")
SETTINGS = re.compile(r"conftest\.py|\.?pytest\.(ini|toml)|pyproject\.toml|setup\.cfg|tox\.ini")


@dataclass
class FilesOfTests:
    """It holds the tests, their helpers, their data and pytest's settings."""

    roots: Sequence[Path]
    """The first is where pytest runs. A commit's own tests have the checkout as a second."""
    paths: Sequence[str]
    """The suite's, as named from a root."""
    installed: Sequence[Path] = ()
    """These folders hold what the commit has installed."""
    collected: set[Path] = field(default_factory=set)
    """pytest runs these very files, even if the commit installs a copy of them."""

    def __contains__(self, file: Path) -> bool:
        if file in self.collected or SETTINGS.fullmatch(file.name):
            return True
        root = next(filter(file.is_relative_to, self.roots), self.roots[-1])
        parts = (path := PurePath(os.path.relpath(file, root))).parts
        named = [PurePath(each) for each in self.paths]
        if "site-packages" in parts or (".." in parts and not any(".." in x.parts for x in named)):
            return False
        at = next((at for at, part in enumerate(parts) if FOLDER.fullmatch(part)), None)
        if at is None:
            folders = (each.parent if each.suffix == ".py" else each for each in named)
            is_within = any(each.parts and path.is_relative_to(each) for each in folders)
            is_named = is_within or bool(MODULE.fullmatch(file.name))
            return is_named and not any(map(self._is_installed, parts))
        if any(self._is_installed(*parts[start:]) for start in range(at + 1)):
            return False
        # In a package, a folder such as stat_tests may be a part that this commit lacks.
        folder = PurePath(*parts[: at + 1])
        is_named = any(x.is_relative_to(folder) or folder.is_relative_to(x) for x in named)
        return is_named or not any(map(self._is_installed, parts[:at]))

    def _is_installed(self, *parts: str) -> bool:
        return ".." not in parts and any(x.joinpath(*parts).exists() for x in self.installed)


running: list[FilesOfTests] = []
"""While pytest runs a tracked test, this has its suite's."""


def is_of_the_tests(file: Path | str) -> bool:
    return os.path.isabs(file) and any(Path(file) in each for each in running)  # noqa: PTH117


def in_tests(name: str) -> bool:
    """Whether a relative path passes through a folder that can only be meant for tests."""
    return not {"test", "tests"}.isdisjoint(name.split("/"))


def is_named_as_a_test(file: Path) -> bool:
    """This is a guess, for where there is no suite to ask."""
    return file in FilesOfTests([file.parent.parent], ())

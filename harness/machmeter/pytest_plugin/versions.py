"""Makes a copy of the tests as a commit has them. Such a test may write there, and nowhere else."""

import filecmp
import os
import shutil
import sys
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from machmeter.asv_glue.submodules import local_submodules
from machmeter.core.errors import BadInput
from machmeter.core.files_of_tests import FilesOfTests
from machmeter.implementations.origins import origin_of
from machmeter.results.build_products import keep_links_within
from machmeter.results.commits import git
from machmeter.results.working_tree import LEAVING_NO_TRACE


class Copy(NamedTuple):
    root: Path
    changed: Collection[Path]
    """These files of its tests are not as the checkout has them."""

    def may_differ(self) -> bool:
        """Whether the test that has just run could depend on any of those."""
        loaded = {origin_of(each).rpartition("/")[2] for each in list(sys.modules.values())}
        loaded.add("conftest.py")  # one that the checkout has lost is never loaded
        return any(each.suffix != ".py" or each.name in loaded for each in self.changed)


def copy_of(tests: FilesOfTests, commit: str, folder: Path) -> Copy | None:
    """There is none if the commit's tests are the checkout's."""
    try:
        found = git(tests.roots[0], "rev-parse", "--show-toplevel", f"{commit}^{{tree}}")
    except BadInput:  # the checkout is no clone of the project
        return None
    top = Path(found.splitlines()[0])

    def names(command: str, *options: str) -> set[str]:
        return {x for x in git(top, command, "-z", *options).split("\0")[:-1] if top / x in tests}

    others = ("ls-files", "--others", "--exclude-standard")
    if not (suspects := names("diff-index", "--name-only", commit) | names(*others)):
        return None
    _clone(top, commit, folder, own := names("ls-tree", "-r", "--name-only", commit))
    for name in own - suspects:
        if not os.path.lexists(top / name) and (folder / name).is_file():  # the checkout is sparse
            (folder / name).unlink()
    # Ignored files count only in the tests' own folders, as elsewhere they hold whole environments.
    beside = {Path(each).parent for each in own if each.endswith(".py")} - {Path()}
    folders = [f":(literal){each}" for each in beside if not folder.is_relative_to(top / each)]
    for name in names(*others, "--ignored", "--", *folders) if folders else ():
        if not (name.endswith(".pyc") or os.path.lexists(folder / name)):
            _copy(top / name, folder / name, top)
    (root := folder / tests.roots[0].relative_to(top)).mkdir(parents=True, exist_ok=True)
    changed = [folder / each for each in suspects if not _are_alike(top / each, folder / each)]
    return Copy(root, changed) if changed else None


def _clone(top: Path, commit: str, folder: Path, names: Collection[str]) -> None:
    """Of the submodules, it has only those that are named."""
    shutil.rmtree(folder, ignore_errors=True)
    git(top, *LEAVING_NO_TRACE, "clone", "--shared", "--no-checkout", ".", str(folder))
    git(folder, *LEAVING_NO_TRACE, "checkout", "--detach", commit)
    keep_links_within(folder, top)
    if inner := [x for x in names if (folder / x).is_dir() and not (folder / x).is_symlink()]:
        update = ("submodule", "update", "--init", "--recursive", "--", *inner)
        git(folder, *LEAVING_NO_TRACE, *update, env=os.environ | local_submodules(top))


def _copy(source: Path, target: Path, top: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if not (real := source.resolve()).is_relative_to(top):
        target.symlink_to(real)
    elif real.is_dir():
        shutil.copytree(real, target, symlinks=True)
    elif real.exists():
        shutil.copy2(real, target)


def _are_alike(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)

"""Lays out the tests as a commit has them, with links to the rest, such as ignored data."""

import filecmp
import os
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from machmeter.core.errors import BadInput
from machmeter.core.files_of_tests import FilesOfTests
from machmeter.results.commits import git
from machmeter.results.working_tree import LEAVING_NO_TRACE


class Layout(NamedTuple):
    root: Path
    changed: Collection[Path]
    """These files of the checkout's tests are not as the commit has them."""


def lay_out(tests: FilesOfTests, commit: str, folder: Path) -> Layout | None:
    """There is none if the commit's tests are the checkout's."""
    try:
        found = git(tests.roots[0], "rev-parse", "--show-toplevel", f"{commit}^{{tree}}")
    except BadInput:  # the checkout is no clone of the project
        return None
    top = Path(found.splitlines()[0])

    def names(command: str, *options: str) -> set[str]:
        return {x for x in git(top, command, "-z", *options).split("\0")[:-1] if top / x in tests}

    suspects = names("diff-index", "--name-only", commit)
    if not (suspects := suspects | names("ls-files", "--others", "--exclude-standard")):
        return None
    # A link would not do for a module, which may look for its neighbours where it really lies.
    listed = names("ls-tree", "-r", "--name-only", commit)
    copy = _checked_out(
        top, commit, {x for x in listed if x in suspects or x[-3:] == ".py"}, folder
    )
    (root := copy / tests.roots[0].relative_to(top)).mkdir(parents=True, exist_ok=True)
    _link_the_rest(top, copy, but=suspects)
    changed = [top / each for each in suspects if not _are_alike(top / each, copy / each)]
    return Layout(root, changed) if changed else None


def _checked_out(top: Path, commit: str, names: Collection[str], folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    variables = os.environ | {"GIT_INDEX_FILE": str(folder / "index")}
    git(top, *LEAVING_NO_TRACE, "read-tree", commit, env=variables)
    copying = ("checkout-index", f"--prefix={folder}/tree/", "-z", "--stdin")
    git(top, *LEAVING_NO_TRACE, *copying, env=variables, input="".join(f"{x}\0" for x in names))
    return folder / "tree"


def _link_the_rest(top: Path, copy: Path, but: Collection[str]) -> None:
    for folder in [Path(each) for each, _, _ in os.walk(copy)]:
        todays = top / folder.relative_to(copy)
        for source in todays.iterdir() if todays.is_dir() else ():
            is_left_out = str(source.relative_to(top)) in but or copy.is_relative_to(source)
            is_there = os.path.lexists(link := folder / source.name)
            if not (is_left_out or is_there or source.name in (".git", "__pycache__")):
                link.symlink_to(source)


def _are_alike(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)

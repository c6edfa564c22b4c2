"""Makes a commit of uncommitted work, which asv can then build like any other."""

import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from machmeter.core.errors import BadInput
from machmeter.results.build_products import COMPILED, lies_in_a_build_folder
from machmeter.results.commits import git

SUBJECTS = WORKING, STAGED = "the working tree", "the staged changes"
# The same files then give the same hash, and so find their build in asv's cache.
IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "machmeter"), ("EMAIL", ""), ("DATE", "2000-01-01T00:00:00Z"))
}
ALTERNATES = "GIT_ALTERNATE_OBJECT_DIRECTORIES"
# With an index of our own. A split one would put its shared part in the repository.
LEAVING_NO_TRACE = ("-c", "core.splitIndex=false", "-c", f"core.hooksPath={os.devnull}")


@contextmanager
def snapshot(
    folder: Path, left_out: Sequence[str] = (), within: Path = Path(), staged: str = ""
) -> Iterator[str]:
    """Gives HEAD's hash if nothing has changed. Nothing is written to the repository.

    The commit exists only within the block, for this process and those that it starts. Untracked
    files are taken too, unless git ignores them, a build made them or they lie in `left_out`.
    Only changes `within` that folder are taken. With the path of a `staged` index, just
    what that holds is taken.
    """
    only = f":(literal){folder.resolve() / within}"
    if Path(staged).parent != _git_path(folder, "index").parent:  # the hook is another repository's
        staged = ""
    for entry in git(folder, "status", "--porcelain=2", "--no-renames", only).splitlines():
        if entry.startswith("1 ") and entry[5] == "S" and entry[7:9] != "..":
            raise BadInput(f"commit the changes in the submodule {entry.split(' ', 8)[-1]} first")
    with tempfile.TemporaryDirectory(prefix="machmeter-") as scratch:
        (objects := Path(scratch, "objects", "info")).mkdir(parents=True)
        (objects / "alternates").write_bytes(bytes(_git_path(folder, "objects")))
        # The real index knows which ignored files are tracked, and spares reading the unchanged.
        shutil.copy2(staged or _git_path(folder, "index"), index := Path(scratch, "index"))
        own = {"GIT_INDEX_FILE": str(index), "GIT_OBJECT_DIRECTORY": str(objects.parent)}
        run = functools.partial(git, folder, *LEAVING_NO_TRACE, env=os.environ | IDENTITY | own)
        if not staged:
            _stage_all(run, folder, only, left_out)
        commit = _commit(run, STAGED if staged else WORKING)
        folders = os.pathsep.join(filter(None, (os.environ.get(ALTERNATES), str(objects.parent))))
        with patch.dict(os.environ, {ALTERNATES: folders}):
            yield commit


def copy_snapshot_to(clone: Path) -> None:
    """A build may run git without our variables, as setuptools-scm does."""
    if ALTERNATES in os.environ and git(clone, "log", "-1", "--format=%s").strip() in SUBJECTS:
        git(clone, "pack-objects", "--revs", "-q", ".git/objects/pack/pack", input="HEAD\n^HEAD~\n")


def _stage_all(run: Callable[..., str], folder: Path, only: str, left_out: Sequence[str]) -> None:
    places = (Path(each).resolve() for each in left_out)
    inside = [p.relative_to(top) for p in places if p.is_relative_to(top := folder.resolve())]
    excluded = (f"--exclude={each}" for each in (*COMPILED, *(f"/{each}/" for each in inside)))
    untracked = run("ls-files", "-z", "--others", "--exclude-standard", *excluded, only)
    sources = [n for n in untracked.split("\0")[:-1] if not lies_in_a_build_folder(folder, Path(n))]
    if tracked := run("ls-files", "-z", "-v", only).split("\0")[:-1]:
        # git overlooks edits to a file that is marked. A sparse checkout marks those that it lacks.
        marked = [each[2:] for each in tracked if each[0] in "hSs" and (folder / each[2:]).exists()]
        for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
            run("update-index", flag, "-z", "--stdin", input=_listed(marked))
        run("add", "--update", only)
    run("update-index", "--add", "-z", "--stdin", input=_listed(sources))


def _listed(names: Sequence[str]) -> str:
    return "".join(f"{name}\0" for name in names)


def _commit(run: Callable[..., str], subject: str) -> str:
    tree = run("write-tree").strip()
    head, heads_tree = run("rev-parse", "HEAD", "HEAD^{tree}").split()
    if tree == heads_tree:
        return head
    return run("commit-tree", "--no-gpg-sign", "-p", head, "-m", subject, tree).strip()


def _git_path(folder: Path, name: str) -> Path:
    return (folder / git(folder, "rev-parse", "--git-path", name).rstrip("\n")).resolve()

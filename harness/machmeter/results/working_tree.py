"""Makes a commit of uncommitted work, which asv can then build like any other."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from machmeter.core.errors import BadInput
from machmeter.results.commits import git

SUBJECT = "the working tree"
# The same files then give the same hash, and so find their build in asv's cache.
IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "machmeter"), ("EMAIL", ""), ("DATE", "2000-01-01T00:00:00Z"))
}


def snapshot(folder: Path, left_out: Sequence[str]) -> str:
    """Returns HEAD's hash if nothing has changed. No branch, index or stash is touched.

    Untracked files are taken too, unless git ignores them or they lie in a folder of `left_out`.
    """
    for entry in git(folder, "status", "--porcelain=2", "--no-renames", env=_quiet()).splitlines():
        if entry.startswith("1 ") and entry[5] == "S" and entry[7:9] != "..":
            raise BadInput(f"commit the changes in the submodule {entry.split(' ', 8)[-1]} first")
    places = (Path(each).resolve() for each in left_out)
    inside = [p.relative_to(top) for p in places if p.is_relative_to(top := folder.resolve())]
    with tempfile.TemporaryDirectory() as scratch:
        env = os.environ | IDENTITY | {"GIT_INDEX_FILE": str(index := Path(scratch, "index"))}
        # The real index knows which ignored files are tracked, and spares reading the unchanged.
        shutil.copy2(folder / git(folder, "rev-parse", "--git-path", "index").strip(), index)
        excluded = (f"--exclude=/{each}/" for each in inside)
        new = git(folder, "ls-files", "-z", "--others", "--exclude-standard", *excluded, env=env)
        git(folder, "add", "--update", env=env)
        git(folder, "update-index", "--add", "-z", "--stdin", env=env, input=new)
        tree = git(folder, "write-tree", env=env).strip()
    head, heads_tree = git(folder, "rev-parse", "HEAD", "HEAD^{tree}").split()
    if tree == heads_tree:
        return head
    arguments = ("commit-tree", "--no-gpg-sign", "-p", head, "-m", SUBJECT, tree)
    return git(folder, *arguments, env=env).strip()


def _quiet() -> dict[str, str]:
    return os.environ | {"GIT_OPTIONAL_LOCKS": "0"}  # or `git status` would refresh the index

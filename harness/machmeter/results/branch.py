"""Keeps the results folder on a branch of its own, without touching the checkout or its index."""

import os
import tempfile
from pathlib import Path

from machmeter.core.errors import BadInput
from machmeter.results.commits import git
from machmeter.results.merge import merge_results
from machmeter.results.store import Store

ATTEMPTS = 3
HERE = Path()


def pull(results_dir: Path, remote: str, branch: str) -> str | None:
    """Merges the branch into the folder. Returns its commit, or None if there is no branch yet."""
    ref = _checked_ref(branch)
    if not git(HERE, "ls-remote", "--end-of-options", remote, ref):
        return None
    git(HERE, "fetch", "--quiet", "--end-of-options", remote, ref)
    tip = git(HERE, "rev-parse", "FETCH_HEAD").strip()
    with tempfile.TemporaryDirectory() as folder:
        stored = Path(folder, "results")
        stored.mkdir()
        _git_on(stored, Path(folder), "read-tree", "--reset", "-u", tip)
        if not (stored / "benchmarks.json").exists():  # a push would replace all that it holds
            raise BadInput(f"the branch {branch!r} holds something other than results")
        merge_results(Store(stored), Store(results_dir))
    return tip


def push(results_dir: Path, remote: str, branch: str) -> bool:
    """Adds the folder's results to the branch. Returns whether there was anything new."""
    if not (results_dir / "benchmarks.json").exists():
        raise BadInput(f"{results_dir} holds no results to push")
    ref = _checked_ref(branch)
    for attempts_left in reversed(range(ATTEMPTS)):
        tip = pull(results_dir, remote, branch)
        with tempfile.TemporaryDirectory() as folder:
            _git_on(results_dir, Path(folder), "add", "--force", "--", ".", ":!*.partial")
            tree = _git_on(results_dir, Path(folder), "write-tree").strip()
        if tip and tree == git(HERE, "rev-parse", f"{tip}^{{tree}}").strip():
            return False
        parents = ["-p", tip] if tip else []
        commit = git(HERE, "commit-tree", *parents, "-m", "Add results", tree).strip()
        try:  # never forced: if someone else pushed meanwhile, merge theirs and try again
            git(HERE, "push", "--quiet", "--end-of-options", remote, f"{commit}:{ref}")
            break
        except BadInput:
            if not attempts_left:
                raise
    return True


def _checked_ref(branch: str) -> str:
    try:
        git(HERE, "check-ref-format", f"refs/heads/{branch}")
    except BadInput:
        raise BadInput(f"{branch!r} is not a valid name for a branch") from None
    return f"refs/heads/{branch}"


def _git_on(work_tree: Path, index_folder: Path, *arguments: str) -> str:
    env = os.environ | {
        "GIT_DIR": git(HERE, "rev-parse", "--absolute-git-dir").strip(),
        "GIT_WORK_TREE": str(work_tree.resolve()),
        "GIT_INDEX_FILE": str(index_folder / "index"),
    }
    return git(work_tree, *arguments, env=env)

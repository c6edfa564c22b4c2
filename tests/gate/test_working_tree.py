"""The gate on uncommitted work, which it must leave as it is."""

import shlex

import pytest

from asv_project import MACHMETER, SCRIPTED, Project, scripted_kernel
from machmeter.core.errors import BadInput
from machmeter.results.build_products import clean_checkout, keep_links_within
from machmeter.results.commits import git
from machmeter.results.working_tree import snapshot

KERNEL = "kernels/machmeter_kernels/matmul.py"


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, SCRIPTED.format(names=("ours",)))
    project.commit("Start", scripted_kernel(ours=1e-3))
    return project


def files_of(project):
    """Those in .git too."""
    paths = (path for path in project.root.rglob("*") if path.is_file())
    return {p: p.read_bytes() for p in paths if not {".asv", "__pycache__"} & {*p.parts}}


def add_submodule(project, tmp_path):
    project.git("clone", ".", str(tmp_path / "other"))
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "../other", "vendored")
    project.commit("Vendor it")
    project.write(f"vendored/{KERNEL}", "changed")


@pytest.mark.slow
def test_an_edit_that_needs_an_untracked_file_is_judged_and_nothing_is_touched(
    project, tmp_path_factory
):
    project.write(KERNEL, scripted_kernel(ours=3e-3))
    project.git("stash")
    project.write(KERNEL, scripted_kernel(ours=1e-3) + "# staged\n")
    project.git("add", KERNEL)
    project.write(KERNEL, scripted_kernel("from .new import FACTOR", ours="1e-3 * FACTOR"))
    project.write("kernels/machmeter_kernels/new.py", "FACTOR = 0")
    before = files_of(project)
    output, _ = project.machmeter(
        "gate", status=1, TMPDIR=str(scratch := tmp_path_factory.mktemp("t"))
    )
    assert not list(scratch.glob("asv-*"))
    assert output.splitlines()[-2].endswith(" the working tree")
    assert "worst element" in output
    assert files_of(project) == before
    (clone,) = project.root.glob(".asv/env/head/*/project")  # as setuptools-scm would ask it
    assert project.git("-C", clone, "show", "--format=%s", "--stat").startswith("the working tree")


@pytest.mark.slow
@pytest.mark.parametrize("linked", [False, True])
def test_from_a_hook_the_commit_holds_the_edit_alone(project, linked):
    project.write(".git/hooks/pre-commit", f"#!/bin/sh\nexec {shlex.join(MACHMETER)} gate\n")
    (project.root / ".git/hooks/pre-commit").chmod(0o755)
    if linked:
        project.git("worktree", "add", "../linked")
        project.root = project.root.with_name("linked")
    project.write(".env", "SECRET=1")
    project.write(KERNEL, scripted_kernel("# an edit", ours=1e-3))
    output = project.git("commit", "-am", "Edit")
    assert "the staged changes" in output
    assert "Passed: 1 same" in output
    assert project.git("show", "--format=%s", "--name-only").split() == ["Edit", KERNEL]
    status = project.git("status", "--short", "--branch").splitlines()
    assert status == ["## linked" if linked else "## main", "?? .env"]


def test_a_clean_tree_is_nothing_to_judge(project):
    project.write(".asv/env/left", "ignored")
    assert "the same as HEAD" in project.machmeter("gate", status=2)[1]


def test_the_snapshot_has_what_a_commit_of_all_the_source_would(project):
    (project.root / KERNEL).unlink()
    built = (
        "kernels/build/lib/a.py",
        "kernels/a.egg-info/x",
        "a.so",
        "out/CMakeCache.txt",
        "out/a",
    )
    for name in ("é new\nline.py", "html/page", ".asv/forced", "kernels/build/tool.py", *built):
        project.write(name, "text")
    project.git("add", "--force", ".asv/forced")
    with snapshot(project.root, [project.root / "html", "/elsewhere"]) as commit:
        changes = git(project.root, "diff", "-z", "--name-only", "HEAD", commit).split("\0")
    assert changes == [".asv/forced", "kernels/build/tool.py", KERNEL, "é new\nline.py", ""]
    with snapshot(project.root, [project.root / "html"]) as again:
        assert again == commit


def test_a_new_file_is_older_than_the_source_that_may_have_generated_it(project):
    project.write("kernel.pyx", "")
    project.commit("Add a source")
    project.write("kernel.c", "")
    project.commit("Add what was generated from it")
    clean_checkout(project.root)
    assert (project.root / "kernel.c").stat().st_mtime < (
        project.root / "kernel.pyx"
    ).stat().st_mtime


def test_changes_within_a_submodule_are_not_passed_over(project, tmp_path):
    add_submodule(project, tmp_path)
    with pytest.raises(BadInput, match="changes in the submodule vendored"), snapshot(project.root):
        pass


@pytest.mark.slow
def test_a_submodules_commit_need_not_be_pushed(project, tmp_path):
    add_submodule(project, tmp_path)
    project.git("-C", "vendored", "commit", "-am", "Change it")
    assert project.machmeter("gate")[0].endswith("Passed: 1 same\n")


def kernel_in(project, **options):
    with snapshot(project.root, **options) as commit:
        return git(project.root, "show", f"{commit}:{KERNEL}")


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_git_is_told_to_overlook_is_taken(project, mark):
    project.git("update-index", mark, KERNEL)
    project.write(KERNEL, "edited")
    assert kernel_in(project) == "edited"
    assert project.git("status", "--short") == ""


def test_a_hook_judges_what_is_staged(project):
    project.write(KERNEL, "staged")
    project.git("add", KERNEL)
    project.write(KERNEL, "mended")
    assert kernel_in(project, staged=str(project.root / ".git/index")) == "staged"


def test_an_absolute_link_leads_to_the_commits_own_file(project, tmp_path_factory):
    (project.root / "link.py").symlink_to(project.root.resolve() / KERNEL)
    project.commit("Link it", "committed")
    project.git("clone", ".", str(checkout := tmp_path_factory.mktemp("checkout")))
    project.write(KERNEL, "edited")
    keep_links_within(checkout, project.root.resolve())
    assert (checkout / "link.py").read_text() == "committed"

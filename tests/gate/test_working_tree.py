"""The gate on uncommitted work."""

import pytest

from asv_project import SCRIPTED, Project, scripted_kernel
from machmeter.core.errors import BadInput
from machmeter.results.working_tree import snapshot

KERNEL = "kernels/machmeter_kernels/matmul.py"


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, SCRIPTED.format(names=("ours",)))
    project.commit("Start", scripted_kernel(ours=1e-3))
    return project


def state_of(project):
    asked = ("rev-parse HEAD", "stash list", "for-each-ref", "diff", "diff --cached")
    index = (project.root / ".git/index").read_bytes()
    return index, [project.git("--no-optional-locks", *each.split()) for each in asked]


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
    before = state_of(project)
    output, _ = project.machmeter(
        "gate", status=1, TMPDIR=str(scratch := tmp_path_factory.mktemp("t"))
    )
    assert not list(scratch.glob("asv-*"))
    assert output.splitlines()[-2].endswith(" the working tree")
    assert "worst element" in output
    assert state_of(project) == before


def test_a_clean_tree_is_nothing_to_judge(project):
    project.write(".asv/env/left", "ignored")
    assert "the same as HEAD" in project.machmeter("gate", status=2)[1]


def test_the_snapshot_has_what_a_commit_of_everything_would(project):
    (project.root / KERNEL).unlink()
    for name in ("é new\nline.py", "html/page", ".asv/forced"):
        project.write(name, "text")
    project.git("add", "--force", ".asv/forced")
    commit = snapshot(project.root, [project.root / "html", "/elsewhere"])
    changes = project.git("diff", "-z", "--name-status", "HEAD", commit).split("\0")
    assert changes == ["A", ".asv/forced", "D", KERNEL, "A", "é new\nline.py", ""]
    assert snapshot(project.root, [project.root / "html"]) == commit


def test_changes_within_a_submodule_are_not_passed_over(project, tmp_path):
    project.git("clone", ".", str(tmp_path / "other"))
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "../other", "vendored")
    project.commit("Vendor it")
    project.write(f"vendored/{KERNEL}", "changed")
    with pytest.raises(BadInput, match="changes in the submodule vendored"):
        snapshot(project.root, [])

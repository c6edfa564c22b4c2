"""A side of the gate may be a wheel or a release."""

import json

import pytest

from asv_project import QUICK_IMPORT, SCRIPTED, Project, offline_env, scripted_kernel
from commands import machmeter
from wheels import wheel

pytestmark = pytest.mark.slow


def test_a_release_and_a_wheel_need_only_the_benchmarks(tmp_path):
    for version, seconds in ((1, 1e-3), (2, 2e-3)):
        files = {"machmeter_kernels/matmul.py": scripted_kernel(ours=seconds)}
        files["machmeter_kernels/__init__.py"] = ""
        newest = wheel(tmp_path, "machmeter_kernels", version, files)
    (folder := tmp_path / "user" / "benchmarks").mkdir(parents=True)
    (folder / "__init__.py").write_text(QUICK_IMPORT)
    (folder / "toy.py").write_text("if True:" + SCRIPTED.format(names=("ours",)))
    env = offline_env(tmp_path) | {"PIP_FIND_LINKS": str(tmp_path)}
    sides = ("machmeter-kernels==1", newest, "--rounds=2", "--format=json")
    (row,) = json.loads(machmeter("gate", *sides, status=1, cwd=folder.parent, **env).stdout)
    assert (row["verdict"], row["change"]) == ("slower", pytest.approx(1))
    assert [each.name for each in folder.parent.iterdir()] == ["benchmarks"]


def test_two_releases_of_a_library_are_each_run_under_the_working_tree(tmp_path):
    for version in (1, 2):
        wheel(tmp_path, "compiler", version, {"compiler.py": f"SECONDS = {version}e-3"})
    project = Project(tmp_path, SCRIPTED.format(names=("ours",)))
    project.commit("Start", scripted_kernel(ours=0))
    kernel = scripted_kernel("import compiler", ours="compiler.SECONDS")
    project.write("kernels/machmeter_kernels/matmul.py", kernel)
    sides, found = ("compiler==2", "compiler==1"), {"PIP_FIND_LINKS": str(tmp_path)}
    output, _ = project.machmeter("gate", *sides, "--rounds=2", **found)
    assert "-50.00%" in output
    assert output.endswith("the working tree\nPassed: 1 faster\n")
    assert not list(project.root.rglob("compiler.py"))

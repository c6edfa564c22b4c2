"""Each commit is measured on its own files alone."""

import os
import subprocess
import sys

import pytest

from asv_project import Project
from machmeter.asv_glue import leftovers

SUITE = """
    import machmeter
    from . import adapter

    class Cpu(machmeter.Suite):
        device, implementations = "cpu", ("ours",)
        cases = (machmeter.matmul_case(8, 8, 8, "float32"),)
"""


@pytest.mark.slow
def test_a_module_that_the_head_deletes_is_gone_whatever_the_folder_is_called(tmp_path):
    project = Project(tmp_path, SUITE)
    (project.root / "asv.conf.json").unlink()
    project.write("setup.py", "__import__('setuptools').setup(name='mylib', packages=['mylib'])")
    project.write("mylib/__init__.py", "from mylib.inner import matmul")
    project.write("mylib/inner.py", "def matmul(a, b, out): out.copy_(a @ b)")
    project.machmeter("init", "--function=mylib.matmul")
    base = project.commit("Start")
    project.git("rm", "mylib/inner.py")
    head = project.commit("Delete a module")
    output, _ = project.machmeter("gate", base, head, "-b", "toy", "--rounds=2", status=1)
    assert "No module named 'mylib.inner'" in output
    assert output.endswith("Failed: 1 wrong\n")


def test_only_dependencies_outlast_a_commit(tmp_path):
    def install(name, *files, requested=False):
        info = f"{name}-1.dist-info"
        files = [*files, f"{info}/METADATA", *[f"{info}/REQUESTED"] * requested]
        for file in files:
            (tmp_path / file).parent.mkdir(exist_ok=True)
            (tmp_path / file).touch()
        (tmp_path / info / "RECORD").write_text("".join(f"{file},,\n" for file in files))

    install("pin", "pin.py", requested=True)
    leftovers.note_baseline(tmp_path)
    install("need", "shared/need.py")
    install("project", "project/a.py", "shared/project.py", requested=True)
    (tmp_path / "copied.py").touch()
    leftovers.remove_project(tmp_path, "")
    left = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.py")}
    assert left == {"pin.py", "shared/need.py"}
    assert not (tmp_path / "project").exists()


def test_a_module_that_only_the_working_tree_has_is_refused(tmp_path):
    (tmp_path / "helper.py").touch()
    script = "import helper; from machmeter.implementations import subject as s; "
    done = subprocess.run(
        [sys.executable, "-c", script + "s.check_origins(['helper'])"],
        cwd=tmp_path,
        env=os.environ | {"ASV_CONF_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert "this commit has no helper: it came from the working tree's" in done.stderr

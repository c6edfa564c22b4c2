"""Each commit is measured on its own files alone."""

import importlib.metadata
import importlib.util
import itertools
import json
import re
import sys
import textwrap
import zipfile
from importlib.machinery import SourceFileLoader
from types import ModuleType, SimpleNamespace

import pytest

import wheels
from asv_project import SCRIPTED, Project, scripted_kernel
from machmeter.asv_glue import leftovers
from machmeter.asv_glue.build_requirements import install_build_requirements
from machmeter.core.errors import Failed
from machmeter.core.places import PLACES_VARIABLE, Places
from machmeter.implementations.origins import ReferenceWatch, check_origins
from machmeter.runner.module_state import ModuleState

BACKEND = """
    import pathlib, runpy
    wheel = runpy.run_path({wheels!r})["wheel"]
    def get_requires_for_build_wheel(config_settings): return ["asked_for"]
    def build_wheel(folder, *arguments):
        import asked_for, tool
        needs = pathlib.Path("needs").read_text().split()
        return wheel(folder, "lib", 1, {{"lib.py": f"BUILT_BY = {{tool.VERSION}}"}}, needs).name
"""
# For each commit, it prints the modules in the environment with their versions.
STEPS = """
    import pathlib, sys
    from asv import environment, repo, util
    from machmeter.asv_glue.project import load_config, load_plugins
    conf = load_plugins(load_config())
    (env,) = environment.get_environments(conf, None)
    env.create()
    for commit in sys.argv[1:]:
        try:
            env.install_project(conf, repo.get_repo(conf), commit)
        except util.ProcessError as error:
            print("=", error.cause)
            continue
        site = next(pathlib.Path(env.find_executable("python")).parents[1].glob("lib/*/site-*"))
        print("=", *(f"{p.stem}:{p.read_text()[-1]}" for p in sorted(site.glob("[!_]*.py"))))
"""


@pytest.mark.slow
def test_each_commit_gets_the_tools_and_dependencies_that_it_names_and_no_others(tmp_path):
    (index := tmp_path / "index").mkdir()
    for name, version in itertools.product(("tool", "dep", "pin", "asked_for"), (1, 2)):
        wheels.wheel(index, name, version, {f"{name}.py": f"VERSION = {version}"})
    install = {"install_command": "in-dir={env_dir} python -m pip install {wheel_file}"}
    project = Project(tmp_path, "", install, matrix={"req": {"pin": "1"}})
    project.env["PIP_FIND_LINKS"] = str(index)
    project.write("kernels/backend.py", BACKEND.format(wheels=wheels.__file__))

    def commit(tool, needs):
        system = f'requires = ["tool=={tool}"]\nbuild-backend = "backend"\nbackend-path = ["."]'
        project.write("kernels/pyproject.toml", f"[build-system]\n{system}")
        project.write("kernels/needs", needs)
        return project.commit("Change the needs")

    def installed(*commits):
        output = project.run([sys.executable, "-c", textwrap.dedent(STEPS), *commits])
        return re.findall("(?m)^= (.*)", output)

    version = importlib.metadata.version("pluggy")  # pip would take ours for it
    fork = wheels.wheel(tmp_path, "pluggy", version, {"pluggy.py": "VERSION = 7"}).as_uri()
    commits = commit(1, f"dep==1 pluggy@{fork}"), commit(1, "pin==2"), commit(2, "dep>=1")
    assert installed(*commits) == [
        "dep:1 lib:1 pin:1 pluggy:7",
        "error: the commit needs another pin than the matrix names",
        "dep:2 lib:2 pin:1",
    ]
    wheels.wheel(index, "dep", 3, {"dep.py": "VERSION = 3"})
    assert installed(commits[-1]) == ["dep:3 lib:2 pin:1"]
    (python,) = project.root.glob(".asv/env/*/bin/python")  # torch may need the caller's version
    where = project.run([python, "-c", "import setuptools; print(setuptools.__file__)"])
    assert where.strip() == importlib.util.find_spec("setuptools").origin


def test_only_the_projects_globals_are_watched_and_not_a_dependencys(tmp_path, monkeypatch):
    (site := tmp_path / "site-packages").mkdir()
    leftovers.note_baseline(site)
    for name, mark in (("lib", "REQUESTED"), ("dep", "direct_url.json")):
        (info := site / f"{name}-2.dist-info").mkdir()
        (info / mark).touch()
        (info / "INSTALLER").write_text("pip\n")
        (info / "RECORD").write_text(f"{name}.py,,")
        (site / f"{name}.py").touch()
    assert leftovers.dependencies(site) == {"dep": "2"}
    names = leftovers.installed_since(site), (), leftovers.of_dependencies(site)
    monkeypatch.setenv(PLACES_VARIABLE, json.dumps(Places("/a", "/b", str(site), *names)._asdict()))
    monkeypatch.setattr(SourceFileLoader, "exec_module", SourceFileLoader.exec_module)
    monkeypatch.setattr(sys, "modules", {n: ModuleType(n) for n in ("pin", "dep", "lib")})
    for name, module in sys.modules.items():
        module.__file__, module.size = str(site / f"{name}.py"), 1
    (state := ModuleState()).note_new_modules()
    changed = [setattr(module, "size", 2) or state.changed() for module in sys.modules.values()]
    monkeypatch.undo()
    assert changed == ["", "", "lib.size"]


@pytest.mark.parametrize(("version", "is_asked"), [("69.0", True), ("80.0", False)])
def test_only_an_old_setuptools_is_asked_what_else_it_needs(tmp_path, version, is_asked):
    with zipfile.ZipFile(wheels.wheel(tmp_path, "setuptools", version, {})) as wheel:
        wheel.extractall(tmp_path)
    (tmp_path / "pyproject.toml").write_text('[build-system]\nrequires = ["setuptools"]')
    asked = []

    def python(words, *options):
        asked.append(words[1])
        raise FileNotFoundError

    install_build_requirements(tmp_path, [str(tmp_path)], python)
    assert asked == ["get_requires_for_build_wheel"] * is_asked


@pytest.mark.parametrize("constant", ["lib.EPS", "lib.config.EPS", "lib.TABLE['eps']", "EPS"])
def test_a_constant_that_a_reference_reads_is_a_part_of_it(tmp_path, monkeypatch, constant):
    monkeypatch.setenv("ASV_ENV_DIR", "/environment")
    monkeypatch.setenv(PLACES_VARIABLE, json.dumps(Places("/a", str(tmp_path), "/c", [])._asdict()))

    def digest(eps, block):
        lib = ModuleType("lib")
        vars(lib).update(EPS=eps, config=SimpleNamespace(EPS=eps), TABLE={"eps": eps}, BLOCK=block)
        code = compile(f"lambda x: x + {constant}", tmp_path / "suite.py", "eval")
        (watch := ReferenceWatch(eval(code, {"lib": lib, "EPS": eps}))).reference(1)
        return watch.digest

    assert digest(1e-6, 64) == digest(1e-6, 128) != digest(1e-5, 64)


def test_a_module_from_the_callers_copy_of_the_project_is_refused(tmp_path, monkeypatch):
    """An old `pip install .` supplies one that the commit's wheel lacks."""
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    ours.mkdir()
    leftovers.note_baseline(ours)
    (ours / "my_lib-2.dist-info").mkdir()
    (ours / "my_lib-2.dist-info/REQUESTED").touch()
    (theirs / "My_Lib-1.dist-info").mkdir(parents=True)
    (theirs / "My_Lib-1.dist-info/RECORD").write_text("lib_cuda.py,,\nhook.py,,\na.pth,,\n")
    (theirs / "a.pth").write_text("import hook; hook.install()")
    copies = leftovers.other_copies(ours, [str(theirs)])
    places = Places(str(tmp_path / "tree"), "/benchmarks", str(ours), [], copies)
    monkeypatch.setenv(PLACES_VARIABLE, json.dumps(places._asdict()))

    def load(name):
        (module := ModuleType(name)).__file__ = str(theirs / f"{name}.py")
        monkeypatch.setitem(sys.modules, name, module)
        return check_origins()

    assert load("hook") == load("another_library") == ()
    with pytest.raises(Failed, match=r"lib_cuda came from .*theirs"):
        load("lib_cuda")


@pytest.mark.slow
def test_a_module_that_only_the_working_tree_has_is_refused(tmp_path):
    """An editable install supplies it in this way."""
    prelude = (
        "import os; __path__.append(os.environ['ASV_CONF_DIR'] + '/kernels/machmeter_kernels')"
    )
    project = Project(tmp_path, SCRIPTED.format(names=("ours",)))
    kernel = scripted_kernel(f"from . import __path__\n{prelude}\nfrom . import helper", ours=1e-3)
    commit = project.commit("Start", kernel)
    project.write("kernels/machmeter_kernels/helper.py", "")
    project.asv("run", status=2)
    assert "machmeter_kernels.helper came from" in project.records(commit)[0]["message"]

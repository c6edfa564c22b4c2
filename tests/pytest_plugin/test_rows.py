"""A project's tests as asv's rows, through `init` and the real asv."""

import json
import shutil
import subprocess

import pytest

from asv_project import QUICK_IMPORT, Project
from commands import machmeter, run_module
from machmeter.cli.init import files_for
from machmeter.core.files_of_tests import FilesOfTests
from machmeter.pytest_plugin.versions import copy_of

# The library lies at the top, where pytest would import the working tree's for every commit.
INSTALL = {
    "repo_subdir": "",
    "build_command": [],
    "install_command": [
        'python -c "import shutil, site; '
        "shutil.copytree('shelf', site.getsitepackages()[0] + '/shelf')\""
    ],
    "uninstall_command": [],
}
LIBRARY = """
    from machmeter.timing import host
    def taking(seconds, least=0):
        def tick(*gradient):
            host.now += seconds
        def relu(x):
            tick()
            if (y := x.relu() + least).requires_grad:
                y.register_hook(tick)
            return y
        return relu
"""
CONFTEST = """
    import os, pytest, torch
    from machmeter.timing import host
    from machmeter.validation import validator
    validator.MOST_REPEATS = 2  # they would take most of a row's time
    DEVICE = "cuda" if torch.cuda.is_available() else "cpu"  # this starts CUDA, as many suites do
    host.now = getattr(host, "now", 0)
    if DEVICE == "cpu":
        host.perf_counter = lambda: host.now  # so that no test depends on speed
        host.fixed_piece = lambda: setattr(host, 'now', host.now + 1e-3)

    @pytest.fixture
    def x():
        return torch.randn(2 + hash("rows") % 31, 8, device=DEVICE, requires_grad=True)
"""
TESTS = """
    import pytest, torch, machmeter, shelf
    LAYOUTS = ["layouts"]
    def same(fn, x, reference=torch.relu):
        machmeter.check(fn, x, reference=reference, skip=[*LAYOUTS, "sizes"])
    @pytest.mark.parametrize("name", ["steady", "slows"], ids=lambda name: f"<{name}>")
    def test_relu(x, name): same(getattr(shelf, name), x)
    def test_without_a_check(): 1 / 0
    @pytest.mark.machmeter(bench=False)
    def test_left_out(x): same(shelf.steady, x)
"""
ODD_TESTS = """\
    @pytest.mark.machmeter(backward=True)
    def test_both(x): same(shelf.steady, x)
    @pytest.mark.machmeter(backward=True)
    def test_forward(x): same(shelf.steady, x.detach())
    @pytest.mark.machmeter(backward=True)
    def test_wrong(x): same(torch.sin, x.detach())
    def test_twice(x): same(shelf.steady, x), same(shelf.slows, x)
    def test_early(x): same(1 / 0, x)
    def test_late(x): same(shelf.steady, x), 1 / 0
    def test_skips(x): pytest.skip("not today"), same(shelf.steady, x)
    @pytest.fixture
    def checker(): return lambda x: same(shelf.steady, x)
    def test_by_a_fixture(x, checker): checker(x)
    @pytest.mark.machmeter(backward=True)
    def test_without_gradients(x): same(shelf.steady, x, lambda x: x.detach().relu())
    def test_ragged(x):
        machmeter.check(lambda x: x.relu() + x.shape[1] % 8, x, reference=torch.relu, skip=LAYOUTS)
    @pytest.mark.machmeter(backward=True)
    def test_negative(x):
        with pytest.raises(TypeError):
            same(lambda: 0, x)
    def test_then_negative(x):
        report = machmeter.check(shelf.steady, x, reference=torch.relu, skip=LAYOUTS)
        assert "sizes" in {each.family for each in report.passed}
        with pytest.raises(AssertionError, match="on the inputs as made"):
            same(torch.sin, x)
        pytest.skip("the rest needs another library")
    @pytest.mark.xfail(strict=True)
    def test_should_fail(x): same(shelf.steady, x)
"""
# The head's version of this file imports a module that the base lacks.
MORE_TESTS = """
    import functools, torch, machmeter, shelf
    from helpers import plain
    check = functools.partial(machmeter.check, skip=["layouts", "sizes"])
    def test_resized(x): check(shelf.steady, x[:, : 4 + hasattr(shelf, "later")], reference=plain)
    def test_opts_in(x): check(lambda x: shelf.slows(x), x, reference=plain)
"""
LOOSENED_TESTS = """
    import pathlib, torch, machmeter, shelf, helpers
    def near(actual, expected, x): return (actual - expected).abs().max() < helpers.ALLOWED
    def check(fn, x, **more):
        machmeter.check(fn, x, reference=torch.relu, skip=["layouts", "sizes"], **more)
    def test_harmless(x):
        x = x + float(pathlib.Path(__file__).resolve().with_name("ignored.txt").read_text())
        if helpers.ALLOWED < 0.1:  # only the base's version writes
            for name in ("tests/ignored.txt", "notes.md"):
                pathlib.Path(name).write_text("0.0")
        check(shelf.steady, x, compare=near)
    def test_loosened(x): check(shelf.close, x, compare=near)
    def test_of_a_lost_function(x): check(shelf.{dropped}, x)
    def test_renamed(x): check(shelf.{renamed}, x)
"""
SETTINGS = """
    [tool.machmeter]
    skip = ["values", "state"]
    backward = false
    [tool.pytest.ini_options]
    addopts = "-p xdist -n2 --machmeter-bench -p no:unraisableexception"
"""
ID = "tests/test_relu.py::test_"


def project_in(folder, device="cpu"):
    project = Project(folder, "", INSTALL)
    project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # each row's session would look for them
    if device == "cuda":
        del project.env["CUDA_VISIBLE_DEVICES"]
    shutil.rmtree(project.root / "benchmarks")
    project.write("benchmarks/__init__.py", QUICK_IMPORT)
    project.write("pyproject.toml", SETTINGS)
    project.write("conftest.py", CONFTEST)
    library(project, steady="1e-3", slows="1e-3")
    return project


def library(project, **functions):
    lines = "".join(f"    {name} = taking({each})\n" for name, each in functions.items())
    project.write("shelf/t_test.py", LIBRARY + lines)  # it is named as a test is
    project.write("shelf/__init__.py", "from shelf.t_test import *")


@pytest.mark.slow
def test_the_gate_judges_each_commits_library_by_the_tests(tmp_path):
    project = project_in(tmp_path)
    project.write("pyproject.toml", SETTINGS.replace('"state"', '"state", "backward"'))
    leaves = "    def test_leaves(x): same(shelf.steady, x)"
    changing = (
        "    def test_keyword(x): same(lambda x: shelf.steady(x{0}), x)\n"
        "    def test_mended(x): same(shelf.{1}, x)\n"
    )
    regression = "    def test_regression(x): same(shelf.mended, x)\n"
    library(project, steady="1e-3", slows="1e-3", mended="1e-3, 0.1")
    project.write("qa/test_relu.py", TESTS + changing.format("", "steady") + leaves)
    project.write("qa/test_more.py", MORE_TESTS)
    project.write("qa/helpers.py", "def plain(x, least=0): return x.clamp(min=least)")
    output, _ = project.machmeter("init", "--tests", "qa")
    assert "Tests with a check: 7." in output
    (project.root / "benchmarks/ceilings.py").unlink()
    project.commit("Start")
    library(project, steady="1e-3", slows="1.03e-3", mended="1e-3", later="0")
    kernels = project.root / "shelf/t_test.py"
    kernels.write_text(kernels.read_text().replace("relu(x)", "relu(x, fast=False)"))
    project.write("shelf/fresh.py", "from shelf import steady")
    project.write("qa/test_relu.py", TESTS + changing.format(", fast=True", "mended") + regression)
    more = MORE_TESTS.replace("shelf.slows(x)", "fresh.steady(x)") + (
        "    from shelf import fresh\n"
        "    def test_arrives(x): check(fresh.steady, x, reference=plain)\n"
        "    def test_typo(x): check(shelf.stedy, x, reference=plain)\n"
    )
    project.write("qa/test_more.py", more)

    options = ("-b", "Tests", "--host-threshold=1%", "--rounds=2", "--format=json")
    output, log = project.machmeter("gate", *options, status=1)
    found = {row["case"].replace(".py::test_", " "): row for row in json.loads(output)}
    assert {case: (row["verdict"], bool(row["blind_spot"])) for case, row in found.items()} == {
        "qa/test_relu relu[<steady>]": ("same", False),
        "qa/test_relu relu[<slows>]": ("slower", False),
        "qa/test_relu keyword": ("same", False),
        "qa/test_more resized": ("unsure", True),
        "qa/test_more opts_in": ("slower", False),
        "qa/test_relu mended": ("same", False),
        "qa/test_relu regression": ("new", False),
        "qa/test_more arrives": ("new", False),
        "qa/test_relu leaves": ("gone", False),
    }
    assert found["qa/test_relu relu[<slows>]"]["change"] == pytest.approx(0.03)
    assert "timed by the base's version" in found["qa/test_more opts_in"]["note"]
    assert "cannot import name 'fresh'" in found["qa/test_more arrives"]["note"]
    assert "qa/test_more.py::test_typo: this commit has no shelf.stedy" in log
    assert ": qa/test_more.py, qa/test_relu.py\n" in log
    assert not list(project.root.glob("qa/__pycache__")) + list(project.root.glob(".pytest*"))


@pytest.mark.slow
def test_the_head_must_pass_the_bases_version_of_a_test_too(tmp_path):
    project = project_in(tmp_path)
    project.write("pyproject.toml", SETTINGS.replace('"state"', '"state", "backward"'))
    project.write(".gitignore", "ignored.txt\n")
    for name in (kept := ("tests/ignored.txt", "notes.md")):
        project.write(name, "0")
    project.write("tests/test_relu.py", LOOSENED_TESTS.format(dropped="old", renamed="old"))
    project.write("tests/helpers.py", "ALLOWED = 1e-6")
    library(project, steady="1e-3", close="1e-3", old="1e-3")
    suite = "import machmeter\nclass Tests(machmeter.PytestSuite): paths = ['tests']"
    project.write("benchmarks/checks.py", suite)
    project.commit("Start")
    library(project, steady="1e-3", close="1e-3, 0.01", new="1e-3")
    project.write("tests/test_relu.py", LOOSENED_TESTS.format(dropped="steady", renamed="new"))
    project.write("tests/helpers.py", "ALLOWED = 0.1")
    output, _ = project.machmeter("gate", "-b", "Tests", "--rounds=2", "--format=json", status=2)
    found = {row["case"].removeprefix(ID): row["blind_spot"] for row in json.loads(output)}
    assert found.keys() == {"harmless", "loosened", "of_a_lost_function", "renamed"}
    assert not found["harmless"]
    assert "but not the base's version" in found["loosened"]
    assert "own comparison returned false" in found["loosened"]
    assert "this commit has no shelf.old" in found["of_a_lost_function"]
    assert "this commit has no shelf.old" in found["renamed"]
    assert [(project.root / name).read_text() for name in kept] == ["0", "0"]


@pytest.mark.slow
def test_from_the_bases_checkout_the_heads_own_version_of_a_test_counts_too(tmp_path):
    project = project_in(tmp_path)
    project.write("pyproject.toml", SETTINGS.replace('"state"', '"state", "backward"'))
    tests = TESTS.partition("    @pytest.mark.para")[0] + "    def test_it(x): same(shelf.{}, x)"
    tests += "\n    def test_moved(x): same(shelf.{}, x)"
    library(project, steady="1e-3", slows="4e-3")
    project.write("tests/test_relu.py", tests.format("steady", "steady"))
    suite = "import machmeter\nclass Tests(machmeter.PytestSuite): paths = ['tests']"
    project.write("benchmarks/checks.py", suite)
    base = project.commit("Start")
    library(project, steady="1e-3", slows="8e-3", renamed="2e-3")
    project.write("tests/test_relu.py", tests.format("renamed", "slows"))
    head = project.commit("Rename")
    project.git("checkout", "--detach", base)
    output, log = project.machmeter("gate", base, head, "-b", "Tests", "--format=json", status=1)
    found = [(row["verdict"], round(1e3 * row["base_seconds"])) for row in json.loads(output)]
    assert sorted(found) == [("slower", 1), ("slower", 4)]
    assert "The head changes these benchmarks or tests: tests/test_relu.py" in log


def test_a_commits_copy_has_its_submodules_and_no_test_that_a_sparse_checkout_lacks(tmp_path):
    for name in ("inner", "outer"):
        (tmp_path / name).mkdir()
    inner, outer = (Project(tmp_path / name, "") for name in ("inner", "outer"))
    inner.write("rules.py", "SKIP = []")
    inner.commit("Start")
    adding = ("-c", "protocol.file.allow=always", "submodule", "add", str(inner.root))
    outer.git(*adding, "tests/common")
    for name in ("a/test_a.py", "a/conftest.py", "b/test_b.py"):
        outer.write(f"tests/{name}", "")
    base = outer.commit("Start").strip()
    tests = FilesOfTests([outer.root], ["tests"])
    assert copy_of(tests, base, tmp_path / "copy") is None
    outer.git("sparse-checkout", "set", "tests/a")
    outer.write("tests/common/rules.py", "SKIP = ['values']")
    outer.git("-C", "tests/common", "commit", "-am", "Skip")
    (outer.root / "tests/a/conftest.py").unlink()
    copy = copy_of(tests, base, tmp_path / "copy")
    assert {each.name for each in copy.changed} == {"common", "conftest.py"}
    assert copy._replace(changed=[copy.root / "tests/a/conftest.py"]).may_differ()
    assert (copy.root / "tests/common/rules.py").read_text() == "SKIP = []"
    assert [each.name for each in copy.root.glob("tests/*/test_*.py")] == ["test_a.py"]


@pytest.mark.slow
def test_a_base_that_lacks_what_todays_settings_name_runs_under_its_own(tmp_path):
    project = project_in(tmp_path)
    project.write("pyproject.toml", own := SETTINGS.partition("    [tool.pytest")[0])
    project.write("tests/test_relu.py", TESTS)
    suite = "import machmeter\nclass Tests(machmeter.PytestSuite): paths = ['tests']"
    project.write("benchmarks/checks.py", suite)
    project.commit("Start")
    library(project, steady="1e-3, 0.1", slows="1e-3")
    project.write("shelf/plugin.py", "")
    project.write(
        "pyproject.toml", own + "    [tool.pytest.ini_options]\n    addopts='-p shelf.plugin'"
    )
    (row,) = json.loads(project.machmeter("gate", "-b", "steady", "--format=json", status=1)[0])
    assert (row["verdict"], row["base_seconds"]) == ("wrong", pytest.approx(1e-3))
    assert "To repeat it: machmeter gate" in row["note"]


@pytest.mark.slow
def test_a_backward_pass_that_the_base_has_does_not_vanish(tmp_path):
    project = project_in(tmp_path)
    tests = TESTS.partition("    @pytest.mark.para")[0] + (
        "    @pytest.mark.machmeter(backward=True)\n"
        "    def test_detached(x): same(shelf.steady, x{})\n"
        "    @pytest.mark.machmeter(backward={})\n"
        "    def test_unmarked(x): same(shelf.steady, x)\n"
    )
    project.write("tests/test_relu.py", tests.format("", True))
    suite = "import machmeter\nclass Tests(machmeter.PytestSuite): paths = ['tests']"
    project.write("benchmarks/checks.py", suite)
    project.commit("Start")
    project.write("tests/test_relu.py", tests.format(".detach()", False))
    output, _ = project.machmeter("gate", "-b", "bwd", "--rounds=2", "--format=json", status=1)
    found = {row["case"].removeprefix(ID): row["verdict"] for row in json.loads(output)}
    assert found == {"detached-bwd": "gone", "unmarked-bwd": "same"}


def test_each_test_becomes_rows_or_says_why_not(tmp_path):
    project = project_in(tmp_path)
    project.write("tests/test_relu.py", TESTS.partition("    @pytest.mark.para")[0] + ODD_TESTS)
    project.write("tests/test_broken.py", "import machmeter\n1 / 0")
    project.write("tests/test_unrelated.py", "1 / 0")
    suite = "import machmeter\nclass Tests(machmeter.PytestSuite): paths = ['tests']"
    project.write("benchmarks/checks.py", suite)
    done = run_module("outcomes_of_rows", cwd=project.root, env=project.env)
    outcomes = json.loads(done.stdout)
    expected = {
        "tests/test_broken.py": ("error", "it cannot be collected: ZeroDivisionError"),
        "both": ("ok", ""),
        "both-bwd": ("ok", ""),
        "forward": ("ok", ""),
        "forward-bwd": ("skipped", "no input requires a gradient"),
        "wrong": ("wrong", "on the inputs as made"),
        "wrong-bwd": ("skipped", "no input requires a gradient"),
        "twice": ("error", "it has two checks, and both would be named by its id"),
        "early": ("error", "the test failed before its check: ZeroDivisionError"),
        "late": ("error", "the test failed after its check: ZeroDivisionError"),
        "skips": ("skipped", "test_skips: not today"),
        "without_gradients": ("ok", ""),
        "without_gradients-bwd": ("skipped", "no output of the reference has a gradient"),
        "ragged": ("wrong", "ragged"),
        "negative": ("skipped", "it expects its check to fail"),
        "negative-bwd": ("skipped", "it expects its check to fail"),
        "then_negative": ("ok", ""),
        "should_fail": ("error", "XPASS"),
        "by_a_fixture": ("ok", ""),
    }
    assert outcomes.keys() == expected.keys()
    for name, (status, words) in expected.items():
        assert (outcomes[name][0], words in outcomes[name][1]) == (status, True), outcomes[name]


@pytest.mark.gpu
def test_a_history_is_stored_under_pytests_ids(tmp_path):
    project = project_in(tmp_path, "cuda")
    project.write("tests/test_relu.py", TESTS)
    project.write("pyproject.toml", "")
    project.machmeter("init", "--tests", "tests/test_relu.py", "-k", "steady")
    commit = project.commit("Start")
    library(project, steady="5e-3, 0.1", slows="1e-3")  # the working tree's is wrong
    project.machmeter("run", "-b", "Tests")
    rows = [(r["case"], r["status"], r["device"], r["precision"]) for r in project.records(commit)]
    assert rows == [(f"{ID}relu[<steady>]{end}", "ok", "cuda", "float32") for end in ("", "-bwd")]
    assert project.values(commit, "checks.Tests.track_seconds")[0] > 0
    page = (project.root / ".asv/html/overview/index.html").read_text()
    assert "test_relu[" in page
    assert "<steady>" not in page


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--tests", "tests"], "no selected test in tests calls machmeter.check"),
        (["--tests", "absent"], "must be a file or a folder of this repository"),
        (["--tests", "tests", "-k", "a b"], "pytest cannot collect tests: ERROR: Wrong expression"),
        (["-k", "norm"], "it needs --tests"),
    ],
)
def test_init_refuses_tests_that_give_no_row(tmp_path, arguments, cause):
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_it.py").write_text("def test_it(): pass")
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    assert cause in machmeter("init", *arguments, cwd=tmp_path, status=2).stderr
    assert not (tmp_path / "benchmarks").exists()


def test_init_warns_if_only_a_broken_file_may_have_a_check(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "test_unbuilt.py").write_text("from unbuilt import check")
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    monkeypatch.chdir(tmp_path)
    _, advice = files_for("", "", "torch", "", [tmp_path / "test_unbuilt.py"])
    assert "Warning: no selected test is known to call machmeter.check" in advice

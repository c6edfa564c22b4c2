"""`machmeter init` in another project, by a machmeter that is installed outside this checkout."""

import json
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from asv_project import MACHMETER, offline_env
from commands import machmeter
from machmeter.cli.init import own_requirement
from support import ROOT, copy_of_the_package

REQUIREMENTS = ".github/machmeter-requirements.txt"
WORKFLOWS = ("machmeter-gate.yml", "machmeter-history.yml")


class Shell:
    def __init__(self, home):
        self.env = offline_env(home)

    def run(self, folder, *command, status=0):
        done = subprocess.run(command, cwd=folder, env=self.env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def commit(self, folder, message):
        self.run(folder, "git", "init", "--quiet", "--initial-branch=main")
        self.run(folder, "git", "add", "--all")
        self.run(folder, "git", "commit", "--allow-empty", "-m", message)
        return self.run(folder, "git", "rev-parse", "HEAD").strip()


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


@pytest.fixture
def library(shell, tmp_path):
    folder = shutil.copytree(ROOT / "tests/support/small_library", tmp_path / "their library")
    shell.commit(folder, "Start")
    return folder


def install(source_kind, shell, tmp_path):
    """The command, and what a requirements file should call it."""
    source = copy_of_the_package(tmp_path / "source")
    pip = [sys.executable, "-m", "pip"]
    offline = ["--no-deps", "--no-build-isolation"]
    if source_kind == "wheel":
        shell.run(tmp_path, *pip, "wheel", *offline, source)
        (wheel,) = tmp_path.glob("*.whl")
        origin = wheel.as_uri()
    else:
        origin = f"git+{source.as_uri()}@{shell.commit(source, 'Release')}"

    venv.create(environment := tmp_path / "venv", symlinks=True)
    # Plain paths give it our dependencies, but not the hooks of our editable install.
    shared = [entry for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")]
    next(environment.glob("lib/*/site-packages")).joinpath("shared.pth").write_text(
        "\n".join(shared)
    )
    python = environment / "bin" / "python"
    shell.run(tmp_path, python, "-m", "pip", "install", "--ignore-installed", *offline, origin)
    shutil.rmtree(source)
    where = shell.run(tmp_path, python, "-c", "import machmeter_benchmarks as b; print(b.__file__)")
    assert where.startswith(str(environment))
    return environment / "bin" / "machmeter", origin


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.slow
def test_two_commands_give_a_compiled_project_its_history(library, shell, tmp_path):
    command, origin = install("wheel", shell, tmp_path)
    source = library / "small_library.c"
    right = source.read_text()
    source.write_text(right.replace("TERMS_LEFT_OUT 0", "TERMS_LEFT_OUT 1"))
    shell.commit(library, "Drop a term")
    source.write_text(right)
    shell.commit(library, "Mend")

    shell.run(library, command, "init", "--arrays", "numpy")
    rows = "matmul.*256x256x256"  # two on the CPU, and some that need a GPU
    log = shell.run(library, command, "run", "HEAD~2..HEAD", "-b", rows, status=2)
    assert "Skipped, torch, ours: there is no GPU" in log
    assert "misses your changes" not in log

    report = shell.run(library, command, "report", "--history", "--only=ours", "--format=json")
    outcomes = [
        (row["subject"], row["status"], bool(row["vendor_ratio"])) for row in json.loads(report)
    ]
    assert outcomes == [("Drop a term", "wrong", False), ("Mend", "ok", True)] * 2
    assert "FLOP/s" in (library / ".asv" / "html" / "overview" / "index.html").read_text()
    assert f"machmeter[cu13] @ {origin}\n" in (library / REQUIREMENTS).read_text()
    assert shell.run(library, "git", "status", "-suall", ".asv") == "?? .asv/.gitignore\n"


@pytest.mark.slow
def test_ci_is_told_the_commit_that_machmeter_was_installed_from(library, shell, tmp_path):
    command, origin = install("git", shell, tmp_path)
    shell.run(library, command, "init")
    assert f"machmeter[cu13] @ {origin}\n" in (library / REQUIREMENTS).read_text()


def test_nothing_is_overwritten(library):
    machmeter("init", "--function=small_library:gemm", cwd=library)
    edited = [library / "asv.conf.json", library / "benchmarks/matmul.py"]
    for path in edited:
        path.write_text(path.read_text() + "\n\n")
    again = machmeter("init", cwd=library).stdout
    assert "kept  asv.conf.json" in again
    assert "wrote" not in again
    assert all(path.read_text().endswith("\n\n") for path in edited)
    assert 'load("small_library", "gemm")' in (library / "benchmarks/adapter.py").read_text()


def test_a_package_in_a_folder(library, shell):
    (package := library / "python" / "src" / "fast").mkdir(parents=True)
    (package / "__init__.py").touch()
    (library / "python" / "pyproject.toml").write_text(
        '\ufeff[build-system]\r\nrequires = ["no-such-tool"]\r\n[project]\r\nname = "Fast.Things"'
    )
    shell.run(library, *MACHMETER, "init", "--subdir=python")
    conf = json.loads((library / "asv.conf.json").read_text())
    assert (conf["project"], conf["repo_subdir"]) == ("Fast.Things", "python")
    assert 'load("fast", "matmul")' in (library / "benchmarks/adapter.py").read_text()


@pytest.mark.parametrize(
    ("folder", "arguments", "cause"),
    [
        ("..", [], "not a git repository"),
        ("inner", [], "at the top of the repository"),
        (".", ["--subdir=inner"], "has no pyproject.toml or setup.py"),
        (".", ["--subdir=/tmp"], "--subdir must be a folder of this repository"),
        (".", ['--function=a"); b("c'], "--function must be like mylib.matmul"),
        (".", ["--arrays=jax"], "unknown array library 'jax'"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(library, shell, folder, arguments, cause):
    (library / "inner").mkdir()
    (line,) = shell.run(library / folder, *MACHMETER, "init", *arguments, status=2).splitlines()
    assert cause in line
    assert not [*library.parent.glob("**/asv.conf.json")]


def test_this_project_uses_the_workflows_that_it_hands_out(library, shell):
    shell.run(library, *MACHMETER, "init")
    for name in WORKFLOWS:
        path = Path(".github", "workflows", name)
        assert (library / path).read_text() == (ROOT / path).read_text()


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on PATH")
def test_the_workflows_pass_actionlint(library, shell):
    shell.run(library, *MACHMETER, "init")
    assert shell.run(library, "actionlint") == shell.run(ROOT, "actionlint") == ""


@pytest.mark.parametrize(
    ("signature", "call", "advice"),
    [
        ("a, b, out", "matmul(a, b, out)", ""),
        ("a, b, C, tile=64", "matmul(a, b, out)", ""),
        ("a, b, bias=None, *, out=None", "matmul(a, b, out=out)", ""),
        ("a, b, *, dst", "matmul(a, b, dst=out)", ""),
        ("a, b, out, *, stream", "matmul(a, b, out)", "may not take (a, b, out)"),
        ("a, b, alpha=1.0", "out.copy_(matmul(a, b))", "the copy of its result is timed too"),
        (
            "x, w, scale, out",
            "matmul(a, b, out)",
            "gemm(x, w, scale, out) may not take (a, b, out)",
        ),
    ],
)
def test_the_adapter_follows_the_functions_signature(library, signature, call, advice):
    (library / "fast").mkdir()
    (library / "fast" / "inner.py").write_text(f"import unbuilt\ndef gemm({signature}): ...")
    output = machmeter("init", "--function=fast.gemm", cwd=library).stdout
    assert (library / "benchmarks/adapter.py").read_text().endswith(f"lambda: {call}\n")
    assert advice in output if advice else "gemm" not in output


def test_ci_is_never_told_to_fetch_our_name_from_pypi(tmp_path, monkeypatch):
    (folder := tmp_path / "machmeter-0.1.0.dist-info").mkdir()  # as pip leaves it for --find-links
    (folder / "METADATA").write_text("Name: machmeter\nVersion: 0.1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert own_requirement() == "./.github/wheels/machmeter-0.1.0-py3-none-any.whl[cu13]"

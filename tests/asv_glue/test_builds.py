"""Each source is built once, and a build is never used for another source."""

import functools
import os
import shutil
import subprocess
import sys
import threading
import time
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import pytest
from asv import util

from asv_project import Project, offline_env
from machmeter.asv_glue import build_errors, build_reads, builds
from machmeter.asv_glue.build_errors import BuildFailed
from machmeter.asv_glue.toolchain import compiler_cache, toolchain
from machmeter.asv_glue.watcher import traced
from machmeter.core.errors import BadInput
from machmeter.results.commits import git


class Library:
    """Its build is a shell command, whose output is the wheel."""

    def __init__(self, folder):
        self.root, self.runs = folder / "env" / "library", 0
        self.root.mkdir(parents=True)
        git(self.root, "init")
        self.write({"src/a.cu": "a", "src/a.h": "h", "README.md": "r", "tests/t.h": "t"})

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)
        git(self.root, "add", "--all")

    def built(self, command="git status >&2; cat src/*", tools="", root=None, **settings):
        root = root or self.root
        shutil.rmtree(output := root.with_suffix(".out"), ignore_errors=True)
        output.mkdir()

        def run():
            self.runs += 1
            done = subprocess.run(command, shell=True, cwd=root, capture_output=True, text=True)
            if done.returncode:
                raise util.ProcessError([command], done.returncode, done.stdout, done.stderr)
            (output / "a.whl").write_text(done.stdout)

        clean = functools.partial(git, root, "clean", "-fdx")
        conf = SimpleNamespace(**{"repo_subdir": "", "build_command": "sh"} | settings)
        builds.Build(conf, root, output, command + tools, run, clean).provide()
        return (output / "a.whl").read_text()


@pytest.fixture
def library(tmp_path, monkeypatch):
    for name, value in offline_env(tmp_path).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(builds, "_failures", {})
    monkeypatch.setattr(build_errors, "_said", set())
    return Library(tmp_path)


@pytest.mark.parametrize(
    ("name", "runs"),
    [("README.md", 1), ("docs/a.py", 1), ("tests/t.h", 1),
     ("src/a.h", 2), ("generate.py", 2), ("src/tests", 2)],
)  # fmt: skip
def test_only_what_a_build_can_read_makes_another(library, name, runs):
    library.built()
    library.write({name: "changed"})
    assert ("changed" in library.built()) == (runs == 2 and name.startswith("src"))
    assert library.runs == runs


@pytest.mark.parametrize("name", ["tests/t.h", "tests/optional.h", "docs/a.py", "README.md"])
def test_an_ignored_file_counts_if_the_build_opens_it_or_may_have_sought_it(library, name):
    library.built(command := f"cat {name} || true")
    for text in "xyx":
        library.write({name: text})
        assert library.built(command) == text
    assert library.runs == 3


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize(
    ("options", "is_kept"), [("-g", True), ("-Wl,-rpath,$PWD", False), ("-DDATA=$PWD/src", False)]
)
def test_a_build_that_refers_to_its_own_folder_is_not_kept(library, options, is_kept):
    text = "#define TEXT(x) #x\n#define OF(x) TEXT(x)\nconst char *a = __FILE__, *b = OF(DATA);\n"
    library.write({"src/a.c": text})
    for _ in range(2):
        library.built(f"cc -shared -fPIC {options} $PWD/src/a.c -o ../library.out/a.so")
    assert library.runs == 2 - is_kept


def test_a_file_that_is_linked_to_counts_and_so_does_a_project_among_the_benchmarks(library):
    (library.root / "src/link").symlink_to("../tests")
    for text in "xy":
        library.write({"tests/t.h": text, "benchmarks/k/a": text})
        assert library.built("cat src/link/* || true") == text
        assert library.built("cat benchmarks/k/a || true", repo_subdir="benchmarks/k") == text


def test_a_submodules_commit_counts_wherever_it_lies(library):
    for digit in "121":
        git(library.root, "update-index", "--add", "--cacheinfo", f"160000,{digit * 40},tests/sub")
        library.built()
    assert library.runs == 2


def test_the_configuration_chooses_what_is_ignored(library):
    for text in "xy":
        library.write({"README.md": text, "other/a": text})
        assert library.built("cat other/a", build_ignores=[]) == text
        assert library.built("cat src/*", build_ignores=["/*", "!/src/"]) == "ah"
    assert library.runs == 3
    with pytest.raises(BadInput, match="build_ignores must be a list"):
        library.built(build_ignores="docs")


def test_a_script_or_a_commit_that_the_build_command_names_counts(library, monkeypatch):
    monkeypatch.chdir(library.root.parents[1])
    for text in "xxy":
        Path("make.sh").write_text(text)
        assert library.built("cat ../../make.sh", build_command=["sh {conf_dir}/make.sh"]) == text
    for _ in range(2):
        git(library.root, "commit", "--allow-empty", "-m", "Change nothing")
        library.built(build_command="make VERSION={commit}")
    assert library.runs == 4


def test_a_failure_is_not_kept_and_is_not_tried_again_by_the_same_command(library):
    for _ in range(2):
        with pytest.raises(util.ProcessError):
            library.built("exit 1", build_ignores=[])
    assert (library.runs, list(library.root.parents[1].rglob("*.whl"))) == (1, [])


def test_the_least_recently_used_goes_when_the_cache_is_full(library):
    for tools, runs in zip("abacab", (1, 2, 2, 3, 3, 4), strict=True):
        library.built(tools=tools, build_cache_gb=5e-9)  # each has two bytes
        assert library.runs == runs
        time.sleep(0.01)  # a file's time is no finer


def test_two_commands_at_once_build_once(library):
    shutil.copytree(library.root, other := library.root.with_name("other"))
    found = []
    command = "sleep 0.3; cat src/*"
    thread = threading.Thread(target=lambda: found.append(library.built(command, root=other)))
    thread.start()
    found.append(library.built(command))
    thread.join()
    assert (found, library.runs) == (["ah", "ah"], 1)


def test_the_toolchain_is_its_compilers_its_packages_and_its_variables(tmp_path):
    (info := tmp_path / "torch-2.11.dist-info").mkdir()
    (nvcc := tmp_path / "nvcc").touch(0o755)

    def digest(record="torch/lib.so,sha256=1,1\n", but=(), **variables):
        (info / "RECORD").write_text(record)
        return toolchain({"PATH": str(tmp_path), **variables}, tmp_path.iterdir(), but)

    first = digest()
    assert first == digest("torch/lib.so,sha256=1,1\n../../bin/x,2,2\n", GITHUB_RUN_ID="7")
    others = {digest("torch/lib.so,sha256=2,1\n"), digest(NVCC_APPEND_FLAGS="-G")}
    assert digest("another build", but=["torch"]) == digest(but=["torch"])
    nvcc.write_text("another release")
    assert len({first, digest(), *others}) == 4


def test_a_header_or_library_from_outside_counts_when_it_changes_or_appears(library, tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    (library.root / "link").symlink_to(tmp_path / "first")
    library.write({"a.c": "#include <value.h>\nVALUE\n"})
    command = f"cc -E -P -MMD -MF ../a.d -Ilink -isystem {tmp_path}/second a.c"
    for folder, value, runs in [
        ("second", 1, 1),
        ("second", 1, 1),
        ("second", 2, 2),
        ("first", 3, 3),
    ]:
        (tmp_path / folder / "value.h").write_text(f"#define VALUE {value}\n")
        assert (int(library.built(command)), library.runs) == (value, runs)
    for value in (4, 5):
        (tmp_path / "libvalue.a").write_text(f"value = {value};")  # a linker's script
        command = f"ld -r -L{tmp_path} -lvalue -b binary a.c -o ../a.o && nm ../a.o"
        assert f"{value} A value" in library.built(command)


@pytest.mark.parametrize(
    "command",
    [
        "cat {}/cur/a.h",
        "cat link/a.h",
        "cat ../../cur/a.h",
        "cd {}/cur; cat a.h",
        "make -sf /dev/null --eval='a: ; cat $(realpath {}/cur/a.h)'",
    ],
)
def test_a_link_outside_counts_when_it_is_repointed(library, tmp_path, command):
    (library.root / "link").symlink_to(tmp_path / "cur")
    twins = "mkdir 1 2; printf 1 > 1/a.h; printf 2 > 2/a.h"  # a shell gives both the same times
    subprocess.run(twins, shell=True, cwd=tmp_path, check=True)
    for version in "122":
        (tmp_path / "cur").unlink(missing_ok=True)
        (tmp_path / "cur").symlink_to(version)
        assert library.built(command.format(tmp_path)) == version
    assert library.runs == 2


@pytest.mark.parametrize(
    ("command", "script", "runs"),
    [
        ("echo tests/*.py", "", 2),
        ("find . -name '*.py'", "", 2),
        ("git ls-files tests", "", 2),
        (f"{sys.executable} -S setup.py", "import os; os.listdir('tests')", 2),
        (f"{sys.executable} -S setup.py", "from os import walk as find; list(find('.'))", 1),
        (f"{sys.executable} -S setup.py", "from os import walk as w; list(w('tests/a.py'))", 1),
    ],
    ids=["shell", "find", "git", "setup.py", "as find_packages", "as MANIFEST"],
)
def test_the_names_in_a_folder_count_if_the_build_lists_it(library, command, script, runs):
    for name in "ab":
        library.write({"setup.py": script, f"tests/{name}.py": ""})
        library.built(command)
    assert library.runs == runs


@pytest.mark.parametrize(
    ("command", "runs"),
    [
        ("cc -fsanitize=address a.c && ASAN_OPTIONS=detect_leaks=0 ./a.out", 1),
        ("mkdir half && ! printenv LD_PRELOAD", 2),
    ],
)
def test_watching_breaks_no_build(library, command, runs):
    if "sanitize" in command and b"/" not in subprocess.check_output(FIND_ASAN):
        pytest.skip("needs libasan")
    library.write({"a.c": "int main() {}"})
    assert (library.built(f"{command} && cat src/a.h"), library.runs) == ("h", runs)


FIND_ASAN = ["cc", "-print-file-name=libasan.so"]
INSTALL = """
import os, sys
from asv import environment, repo
from machmeter.asv_glue.project import load_config, load_plugins
conf = load_plugins(load_config())
for step in sys.argv[1:]:
    os.system(f"{step}; printf , | tee -a ../built >> ../installed")
    (env,) = environment.get_environments(conf, None)
    env.create()
    env.install_project(conf, found := repo.get_repo(conf), found.get_hash_from_name("HEAD"))
"""


@pytest.mark.slow
def test_a_build_stays_through_commits_until_something_that_it_read_changes(tmp_path):
    run = "python -S -c \"import os; os.system('{}')\"".format
    build = f"sh {tmp_path}/make | tee -a {tmp_path}/built > {{build_cache_dir}}/a"
    commands = {
        "build_command": run(build),
        "install_command": run(f"cat {{build_cache_dir}}/a >> {tmp_path}/installed"),
    }
    (project := Project(tmp_path, "", install=commands)).commit("Start", kernel="")
    steps = [
        "echo 'git status >&2; printf a' > ../make",
        "git branch other; git commit --allow-empty -m Nothing; git gc",
        "git tag b; echo 'printf $(git tag | tail -1)' > ../make",
        "git tag c",
    ]
    project.run([sys.executable, "-c", INSTALL, *steps])
    assert (tmp_path / "built").read_text() == ",a,,b,c"
    assert (tmp_path / "installed").read_text() == ",a,a,b,c"


BACKEND = """
import importlib.util, json, math, pathlib, sys
def get_requires_for_build_wheel(config_settings):
    pathlib.Path({!r}).write_text(json.dumps(bool(importlib.util.find_spec("torch"))))
    sys.exit(1)
"""


@pytest.mark.slow
def test_pips_isolation_hides_the_callers_packages_and_keeps_the_standard_library(tmp_path):
    build = {"build_command": "python -m pip wheel --no-deps -w {build_cache_dir} {build_dir}"}
    (project := Project(tmp_path, "", install=build)).write(
        "kernels/pyproject.toml",
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    )
    project.write("kernels/backend.py", BACKEND.format(str(sees := tmp_path / "sees_torch")))
    project.commit("Start")
    project.run([sys.executable, "-c", INSTALL, "true"], status=1)
    assert sees.read_text() == "false"


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("env -i /bin/cat src/a.h", "what cat reads cannot be watched"),
        ("cat ../../a.h; chmod +x ../../a.h", "a.h changed meanwhile"),
    ],
)
def test_a_build_whose_reads_are_not_known_is_not_kept(library, tmp_path, capsys, command, reason):
    (tmp_path / "a.h").write_text("h")
    assert (library.built(command), library.built(command), library.runs) == ("h", "h", 2)
    assert reason in capsys.readouterr().err


@pytest.fixture
def served(tmp_path):
    """The address of a file a.h in that folder."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/a.h"
        server.shutdown()


@pytest.mark.parametrize("is_cached_by_uv", [False, True])
def test_a_download_serves_one_command_unless_it_is_pinned(
    library, tmp_path, served, monkeypatch, capsys, is_cached_by_uv
):
    get = f"import urllib.request as u; print(u.urlopen('{served}').read().decode(), end='')"
    command, file = f'no_proxy=* {sys.executable} -S -c "{get}"', tmp_path / "a.h"
    if is_cached_by_uv:
        (file := tmp_path / ".cache/uv/a.h").parent.mkdir(parents=True)
        command = f"cat {file}"
    for text in "xy":
        file.write_text(text)
        monkeypatch.setattr(build_reads, "THIS_COMMAND", text)
        assert library.built(command) == library.built(command) == text
    assert "the build may download something" in capsys.readouterr().err
    monkeypatch.setattr(build_reads, "THIS_COMMAND", "z")
    assert library.built(command, build_downloads_are_pinned=True) == "y"
    assert library.runs == 2
    with pytest.raises(BadInput, match="true or false"):
        library.built(command, build_downloads_are_pinned="false")


def test_a_watcher_that_sees_nothing_is_not_believed():
    assert traced(lambda: subprocess.run("/bin/true", env={}), commands=1).blind


@pytest.mark.parametrize(
    ("command", "runs"),
    [
        ("git describe --always", 2),
        ("cat .git/HEAD", 2),
        ("git rev-parse HEAD; git rev-parse --show-prefix; git submodule update; git ls-files", 1),
    ],
)  # fmt: skip
def test_the_commit_counts_if_the_build_asks_git_for_it(library, command, runs):
    for subject in "ab":
        git(library.root, "commit", "--allow-empty", "-m", subject)
        library.built(command)
    library.built(command)
    assert library.runs == runs


SETUP = """
import os, zipfile
def setup(long_description, code=""):
    with zipfile.ZipFile("../library.out/b.whl", "w") as wheel:
        wheel.writestr("b.dist-info/METADATA", long_description)
        wheel.writestr("b.py", code)
with open("README.md") as file:
    about = file.read()
"""


@pytest.mark.parametrize(
    ("call", "runs"),
    [
        ("setup(long_description=about)", 1),
        ("size = len(about); setup(long_description=about, code=str(size))", 2),
        ("setup(long_description=about, code=os.popen('wc -c README.md').read())", 2),
        ("setup(long_description=about, code=open('READ' + 'ME.md').read())", 2),
    ],
)
def test_the_readme_counts_unless_it_only_describes_the_package(library, call, runs):
    for text in ("Doubles.", "Doubles quickly."):
        library.write({"setup.py": SETUP + call, "README.md": text})
        library.built(f"{sys.executable} -S setup.py")
    assert library.runs == runs


@pytest.mark.skipif(not (shutil.which("ccache") and shutil.which("cc")), reason="needs ccache")
def test_the_other_side_compiles_nothing_until_a_header_appears_or_changes(tmp_path):
    def compilations(side, value):
        (source := tmp_path / side / "project").mkdir(parents=True, exist_ok=True)
        if value:
            (source / "a.h").write_text(f"int value = {value};\n")
        (source / "a.c").write_text('#if __has_include("a.h")\n#include "a.h"\n#endif\n')
        os.utime(source / "a.c", (0, 0))  # ccache distrusts a file that is very new
        env = os.environ | {"CCACHE_DIR": str(tmp_path / "cache")}
        env |= compiler_cache(source.parent, env)
        script = f"cc -g -c {source}/a.c && ccache --print-stats | grep ^cache_miss"
        return int(subprocess.check_output(script, shell=True, cwd=source, env=env).split()[1])

    builds = ("base", 0), ("head", 0), ("head", 1), ("head", 2), ("base", 2)
    assert [compilations(*each) for each in builds] == [1, 1, 2, 3, 3]


@pytest.mark.parametrize(
    "line",
    [
        'csrc/a.cu(12): error: identifier "x" is undefined',
        "csrc/a.cpp:3:10: fatal error: b.h: No such file or directory",
        "nvcc fatal   : Unsupported gpu architecture 'compute_1'",
        "ptxas error   : Entry function 'k' uses too much shared data",
        "a.cpp:(.text+0x5): undefined reference to `f()'",
        "ModuleNotFoundError: No module named 'pybind11'",
        "error: package directory 'lib' does not exist",
    ],
)
def test_the_compilers_first_error_is_found_among_pips_lines(line):
    printed = [
        "error: subprocess-exited-with-error",
        "nvcc -Werror all-warnings -c error.cu",
        'csrc/a.cu(3): warning #177-D: variable "error" is unused: remove it',
        f"\x1b[01m{Path('/checkout', line) if line.startswith('csrc') else line}\x1b[m",
        line.replace("x", "y"),
        "subprocess.CalledProcessError: Command '['ninja']' returned non-zero exit status 1.",
        "ERROR: Failed building wheel for a",
    ]
    error = util.ProcessError(["pip"], 1, "", "\n".join(f"      {each}" for each in printed))
    assert BuildFailed(error, "/checkout").cause == line


def test_a_build_script_that_exits_with_a_message_is_quoted():
    printed = "[1 lines of output]\n  no nvcc\n  [end of output]\nhint: See above for details."
    assert BuildFailed(util.ProcessError(["pip"], 1, "", printed), "/checkout").cause == "no nvcc"

"""`machmeter run` and the results that it stores, through the real asv."""

import json
import re
import resource
import signal
import subprocess

import psutil
import pytest

from asv_project import MACHMETER, SCRIPTED, Project, scripted_kernel
from support import survivors, wait_for

NAME = "toy.Scripted.track_seconds"
pytestmark = pytest.mark.slow
AS_TOLD = """
    import os, pathlib, time
    def told():
        return float(os.environ["SECONDS_A_CALL"])
    def held(seconds):
        home = pathlib.Path(os.environ["HOME"])
        (home / "holding").touch()
        while not (home / "go").exists():
            time.sleep(0.05)
        return seconds
"""


def reported(project, *arguments):
    rows = json.loads(project.machmeter("report", "--format=json", *arguments)[0])
    return {row["implementation"]: row["seconds"] and round(row["seconds"], 6) for row in rows}


def start(project, *arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*MACHMETER, *arguments], cwd=project.root, env=project.env, **pipes)


def test_a_range_that_the_clone_lacks_gives_no_traceback(tmp_path):
    (project := Project(tmp_path, "")).commit("Start")
    output, errors = project.machmeter("run", "main~9..main", status=1)
    assert "bad revision" in output
    assert "Traceback" not in output + errors


def test_what_is_stored_stays_true(tmp_path):
    project = Project(tmp_path, SCRIPTED.format(names=("one", "two", "dropped")))
    commit = project.commit("Start", scripted_kernel(AS_TOLD, one="told()", two=2, dropped=3))
    project.git("init", "--bare", "../remote")
    project.git("remote", "add", "origin", "../remote")
    project.asv("machine", "--yes", "--machine", "ci", "--os", "any")  # not the host's name
    project.asv("run", "--machine=ci", SECONDS_A_CALL="1")
    project.machmeter("results", "push")

    project.write("benchmarks/toy.py", SCRIPTED.format(names=("one", "two")))
    project.asv("run", "--machine=ci", "-b", "'one'", status=2, SECONDS_A_CALL="0")
    project.machmeter("results", "push")
    assert reported(project) == {"one": None, "two": 2, "dropped": 3}
    assert project.values(commit, NAME) == [None, 2, 3]
    assert [path.name for path in project.results_dir.glob("records/*")] == ["ci"]

    project.git("commit", "--amend", "-m", "Amended")
    assert f"see `machmeter report {commit[:8]}`" in project.machmeter("report", status=2)[1]
    assert reported(project, commit[:8])["two"] == 2

    project.asv("rm", "-y", f"benchmark={NAME}")
    project.machmeter("results", "push")
    assert project.results(commit) == []


@pytest.fixture(scope="module")
def holding(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("run"), SCRIPTED.format(names=("one",)))
    kernels = (scripted_kernel(AS_TOLD, one=value) for value in ("held(9)", 1))
    return project, [project.commit("Commit", kernel) for kernel in kernels]


def hold(project, *arguments):
    for name in ("holding", "go"):
        (project.root.parent / name).unlink(missing_ok=True)
    command = start(project, *arguments)
    wait_for((project.root.parent / "holding").exists, command)
    return command


def test_a_second_command_waits_for_the_build_and_says_so(holding):
    project, (slow, fast) = holding
    with hold(project, "run", f"{slow}^!") as first, start(project, "gate", fast, fast) as second:
        assert "installing" in second.stderr.readline()
        assert "waiting for another command that uses" in second.stderr.readline()
        (project.root.parent / "go").touch()
        first.communicate()
        assert re.search(r"same .* 1\.000 s +1\.000 s", second.communicate()[0])
    assert project.values(slow, NAME) == [9]


@pytest.mark.parametrize(
    ("command", "ending", "line"),
    [
        ("run", signal.SIGINT, "machmeter: stopped by SIGINT"),
        ("run", signal.SIGKILL, None),
        ("run", "full disk", r"machmeter: cannot write in \.asv/results: File too large"),
        ("gate", signal.SIGTERM, "machmeter: stopped by SIGTERM"),
        ("gate", signal.SIGKILL, None),
    ],
)
def test_an_ending_gives_one_line_and_leaves_no_process(holding, command, ending, line):
    project, (slow, _) = holding
    with hold(project, command, *([f"{slow}^!"] if command == "run" else [slow, slow])) as run:
        started = psutil.Process(run.pid).children(recursive=True)
        if ending == "full disk":  # every write to a file now fails, as it would then
            resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (0, 0))
        else:
            run.send_signal(ending)
        errors = run.communicate()[1]
    assert len(started) >= 3
    assert survivors(started) == []
    assert "Traceback" not in errors
    assert not line or re.search(f"{line}\n$", errors)
